"""Finding which split each row belongs to, whatever the layout."""

import re
from collections import defaultdict
from dataclasses import replace

import numpy as np
import pandas as pd

from unskew.arrays import Ints
from unskew.data.dataset import Dataset
from unskew.data.labels import decode
from unskew.data.path_cells import folders_and_names, shared_folders, spread
from unskew.data.split_names import (
    IGNORED,
    SPLIT_NAMES,
    SPLITS,
    TEST,
    TRAIN,
    VALIDATION,
    named_splits,
    split_of,
    wants_no_splits,
)
from unskew.data.table import Table
from unskew.errors import UnskewError, listing
from unskew.tasks.base import BaseTask
from unskew.tasks.reading import BLANK, RECOGNISE, Reading, as_cell
from unskew.text import canonical, words

HOW_TO_CHOOSE = (
    "Say what each is with --read train=NAME, validation=NAME, test=NAME or ignore=NAME, or score them all together "
    "with --read split=none"
)

_NUMBERED = {"0": TRAIN, "1": VALIDATION, "2": TEST}
_FLAGS = {"1": 1, "true": 1, "yes": 1, "y": 1, "t": 1, "0": 0, "false": 0, "no": 0, "n": 0, "f": 0}
_FLAG_WORDS = {"is", "in", "for", "set", "split", "image", "img", "data", "flag"}
_SPLIT_WORDS = {"split", "splits", "partition", "fold", "kfold"}
_SET_WORDS = {"set", "subset"}
_ROLE_WORDS = {"usage", "use", "phase", "stage", "mode", "dataset", "purpose"}
_MOST_SETS = 5
_MOST_VALUES = 20
_FROM_FOLDERS = "folder of the path"


def with_splits(dataset: Dataset, task: BaseTask | None, reading: Reading) -> Dataset:
    """The data with its splits read, less the rows that the user has asked to ignore."""
    if dataset.splits is None and not wants_no_splits(reading):
        dataset = _read(dataset, task, reading)
    if dataset.splits is None:
        return dataset
    if (ignored := dataset.splits == IGNORED).any():
        dataset.leave_out(np.flatnonzero(ignored), "--read ignore names their split")
        dataset = dataset.take(np.flatnonzero(~ignored))
    assert dataset.splits is not None
    counts = np.bincount(dataset.splits, minlength=len(SPLITS))
    if counts[VALIDATION] and not counts[TEST]:
        dataset.account.remark(
            "There is no test split, so validation takes its place: it is scored and never fitted on."
        )
        return replace(dataset, test_split=VALIDATION)
    return dataset


def _read(dataset: Dataset, task: BaseTask | None, reading: Reading) -> Dataset:
    table = dataset.table.named()
    labels = {dataset.image_column, *([table.label_column(task, each) for each in task.columns] if task else [])}
    free = [column for column in table.columns if column not in labels and table.columns.count(column) == 1]
    column = table.chosen(reading.split, "split") if reading.split else table.split_column()
    if column is not None and not reading.split and not table.text(column).astype(bool).any():
        free, column = [each for each in free if each != column], None
    flags = _flag_columns(table, [column] if column else free)
    column = column or _split_column(table, [each for each in free if each not in flags], reading)
    if flags and column in (None, *flags) and not _names_a_split(reading):
        return replace(dataset, splits=_decode_flags(table, flags), split_columns=tuple(flags))
    if (column := column or next(iter(flags), None)) is not None:
        return replace(dataset, splits=_decode(table, column, reading), split_columns=(column,))
    if (folders := _split_folders(dataset, task, reading)) is not None:
        splits = _decode(table.assign({_FROM_FOLDERS: folders}), _FROM_FOLDERS, reading)
        dataset.account.remark("The splits come from the folders in the images' paths. --read split=none ignores them.")
        return replace(dataset, splits=splits)
    if _names_a_split(reading):
        raise UnskewError(
            f"--read names a split, but {table.origin} shows none. Name its column with --read split=COLUMN."
        )
    return dataset


def _names_a_split(reading: Reading) -> bool:
    return bool(reading.train or reading.validation or reading.test)


def _values(table: Table, column: str) -> list[str]:
    """A column's different cells, or none if there are too many for splits. Most columns fail on a sample."""
    if len(set(map(str, spread(table.frame[column]).tolist()))) > _MOST_VALUES or not table.is_text(column):
        return []
    values = table.text(column).unique()
    return [cell for cell in values.tolist() if cell] if len(values) <= _MOST_VALUES else []


def _split_column(table: Table, columns: list[str], reading: Reading) -> str | None:
    """The column that divides the rows into splits, going by its name and its cells."""
    found = []
    for column in columns:
        name = set(words(column))
        if not name & (_SPLIT_WORDS | _SET_WORDS) and pd.api.types.is_numeric_dtype(table.frame[column]):
            continue
        values = _values(table, column)
        splits = {split_of(value, reading) for value in values}
        known = splits - {None}
        if (
            (name & _SPLIT_WORDS and len(values) > 1)
            or (name & _SET_WORDS and 1 < len(values) <= _MOST_SETS)
            or (name & (_SPLIT_WORDS | _SET_WORDS | _ROLE_WORDS) and known)
            or (len(known) > 1 and (None not in splits or (TRAIN in known and len(values) <= _MOST_SETS)))
        ):
            found.append(column)
    if len(found) > 1:
        raise UnskewError(
            f"{table.origin} has several columns that could hold splits: {listing(found)}. Name one with --read "
            "split=COLUMN, or score all rows with --read split=none."
        )
    return found[0] if found else None


