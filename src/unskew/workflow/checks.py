"""Bounds on a result's figures, for release checks."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Literal, Protocol

from unskew.errors import UnskewError, listing
from unskew.options import Bounds
from unskew.results.measured import Measured, MeasureScores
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
    measure: str | None = None
    """Set where the figure is one of the user's own measures: NAME, NAME.groups or NAME.gap."""

    def check(self, scores: Checkable | None, task: BaseTask, measured: Sequence[Measured] = ()) -> Check:
        """A figure fails if it was not measured, or not for every group that the task names."""
        labelled = [name for name in task.attributes if task.source(name).labelled]
        if scores is None:
            found, detail = None, "no image has tested the fix"
        elif self.measure is None:
            found, detail = scores.for_check(self.figure, labelled)
        else:
            found, detail = self._own(next(each.scores for each in measured if each.measure == self.measure), labelled)
        passed = found is not None and (found >= self.value if self.side == "under" else found <= self.value)
        return Check(figure=self.figure, fails=self.side, bound=self.value, value=found, passed=passed, detail=detail)

    def _own(self, scores: MeasureScores, attributes: Sequence[str]) -> tuple[float | None, str]:
        if self.figure == self.measure:
            return scores.overall.value, scores.overall.why * (scores.overall.value is None)
        if (unlabelled := [name for name in attributes if name not in scores.by_group]) or not scores.by_group:
            return None, f"no image is labelled with its {listing(unlabelled) or 'group'}"
        groups = {f"{name}: {key}": each for name, some in scores.by_group.items() for key, each in some.items()}
        gaps = {f"by {name}": gap for name, gap in scores.gaps.items()}
        figures = gaps if self.figure == f"{self.measure}.gap" else groups
        if lacking := [f"{where}, {each.why}" for where, each in (groups | figures).items() if each.value is None]:
            return None, lacking[0]
        where = (min if self.side == "under" else max)(figures, key=lambda where: figures[where].value or 0)
        return figures[where].value, where


def read_bounds(figures: Figures, under: Bounds, over: Bounds, measures: Sequence[str] = ()) -> list[Bound]:
    """`measures` names the user's own, which can be bounded on either side and by any number."""
    own = {name + part: name for name in measures for part in ("", ".groups", ".gap")}
    sides: list[tuple[Side, Bounds, tuple[str, ...]]] = [("under", under, figures.under), ("over", over, figures.over)]
    return [bound for side, given, known in sides for bound in _read(side, given, known, figures.not_rates, own)]


def _read(
    side: Side, given: Bounds, figures: tuple[str, ...], not_rates: tuple[str, ...], own: Mapping[str, str]
) -> list[Bound]:
    if isinstance(given, Mapping):
        given = [f"{figure}={value}" for figure, value in given.items()]
    bounds, known = [], [*figures, *own]
    for text in map(str, [given] if isinstance(given, str | int | float) else given or ()):
        figure, _, number = text.rpartition("=")
        if (figure := figure.strip() or figures[0]) not in known:
            raise UnskewError(f"--fail-{side} {text}: for this task the figure must be one of {listing(known, 30)}.")
        try:
            value = float(number)
        except ValueError:
            value = math.nan
        if figure in own and not math.isfinite(value):
            raise UnskewError(f"--fail-{side} {text}: the bound on {figure} must be a number.")
        if figure not in own and not 0 <= value <= (1e6 if figure in not_rates else 1):
            what = "a number of 0 or more" if figure in not_rates else "a fraction, such as 0.8 for 80%"
            raise UnskewError(f"--fail-{side} {text}: the bound on {figure} must be {what}.")
        bounds.append(Bound(figure, side, value, own.get(figure)))
    return bounds
