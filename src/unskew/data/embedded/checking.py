"""Checking the embeddings of the rows that a run has kept, and putting them in the images' place."""

from dataclasses import replace

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from unskew.arrays import Ints
from unskew.data.dataset import Dataset
from unskew.data.embedded.identity import Survey, with_shared_digests
from unskew.data.embedded.matrix import Matrix
from unskew.data.embedded.rows import NO_EMBEDDING, SAME_IMAGE, GivenEmbeddings
from unskew.data.images import ImageRef
from unskew.errors import UnskewError

_NAMES = "embedding number"
_UNIT_ROUNDING = 1e-6


def with_embeddings(dataset: Dataset, matrix: Matrix, survey: Survey, repeats: Ints) -> Dataset:
    """`repeats` is pairs × 2: the embeddings' rows for rows of the data that name one image."""
    rows = dataset.embedding_rows
    assert rows is not None
    dataset, position_of = _with_names(dataset, rows), np.full(len(matrix), -1)
    there = np.flatnonzero(rows != NO_EMBEDDING)[::-1]
    position_of[rows[there]] = there
    used = np.flatnonzero(position_of >= 0)
    lengths, digests, near_copies = survey
    if len(broken := used[~np.isfinite(lengths[used]) | (lengths[used] == 0)]):
        problem = "is all zeros" if lengths[broken[0]] == 0 else "has a value that is NaN, infinite or vast"
        others = f" The same goes for {len(broken) - 1:,} more rows." * (len(broken) > 1)
        whose = "" if dataset.table.origin == matrix.origin else f" of {dataset.table.where(position_of[broken[0]])}"
        raise UnskewError(
            f"{matrix.where(broken[0])}: the embedding{whose} {problem}.{others} Embed that image again, or remove "
            "its row from both the data and the embeddings."
        )
    lengths[np.abs(lengths - 1) < _UNIT_ROUNDING] = 1  # so that the model's own rows are used bit for bit
    repeats = repeats[repeats[:, 0] != repeats[:, 1]]
    digests = with_shared_digests(digests, np.vstack([near_copies, repeats]))

    def image_of(row: int) -> ImageRef:
        return dataset.take(position_of[[row]]).images()[0]

    given = GivenEmbeddings(matrix, lengths, digests, image_of)
    if len(differing := repeats[matrix.distances(repeats[:, 0], repeats[:, 1]) > SAME_IMAGE]):
        given.doubt(
            f"The embeddings may be out of order: two rows of the data name {image_of(differing[0, 0]).name}, and "
            "their embeddings differ."
        )
    return replace(dataset, embeddings=given)


def _with_names(dataset: Dataset, rows: Ints) -> Dataset:
    """A row without a path goes by the index of its embedding, as in `embedding 0`."""
    if dataset.has_paths and dataset.text_path_column is None:  # its cells are the images themselves
        return dataset
    paths = dataset.table.text(dataset.path_column) if dataset.has_paths else None
    if paths is not None and (paths != "").all():
        return dataset
    numbered = pc.binary_join_element_wise("embedding ", pa.array(rows).cast(pa.string()), "")
    names = pd.Series(numbered.to_pandas().array, dataset.table.frame.index)
    if paths is None:
        return replace(dataset.assign({_NAMES: names.array}), image_column=_NAMES)
    return dataset.assign({dataset.path_column: paths.where(paths != "", names).array})
