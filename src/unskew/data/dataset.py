"""The one shape that every layout is read into: a table, and an image for each row."""

import os
import re
from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from PIL import Image

from unskew.arrays import UNKNOWN, Bools, Ints
from unskew.data.account import Account
from unskew.data.images import ImageRef, Packed
from unskew.data.scenes import Category, Scene
from unskew.data.table import PATH_COLUMNS, Table
from unskew.errors import UnskewError, did_you_mean, listing
from unskew.tasks.base import BaseTask
from unskew.text import canonical

SPLITS = ("train", "validation", "test")
SPLIT_NAMES = {
    "train": 0, "training": 0, "val": 1, "valid": 1, "validation": 1, "dev": 1, "test": 2, "testing": 2,
}  # fmt: skip
NUMBERED_SPLITS = {"0": 0, "1": 1, "2": 2}


@dataclass(frozen=True)
class Dataset:
    table: Table
    root: Path
    """The folder that relative paths start from."""
    splits: Ints | None
    """Each row's index into SPLITS, or None where the data has no splits."""
    partial: bool = False
    """Whether the layout can be expected to lack some attributes, as class folders do."""
    scenes: list[Scene] | None = None
    """Each row's annotated objects, where the layout has any."""
    categories: Mapping[str, Category] = field(default_factory=dict)
    """By `category_key`."""
    image_column: str | None = None
    """Where it is not found by its name."""
    remote: bool = False
    """Whether reading an image can mean fetching a whole shard."""
    account: Account = field(default_factory=Account)
    """Shared by every part that is taken from this data."""

    @classmethod
    def from_table(cls, table: Table, root: Path, image_column: str | None = None) -> "Dataset":
        if not len(table.frame):
            raise UnskewError(f"{table.origin} has no rows.")
        return cls(table, root, _read_splits(table), image_column=image_column or table.require(*PATH_COLUMNS))

    def __len__(self) -> int:
        return len(self.table.frame)

    def take(self, positions: Ints) -> "Dataset":
        splits = None if self.splits is None else self.splits[positions]
        scenes = None if self.scenes is None else [self.scenes[i] for i in positions]
        return replace(self, table=self.table.take(positions), splits=splits, scenes=scenes)

    def split(self, name: str) -> "Dataset":
        """The rows of one split. Data without splits is all test data."""
        if name == "all":
            return self
        splits = np.full(len(self), SPLITS.index("test")) if self.splits is None else self.splits
        return self.take(np.flatnonzero(splits == SPLITS.index(name)))

    def for_fitting(self) -> "Dataset":
        """Train and validation, or everything where there are no splits and a fix is cross-fitted."""
        return self if self.splits is None else self.take(np.flatnonzero(self.splits != SPLITS.index("test")))

    def images(self, column: str | None = None) -> list[ImageRef]:
        cells, root = self._image_cells(column), "" if self.root == Path() else f"{self.root}{os.sep}"
        return [self._image(cell, row, root) for row, cell in zip(cells.index.tolist(), cells.tolist(), strict=True)]

    def has_image(self) -> Bools:
        return np.array([not _is_blank(cell) for cell in self._image_cells(None).tolist()], dtype=bool)

    def _image_cells(self, column: str | None) -> "pd.Series[Any]":
        return self.table.frame[column or self.image_column or self.table.require(*PATH_COLUMNS)]

    def column_of(self, task: BaseTask, column: str) -> str | None:
        """The table's column for one of the task's, or None where it is known to have none."""
        source = task.source(column)
        if not source.labelled:
            return None
        names = [source.column, column] if source.column else [column]
        found = self.table.find(*names)
        if found is None and not self.partial:
            raise UnskewError(
                f"{self.table.origin} has no column {names[0]!r}; it has {listing(self.table.columns)}."
                f"{did_you_mean(names[0], self.table.columns)} In the task, under [data.{column}], give "
                'its name as column = "...", or set labelled = false for an attribute that the data lacks.'
            )
        return found

    def labels(self, task: BaseTask, column: str) -> Ints:
        """Each row's index among the column's values; UNKNOWN for an empty cell."""
        found = self.column_of(task, column)
        if found is None:
            return np.full(len(self), UNKNOWN)
        return decode_values(self.table, found, task, column)

    def _image(self, cell: Any, row: object, root: str) -> ImageRef:
        origin = f"{self.table.origin}, row {row}" if not self.partial else ""
        if not isinstance(cell, str):
            if isinstance(cell, Packed):
                return ImageRef(cell.name or f"row {row}", cell, origin)
            if isinstance(cell, Image.Image | bytes):
                return ImageRef(f"row {row}", cell, origin)
            if isinstance(cell, Mapping):  # as in a DataFrame that was read from Hugging Face's Parquet
                if cell.get("bytes"):
                    return ImageRef(cell.get("path") or f"row {row}", cell["bytes"], origin)
                cell = cell.get("path")
        if _is_blank(cell):
            raise UnskewError(f"{origin}: the image path is empty. Fill it in or remove the row.")
        name = str(cell).strip().replace("\\", "/")
        absolute = name[0] == "/" or (os.name == "nt" and name[1:2] == ":")
        return ImageRef(name, name if absolute else root + name, origin)


def split_in(name: str) -> str | None:
    """The split that a file's path names, looking from its end."""
    words = re.findall("[a-z]+", name.lower())
    return next((SPLITS[SPLIT_NAMES[word]] for word in reversed(words) if word in SPLIT_NAMES), None)


def _is_blank(cell: Any) -> bool:
    return not cell.strip() if isinstance(cell, str) else pd.isna(cell) is True


def decode_values(table: Table, found: str, task: BaseTask, column: str) -> Ints:
    spellings = task.spellings(column)
    # A task may go by a Hugging Face column's names, or map its numbers with codes of its own.
    if any(canonical(name) in spellings for name in table.code_names.get(found, ())):
        table = table.named()
    remedy = (
        f"is none of the task's {listing(task.values(column))}. Correct it, add it to [columns.{column}], "
        f"or map it with codes under [data.{column}]"
    )
    return _decode(table, found, {"": UNKNOWN} | spellings, remedy)


def _decode(table: Table, column: str, spellings: Mapping[str, int], remedy: str) -> Ints:
    positions, cells = pd.factorize(table.text(column))
    for index, cell in enumerate(cells):
        if canonical(cell) not in spellings:
            row = table.where(int(np.argmax(positions == index)))
            raise UnskewError(f"{row}: {cell!r} in the column {column!r} {remedy}.")
    return np.array([spellings[canonical(cell)] for cell in cells], dtype=np.int64)[positions]


def _read_splits(table: Table) -> Ints | None:
    column = table.find("split", "partition")
    if column is None:
        return None
    table = table.named()
    cells = {canonical(cell) for cell in table.text(column).unique()}
    if cells == {""}:
        return None
    # Without a 2 in the column, 1 could as well mean test as validation.
    numbered = NUMBERED_SPLITS if "2" in cells else {}
    remedy = "is not a split. Write train, validation or test (or 0, 1 and 2)"
    return _decode(table, column, SPLIT_NAMES | numbered, remedy)
