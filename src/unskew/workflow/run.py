"""The options of a run, checked before any work is done."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from typing import Any, get_args

from unskew.data.dataset import Dataset
from unskew.errors import UnskewError, listing
from unskew.options import BEST_AT_HAND, Hardware, Level, Precision, Split
from unskew.workflow.measure import Measure
from unskew.workflow.method import AnyMethod


@dataclass(frozen=True)
class Run:
    """What the user asked of one verb, beside the task and the data."""

    model: Any = None
    split: Split = "test"
    limit: int | None = None
    seed: int = 0
    more_seeds: tuple[int, ...] = ()
    """Those with which `compare` fits each method again. The tested images stay the ones that `seed` drew."""
    hardware: Hardware = BEST_AT_HAND
    options: Mapping[str, Any] = field(default_factory=dict)
    """Those of the kind's own options that the user set."""
    methods: Mapping[str, AnyMethod] = field(default_factory=dict)
    """By name, those to fit."""
    uses: Level | None = None
    against: Any = None
    """A second model to compare with."""
    measures: tuple[Measure, ...] = ()
    """The user's own, to report beside the kind's."""

    def __post_init__(self) -> None:
        require_choice("split", self.split, get_args(Split))
        require_choice("precision", self.hardware.precision, get_args(Precision))
        if self.uses is not None:
            require_choice("level", self.uses, get_args(Level))
        if self.limit is not None and self.limit < 1:
            raise UnskewError(f"The limit is {self.limit}, and must be at least 1.")
        if self.seed < 0:
            raise UnskewError(f"The seed is {self.seed}, and must be 0 or more.")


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


def as_list(given: Any) -> list[Any]:
    """One thing or several, or None for none, as a list without repeats."""
    several = isinstance(given, Iterable) and not isinstance(given, str | type)
    return list(dict.fromkeys(given if several else [] if given is None else [given]))
