"""Tables as people save them, turned into named columns of text."""

import csv
import gzip
import zipfile
import zlib
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

import pandas as pd

from unskew.data import delimited, records
from unskew.data.account import Account
from unskew.data.path_cells import OTHER_IMAGE_COLUMNS, PATH_COLUMNS, name_images, names_an_image, spread
from unskew.data.split_names import IGNORED, split_of
from unskew.errors import UnskewError, first_line, listing
from unskew.tasks.base import BaseTask
from unskew.tasks.reading import RECOGNISE, Reading
from unskew.text import canonical, decode, legible, require_data, words

__all__ = ["PATH_COLUMNS", "TABLE_SUFFIXES", "Table", "from_frame", "join", "read_table", "table_format"]

TABLE_SUFFIXES = (".csv", ".tsv", ".parquet", ".xlsx", ".jsonl", ".ndjson")
SPLIT_COLUMNS = ("split", "partition")
MAX_TABLE_BYTES = 2_000_000_000

_JSON_SUFFIXES = (".json", ".jsonl", ".ndjson")
_GLANCE_ROWS = 60
_ID_WORDS = {"id", "uid", "uuid", "key", "name", "column", "index"}
_DAMAGE = ValueError, KeyError, EOFError, csv.Error, zipfile.BadZipFile, gzip.BadGzipFile, zlib.error


@dataclass(frozen=True)
class Table:
    origin: str
    frame: pd.DataFrame
    """The cells, indexed by the row numbers that the user sees."""
    code_names: Mapping[str, Sequence[str]] = field(default_factory=dict)
    """For columns of numbers from 0, the names that the file gives them."""
    encoding: str = ""
    """The encoding of the file, if it was not Unicode."""
    sheet: str = ""
    empty_rows: Sequence[int] | None = None
    """Where the rows are one file's or frame's, in its order: the positions at which it had empty ones too."""

    @property
    def columns(self) -> list[str]:
        return list(self.frame.columns)

    def find(self, *names: str) -> str | None:
        """The table's own spelling of the first of these columns that it has."""
        for name in names:
            matches = [column for column in self.columns if canonical(column) == canonical(name)]
            if len(matches) > 1:
                raise UnskewError(f"{self.origin} has several columns named {name!r}. Keep one.")
            if matches:
                return matches[0]
        return None

    def split_column(self) -> str | None:
        return self.find(*SPLIT_COLUMNS)

    def label_column(self, task: BaseTask, column: str) -> str | None:
        """The table's column for one of the task's: the one named under [data], or else the one of the same name."""
        return self.find(task.source(column).column or column, column)

    def assign(self, columns: Mapping[str, Any]) -> "Table":
        return replace(self, frame=self.frame.assign(**columns)) if columns else self

    def require(self, *names: str) -> str:
        if (column := self.find(*names)) is None:
            raise UnskewError(
                f"{self.origin} has no column {names[0]!r}; it has {listing(self.columns)}. Rename or add one."
            )
        return column

    def text(self, column: str) -> "pd.Series[str]":
        """A column as stripped text, with '' for an empty cell."""
        cells = self.frame[column]
        try:
            return (cells.astype(str).where(cells.notna(), "") if cells.hasnans else cells.astype(str)).str.strip()
        except UnicodeEncodeError:  # a file name that is not UTF-8
            return cells.where(cells.notna(), "").map(lambda cell: legible(str(cell))).str.strip()

    def is_text(self, column: str) -> bool:
        """Whether the column holds text or numbers, and not images or other objects."""
        cells = self.frame[column]
        return cells.dtype != object or pd.api.types.infer_dtype(cells) in ("string", "integer", "empty")

    def chosen(self, column: str, key: str) -> str:
        """The table's own spelling of the column that the user has named under this key of [read]."""
        if (found := self.find(column)) is None:
            raise UnskewError(
                f"{self.origin} has no column {column!r}, which --read {key} names; it has {listing(self.columns)}."
            )
        return found

    def path_column(self, named: str | None = None, key: str = "path") -> str | None:
        """The column that says which image each row is about: by its name, or else by its cells."""
        if named is not None:
            return self.chosen(named, key)
        images = [name for name, cells in self.frame.items() if name_images(spread(cells))]
        known = self.find(*PATH_COLUMNS)
        if known is not None and (known in images or not self.is_text(known)):
            return known
        holding = {canonical(str(name)) for name in images}
        if (found := self.find(*(name for name in PATH_COLUMNS if canonical(name) in holding))) is not None:
            return found
        if known is not None and "id" not in words(known):
            return known
        others = [str(name) for name in images if canonical(str(name)) not in OTHER_IMAGE_COLUMNS]
        if len(others) > 1 and known is None:
            raise UnskewError(
                f"{self.origin} has several columns of image files: {listing(others)}. Name the one to use with "
                f"--read {key}={others[0]}."
            )
        return others[0] if len(others) == 1 else known or self._id_column()

    def _id_column(self) -> str | None:
        """The one column that is named like an id, or has no name, and differs in every row."""
        named = (name for name in self.columns if set(words(name)[-1:]) & _ID_WORDS)
        ids = [name for name in named if self.text(self.require(name)).is_unique]
        return ids[0] if len(ids) == 1 else None

    def where(self, position: int) -> str:
        return f"{self.origin}, row {self.frame.index[position]}"

    def take(self, positions: Any) -> "Table":
        return replace(self, frame=self.frame.iloc[positions], empty_rows=None)

    def named(self) -> "Table":
        """The table with `code_names` in place of their numbers. Hugging Face's −1 for no label becomes empty."""
        named = {column: self.frame[column].map(dict(enumerate(names))) for column, names in self.code_names.items()}
        return self.assign(named)


