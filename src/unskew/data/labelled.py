"""Data whose labels are in tables: one that the user names, or those found in a folder."""

import os
from collections.abc import Collection
from dataclasses import replace
from pathlib import Path

import pandas as pd

from unskew.data import img2dataset, one_hot, shards, waterbirds
from unskew.data.account import Account, Source
from unskew.data.column_names import prediction_columns
from unskew.data.dataset import Dataset
from unskew.data.images import is_hidden
from unskew.data.locate import Finder
from unskew.data.path_cells import OTHER_IMAGE_COLUMNS, PATH_COLUMNS, name_images, spread
from unskew.data.split_lists import with_listed_splits
from unskew.data.split_names import IGNORED, named_splits, split_of
from unskew.data.table import TABLE_SUFFIXES, Table, join, read_table, table_format
from unskew.errors import UnskewError, listing
from unskew.tasks.base import BaseTask
from unskew.tasks.reading import NONE, Reading
from unskew.text import canonical, legible

_DEEPEST = 2
_UNREADABLE = "they cannot be read as tables"
_OUR_FILES = ("result.json", "model.json")
_MOST_JSON_FILES = 20
"""A folder with more than this holds a JSON file for each image, and none of them is a table."""


def from_table(table: Table, root: Path, task: BaseTask | None, reading: Reading, account: Account) -> Dataset:
    """The data of a table whose relative paths start from `root`, unless the user names another folder."""
    table, marked = one_hot.collapse(waterbirds.name_codes(table), task)
    for column, columns in marked.items():
        account.remark(f"Each image's {column} is whichever of the columns {listing(columns)} holds 1.")
    if table.encoding and not reading.encoding:
        account.remark(f"{table.origin} was read as {table.encoding}. --read encoding=NAME names another encoding.")
    if reading.images is not None:
        root = _images_folder(root, reading.images)
    return replace(Dataset.from_table(table, root, table.path_column(reading.path)), account=account)


def read_file(path: Path, task: BaseTask | None, reading: Reading, account: Account) -> Dataset:
    return from_table(_read(path, reading, account), path.parent, task, reading, account)


