"""A first task file, drafted from the columns of the user's data."""

import math
from collections.abc import Mapping
from dataclasses import dataclass, replace
from itertools import pairwise
from typing import Any

import numpy as np
import pandas as pd
import tomlkit

from unskew.data.dataset import Dataset
from unskew.data.images import Packed
from unskew.data.labels import as_numbers
from unskew.data.table import PATH_COLUMNS
from unskew.errors import UnskewError, listing
from unskew.kinds.classify.task import MAX_COMBINATIONS
from unskew.tasks.reading import Reading
from unskew.text import canonical, words

_MAX_ATTRIBUTE_VALUES = 20
_MAX_ATTRIBUTES = 3
_FEWEST_TO_TELL = 50
_TARGET_NAMES = ("label", "class", "target", "category")
_EXAMPLE = {"bird": ["landbird", "waterbird"], "background": ["landscape", "waterscape"]}


@dataclass(frozen=True)
class _Bins:
    edges: list[float]
    unknown: list[str]

    def names(self, column: str) -> list[str]:
        middle = [f"{column} from {low:g} to under {high:g}" for low, high in pairwise(self.edges[1:-1])]
        return [f"{column} under {self.edges[1]:g}", *middle, f"{column} {self.edges[-2]:g} or more"]


def draft_task(dataset: Dataset | None, reading: Reading, options: Mapping[str, Any]) -> str:
    target = options.get("target")
    dataset = dataset and replace(dataset, table=dataset.table.named())
    columns, bins = (_EXAMPLE, {}) if dataset is None else _label_columns(dataset, reading)
    if target is not None:
        matches = [column for column in columns if canonical(column) == canonical(target)]
        if not matches:
            raise UnskewError(f"The target {target!r} is none of the columns of labels: {listing(columns)}.")
        target = matches[0]
    else:
        target = next((column for column in columns if canonical(column) in _TARGET_NAMES), next(iter(columns)))

    chosen, combinations = [target], len(columns[target])
    for column, values in columns.items():
        fits = len(values) <= _MAX_ATTRIBUTE_VALUES and combinations * len(values) <= MAX_COMBINATIONS
        if column != target and fits and len(chosen) <= _MAX_ATTRIBUTES and not _repeats(dataset, column, chosen):
            chosen.append(column)
            combinations *= len(values)

    lines = [
        'prompt = "A photo of a"  # the class name is added to its end',
        f"target = {_quoted(target)}  # the column to predict; the others are bias attributes",
        "",
        '# Give each value a few true examples or descriptions, such as ["a duck", "a swan"].',
        "# An empty list stands for the name alone.",
    ]
    for column in chosen:
        lines += _section(column, columns[column], bins.get(column))
    if left_out := [column for column in columns if column not in chosen]:
        lines += ["", f"# Other columns that could be attributes: {listing(left_out, most=50)}"]
    return "\n".join(lines) + "\n"


def _repeats(dataset: Dataset | None, column: str, others: list[str]) -> bool:
    """Whether a column says the same as one of the others, as a class's number does beside its name."""
    if dataset is None:
        return False
    codes = [dataset.table.text(name).factorize()[0] for name in (column, *others)]
    return len(dataset) >= _FEWEST_TO_TELL and any((codes[0] == other).all() for other in codes[1:])


def _label_columns(dataset: Dataset, reading: Reading) -> tuple[dict[str, list[str]], dict[str, _Bins]]:
    """The values of each column that could hold labels, the likeliest class first, and the bins of any numbers."""
    table = dataset.table
    not_labels = {
        canonical(name)
        for name in (*PATH_COLUMNS, "split", "partition", dataset.image_column or "", *dataset.split_columns)
    }
    columns, bins = {}, {}
    for column in table.columns:
        if canonical(column) not in not_labels and not isinstance(table.frame[column].iloc[0], Packed):
            cells = table.text(table.require(column))
            unknown = {"", *(code for codes in reading.unknown_codes(column) for code in codes)}
            values = {
                canonical(cell): cell for cell in reversed(cells.unique().tolist()) if canonical(cell) not in unknown
            }
            is_class = canonical(column) in _TARGET_NAMES or set(words(column)) & {*_TARGET_NAMES, "id"}
            if (
                len(values) > _MAX_ATTRIBUTE_VALUES
                and not is_class
                and (found := _bins(cells[cells.isin(values.values())]))
            ):
                columns[column], bins[column] = found.names(column), found
            # A column with a new value in every row is an identifier, unless the table is tiny.
            elif 2 <= len(values) <= min(MAX_COMBINATIONS, max(len(dataset) - 1, 4)):
                columns[column] = sorted(values.values())
    if not columns:
        raise UnskewError(f"{table.origin} has no column with two or more labels. Add one for the class.")
    # Names make better prompts than codes, and a column of very many values is seldom the class.
    order = sorted(
        columns, key=lambda each: (len(columns[each]) > len(dataset) / 4 + 2, each in bins, _coded(columns[each]))
    )
    return {column: columns[column] for column in order}, bins


def _bins(cells: "pd.Series[str]") -> _Bins | None:
    """Three ranges with about as many rows in each. None for a column that holds text, or numbers the rows."""
    numbers = as_numbers(cells)
    whole = bool((numbers % 1 == 0).all())
    if not np.isfinite(numbers).all() or (whole and numbers.is_unique and np.ptp(numbers) == len(numbers) - 1):
        return None
    # A lone negative number among positive ones, such as an age of −1, is a code for "unknown".
    negative = cells[numbers < 0].unique().tolist()
    unknown = negative if len(negative) == 1 else []
    numbers = numbers[~cells.isin(unknown)]
    inner = np.quantile(numbers, [1 / 3, 2 / 3], method="higher")
    low, high = math.floor(numbers.min()), math.ceil(numbers.max())
    edges = sorted({low, high, *(int(edge) if whole else float(f"{edge:.3g}") for edge in inner)})
    return _Bins(edges, unknown) if len(edges) > 2 else None


def _coded(values: list[str]) -> bool:
    return all(canonical(value).lstrip("+-").isdigit() or canonical(value) in ("true", "false") for value in values)


def _section(column: str, values: list[str], bins: _Bins | None) -> list[str]:
    header = ["", f"[columns.{_key(column)}]"]
    if bins is not None:
        return [
            *header,
            "# The data has numbers here. Choose the edges below, and name each range in words that the model knows.",
            *(f"{_key(name)} = []" for name in values),
            "",
            f"[data.{_key(column)}]",
            f"bins = {bins.edges}",
            *(f'codes = {{ {_quoted(code)} = "" }}  # no label' for code in bins.unknown),
        ]
    if not _coded(values):
        return header + [f"{_key(value)} = []" for value in values]
    names = {value: f"{column} {canonical(value)}" for value in values}
    codes = ", ".join(f"{_quoted(code)} = {_quoted(name)}" for code, name in names.items())
    return [
        *header,
        "# The data has only codes here. Write what each one shows, here and below: the model reads the names.",
        *(f"{_key(name)} = []" for name in names.values()),
        "",
        f"[data.{_key(column)}]",
        f'codes = {{ {codes} }}  # map a code to "" if it stands for no label',
    ]


def _key(name: str) -> str:
    return tomlkit.key(name).as_string()


def _quoted(text: str) -> str:
    return tomlkit.string(text).as_string()