def from_frame(frame: pd.DataFrame, origin: str) -> Table:
    index_name = frame.index.name or ("index" if name_images(frame.index[:_GLANCE_ROWS]) else None)
    if index_name is not None and index_name not in frame.columns:
        frame = frame.assign(**{str(index_name): frame.index})
    frame, empty = frame.rename(columns=lambda name: str(name).strip()), frame.isna().all(axis=1).to_numpy()
    return Table(origin, frame[~empty] if empty.any() else frame, empty_rows=empty.nonzero()[0].tolist())


def join(parts: Mapping[str, Table], splits: Mapping[str, str], origin: str) -> Table:
    """One table from several, by their short names. A part without a column `split` takes its name in `splits`."""
    spellings: dict[str, str] = {}
    frames = []
    for name, part in parts.items():
        frame = part.frame.assign(split=splits[name]) if name in splits and not part.split_column() else part.frame
        frame = frame.set_axis([spellings.setdefault(canonical(each), each) for each in frame.columns], axis=1)
        if frame.columns.has_duplicates:
            part.find(*frame.columns[frame.columns.duplicated()])  # which raises the error for a repeated name
        frames.append(frame.set_axis(frame.index.astype(str) + f" of {name}"))
    return Table(origin, pd.concat(frames), encoding=max(part.encoding for part in parts.values()))


def table_format(path: Path) -> str:
    """The suffix that says how a file is read, which is the one before any `.gz`."""
    return Path(path.name.lower().removesuffix(".gz")).suffix


def read_table(
    path: Path, reading: Reading = RECOGNISE, account: Account | None = None, *, glance: bool = False
) -> Table:
    """Read a table. A `glance` tells what a file is: it may give only the first rows, and skips damaged ones."""
    if not path.is_file():
        raise UnskewError(f"There is no table at {path}.")
    _require_size(path, path.stat().st_size)
    origin = legible(str(path))
    try:
        with gzip.open(path) if path.suffix.lower() == ".gz" else path.open("rb") as file:
            require_data(path, file.read(1000))
            file.seek(0)
            if table_format(path) == ".parquet":
                frame = pd.read_parquet(file)
                keep_index = frame.index.name is not None or name_images(frame.index[:_GLANCE_ROWS])
                frame = frame.reset_index(drop=not keep_index or frame.index.name in frame.columns)
                return from_frame(frame.set_axis(range(1, len(frame) + 1)), origin)
            if table_format(path) == ".xlsx":
                return _read_workbook(file, origin, reading, account or Account(), glance)
            text, encoding = decode(_limited(path, file), path, reading.encoding)
        if table_format(path) in _JSON_SUFFIXES:
            frame, empty = records.from_json(text, origin, glance=glance), list[int]()
        else:
            frame, empty = delimited.from_text(text, origin, reading.path, glance=glance)
    except _DAMAGE as error:
        raise UnskewError(f"{path} cannot be read as a table ({first_line(error)}). Save it again.") from error
    encoding = "" if encoding.lower().startswith(("utf", "ascii")) else encoding
    return Table(origin, frame, encoding=encoding, empty_rows=empty)


def _limited(path: Path, file: Any) -> bytes:
    """A compressed file's size is known only as it is read."""
    content = bytearray()
    while piece := file.read(1 << 24):
        content += piece
        _require_size(path, len(content))
    return bytes(content)


def _require_size(path: Path, size: int) -> None:
    if size > MAX_TABLE_BYTES:
        raise UnskewError(f"{path} is past the limit of {MAX_TABLE_BYTES // 10**9} GB for a table. Split it.")


def _read_workbook(file: Any, origin: str, reading: Reading, account: Account, glance: bool) -> Table:
    """The sheet that is named, or the one that lists images, or one sheet for each split."""
    book = pd.read_excel(
        file, sheet_name=None, header=None, dtype=str, keep_default_na=False, nrows=_GLANCE_ROWS if glance else None
    )
    cells = {str(name): sheet.fillna("").to_numpy().tolist() for name, sheet in book.items() if sheet.size}

    def read(name: str, glance: bool = glance) -> Table:
        where = f"{origin}, sheet {name}" if len(cells) > 1 else origin
        rows = cells[name][:_GLANCE_ROWS] if glance else cells[name]
        frame, empty = delimited.from_cells(rows, where, reading.path, glance=glance)
        return Table(where, frame, sheet=name, empty_rows=empty)

    def lists_images(name: str) -> bool:
        start = [cell for row in cells[name][:_GLANCE_ROWS] for cell in row]
        headers = {canonical(each) for each in (*PATH_COLUMNS, reading.path or "path")}
        return any(names_an_image(cell) or canonical(cell) in headers for cell in start)

    if reading.sheet is not None:
        names = [name for name in cells if canonical(name) == canonical(reading.sheet)]
    else:
        names = [name for name in cells if split_of(name, reading) != IGNORED]
        if any(map(lists_images, names)) or sum(split_of(name, reading) is not None for name in names) > 1:
            names = [name for name in names if lists_images(name) or split_of(name, reading) is not None]
    if not names:
        raise UnskewError(f"{origin} has no sheet {reading.sheet or 'with cells'}; it has {listing(book)}.")
    account.leave_out("sheet", f"other sheets of {origin} were read", [name for name in cells if name not in names])
    if len(names) == 1 or glance:
        return read(names[0])
    if any(split_of(name, reading) is None for name in names):
        raise UnskewError(
            f"{origin} has several sheets: {listing(names)}. Name one with --read sheet=NAME (prediction_sheet for "
            "predictions), or say which split each is, with --read train=NAME, test=NAME or ignore=NAME."
        )
    joined = join({f"sheet {name}": read(name) for name in names}, {f"sheet {name}": name for name in names}, origin)
    return replace(joined, sheet=", ".join(names))
