"""Tables as people save them, turned into named columns of text."""

import csv
import io
import itertools
import zipfile
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

import pandas as pd

from unskew.errors import UnskewError, first_line, listing
from unskew.text import canonical, read_text

TABLE_SUFFIXES = (".csv", ".tsv", ".parquet", ".xlsx")
PATH_COLUMNS = (
    "path", "image_path", "file_path", "filepath", "img_path", "file_name", "filename", "img_filename",
    "file", "image", "img", "image_id",
)  # fmt: skip

MAX_TABLE_BYTES = 2_000_000_000

_SEPARATORS = ",\t;|"
_HEADER_SEARCH_ROWS = 30
_PATH_NAMES = frozenset(canonical(name) for name in PATH_COLUMNS)


@dataclass(frozen=True)
class Table:
    origin: str
    frame: pd.DataFrame
    """Indexed by the row numbers that the user sees."""
    code_names: Mapping[str, Sequence[str]] = field(default_factory=dict)
    """For columns of numbers from 0, the names that the file gives them."""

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

    def require(self, *names: str) -> str:
        column = self.find(*names)
        if column is None:
            raise UnskewError(
                f"{self.origin} has no column {names[0]!r}; it has {listing(self.columns)}. Rename or add one."
            )
        return column

    def text(self, column: str) -> "pd.Series[str]":
        """A column as stripped text, with '' for an empty cell."""
        cells = self.frame[column]
        return cells.astype(str).where(cells.notna(), "").str.strip()

    def where(self, position: int) -> str:
        return f"{self.origin}, row {self.frame.index[position]}"

    def take(self, positions: Any) -> "Table":
        return replace(self, frame=self.frame.iloc[positions])

    def named(self) -> "Table":
        """With those names in place of the numbers. Hugging Face writes −1 for no label."""
        named = {column: self.frame[column].map(dict(enumerate(names))) for column, names in self.code_names.items()}
        return Table(self.origin, self.frame.assign(**named)) if named else self


def from_frame(frame: pd.DataFrame, origin: str) -> Table:
    if frame.index.name is not None and frame.index.name not in frame.columns:
        frame = frame.assign(**{str(frame.index.name): frame.index})
    return Table(origin, frame.rename(columns=lambda name: str(name).strip()).dropna(how="all"))


def read_table(path: Path) -> Table:
    """Read a table that has a column of image paths."""
    if not path.is_file():
        raise UnskewError(f"There is no table at {path}.")
    if path.stat().st_size > MAX_TABLE_BYTES:
        raise UnskewError(f"{path} is past the limit of {MAX_TABLE_BYTES // 10**9} GB for a table. Split it.")
    try:
        match path.suffix.lower():
            case ".parquet":
                frame = pd.read_parquet(path)
                frame = frame.reset_index(drop=frame.index.name is None or frame.index.name in frame.columns)
                return from_frame(frame.set_axis(range(1, len(frame) + 1)), str(path))
            case ".xlsx":
                sheet = pd.read_excel(path, header=None, dtype=str, keep_default_na=False)
                table = _below_header(enumerate(sheet.fillna("").to_numpy().tolist(), start=1), path)
            case _:
                table = _read_delimited(path)
    except (ValueError, csv.Error, zipfile.BadZipFile) as error:
        raise UnskewError(f"{path} cannot be read as a table ({first_line(error)}). Save it again.") from error
    if table is None:
        raise UnskewError(
            f"{path} has no header with a column of image paths. Name that column 'path', and separate "
            "columns with commas, tabs or semicolons."
        )
    return table


def _read_delimited(path: Path) -> Table | None:
    text = read_text(path)
    # The right separator is the one under which the header appears.
    for separator in _SEPARATORS:
        if (table := _below_header(_numbered_rows(text, separator), path)) is not None:
            return table
    return None


def _numbered_rows(text: str, separator: str) -> Iterator[tuple[int, list[str]]]:
    reader = csv.reader(io.StringIO(text, newline=""), delimiter=separator, skipinitialspace=True)
    return ((reader.line_num, row) for row in reader)


def _below_header(rows: Iterable[tuple[int, Sequence[str]]], path: Path) -> Table | None:
    filled = ((number, row) for number, row in rows if "".join(row).strip())
    for _, row in itertools.islice(filled, _HEADER_SEARCH_ROWS):
        header = [cell.strip() for cell in row]
        if sum(map(bool, header)) > 1 and any(canonical(cell) in _PATH_NAMES for cell in header):
            break
    else:
        return None
    while not header[-1]:
        header.pop()
    numbers, body = [], []
    for number, row in filled:
        if len(row) < len(header) or "".join(row[len(header) :]).strip():
            raise UnskewError(
                f"{path}, row {number}: {len(row)} cells under a header of {len(header)}. Complete or remove "
                "the row, and put quotes round a cell that holds the separator."
            )
        numbers.append(number)
        body.append(row[: len(header)])
    frame = pd.DataFrame(body, columns=header, index=numbers, dtype=str)
    return Table(str(path), frame.loc[:, frame.columns != ""])
