"""Rows of one table that name the same image."""

import numpy as np
import pandas as pd

from unskew.arrays import Ints
from unskew.data.dataset import Dataset
from unskew.errors import UnskewError
from unskew.tasks.base import BaseTask

NO_PAIRS = np.empty((0, 2), dtype=np.int64)


def without_repeats(dataset: Dataset, task: BaseTask) -> tuple[Dataset, Ints]:
    """Count an image once in each split. Rows that label one image differently are an error.

    It also gives pairs × 2 positions in `dataset`: of an image's first row, and of each row that names it.
    """
    if dataset.text_path_column is None:
        return dataset, NO_PAIRS
    paths = dataset.paths()
    if len(paths.unique()) == len(paths):
        return dataset, NO_PAIRS
    ids = pd.factorize(paths)[0]
    positions = np.flatnonzero((np.bincount(ids)[ids] > 1) & (paths != "").to_numpy(dtype=bool))
    rows = dataset.take(positions)
    _, firsts, image = np.unique(ids[positions], return_index=True, return_inverse=True)
    for column in task.columns:
        if rows.table.find(task.source(column).column or column, column) is None:
            continue  # whether the data may lack a column is for the verb to say
        labels = rows.labels(task, column)
        if len(differing := np.flatnonzero(labels != labels[firsts[image]])):
            first, second, values = firsts[image[differing[0]]], differing[0], [*task.values(column), "blank"]
            raise UnskewError(
                f"{rows.table.where(first)} and row {rows.table.frame.index[second]} both name "
                f"{paths.iloc[positions[first]]}, one with the {column} {values[labels[first]]!r} and one with "
                f"{values[labels[second]]!r}. Keep one of them. If they are different images, name the column that "
                "tells them apart with --read path=COLUMN."
            )
    repeated = positions[
        pd.DataFrame({"image": image, "split": 0 if rows.splits is None else rows.splits}).duplicated().to_numpy()
    ]
    dataset.leave_out(repeated, "an earlier row has the same path and labels")
    return dataset.take(np.delete(np.arange(len(dataset)), repeated)), np.column_stack(
        [positions[firsts[image]], positions]
    )
