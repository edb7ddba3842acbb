"""Adding the labels of earlier rounds of `pick` to the data, which stays as it is on disk."""

from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from unskew.arrays import UNKNOWN, Bools, Ints
from unskew.data.account import Source
from unskew.data.dataset import Dataset
from unskew.data.labels import as_numbers
from unskew.data.path_cells import plain_paths
from unskew.data.paths import user_path
from unskew.data.picked import PICKED
from unskew.data.table import Table, from_frame, read_table
from unskew.errors import UnskewError, listing
from unskew.kinds.classify.task import ClassifyTask
from unskew.text import canonical
from unskew.workflow.picking import label_tables, row_names


def asked_columns(task: ClassifyTask) -> list[str]:
    """The columns that a person labels: the class, and then each attribute that the task reads from the data."""
    return [column for column in (task.target, *task.attributes) if task.source(column).labelled]


def cells_for(task: ClassifyTask, column: str) -> list[str]:
    """What a table must hold for each of a column's values. That is its name, unless the name is another's code."""
    spellings = task.spellings(column)
    codes = {index: code for code, index in spellings.items()}
    return [
        value if spellings[canonical(value)] == index else codes.get(index, value)
        for index, value in enumerate(task.values(column))
    ]


def next_round(dataset: Dataset) -> int:
    """One more than the highest round that any row was picked in."""
    rounds = as_numbers(_rounds(dataset.table))
    return int(max(rounds[np.isfinite(rounds)], default=0)) + 1


def with_label_columns(task: ClassifyTask, dataset: Dataset) -> Dataset:
    """The data with a blank column for each that the task asks for and the data lacks."""
    missing = [column for column in asked_columns(task) if _column_in(dataset.table, task, column) is None]
    if missing:
        dataset.account.remark(f"The data has no labels for {listing(missing)}, so they are taken to be blank.")
    return _with_cells(dataset, dict.fromkeys(missing, ""))


def with_picked_labels(task: ClassifyTask, dataset: Dataset, options: Mapping[str, Any]) -> Dataset:
    """The data with the labels of each table that `--labels` names. Those tables' rows are marked as picked."""
    # In a table that holds more than paths and splits, a missing column is more likely misnamed than blank.
    if not dataset.partial and set(dataset.table.columns) <= {dataset.image_column, *dataset.split_columns}:
        dataset = with_label_columns(task, dataset)
    for given in label_tables(options):
        table = _read(given)
        dataset = _add(task, with_label_columns(task, dataset), table)
        read = Source(
            origin=table.origin,
            read_as="labels of picked images",
            count=len(table.frame),
            unit="row",
            matched_by="path",
        )
        dataset.account.read(read)
        dataset.account.take_back("table", Path(table.origin).name)  # it may lie in the data's folder
    return dataset


def _read(given: Any) -> Table:
    if isinstance(given, pd.DataFrame):
        return from_frame(given, "The DataFrame of labels")
    return read_table(user_path(given))


def _add(task: ClassifyTask, dataset: Dataset, table: Table) -> Dataset:
    filled = Dataset.from_table(table, Path(), table.require("path"))
    if (filled.labels(task, task.target) == UNKNOWN).all():
        raise UnskewError(
            f"No row of {table.origin} has a {task.target}. The labelling page saves the filled table where your "
            "browser keeps downloads: move that file here, or give its path to --labels."
        )
    sources, rows = _matched(dataset, filled)
    changed: dict[str, Any] = {}
    for column in asked_columns(task):
        new = filled.labels(task, column)[sources]
        merged = dataset.labels(task, column).copy()
        before, given = merged[rows], new != UNKNOWN
        merged[rows[given]] = new[given]
        if (differing := given & (((before != UNKNOWN) & (before != new)) | (merged[rows] != new))).any():
            raise _conflict(task, column, filled, sources, new, differing)
        found = _column_in(dataset.table, task, column)
        assert found is not None
        cells = _spelled(dataset.table, task, column, found).to_numpy(dtype=object, copy=True)
        cells[rows[given]] = np.array(cells_for(task, column), dtype=object)[new[given]]
        changed[found] = cells
    rounds, theirs = _rounds(dataset.table).to_numpy(dtype=object, copy=True), _rounds(table).to_numpy()[sources]
    # A table that has lost its column of rounds still holds hard images, which must not test a fix.
    rounds[rows] = np.where(theirs == "", str(next_round(dataset)), theirs)
    return _with_cells(dataset, changed | {dataset.table.find(PICKED) or PICKED: rounds})


def _matched(dataset: Dataset, filled: Dataset) -> tuple[Ints, Ints]:
    """Pairs of positions, in the filled table and in the data, that name one image."""
    ours = pd.DataFrame({"path": plain_paths(row_names(dataset)).to_numpy(), "row": np.arange(len(dataset))})
    theirs = pd.DataFrame({"path": filled.paths().to_numpy(), "source": np.arange(len(filled))})
    pairs = theirs.merge(ours, on="path")
    sources, rows = pairs["source"].to_numpy(), pairs["row"].to_numpy()
    tested = sources[dataset.in_split("test")[rows]] if dataset.splits is not None else sources[:0]
    faults = {"is not in": np.setdiff1d(theirs["source"], sources), "is in the test split of": tested}
    for fault, positions in faults.items():
        if len(positions):
            raise UnskewError(
                f"{filled.table.where(positions[0])}: {theirs['path'].iloc[positions[0]]!r} {fault} the data. Give "
                "the --data that these images were picked from, or remove the row."
            )
    return sources, rows


def _conflict(task: ClassifyTask, column: str, filled: Dataset, sources: Ints, new: Ints, at: Bools) -> UnskewError:
    source, value = sources[at][0], task.values(column)[new[at][0]]
    return UnskewError(
        f"{filled.table.where(source)} gives {filled.paths().iloc[source]} the {column} {value!r}, but the data or "
        "another row of --labels gives it a different one. Correct one of them."
    )


def _column_in(table: Table, task: ClassifyTask, column: str) -> str | None:
    return table.find(task.source(column).column or column, column)


def _spelled(table: Table, task: ClassifyTask, column: str, found: str) -> "pd.Series[str]":
    """A column as text that means the same once the file's own names for its numbers are dropped."""
    by_names = task.spellings(column).keys() & set(map(canonical, table.code_names.get(found, ())))
    return (table.named() if by_names else table).text(found)


def _rounds(table: Table) -> "pd.Series[str]":
    column = table.find(PICKED)
    return pd.Series("", table.frame.index, dtype=str) if column is None else table.text(column)


def _with_cells(dataset: Dataset, columns: Mapping[str, Any]) -> Dataset:
    table = dataset.table
    code_names = {column: names for column, names in table.code_names.items() if column not in columns}
    return replace(dataset, table=replace(table.assign(columns), code_names=code_names))
