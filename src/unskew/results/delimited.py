"""Writing a table as CSV in which no cell is a formula to a spreadsheet.

Whole columns are handled by Arrow, since pandas' writer takes longer for a million rows than all of their audit.
"""

from concurrent.futures import ThreadPoolExecutor
from functools import partial
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from unskew.data.paths import valid_text

_ROWS_AT_ONCE, _THREADS = 50_000, 4
_FORMULA, _NUMBER = r"^([\s\pZ\v\x1c-\x1f\x85]*[=+\-@]|[\t\r])", r"^[+-]?\d+(\.\d+)?$"
_NEEDS_CARE = r'^[^\w./]|[",\r\n]'


def csv_bytes(frame: pd.DataFrame, digits: int = 6) -> bytes:
    """Floating-point numbers get so many significant `digits`, and a missing value is an empty cell."""
    names = _as_text(pd.Series(list(frame.columns), dtype=object), "'").to_pylist()
    parts = (frame.iloc[start : start + _ROWS_AT_ONCE] for start in range(0, len(frame) if names else 0, _ROWS_AT_ONCE))
    with ThreadPoolExecutor(_THREADS) as pool:
        return b"\n".join([",".join(names).encode(), *pool.map(partial(_lines, digits=digits), parts), b""])


def _lines(rows: pd.DataFrame, digits: int) -> Any:
    columns = [_cells(cells, name, digits) for name, cells in rows.items()]
    if len(columns) == 1:  # a blank line would be no row
        columns = [pc.if_else(pc.equal(columns[0], ""), '""', columns[0])]
    lines = pc.binary_join_element_wise(*columns, ",")
    return pc.binary_join(pa.ListArray.from_arrays([0, len(lines)], lines), "\n")[0].as_buffer()


def _cells(cells: "pd.Series[Any]", name: object, digits: int) -> Any:
    if pd.api.types.is_float_dtype(cells):
        return _as_numbers(cells.to_numpy(dtype=np.float64, na_value=np.nan), digits)
    if pd.api.types.is_bool_dtype(cells):
        return pc.if_else(pa.array(cells), "True", "False").fill_null("")
    if pd.api.types.is_integer_dtype(cells):
        return pa.array(cells).cast(pa.string()).fill_null("")
    return _as_text(cells, "./" if name == "path" else "'")  # a path stays a path


def _as_numbers(values: Any, digits: int) -> Any:
    """As `format(value, ".6g")` spells them. Arrow spells a rounded number alike, unless it takes an exponent."""
    with np.errstate(all="ignore"):
        powers = np.floor(np.log10(np.abs(values)))
        ordinary = (powers >= -4) & (powers < min(digits, 9) - 1) & (digits < 15)
        scale = (10.0 ** np.arange(digits + 4))[np.where(ordinary, digits - 1 - powers, 0).astype(np.intp)]
        texts = pa.array(np.where(ordinary, np.rint(values * scale) / scale, 0)).cast(pa.string())
    others = ["" if value != value else f"{value:.{digits}g}" for value in values[~ordinary].tolist()]
    return pc.replace_with_mask(texts, pa.array(~ordinary), pa.array(others, pa.string())) if others else texts


def _as_text(cells: "pd.Series[Any]", mark: str) -> Any:
    if not isinstance(cells.array, pd.arrays.ArrowStringArray):
        cells = pd.Series(
            ["" if pd.isna(cell) is True else valid_text(str(cell)) for cell in cells.tolist()], dtype=object
        )
    texts = pa.chunked_array([pa.array(cells)] if cells.dtype == object else pa.chunked_array(cells))
    texts = texts.cast(pa.string()).combine_chunks().fill_null("")
    if not pc.any(pc.match_substring_regex(pc.unique(texts) if mark == "'" else texts, _NEEDS_CARE)).as_py():
        return texts
    is_formula = pc.and_not(pc.match_substring_regex(texts, _FORMULA), pc.match_substring_regex(texts, _NUMBER))
    texts = pc.if_else(is_formula, pc.binary_join_element_wise(mark, texts, ""), texts)
    quoted = pc.binary_join_element_wise('"', pc.replace_substring(texts, '"', '""'), '"', "")
    return pc.if_else(pc.match_substring_regex(texts, '[",\r\n]'), quoted, texts)
