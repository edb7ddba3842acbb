"""Finding the embedding of each row of the data. This is done before any row is dropped or moved."""

import numpy as np
import pandas as pd

from unskew.arrays import Ints
from unskew.data.account import MOST_NAMES, Source
from unskew.data.dataset import Dataset
from unskew.data.embedded.matrix import Matrix
from unskew.data.embedded.rows import NO_EMBEDDING, SAME_IMAGE
from unskew.data.matching import match_paths
from unskew.data.path_cells import name_images, plain_paths, spread
from unskew.errors import UnskewError
from unskew.tasks.reading import Reading
from unskew.text import counted, words

_ID_WORDS = {"id", "uid", "uuid", "key"}
_INDEX = "__index_level_0__"
"""The column in which Parquet keeps a DataFrame's index, if that has no name."""


def embedding_rows(dataset: Dataset, matrix: Matrix, reading: Reading) -> Ints:
    """For each row of the data, its row of the matrix. That is NO_EMBEDDING where none has its name."""
    if (columns := None if reading.match == "order" else _naming_columns(dataset, matrix, reading)) is None:
        rows, how = _by_order(dataset, matrix), "the order of the rows"
    else:
        rows, how = _by_name(dataset, matrix, *columns, reading), f"its column {columns[0]!r}"
    dataset.account.read(
        Source(
            origin=matrix.origin,
            read_as=f"image embeddings of width {matrix.width}",
            count=len(matrix),
            unit="embedding",
            matched_by=how,
        )
    )
    return rows


def name_column(matrix: Matrix, reading: Reading) -> str | None:
    """The column that says which image each embedding is of, if the embeddings came with one."""
    if (table := matrix.beside) is None:
        return None
    ids = (name for name in table.columns if set(words(name)[-1:]) & _ID_WORDS)
    index = _INDEX if _INDEX in table.columns and table.frame[_INDEX].dtype.kind != "i" else None
    return (reading.path and table.find(reading.path)) or table.path_column() or next(ids, index)


def _naming_columns(dataset: Dataset, matrix: Matrix, reading: Reading) -> tuple[str, str] | None:
    """The embeddings' column of names and the data's, where both have one."""
    if (beside := matrix.beside) is None:
        return None
    if (theirs := name_column(matrix, reading)) is not None:
        same, are_paths = dataset.table.find(theirs), name_images(spread(beside.frame[theirs]))
        if dataset.has_paths and (are_paths or same is None):
            return theirs, dataset.path_column
        if same is not None:
            return theirs, same
    # Any column that both have and that tells all rows apart is an id, whatever it is called.
    for name, cells in beside.frame.items():
        if (
            cells.dtype.kind != "f"
            and (same := dataset.table.find(str(name)))
            and cells.is_unique
            and dataset.table.text(same).is_unique
        ):
            return str(name), same
    if _INDEX in beside.columns and not beside.frame[_INDEX].is_monotonic_increasing:
        raise UnskewError(
            f"{matrix.origin} has an index that is out of order, so its rows may have been shuffled. Sort it, or add a "
            "column 'path', or add --read match=order if its rows follow the data's as they stand."
        )
    return None


def _by_order(dataset: Dataset, matrix: Matrix) -> Ints:
    origin, count, empty = dataset.table.origin, len(dataset), dataset.table.empty_rows
    if empty is None:
        raise UnskewError(
            f"{origin}: these images are in no one table, so they have no order for {matrix.origin} to follow. Give "
            "one table with a row for each embedding, or give the embeddings as Parquet with a column 'path'."
        )
    if len(matrix) not in (count, count + len(empty)):
        turned = " It may be width × rows, and need transposing." * (matrix.width == count)
        raise UnskewError(
            f"{matrix.origin} has {counted(len(matrix), 'row')}, but {origin} has {count:,}. Give one embedding for "
            f"each of those rows, in the same order and of every split, or Parquet with a column of paths.{turned}"
        )
    if dataset.table.frame.index.dtype.kind == "i" and not dataset.table.frame.index.is_monotonic_increasing:
        dataset.account.remark("The embeddings follow the DataFrame's rows as they stand, and not its index.")
    if len(matrix) == count:
        return np.arange(count)
    dataset.account.leave_out("embedding", "their rows of the data are empty", map(matrix.name_of, empty))
    return np.delete(np.arange(len(matrix)), empty)


def _by_name(dataset: Dataset, matrix: Matrix, theirs: str, ours: str, reading: Reading) -> Ints:
    assert matrix.beside is not None
    names = plain_paths(matrix.beside.text(theirs))
    own = (
        dataset.paths() if dataset.has_paths and ours == dataset.path_column else plain_paths(dataset.table.text(ours))
    )
    image_of_row, images = pd.factorize(own)
    matches = match_paths(names, pd.Series(images), dataset.root)
    allowed = (~matches.elsewhere | (reading.match == "name")) & (names != "").to_numpy(dtype=bool)
    if not len(matched := matches.best(allowed)):
        moved = "If the images have only moved, add --read match=name. " * bool(matches.elsewhere.any())
        raise UnskewError(
            f"No {theirs} in {matrix.origin}, such as {names.iloc[0]!r}, names an image of {dataset.table.origin}, "
            f"such as {own.iloc[0]!r}. {moved}Write them alike, or add --read match=order to go by their order."
        )
    row_of = np.full(len(images), NO_EMBEDDING)
    row_of[matches.image[matched][::-1]] = matched[::-1]
    firsts = row_of[matches.image[matched]]
    later, firsts = matched[matched != firsts], firsts[matched != firsts]
    if len(differing := np.flatnonzero(~(matrix.distances(firsts, later) <= SAME_IMAGE))):
        first, second = firsts[differing[0]], later[differing[0]]
        raise UnskewError(
            f"{matrix.where(first)} and row {second + 1} are both for {images[matches.image[first]]}, and their "
            "embeddings differ. Keep one, or write the paths as the data has them."
        )
    unmatched = np.ones(len(matrix), dtype=bool)
    unmatched[matched] = False
    for reason, unused in (
        ("they name no image of the data", np.flatnonzero(unmatched)),
        ("an earlier one is of the same image", later),
    ):
        dataset.account.leave_out("embedding", reason, names.iloc[unused[:MOST_NAMES]], len(unused))
    return row_of[image_of_row]