class TablesInFolder:
    """Sorts the tables in a folder into those that hold the labels and those that have nothing to do with the task."""

    def __init__(self, folder: Path, task: BaseTask | None, reading: Reading, others: Collection[Path]) -> None:
        """`others` are the run's other inputs, such as its predictions."""
        self._folder, self._task, self._reading = folder, task, reading
        self._others = {path.resolve() for path in others}
        self._passed_over: dict[Path, str] = {}
        self._doubtful: dict[Path, int] = {}
        """Tables to read if the folder holds nothing better, with how many of the task's columns each has."""
        self._of_a_split: list[Path] = []
        """Tables that say which images are in a split, by their own name or in a column, and may say no more."""
        self._chosen: list[Path] = []
        for depth in range(_DEEPEST + 1):
            if chosen := self._choose(_tables(folder, depth), top=depth == 0):
                self._chosen = chosen
                break

    def read(self, account: Account) -> Dataset | None:
        """The data of the tables that fit the task, if there are any."""
        if not self._chosen:
            return None
        if len(self._chosen) == 1 and self._chosen[0].parent == self._folder:
            return read_file(self._chosen[0], self._task, self._reading, account)
        names = {file: legible(file.relative_to(self._folder).as_posix()) for file in self._chosen}
        splits = self._splits()
        parts = {name: self._from_top(_read(file, self._reading, account), file) for file, name in names.items()}
        table = join(parts, {names[file]: split for file, split in splits.items()}, legible(str(self._folder)))
        return from_table(table, self._folder, self._task, self._reading, account)

    def read_doubtful(self, account: Account) -> Dataset | None:
        """The likeliest of the other tables. Reading it shows the user what, if anything, is wrong with it."""
        most = max(self._doubtful.values(), default=0)
        self._chosen = [file for file, columns in self._doubtful.items() if columns == most]
        if len(self._chosen) > 1 and not all(map(self._split_name, self._chosen)):
            reasons = "; ".join(f"{file.name} ({self._passed_over[file]})" for file in self._chosen[:8])
            raise UnskewError(
                f"{self._folder} holds several tables, and none fits the task: {reasons}. Give the one to use as "
                "--data."
            )
        return self.read(account)

    def finish(self, dataset: Dataset) -> Dataset:
        """Give the data any splits that other files list, and name the tables that were not used."""
        lists = [file for file in self._of_a_split if file not in self._chosen]
        dataset, used = with_listed_splits(dataset, self._folder, lists, self._reading)
        self._chosen += used
        self._name_unused(dataset.account)
        return dataset

    def _name_unused(self, account: Account) -> None:
        unused = {
            file: reason
            for file, reason in self._passed_over.items()
            if file not in self._chosen and file.resolve() not in self._others
        }
        for reason in dict.fromkeys(unused.values()):
            account.leave_out(
                "table", reason, [file.relative_to(self._folder) for file in unused if unused[file] == reason]
            )

    def _choose(self, files: list[Path], *, top: bool) -> list[Path]:
        fits = {file: self._fit(file, top) for file in files}
        best = max(fits.values(), default=0)
        chosen = [file for file in files if best and fits[file] == best]
        chosen = [file for file in chosen if file.name.lower().startswith("metadata.")] or chosen
        # The table of a split belongs with the others even if it lacks labels or is damaged: to pass over it would
        # leave the training images to be scored.
        if chosen and all(self._split_name(file) for file in chosen):
            damaged = [file for file in self._doubtful if self._passed_over[file] == _UNREADABLE]
            taken = {split_of(self._split_name(file) or "", self._reading) for file in chosen}
            chosen += [
                file
                for file in files
                if file not in chosen
                and (file in self._of_a_split or file in damaged)
                and split_of(self._split_name(file) or "", self._reading) not in (None, *taken)
            ]
        for file in files:
            if fits[file] and file not in chosen:
                self._passed_over[file] = "another table fits the task better"
        return sorted(chosen)

    def _fit(self, file: Path, top: bool) -> int:
        """How well a table suits the task, where 0 is not at all."""
        if any(named_splits(self._reading).get(canonical(name)) == IGNORED for name in self._names(file)):
            return self._pass_over(file, "--read ignore names them")
        may_be_meant = (top or self._split_name(file) is not None) and table_format(file) != ".json"
        try:
            table = waterbirds.name_codes(read_table(file, self._reading, glance=True))
        except UnskewError:
            if file.name.lower().startswith("metadata.") and table_format(file) != ".json":
                raise
            return self._pass_over(file, _UNREADABLE, 0 if may_be_meant else None)
        if is_ours(table):
            return self._pass_over(file, "unskew wrote them")
        if img2dataset.is_log(table):
            return 0
        labelled, named = self._labelled_columns(table), self._reading.path
        has_paths = bool(table.find(*([named] if named else PATH_COLUMNS))) or any(
            name_images(spread(cells)) for _, cells in table.frame.items()
        )
        # Any table may have a column `id`, so that counts only if there are images of those names.
        if not has_paths and not ((ids := table.path_column()) and Finder().holds_any(file.parent, table.text(ids))):
            return self._pass_over(file, "they name no images", labelled if may_be_meant else None)
        if file.resolve() in self._others or prediction_columns(table):
            # Such a table often has the true labels too, but is the data only if it is all that there is.
            if 0 < self._wanted_columns() <= labelled and file.resolve() not in self._others:
                return 1
            return self._pass_over(file, "they hold predictions", labelled - 1 if top and may_be_meant else None)
        if self._split_name(file) is not None or table.find("split", "partition"):
            self._of_a_split.append(file)
        if self._task is None:
            return (
                2
                if set(map(canonical, table.columns)) - {"split", "partition", *map(canonical, PATH_COLUMNS)}
                else self._pass_over(file, "they hold no labels")
            )
        return (
            2 + labelled
            if labelled
            else self._pass_over(file, "they have none of the task's columns", 0 if may_be_meant else None)
        )

    def _wanted_columns(self) -> int:
        return sum(self._task.source(column).labelled for column in self._task.columns) if self._task else 0

    def _labelled_columns(self, table: Table) -> int:
        if (task := self._task) is None:
            return 0
        names = set(map(canonical, table.columns))
        return sum(
            bool(
                {canonical(task.source(column).column or column), canonical(column)} & names
                or one_hot.columns_for(table, task, column)
            )
            for column in task.columns
        )

    def _pass_over(self, file: Path, reason: str, doubtful: int | None = None) -> int:
        self._passed_over[file] = reason
        if doubtful is not None:
            self._doubtful[file] = doubtful
        return 0

    def _names(self, file: Path) -> list[str]:
        """What a table can be called by, from its file's name up through its folders."""
        return [
            file.name.removesuffix(".gz").rpartition(".")[0],
            file.name,
            *reversed(file.relative_to(self._folder).parts[:-1]),
        ]

    def _split_name(self, file: Path) -> str | None:
        names = self._names(file)
        named = [name for name in names if canonical(name) in named_splits(self._reading)]
        return next((name for name in (*named, *names) if split_of(name, self._reading) is not None), None)

    def _splits(self) -> dict[Path, str]:
        """The name of each table's split. One that is not known is refused later, as it would be in a column."""
        names = {file: self._split_name(file) for file in self._chosen}
        if canonical(self._reading.split or "") == NONE or (len(names) == 1 and None in names.values()):
            return {}
        in_own_folders = len({file.parent for file in names}) == len(names)
        if None in names.values() and not in_own_folders:
            raise UnskewError(
                f"{self._folder} holds several tables: {listing(file.relative_to(self._folder) for file in names)}. "
                "Give the one to use as --data, or say what each is with --read train=FILE, test=FILE or ignore=FILE."
            )
        return {file: legible(name or file.parent.name) for file, name in names.items()}

    def _from_top(self, table: Table, file: Path) -> Table:
        """With its paths starting from the folder of the whole data, under the name that all the tables share."""
        if (column := table.path_column(self._reading.path)) is None:
            raise UnskewError(
                f"{table.origin} has no column that is known to hold image paths. Name it with --read path=COLUMN."
            )
        below, names, finder = file.parent.relative_to(self._folder), table.text(column), Finder()
        from_own_folder = finder.holds_any(file.parent, names) or not (
            finder.holds_any(self._folder, names)
            or names.str.startswith(f"{below.as_posix()}/").all()
            or self._split_name(file) not in below.parts
        )
        frame = table.frame
        if below.parts and from_own_folder and self._reading.images is None:
            columns = [column, *filter(None, map(table.find, OTHER_IMAGE_COLUMNS))]
            frame = frame.assign(**{each: _prefixed(table.text(each), below) for each in columns})
        return replace(table, frame=frame)


