"""The options of a run, checked before any work is done."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, get_args

from unskew.data.dataset import Dataset
from unskew.errors import UnskewError, listing
from unskew.options import BEST_AT_HAND, Hardware, Level, Precision, Split


@dataclass(frozen=True)
class Run:
    model: Any = None
    split: Split = "test"
    limit: int | None = None
    seed: int = 0
    hardware: Hardware = BEST_AT_HAND
    captions: Any = None
    """For a search: captioned images that test how well it finds."""

    def __post_init__(self) -> None:
        require_choice("split", self.split, get_args(Split))
        require_choice("precision", self.hardware.precision, get_args(Precision))
        if self.limit is not None and self.limit < 1:
            raise UnskewError(f"The limit is {self.limit}, and must be at least 1.")
        if self.seed < 0:
            raise UnskewError(f"The seed is {self.seed}, and must be 0 or more.")


@dataclass(frozen=True)
class FixOptions:
    method: str | None = None
    uses: Level | None = None
    faces: Any = None
    references: Mapping[str, Path] = field(default_factory=dict)

    def __post_init__(self) -> None:
        if self.uses is not None:
            require_choice("level", self.uses, get_args(Level))


@dataclass(frozen=True)
class Ask:
    """What one call of `predict` asks for, beyond the images."""

    threshold: float | None = None
    queries: tuple[str, ...] = ()


def require_choice(option: str, value: object, choices: Any) -> None:
    if value not in choices:
        raise UnskewError(f"The {option} {value!r} is none of {listing(choices, most=30)}.")


def require_rows(dataset: Dataset, split: str) -> Dataset:
    rows = dataset.split(split)
    if not len(rows):
        raise UnskewError(
            f"{dataset.table.origin} has no row in the {split} split. Mark some rows as {split}, or audit "
            "another split with --split."
        )
    return rows


def as_names(names: str | Iterable[str] | None) -> tuple[str, ...]:
    return tuple(dict.fromkeys([names] if isinstance(names, str) else names or ()))
