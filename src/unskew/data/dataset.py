"""The one shape that every layout is read into: a table, and an image for each row."""

import os
from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from PIL import Image

from unskew.arrays import UNKNOWN, Bools, Ints
from unskew.data.account import MOST_NAMES, Account
from unskew.data.embedded.rows import NO_EMBEDDING, EmbeddedImages, GivenEmbeddings
from unskew.data.images import ImageRef, Packed
from unskew.data.labels import decode_values
from unskew.data.path_cells import plain_paths
from unskew.data.scenes import Category, Scene
from unskew.data.split_names import SPLITS, TEST
from unskew.data.table import PATH_COLUMNS, Table
from unskew.errors import UnskewError, did_you_mean, listing
from unskew.tasks.base import BaseTask
from unskew.text import legible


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
    """The annotations' categories, by `category_key`."""
    image_column: str | None = None
    """The column of paths or images. If it is None, a column with a usual name is looked for."""
    remote: bool = False
    """Whether reading an image can mean fetching a whole shard."""
    account: Account = field(default_factory=Account)
    """What was read and left out. Every part that is taken from this data shares it."""
    test_split: int = TEST
    """The split that is scored and never fitted on: validation, where the data has no test split."""
    split_columns: tuple[str, ...] = ()
    """The table's columns that the splits were read from."""
    on_disk: Mapping[str, str] = field(default_factory=dict)
    """The true names of files that the table cannot spell, since they are not UTF-8."""
    embeddings: GivenEmbeddings | None = None
    """Set where the user has given the images' embeddings, so that no image is opened."""
    embedding_rows: Ints | None = None
    """Each row's place among those."""

    @classmethod
    def from_table(cls, table: Table, root: Path, image_column: str | None = None) -> "Dataset":
        """The data without splits, which `load_data` reads last for every layout."""
        if not len(table.frame):
            raise UnskewError(f"{table.origin} has no rows.")
        return cls(table, root, None, image_column=image_column or table.path_column())

    def __len__(self) -> int:
        return len(self.table.frame)

    def take(self, positions: Ints) -> "Dataset":
        if len(positions) == len(self) and np.array_equal(positions, np.arange(len(self))):
            return self
        splits = None if self.splits is None else self.splits[positions]
        scenes = None if self.scenes is None else [self.scenes[i] for i in positions]
        embedding_rows = None if self.embedding_rows is None else self.embedding_rows[positions]
        return replace(
            self, table=self.table.take(positions), splits=splits, scenes=scenes, embedding_rows=embedding_rows
        )

    def assign(self, columns: Mapping[str, Any]) -> "Dataset":
        return replace(self, table=self.table.assign(columns))

    def split(self, name: str) -> "Dataset":
        """The rows of one split. Data without splits is all test data, and validation stands in for a missing test."""
        return self if name == "all" else self.take(np.flatnonzero(self.in_split(name)))

    def in_split(self, name: str) -> Bools:
        if self.splits is None or name == "all":
            return np.full(len(self), name in ("test", "all"))
        return np.asarray(self.splits == SPLITS.index(self.split_name(name)))

    def split_name(self, name: str) -> str:
        """The name of the split that `split(name)` returns, which for "test" can be "validation"."""
        return SPLITS[self.test_split] if name == "test" else name

    def for_fitting(self) -> "Dataset":
        """Every row outside `split("test")`, or everything where there are no splits and a fix is cross-fitted."""
        return self if self.splits is None else self.take(np.flatnonzero(self.splits != self.test_split))

    def leave_out(self, positions: Ints, reason: str) -> None:
        """Record in the account that these rows are not used. This does not remove them."""
        first = self.take(positions[:MOST_NAMES])
        named = first.has_image() if self.has_paths else np.zeros(len(first), dtype=bool)
        names = np.array([f"row {row}" for row in first.table.frame.index], dtype=object)
        if named.any():
            names[named] = [image.name for image in first.take(np.flatnonzero(named)).images()]
        self.account.leave_out("image", reason, names, len(positions))

    @property
    def has_paths(self) -> bool:
        return self.image_column is not None or self.table.find(*PATH_COLUMNS) is not None

    @property
    def path_column(self) -> str:
        if (column := self.image_column or self.table.find(*PATH_COLUMNS)) is None:
            raise UnskewError(
                f"{self.table.origin} has no column that is known to hold image paths; it has "
                f"{listing(self.table.columns)}. Name that column with --read path=COLUMN."
            )
        return column

    @property
    def text_path_column(self) -> str | None:
        """The column of paths, or None if there is none or its cells are the images themselves."""
        return self.path_column if self.has_paths and self.table.is_text(self.path_column) else None

    def paths(self) -> "pd.Series[str]":
        """Each image's name, in the form in which paths are compared."""
        if self.table.is_text(self.path_column):
            return plain_paths(self.table.text(self.path_column))
        return plain_paths(self.names())

    def names(self) -> "pd.Series[str]":
        """Each image's name as results give it, without a step of Python for each."""
        if self.table.is_text(self.path_column):
            names = self.table.text(self.path_column).reset_index(drop=True)
            return names.str.replace("\\", "/", regex=False) if names.str.contains(r"\\").any() else names
        return pd.Series([legible(image.name) for image in self.images()], dtype=str)

    def embedded_images(self) -> EmbeddedImages:
        """The rows' given embeddings, in the place of their images."""
        assert self.embeddings is not None and self.embedding_rows is not None
        if len(missing := np.flatnonzero(self.embedding_rows == NO_EMBEDDING)):
            others = f" and {len(missing) - 1:,} more" * (len(missing) > 1)
            raise UnskewError(
                f"{self.table.where(missing[0])}: {self.embeddings.matrix.origin} has no embedding for "
                f"{self.take(missing[:1]).names()[0]}{others}. Add one under the name that the data gives, or remove "
                "the row. If the images have only moved, add --read match=name."
            )
        return self.embeddings.images(self.embedding_rows, self.names)

    def images(self, column: str | None = None) -> list[ImageRef]:
        cells = self.table.frame[column or self.path_column]
        root = "" if self.root == Path() else f"{self.root}{os.sep}"
        return [self._image(cell, row, root) for row, cell in zip(cells.index.tolist(), cells.tolist(), strict=True)]

    def has_image(self) -> Bools:
        return np.array([not _is_blank(cell) for cell in self.table.frame[self.path_column].tolist()], dtype=bool)

    def column_of(self, task: BaseTask, column: str) -> str | None:
        """The table's column for one of the task's, or None where it is known to have none."""
        source = task.source(column)
        if not source.labelled:
            return None
        name, found = source.column or column, self.table.label_column(task, column)
        if found is None and not self.partial:
            raise UnskewError(
                f"{self.table.origin} has no column {name!r}; it has {listing(self.table.columns)}."
                f"{did_you_mean(name, self.table.columns)} In the task, under [data.{column}], give "
                'its name as column = "...", or set labelled = false for an attribute that the data lacks.'
            )
        return found

    def labels(self, task: BaseTask, column: str) -> Ints:
        """Each row's index among the column's values; UNKNOWN for an empty cell."""
        found = self.column_of(task, column)
        return np.full(len(self), UNKNOWN) if found is None else decode_values(self.table, found, task, column)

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
        file = self.on_disk.get(name, name) if self.on_disk else name
        if name[0] == "~" and name[1:2] == "/":
            return ImageRef(name, f"{Path.home()}{file[1:]}", origin)
        absolute = name[0] == "/" or (os.name == "nt" and name[1:2] == ":")
        return ImageRef(name, file if absolute else root + file, origin)


def _is_blank(cell: Any) -> bool:
    return not cell.strip() if isinstance(cell, str) else pd.isna(cell) is True
