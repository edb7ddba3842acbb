"""Tables with a column of 0 and 1 for each class, as Roboflow exports them."""

from dataclasses import replace

import numpy as np

from unskew.data.labels import decode
from unskew.data.path_cells import spread
from unskew.data.table import Table
from unskew.errors import UnskewError, listing
from unskew.tasks.base import BaseTask
from unskew.text import canonical

_MARKS = {"1": 1, "true": 1, "0": 0, "false": 0, "": 0}
_UNLABELLED = "unlabeled"
"""The column in which Roboflow marks an image of no class."""


def columns_for(table: Table, task: BaseTask, column: str) -> list[str]:
    """The table's column for each of the task's values, if it has those in place of one column of labels."""
    found = [table.find(value) for value in task.values(column)]
    return [] if None in found or table.label_column(task, column) else [each for each in found if each]


def collapse(table: Table, task: BaseTask | None) -> tuple[Table, dict[str, list[str]]]:
    """The table with one column of labels in place of each such set of columns, and the sets by their new names."""
    sets = (
        {column: columns_for(table, task, column) for column in task.columns} if task else {"label": _only_set(table)}
    )
    sets = {column: marked for column, marked in sets.items() if marked}
    for column, marked in sets.items():
        marks = np.stack([decode(table, each, _MARKS, "is neither 0 nor 1. Correct it") for each in marked])
        if len(several := np.flatnonzero(marks.sum(0) > 1)):
            raise UnskewError(
                f"{table.where(several[0])} marks {listing(np.array(marked)[marks[:, several[0]] == 1])}, but an "
                f"image has one {column}. Keep one, or make each a column of the task with codes for 0 and 1."
            )
        labels = np.array([*marked, ""], dtype=object)[np.where(marks.any(0), marks.argmax(0), -1)]
        spare = [each for each in table.columns if canonical(each) == _UNLABELLED]
        table = replace(table, frame=table.frame.drop(columns=[*marked, *spare]).assign(**{column: labels}))
    return table, sets


def _only_set(table: Table) -> list[str]:
    """Without a task, all the columns of 0 and 1 are one set if every row marks exactly one of them."""
    if table.find("label") or table.frame.columns.has_duplicates:
        return []
    marked = [
        column
        for column in table.columns
        if all(canonical(str(cell)) in _MARKS for cell in spread(table.frame[column]).dropna().tolist())
        and all(canonical(cell) in _MARKS for cell in table.text(column).unique())
    ]
    classes = [column for column in marked if canonical(column) != _UNLABELLED]
    return classes if len(classes) > 1 and np.all(sum(decode(table, each, _MARKS, "") for each in marked) == 1) else []
