"""Bounds on a result's figures, for release checks."""

import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, Literal, Protocol

from unskew.errors import UnskewError, did_you_mean, listing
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
    more_under: tuple[str, ...] = ()
    more_over: tuple[str, ...] = ()
    """Figures with everyday names, such as precision, which give way to a user's own measure of the same name."""
    of_a_class: tuple[str, ...] = ()
    """Those that can be bounded for one of the task's `classes` alone, as FIGURE.CLASS."""
    classes: Callable[[Any], Sequence[str]] = lambda task: ()
    of_the_mix: tuple[str, ...] = ()
    """Those that depend on how common each group is, which a sample by --limit does not keep."""

    def require_unsampled(self, bounds: Sequence["Bound"]) -> None:
        for bound in bounds:
            if bound.measure is None and bound.figure.partition(".")[0] in self.of_the_mix:
                raise UnskewError(
                    f"--limit draws equally from the groups, which changes {bound.figure}, so a check on it would not "
                    "hold for your data. Leave out --limit, or that check."
                )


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


def read_bounds(
    figures: Figures, under: Bounds, over: Bounds, measures: Sequence[str] = (), task: BaseTask | None = None
) -> list[Bound]:
    """`measures` names the user's own, which can be bounded on either side and by any number."""
    own = {name + part: name for name in measures for part in ("", ".groups", ".gap")}
    classes = () if task is None else figures.classes(task)
    return _read("under", under, figures, own, classes) + _read("over", over, figures, own, classes)


def _figure_named(text: str, side: Side, figures: Figures, own: Mapping[str, str], classes: Sequence[str]) -> str:
    """The figure in a bound such as equalised_odds=0.1, as results spell it."""
    known = figures.under + figures.more_under if side == "under" else figures.over + figures.more_over
    if (given := text.rpartition("=")[0].strip() or known[0]) in own:
        return given
    name, dot, label = given.partition(".")
    name = name.replace("equalized", "equalised")
    if name not in known or (dot and name not in figures.of_a_class):
        raise UnskewError(
            f"--fail-{side} {text}: for this task the figure must be one of {listing([*known, *own], 30)}."
        )
    if dot and label not in classes:
        raise UnskewError(
            f"--fail-{side} {text}: after the dot must come one of the classes {listing(classes)}."
            f"{did_you_mean(label, classes)}"
        )
    return name + dot + label


def _read(side: Side, given: Bounds, figures: Figures, own: Mapping[str, str], classes: Sequence[str]) -> list[Bound]:
    if isinstance(given, Mapping):
        given = [f"{figure}={value}" for figure, value in given.items()]
    bounds, not_rates = [], figures.not_rates
    for text in map(str, [given] if isinstance(given, str | int | float) else given or ()):
        figure, number = _figure_named(text, side, figures, own, classes), text.rpartition("=")[2]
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
