"""Turning a column's cells into indices among a task's values."""

from collections.abc import Mapping

import numpy as np
import pandas as pd

from unskew.arrays import UNKNOWN, Ints
from unskew.data.table import Table
from unskew.errors import UnskewError, listing
from unskew.tasks.base import BaseTask
from unskew.text import canonical


def decode_values(table: Table, found: str, task: BaseTask, column: str) -> Ints:
    """Each row's index among the values of the task's `column`, read from the table's column `found`."""
    if (own := task.read_cells(table, found, column)) is not None:
        return own
    spellings = {"": UNKNOWN} | task.spellings(column)
    # A task may go by a Hugging Face column's names, or map its numbers with codes of its own.
    if any(canonical(name) in spellings for name in table.code_names.get(found, ())):
        table = table.named()
    if bins := task.source(column).bins:
        return _decode_numbers(table, found, spellings, bins, column)
    remedy = (
        f"is none of the task's {listing(task.values(column))}. Correct it, add it to [columns.{column}], or map it "
        f"with codes (or numbers with bins) under [data.{column}]. If it means no label, add --read unknown=CODE"
    )
    return decode(table, found, spellings, remedy)


def decode(table: Table, column: str, spellings: Mapping[str, int], remedy: str) -> Ints:
    """Look up each cell in the canonical `spellings`. `remedy` completes the error for a cell that is not there."""
    positions, cells = pd.factorize(table.text(column))
    for index, cell in enumerate(cells):
        if canonical(cell) not in spellings:
            row = table.where(int(np.argmax(positions == index)))
            misread = f" The file was read as {table.encoding}: name another with --read encoding=NAME."
            hint = misread if table.encoding and not cell.isascii() else ""
            raise UnskewError(f"{row}: {cell!r} in the column {column!r} {remedy}.{hint}")
    return np.array([spellings[canonical(cell)] for cell in cells], dtype=np.int64)[positions]


def as_numbers(cells: "pd.Series[str]") -> "pd.Series[float]":
    """The cells as floats, with NaN for a cell that is no number."""
    return pd.to_numeric(cells, errors="coerce").astype(float)


def _decode_numbers(table: Table, found: str, spellings: Mapping[str, int], bins: list[float], column: str) -> Ints:
    """A code or a value's name comes before the bins, so that −1 or 999 can stand for no label."""
    numbers = as_numbers(table.text(found)).to_numpy()
    codes = as_numbers(pd.Series(list(spellings), dtype=str)).to_numpy()
    binned = (bins[0] <= numbers) & (numbers <= bins[-1]) & ~np.isin(numbers, codes)
    values = np.digitize(numbers, bins[1:-1]).astype(np.int64)
    remedy = (
        f"is not a number from {bins[0]:g} to {bins[-1]:g}. Correct it, or widen the bins under [data.{column}]. If it "
        "means no label, add --read unknown=CODE"
    )
    values[~binned] = decode(table.take(~binned), found, spellings, remedy)
    return values
