"""Data whose labels are in tables: one that the user names, or those found in a folder."""

from collections import defaultdict
from collections.abc import Collection
from dataclasses import replace
from pathlib import Path

import pandas as pd

from unskew.data import img2dataset, one_hot, shards, waterbirds
from unskew.data.account import Account, Source
from unskew.data.column_names import prediction_columns
from unskew.data.dataset import Dataset
from unskew.data.locate import Finder
from unskew.data.path_cells import OTHER_IMAGE_COLUMNS, PATH_COLUMNS, name_images, spread
from unskew.data.paths import images_folder
from unskew.data.picked import folder_of_picked, is_picked_table
from unskew.data.split_lists import with_listed_splits
from unskew.data.split_names import is_ignored, split_name, split_of, wants_no_splits
from unskew.data.table import SPLIT_COLUMNS, TABLE_SUFFIXES, Table, join, read_table, table_format
from unskew.data.walking import contents
from unskew.errors import UnskewError, listing
from unskew.tasks.base import BaseTask
from unskew.tasks.reading import Reading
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
    root = (folder_of_picked(table) or root) if reading.images is None else images_folder(root, reading.images)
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
            if chosen := self._choose(tables_in(folder, depth), top=depth == 0):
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
        parts = {
            name: self._with_paths_from_top(_read(file, self._reading, account), file) for file, name in names.items()
        }
        table = join(parts, {names[file]: split for file, split in splits.items()}, legible(str(self._folder)))
        return from_table(table, self._folder, self._task, self._reading, account)

    def read_doubtful(self, account: Account) -> Dataset | None:
        """Read the likeliest table that did not fit the task, so that any error names what is wrong with it."""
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
        unused = defaultdict(list)
        for file, reason in self._passed_over.items():
            if file not in self._chosen and file.resolve() not in self._others:
                unused[reason].append(file.relative_to(self._folder))
        for reason, files in unused.items():
            dataset.account.leave_out("table", reason, files)
        return dataset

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
        if is_ignored(self._names(file), self._reading):
            return self._pass_over(file, "--read ignore names them")
        if file.resolve() in self._others and table_format(file) == ".parquet":  # it may hold gigabytes of embeddings
            return self._pass_over(file, "they are another input")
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
        if self._split_name(file) is not None or table.split_column():
            self._of_a_split.append(file)
        if self._task is None:
            has_labels = set(map(canonical, table.columns)) - {*SPLIT_COLUMNS, *map(canonical, PATH_COLUMNS)}
            return 2 if has_labels else self._pass_over(file, "they hold no labels")
        if not labelled:
            return self._pass_over(file, "they have none of the task's columns", 0 if may_be_meant else None)
        return 2 + labelled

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
        stem = file.name.removesuffix(".gz").rpartition(".")[0]
        return [stem, file.name, *reversed(file.relative_to(self._folder).parts[:-1])]

    def _split_name(self, file: Path) -> str | None:
        return split_name(self._names(file), self._reading)

    def _splits(self) -> dict[Path, str]:
        """The name of each table's split. One that is not known is refused later, as it would be in a column."""
        names = {file: self._split_name(file) for file in self._chosen}
        if wants_no_splits(self._reading) or (len(names) == 1 and None in names.values()):
            return {}
        in_own_folders = len({file.parent for file in names}) == len(names)
        if None in names.values() and not in_own_folders:
            raise UnskewError(
                f"{self._folder} holds several tables: {listing(file.relative_to(self._folder) for file in names)}. "
                "Give the one to use as --data, or say what each is with --read train=FILE, test=FILE or ignore=FILE."
            )
        return {file: legible(name or file.parent.name) for file, name in names.items()}

    def _with_paths_from_top(self, table: Table, file: Path) -> Table:
        """Return a subfolder's table with its paths made relative to the folder of the whole data."""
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
        if not below.parts or not from_own_folder or self._reading.images is not None:
            return table
        columns = [column, *filter(None, map(table.find, OTHER_IMAGE_COLUMNS))]
        return table.assign({each: _prefixed(table.text(each), below) for each in columns})


def _prefixed(paths: "pd.Series[str]", folder: Path) -> "pd.Series[str]":
    return paths.where(paths.str.match(r"$|[/\\]|~/|[A-Za-z]:"), f"{legible(folder.as_posix())}/" + paths)


def _read(path: Path, reading: Reading, account: Account) -> Table:
    table = read_table(path, reading, account)
    columns = {"sheet": table.sheet} if table.sheet else {}
    account.read(
        Source(origin=str(path), read_as="a table of labels", count=len(table.frame), unit="row", columns=columns)
    )
    return table


def tables_in(folder: Path, depth: int = 0) -> list[Path]:
    """The files that may be tables, `depth` folders down. Shards of images and unskew's own JSON files are not."""
    folders, names = contents(folder)
    if depth:
        return [file for each in folders for file in tables_in(each, depth - 1)]
    files = [folder / name for name in names if name.lower().removesuffix(".gz").endswith((*TABLE_SUFFIXES, ".json"))]
    if sum(table_format(file) == ".json" for file in files) > _MOST_JSON_FILES:
        files = [file for file in files if table_format(file) != ".json"]
    return [file for file in files if file.name not in _OUR_FILES and not shards.is_parquet_shard(file)]


def is_ours(table: Table) -> bool:
    """Whether it is the samples.csv of a result, or the output of `predict` or `pick`."""
    columns, file = set(table.columns), Path(table.origin)
    if is_picked_table(table) or (file.name == "samples.csv" and file.with_name("result.json").exists()):
        return True
    scored = "confidence" in columns and any(column.startswith("score_") for column in columns)
    return {"path", "label"} <= columns and (scored or {"prediction", "correct"} <= columns)
