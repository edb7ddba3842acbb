"""What every kind's first task file needs: the data's columns of labels, and their sections as TOML."""

import math
from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from itertools import pairwise
from typing import Self

import numpy as np
import pandas as pd
import tomlkit

from unskew.data.dataset import Dataset
from unskew.data.images import Packed
from unskew.data.labels import as_numbers
from unskew.data.table import PATH_COLUMNS
from unskew.errors import UnskewError, did_you_mean, listing
from unskew.tasks.reading import Reading
from unskew.text import canonical, words

CLASS_NAMES = ("label", "class", "target", "category")
_MAX_VALUES = 20_000
_MAX_ATTRIBUTE_VALUES = 20
_MAX_ATTRIBUTES = 3
_FEWEST_TO_TELL = 50
_MOST_LISTED = 50
_EXAMPLE = {"gender": ["man", "woman"]}
# Columns with one of these words in their names are drafted as attributes before any others.
_ATTRIBUTE_WORDS = {"gender", "sex", "male", "female", "race", "ethnicity", "age", "young", "skin"}


@dataclass(frozen=True)
class _Bins:
    edges: list[float]
    unknown: list[str]

    def names(self, column: str) -> list[str]:
        middle = [f"{column} from {low:g} to under {high:g}" for low, high in pairwise(self.edges[1:-1])]
        return [f"{column} under {self.edges[1]:g}", *middle, f"{column} {self.edges[-2]:g} or more"]


@dataclass(frozen=True)
class DraftColumns:
    """The columns that a task could use, with their values. Without data they are an example."""

    dataset: Dataset | None
    values: dict[str, list[str]]
    """The likeliest class comes first."""
    bins: dict[str, _Bins]

    @classmethod
    def read(cls, dataset: Dataset | None, reading: Reading, example: Mapping[str, list[str]] = _EXAMPLE) -> Self:
        if dataset is None:
            return cls(None, dict(example), {})
        dataset = replace(dataset, table=dataset.table.named())
        return cls(dataset, *_label_columns(dataset, reading))

    def find(self, name: str, option: str) -> str:
        """The data's own spelling of the column that the user gave to this option. Without data, any name will do."""
        if found := next((column for column in self.values if canonical(column) == canonical(name)), None):
            return found
        if self.dataset is None:
            return name
        table, usable = self.dataset.table, f"The columns of labels are {listing(self.values, _MOST_LISTED)}."
        if table.find(name) is None:
            close = did_you_mean(name, table.columns)
            raise UnskewError(f"--{option} names {name!r}, and {table.origin} has no such column.{close} {usable}")
        raise UnskewError(
            f"--{option} names {name!r}, which holds no labels in {table.origin}: it has one value, a new one in "
            f"every row, the images or the splits. {usable}"
        )

    def attributes(
        self, named: Iterable[str], besides: Collection[str] = (), most: int = _MAX_ATTRIBUTES, room: float = math.inf
    ) -> list[str]:
        """The columns that --attribute named, or else up to `most` likely ones that make at most `room` combinations.

        `besides` are the task's other columns. A task that has none needs an attribute.
        """
        chosen = list(dict.fromkeys(self.find(name, "attribute") for name in named))
        if taken := [column for column in chosen if column in besides]:
            raise UnskewError(f"{taken[0]!r} is given as both --target and --attribute. Choose one for it.")
        if chosen:
            return chosen
        for column in sorted(self.values, key=lambda column: not _ATTRIBUTE_WORDS.intersection(words(column))):
            size = len(self.values[column])
            fits = column not in besides and size <= min(_MAX_ATTRIBUTE_VALUES, room) and len(chosen) < most
            if fits and not _repeats(
                self.dataset, column, [name for name in (*besides, *chosen) if name in self.values]
            ):
                chosen.append(column)
                room /= size
        if not chosen and not besides and self.dataset is not None:
            raise UnskewError(
                f"{self.dataset.table.origin} has no column with 2 to {_MAX_ATTRIBUTE_VALUES} groups. Add one, such "
                "as gender, or name one with --attribute."
            )
        return chosen

    def sections(self, columns: Sequence[str]) -> list[str]:
        """The lines of these columns' [columns] and [data] sections."""
        blanks = {column: [f"first {column}", f"second {column}"] for column in columns}
        values = blanks | self.values
        return [line for column in columns for line in _section(column, values[column], self.bins.get(column))]

    def others(self, used: Collection[str]) -> list[str]:
        """The lines of a comment on the columns that the draft leaves out."""
        left_out = [column for column in self.values if column not in used and self.dataset is not None]
        return ["", f"# Other columns that could be attributes: {listing(left_out, _MOST_LISTED)}"] * bool(left_out)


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
            is_class = canonical(column) in CLASS_NAMES or set(words(column)) & {*CLASS_NAMES, "id"}
            if (
                len(values) > _MAX_ATTRIBUTE_VALUES
                and not is_class
                and (found := _bins(cells[cells.isin(values.values())]))
            ):
                columns[column], bins[column] = found.names(column), found
            # A column with a new value in every row is an identifier, unless the table is tiny.
            elif 2 <= len(values) <= min(_MAX_VALUES, max(len(dataset) - 1, 4)):
                columns[column] = sorted(values.values())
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
    header = ["", f"[columns.{toml_key(column)}]"]
    if bins is not None:
        return [
            *header,
            "# The data has numbers here. Choose the edges below, and name each range in words that the model knows.",
            *(f"{toml_key(name)} = []" for name in values),
            "",
            f"[data.{toml_key(column)}]",
            f"bins = {bins.edges}",
            *(f'codes = {{ {toml_string(code)} = "" }}  # no label' for code in bins.unknown),
        ]
    if not _coded(values):
        return header + [f"{toml_key(value)} = []" for value in values]
    names = {value: f"{column} {canonical(value)}" for value in values}
    codes = ", ".join(f"{toml_string(code)} = {toml_string(name)}" for code, name in names.items())
    return [
        *header,
        "# The data has only codes here. Write what each one shows, here and below: the model reads the names.",
        *(f"{toml_key(name)} = []" for name in names.values()),
        "",
        f"[data.{toml_key(column)}]",
        f'codes = {{ {codes} }}  # map a code to "" if it stands for no label',
    ]


def toml_key(name: str) -> str:
    return tomlkit.key(name).as_string()


def toml_string(text: str) -> str:
    return tomlkit.string(text).as_string()


def toml_list(key: str, texts: Iterable[str]) -> list[str]:
    """The lines that set a key to a list of texts."""
    return [f"{key} = [", *(f"  {toml_string(text)}," for text in texts), "]"]
