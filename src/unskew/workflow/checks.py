"""Bounds on a result's figures, for release checks."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Literal, Protocol

from unskew.errors import UnskewError, listing
from unskew.options import Bounds
from unskew.results.records import Check
from unskew.tasks.base import BaseTask

Side = Literal["under", "over"]


@dataclass(frozen=True)
class Figures:
    """The figures that are bad when too low, and when too high. The first of each is what a bare number bounds."""

    under: tuple[str, ...]
    over: tuple[str, ...]
    not_rates: tuple[str, ...] = ()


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
            labelled = [name for name in task.attributes if task.source(name).labelled]
            found, detail = scores.for_check(self.figure, labelled)
        passed = found is not None and (found >= self.value if self.side == "under" else found <= self.value)
        return Check(figure=self.figure, fails=self.side, bound=self.value, value=found, passed=passed, detail=detail)


def read_bounds(figures: Figures, under: Bounds, over: Bounds) -> list[Bound]:
    return _read("under", under, figures.under, figures.not_rates) + _read(
        "over", over, figures.over, figures.not_rates
    )


def _read(side: Side, given: Bounds, figures: tuple[str, ...], not_rates: tuple[str, ...]) -> list[Bound]:
    if isinstance(given, Mapping):
        given = [f"{figure}={value}" for figure, value in given.items()]
    bounds = []
    for text in map(str, [given] if isinstance(given, str | int | float) else given or ()):
        figure, _, number = text.rpartition("=")
        if (figure := figure.strip() or figures[0]) not in figures:
            raise UnskewError(f"--fail-{side} {text}: for this task the figure must be one of {listing(figures)}.")
        try:
            value = float(number)
        except ValueError:
            value = -1
        if not 0 <= value <= (1e6 if figure in not_rates else 1):
            what = "a number of 0 or more" if figure in not_rates else "a fraction, such as 0.8 for 80%"
            raise UnskewError(f"--fail-{side} {text}: the bound on {figure} must be {what}.")
        bounds.append(Bound(figure, side, value))
    return bounds
