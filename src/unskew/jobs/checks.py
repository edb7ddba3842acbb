"""Bounds on a result's figures, for release checks."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import Literal, Protocol

from unskew.errors import UnskewError, listing
from unskew.results.base import Check
from unskew.tasks.base import BaseTask

Side = Literal["under", "over"]
Bounds = float | str | Mapping[str, float] | Iterable[str] | None
"""A number for the usual figure, or for each figure `NAME=NUMBER`."""

# The figures that are bad on each side, the usual one first.
_FIGURES: dict[str, dict[Side, tuple[str, ...]]] = {
    "classify": {"under": ("worst_group", "average", "weighted_average"), "over": ("gap",)},
    "search": {"under": ("recall_at_5",), "over": ("max_skew", "ndkl")},
    "detect": {"under": ("recall", "group_recall", "ap"), "over": ("bias_vl", "recall_gap", "false_positive_rate")},
}
_NOT_RATES = ("max_skew", "ndkl", "bias_vl")


class Checkable(Protocol):
    def for_check(self, figure: str, attributes: Sequence[str]) -> tuple[float | None, str]:
        """The figure's value and where it was found, or None and why. All of `attributes` should have labels."""


@dataclass(frozen=True)
class Bound:
    figure: str
    side: Side
    value: float

    def check(self, scores: Checkable | None, task: BaseTask) -> Check:
        """A figure fails if it was not measured, or not for every group that the task names."""
        if scores is None:
            found, detail = None, "no image has tested the fix"
        else:
            attributes = [name for name in task.columns if name != getattr(task, "target", None)]
            found, detail = scores.for_check(self.figure, [name for name in attributes if task.source(name).labelled])
        passed = found is not None and (found >= self.value if self.side == "under" else found <= self.value)
        return Check(figure=self.figure, fails=self.side, bound=self.value, value=found, passed=passed, detail=detail)


def read_bounds(kind: str, side: Side, given: Bounds) -> list[Bound]:
    if isinstance(given, Mapping):
        given = [f"{figure}={value}" for figure, value in given.items()]
    figures, bounds = _FIGURES[kind][side], []
    for text in map(str, [given] if isinstance(given, str | int | float) else given or ()):
        figure, _, number = text.rpartition("=")
        if (figure := figure.strip() or figures[0]) not in figures:
            raise UnskewError(f"--fail-{side} {text}: for this task the figure must be one of {listing(figures)}.")
        try:
            value = float(number)
        except ValueError:
            value = -1
        if not 0 <= value <= (1e6 if figure in _NOT_RATES else 1):
            what = "a number of 0 or more" if figure in _NOT_RATES else "a fraction, such as 0.8 for 80%"
            raise UnskewError(f"--fail-{side} {text}: the bound on {figure} must be {what}.")
        bounds.append(Bound(figure, side, value))
    return bounds
