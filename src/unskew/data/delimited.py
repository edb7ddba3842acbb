"""Finding the header and the rows in delimited text, or in a sheet's cells."""

import csv
import io
import re
from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from itertools import chain, islice

import numpy as np
import pandas as pd
import pyarrow as pa
from pyarrow import csv as arrow_csv

from unskew.data.path_cells import PATH_COLUMNS, names_an_image
from unskew.errors import UnskewError
from unskew.text import canonical

Rows = Iterable[tuple[int, Sequence[str]]]
"""Each row's number as the user sees it, and its cells."""
Parsed = tuple[pd.DataFrame, list[int]]
"""The rows that hold anything, and the positions among all rows of those with only empty cells."""

_SEPARATORS = ",\t;|"
_HEADER_SEARCH_ROWS = 30
_ROWS_IN_A_PIECE = 50_000
_HEADER_SEARCH_LETTERS = 500_000
# It is read as one more line. It counts as white space, so it shows only in a cell whose quote is still open.
_END = "\x1c"


def from_text(text: str, origin: str, path_column: str | None, *, glance: bool = False) -> Parsed:
    """Parse delimited text, finding its separator and header. `glance` reads a few rows and skips damaged ones."""
    starts = {separator: _first_rows(text, separator) for separator in _SEPARATORS}
    # The right separator is the one under which the header is surest.
    headers = {separator: _find_header(rows, path_column) for separator, rows in starts.items()}
    separator = max(headers, key=lambda each: headers[each][0])
    if not glance and headers[separator][1] == 1 and (plain := _plain_rows(text, separator)) is not None:
        return _named(plain.iloc[1:], [cell.strip() for cell in plain.iloc[0]]), []
    rows = starts[separator] if glance else _numbered_rows(text, separator, origin)
    return _below_header(rows, headers[separator][1], origin, glance)


def from_cells(cells: list[list[str]], origin: str, path_column: str | None, *, glance: bool = False) -> Parsed:
    rows = list(enumerate(cells, start=1))
    return _below_header(rows, _find_header(_first_filled(rows), path_column)[1], origin, glance)


def _plain_rows(text: str, separator: str) -> pd.DataFrame | None:
    """Every row, numbered from 1, by Arrow's far quicker parser. None if the text has anything that needs care."""
    if '"' in text or (" " in text and (f"{separator} " in text or "\n " in text)):
        return None
    names = [
        str(at) for at in range(re.split("[\r\n]", text[:_HEADER_SEARCH_LETTERS], maxsplit=1)[0].count(separator) + 1)
    ]
    try:
        table = arrow_csv.read_csv(
            pa.py_buffer(text.encode()),
            arrow_csv.ReadOptions(column_names=names, use_threads=False),
            arrow_csv.ParseOptions(delimiter=separator, ignore_empty_lines=False),
            arrow_csv.ConvertOptions(column_types=dict.fromkeys(names, pa.large_string())),
        )
    except pa.ArrowInvalid:
        return None
    frame = table.to_pandas().set_axis(range(1, len(table) + 1))
    blank = frame
    for name in names:
        blank = blank[(blank[name] == "") | blank[name].str.isspace()]
    return frame if blank.empty and frame.iloc[0, -1].strip() else None


def _first_filled(rows: Rows) -> list[tuple[int, Sequence[str]]]:
    return list(islice(((number, row) for number, row in rows if _filled(row)), _HEADER_SEARCH_ROWS))


def _first_rows(text: str, separator: str) -> list[tuple[int, Sequence[str]]]:
    def rows() -> Iterator[tuple[int, list[str]]]:
        lines = io.StringIO(text[:_HEADER_SEARCH_LETTERS], newline="")
        reader, end = csv.reader(lines, delimiter=separator, skipinitialspace=True), 0
        with suppress(csv.Error):  # it is reported when the whole file is read
            for row in reader:
                yield end + 1, row
                end = reader.line_num

    return _first_filled(rows())


def _filled(row: Sequence[str]) -> int:
    return sum(bool(cell.strip()) for cell in row)