def _prefixed(paths: "pd.Series[str]", folder: Path) -> "pd.Series[str]":
    return paths.where(paths.str.match(r"$|[/\\]|~/|[A-Za-z]:"), f"{legible(folder.as_posix())}/" + paths)


def _read(path: Path, reading: Reading, account: Account) -> Table:
    table = read_table(path, reading, account)
    columns = {"sheet": table.sheet} if table.sheet else {}
    account.read(
        Source(origin=str(path), read_as="a table of labels", count=len(table.frame), unit="row", columns=columns)
    )
    return table


def _tables(folder: Path, depth: int) -> list[Path]:
    """The files that may be tables, so many folders down."""
    try:
        entries = [entry for entry in os.scandir(folder) if not is_hidden(entry.name)]
    except PermissionError:
        return []
    if depth:
        return sorted(file for entry in entries if entry.is_dir() for file in _tables(Path(entry), depth - 1))
    suffixes = (*TABLE_SUFFIXES, ".json")
    files = [
        Path(entry)
        for entry in entries
        if entry.name.lower().removesuffix(".gz").endswith(suffixes) and entry.is_file()
    ]
    if sum(table_format(file) == ".json" for file in files) > _MOST_JSON_FILES:
        files = [file for file in files if table_format(file) != ".json"]
    return sorted(file for file in files if file.name not in _OUR_FILES and not shards.is_parquet_shard(file))


def is_ours(table: Table) -> bool:
    """Whether it is the samples.csv of a result, or the output of `predict`."""
    columns = set(table.columns)
    scores = any(column.startswith("score_") for column in columns)
    in_result = Path(table.origin).name == "samples.csv" and Path(table.origin).with_name("result.json").exists()
    return (
        in_result
        or {"path", "label", "prediction", "correct"} <= columns
        or ({"path", "label", "confidence"} <= columns and scores)
    )


def _images_folder(root: Path, named: str) -> Path:
    for folder in (root / Path(named).expanduser(), Path(named)):
        if folder.is_dir():
            return folder
    raise UnskewError(f"--read images names {named!r}, which is no folder, in {root} or in the working folder.")