def _flag_columns(table: Table, columns: list[str]) -> dict[str, int]:
    """Columns such as `is_train`, each with the split that it marks."""
    flags = {}
    for column in columns:
        rest = [word for word in words(column) if word not in _FLAG_WORDS]
        if len(rest) == 1 and (split := split_of(rest[0], RECOGNISE)) is not None:
            values = {canonical(cell) for cell in table.text(column).unique()} - {""}
            if values and values <= _FLAGS.keys():
                flags[column] = split
    return flags


def _decode_flags(table: Table, flags: dict[str, int]) -> Ints:
    column = next(iter(flags))
    if len(flags) == 1 and len(words(column)) == 1:  # a picture may show a train, and a test may have been passed
        raise UnskewError(
            f"The column {column!r} of {table.origin} may mark a split. If it does, add --read split={column} and "
            "name its values, as in --read train=1 --read test=0. If not, add --read split=none."
        )
    unmarked = next((split for split in (TRAIN, TEST, VALIDATION) if split not in flags.values()), IGNORED)
    marks = np.stack([decode(table, each, _FLAGS, "is neither true nor false. Fill it in") for each in flags])
    if len(wrong := np.flatnonzero((marks.sum(0) > 1) | ((marks.sum(0) == 0) & (unmarked == IGNORED)))):
        raise UnskewError(f"{table.where(wrong[0])}: exactly one of {listing(flags)} must be true. Correct the row.")
    return np.where(marks.any(0), np.array(list(flags.values()))[marks.argmax(0)], unmarked)


def _decode(table: Table, column: str, reading: Reading) -> Ints:
    cells = {canonical(cell): cell for cell in table.text(column).unique().tolist()}
    named = named_splits(reading)
    for name in (*reading.train, *reading.validation, *reading.test):
        if as_cell(name) not in cells:
            raise UnskewError(
                f"--read names the split {name!r}, but {table.origin} has only {listing(cells.values())}."
            )
    spellings = {key: split for key, cell in cells.items() if (split := split_of(cell, reading)) is not None}
    # Without a 2 in the column, 1 could as well mean test as validation. Folds are numbered too, and are no splits.
    if "2" in cells and {"split", "partition"} & set(words(column)) and not named.keys() & _NUMBERED.keys():
        spellings = _NUMBERED | spellings
    present = listing(cell or BLANK for cell in cells.values())
    remedy = f"is not a split that is known by name. There are {present}. {HOW_TO_CHOOSE}"
    splits = decode(table, column, spellings, remedy)
    recognised = defaultdict(list)
    for key, split in spellings.items():
        if key in cells and key not in _NUMBERED and split != TRAIN:
            recognised[split].append(key)
    for split, keys in recognised.items():
        if split != IGNORED and len(keys) > 1 and set(keys) - named.keys() and set(keys) - SPLIT_NAMES.keys():
            raise UnskewError(
                f"{table.origin}: each of {listing(cells[key] for key in keys)} could be the {SPLITS[split]} split. "
                f"{HOW_TO_CHOOSE}."
            )
    return splits


def _split_folders(dataset: Dataset, task: BaseTask | None, reading: Reading) -> list[str] | None:
    """Each row's split folder, for a table whose paths lie under folders such as train/ and val/."""
    # An annotation file is one split wherever its images lie, as LVIS's validation set shows.
    if dataset.scenes is not None or dataset.partial or dataset.text_path_column is None:
        return None
    wanted = "|".join(re.escape(name) for name in ("train", *reading.train, *reading.validation, *reading.test))
    if not dataset.table.text(dataset.path_column).str.contains(wanted, case=False).any():
        return None
    positions, folders = pd.factorize(folders_and_names(dataset.paths())[0])
    parts = [folder.split("/")[:-1] for folder in folders.tolist()]
    shared = shared_folders(parts)
    values = {value for column in task.columns for value in task.spellings(column)} if task else set()

    def split_folder(below: list[str]) -> str:
        named = (part for part in below if canonical(part) not in values and split_of(part, reading) is not None)
        return next(named, below[0] if below else "")

    names = [split_folder(each[shared:]) for each in parts]
    splits = {split_of(name, reading) for name in set(names) if canonical(name) not in values} - {None}
    plain_train = (
        task is not None and any(SPLIT_NAMES.get(canonical(name)) == TRAIN for name in set(names)) and TRAIN in splits
    )
    if plain_train or (len(splits) > 1 and (TRAIN in splits or _names_a_split(reading))):
        return list(np.array(names, dtype=object)[positions])
    return None