def _find_header(rows: Sequence[tuple[int, Sequence[str]]], path_column: str | None) -> tuple[tuple[int, int], int]:
    """How sure the header is, as a value to compare, and its row's number. That is 0 where there is no header."""
    names = {canonical(name) for name in ([path_column] if path_column else PATH_COLUMNS)}
    with_image = [any(map(names_an_image, row)) for _, row in rows]
    wide = [(_filled(row), number, row) for (number, row), image in zip(rows, with_image, strict=True) if not image]
    if named := [each for each in wide if each[0] > 1 and names & set(map(canonical, each[2]))]:
        width, number, _ = max(named, key=lambda each: each[0])
        return (3, width), number
    first = next((at for at, (_, row) in enumerate(rows) if with_image[at] and len(row) > 1), None)
    if first is not None:
        # Some of the header's cells may be empty, as the one above an index is.
        width, number, _ = max(wide[:first], key=lambda each: each[0], default=(0, 0, ()))
        return ((2, width), number) if width >= min(2, len(rows[first][1]) - 1) else ((1, 0), 0)
    widest = max((width for width, _, _ in wide), default=0)
    return (0, widest), next((number for width, number, row in wide if width + (not row[0].strip()) >= widest), 0)


def _numbered_rows(text: str, separator: str, origin: str) -> Iterator[tuple[int, list[str]]]:
    reader = csv.reader(chain(io.StringIO(text, newline=""), [_END]), delimiter=separator, skipinitialspace=True)
    end = 0
    try:
        for row in reader:
            start, end = end + 1, reader.line_num
            if end > start and (row[-1].endswith(_END) or _holds_rows(row, separator)):
                raise _open_quote(origin, start)
            yield start, row
    except csv.Error as error:
        if reader.line_num > end + 1:  # the cell has outgrown the library's limit
            raise _open_quote(origin, end + 1) from error
        raise


def _holds_rows(row: list[str], separator: str) -> bool:
    """Whether a cell of several lines has taken in rows, up to a later stray quote. Prose has spaces after commas."""
    for position, cell in enumerate(row):
        for line in cell.splitlines()[1:]:
            parts = line.split(separator)
            like_a_row = len(parts) > position and all(parts[:2]) and f"{separator} " not in line
            if len(parts) > 1 and (like_a_row or any(map(names_an_image, parts))):
                return True
    return False


def _open_quote(origin: str, row: int) -> UnskewError:
    return UnskewError(
        f"{origin}, row {row}: a quote opens a cell and is not closed, so the rows after it would be lost. Close the "
        "quote or remove it."
    )


def _below_header(rows: Rows, header_number: int, origin: str, glance: bool) -> Parsed:
    if not header_number:
        raise UnskewError(f"{origin} has no header. Add a first row that names the columns, such as path,label.")
    rows = iter(rows)
    header = [cell.strip() for cell in next(row for number, row in rows if number == header_number)]
    while not header[-1]:
        header.pop()
    empty: list[int] = []
    return _named(pd.concat(_in_pieces(rows, len(header), origin, glance, empty)), header), empty


def _named(frame: pd.DataFrame, header: list[str]) -> pd.DataFrame:
    frame.columns = pd.Index([name or f"column {position}" for position, name in enumerate(header, start=1)])
    # A column without a name is kept where it holds more than the row numbers that pandas and R write.
    return frame.loc[
        :, [bool(name) or not frame.iloc[:, at].str.fullmatch(r"\d*").all() for at, name in enumerate(header)]
    ]


def _in_pieces(rows: Rows, width: int, origin: str, glance: bool, empty: list[int]) -> Iterator[pd.DataFrame]:
    """The rows that hold anything, in pieces, since cells take far less memory once they are in a frame.

    The positions of the others are added to `empty`. A line with no separator and no text is no row.
    """
    numbers: list[int] = []
    cells: list[str] = []

    def piece() -> pd.DataFrame:
        return pd.DataFrame({at: cells[at::width] for at in range(width)}, np.array(numbers, dtype=int), dtype=str)

    real = (each for each in rows if len(each[1]) > 1 or "".join(each[1]).strip() or (width == 1 and each[1] == [""]))
    for position, (number, row) in enumerate(real):
        if len(row) != width or not row[0].strip():
            if not "".join(row).strip():
                empty.append(position)
                continue
            if len(row) < width or "".join(row[width:]).strip():
                if glance:
                    continue
                raise UnskewError(
                    f"{origin}, row {number}: {len(row)} cells under a header of {width}. Complete or remove "
                    "the row, and put quotes round a cell that holds the separator."
                )
            row = row[:width]
        if len(numbers) == _ROWS_IN_A_PIECE:
            yield piece()
            numbers, cells = [], []
        numbers.append(number)
        cells += row
    yield piece()
