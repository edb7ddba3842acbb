"""Columns that list several labels in each cell, as in `hat;glasses`."""

import re
from collections import defaultdict
from collections.abc import Collection
from dataclasses import dataclass
from functools import cached_property, lru_cache
from typing import Any, Self

import numpy as np
import pandas as pd

from unskew.arrays import Bools, Ints
from unskew.data.table import Table
from unskew.text import canonical

_SEPARATORS = (";", "|", "\n", "\t", ",")
_BRACKETED = re.compile(r"\[(.*)\]|\{(.*)\}|\((['\"].*)\)", re.DOTALL)
_QUOTED = re.compile(r"""(["'])(.*?)(?<!\\)\1""", re.DOTALL)
_JOINER = "\x1f"
_plain = lru_cache(maxsize=4096)(canonical)  # a few labels make up very many cells


@dataclass(frozen=True)
class Listed:
    """A column's cells as lists of labels. Each different cell is read once."""

    lists: list[list[str] | None]
    """For each different cell its labels as they are written, or None if the cell is blank."""
    positions: Ints
    """For each row, the index of its cell."""
    bracketed: bool
    """Whether the cells are lists by their type or their brackets."""

    @classmethod
    def read(cls, table: Table, column: str, known: Collection[str] = ()) -> Self:
        """`known` holds canonical labels, which are never split, whatever punctuation they have."""
        names = table.code_names.get(column, ())
        cells = table.text(column) if table.is_text(column) else table.frame[column].map(_as_text)
        positions, distinct = pd.factorize(cells)
        texts: list[str] = distinct.tolist()
        lists = [_split(text, known) if text else None for text in texts]
        bracketed = any(text.startswith(_JOINER) or _BRACKETED.fullmatch(text) for text in texts)
        if not bracketed and known and _spaces_separate(lists, known):
            lists = [some and (some if canonical(some[0]) in known else some[0].split()) for some in lists]
        if any(canonical(name) in known for name in names) or (names and not known):
            named = {str(number): name for number, name in enumerate(names)}
            lists = [some and [named.get(label, label) for label in some] for some in lists]
        return cls(lists, positions, bracketed)

    @property
    def labels(self) -> dict[str, str]:
        """Each label's canonical form with its first spelling."""
        return {canonical(label): label for label in reversed(self._cells_with)}

    @property
    def holds_several(self) -> bool:
        """Whether the cells are combinations of a few labels, and not names with a comma such as `Paris, France`."""
        several = any(len(some or ()) > 1 for some in self.lists)
        return self.bracketed or (several and len(self.labels) <= len(self.lists))

    @cached_property
    def blank(self) -> Bools:
        return np.array([some is None for some in self.lists], dtype=bool)[self.positions]

    def has(self, labels: Collection[str]) -> Bools:
        """Which rows list any of these canonical labels."""
        found = np.zeros(len(self.lists), dtype=bool)
        for spelling, cells in self._cells_with.items():
            if canonical(spelling) in labels:
                found[cells] = True
        return found[self.positions]

    @cached_property
    def _cells_with(self) -> dict[str, Ints]:
        """For each label as it is written, the indices of the different cells that list it."""
        cells = defaultdict(list)
        for index, some in enumerate(self.lists):
            for label in some or ():
                cells[label].append(index)
        return {label: np.array(indices) for label, indices in cells.items()}


def _as_text(cell: Any) -> str:
    if isinstance(cell, list | tuple | set | frozenset | np.ndarray):
        return _JOINER + _JOINER.join(map(str, cell))
    return "" if pd.isna(cell) is True else str(cell).strip()


def _split(text: str, known: Collection[str]) -> list[str]:
    if text.startswith(_JOINER):
        return [label for label in text.split(_JOINER) if label.strip()]
    if not (text := text.strip()) or _plain(text) in known:
        return [text] if text else []
    if inside := _BRACKETED.fullmatch(text):  # JSON, or how Python, NumPy or PostgreSQL print a list
        text = "".join(filter(None, inside.groups()))
        if re.fullmatch(r"[\s,]*", _QUOTED.sub("", text)):
            return [_unescaped(label) for _, label in _QUOTED.findall(text) if label.strip()]
        if re.fullmatch(r"[\d\s]*", text):
            return text.split()
    separator = next((each for each in _SEPARATORS if each in text), None)
    if separator is None:
        return [text.strip('"')]
    return [label for part in text.split(separator) for label in _split(part, known)]


def _unescaped(label: str) -> str:
    return re.sub(r"\\u([0-9a-fA-F]{4})|\\(.)", lambda found: found[2] or chr(int(found[1], 16)), label)


def _spaces_separate(lists: list[list[str] | None], known: Collection[str]) -> bool:
    """Whether a column with no other separator combines words, as in `haze water`, and has no name like `hot dog`."""
    if any(len(some or ()) > 1 for some in lists):
        return False
    words = {canonical(word) for some in lists if some and canonical(some[0]) not in known for word in some[0].split()}
    return words <= set(known) or len(words | set(known)) < len(lists)
