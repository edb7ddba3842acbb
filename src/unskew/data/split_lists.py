"""Splits that are kept apart from the labels, in files such as train.txt, test.csv or splits.csv."""

from pathlib import Path

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from unskew.data.account import Source
from unskew.data.dataset import Dataset
from unskew.data.images import is_hidden
from unskew.data.matching import NO_IMAGE, match_paths
from unskew.data.path_cells import plain_paths
from unskew.data.split_names import split_of
from unskew.data.table import read_table
from unskew.errors import UnskewError
from unskew.tasks.reading import NONE, Reading
from unskew.text import canonical, read_text


def with_listed_splits(
    dataset: Dataset, folder: Path, tables: list[Path], reading: Reading
) -> tuple[Dataset, list[Path]]:
    """Give data without splits those that `tables` or the folder's text files list. Also returns the files used."""
    texts = [
        file
        for pattern in ("*.txt", "*/*.txt")
        for file in sorted(folder.glob(pattern))
        if not is_hidden(file.name) and split_of(file.stem, reading) is not None
    ]
    if reading.split or dataset.table.split_column() or not dataset.has_paths or not (texts or tables):
        return dataset, []
    ids, images = pd.factorize(dataset.paths())
    splits, used = np.full(len(images), "", dtype=object), []
    for file in (*tables, *texts):
        paths, names = _entries(file, reading)
        found = match_paths(paths, pd.Series(images), dataset.root) if len(paths) else None
        if found is None or not len(rows := np.flatnonzero((found.image != NO_IMAGE) & ~found.elsewhere)):
            continue
        # A list such as trainval.txt names the images of two others again.
        if "trainval" in canonical(file.stem) and any(canonical(each.stem) == "train" for each in (*tables, *texts)):
            continue
        earlier = splits[found.image[rows]]
        if len(twice := np.flatnonzero((earlier != "") & (earlier != names[rows]))):
            raise UnskewError(
                f"{file} lists {paths.iloc[rows[twice[0]]]}, which is also in {earlier[twice[0]]}. Keep it in one "
                f"split, or score all the images together with --read split={NONE}."
            )
        splits[found.image[rows]] = names[rows]
        used.append(file)
        dataset.account.take_back("file", file.relative_to(folder).as_posix())
        source = Source(
            origin=str(file),
            read_as="a list of splits",
            count=len(paths),
            unit="line",
            matched_by="the ends of the paths",
        )
        dataset.account.read(source)
        unmatched = paths.iloc[np.delete(np.arange(len(paths)), rows)]
        dataset.account.leave_out("line", f"in {file.name} they match no image of the data, or several", unmatched)
    return dataset.assign({"split": splits[ids]} if used else {}), used


def _entries(file: Path, reading: Reading) -> tuple["pd.Series[str]", NDArray[np.object_]]:
    """Each path that the file lists, and the name of its split."""
    if file.suffix == ".txt":
        # A line may end in its class's number.
        lines = pd.Series(read_text(file, reading.encoding).splitlines(), dtype=str)
        lines = lines.str.replace(r"\s+-?\d+\s*$", "", regex=True).str.strip()
        paths = lines[lines != ""]
    else:
        table = read_table(file, reading)
        paths = table.text(table.path_column(reading.path) or table.columns[0])
        if column := table.split_column():
            return plain_paths(paths), table.text(column).to_numpy(dtype=object)
    return plain_paths(paths), np.full(len(paths), file.name.partition(".")[0], dtype=object)
