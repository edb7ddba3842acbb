"""Running a user's own measures: overall and by group, with bootstrap intervals and paired changes."""

import warnings
from collections.abc import Callable, Sequence
from dataclasses import dataclass

import numpy as np
import pandas as pd

from unskew.arrays import Floats, Ints
from unskew.engine.progress import progress
from unskew.errors import UnskewError, first_line, listing
from unskew.results.measured import Figure, Measured, MeasureScores
from unskew.stats.bootstrap import corrected_percentiles
from unskew.stats.intervals import SMALL_GROUP, Estimate
from unskew.stats.resampled import Resampled
from unskew.tasks.base import BaseTask
from unskew.workflow.measure import Measure
from unskew.workflow.run import Run

_RESAMPLES = 500
_MOST_UNDEFINED = 0.02
_CROSS_FITTED = "needs a test split"


def measure_model(task: BaseTask, run: Run, samples: pd.DataFrame) -> list[Measured]:
    """The run's measures on one model's table of samples."""
    folds = np.zeros(len(samples), dtype=np.int64)
    return [
        Measured(measure=each.name, scores=_resample(each, task, samples, folds, run.seed).scores())
        for each in run.measures
    ]


def measure_change(
    task: BaseTask,
    run: Run,
    tables: Callable[[], tuple[pd.DataFrame, pd.DataFrame]],
    folds: Ints | None = None,
    of: str = "",
) -> list[Measured]:
    """The run's measures before and after a fix, or on two models.

    `tables` gives the two tables of samples, with the same images in the same order, and is called only if there is a
    measure. `folds` is each image's fold. `of` names the method or the second model in a comparison.
    """
    if not run.measures:
        return []
    both, found = tables(), []
    folds = np.zeros(len(both[0]), dtype=np.int64) if folds is None else folds
    for measure in run.measures:
        # One seed draws the same images for both, which pairs them.
        before, after = (_resample(measure, task, table, folds, run.seed) for table in both)
        found.append(
            Measured(
                measure=measure.name,
                of=of,
                scores=after.scores(),
                baseline=before.scores(),
                change=after.change_from(before),
                folds=len(np.unique(folds)) if after.cross_fitted else None,
            )
        )
    return found


@dataclass(frozen=True)
class _Drawn:
    """A figure on some images and on their resamples. NaN stands for a figure that is undefined."""

    value: float
    resamples: Floats
    """Empty where the images are too few."""
    images: int

    def __sub__(self, other: "_Drawn") -> "_Drawn":
        return _Drawn(self.value - other.value, self.resamples - other.resamples, self.images)

    def figure(self, comparisons: int = 1) -> Figure:
        if np.isnan(self.value):
            return Figure(why="undefined here" if self.images else "no image")
        defined = self.resamples[~np.isnan(self.resamples)]
        if not len(self.resamples):
            return Figure(value=self.value, why=f"under {SMALL_GROUP} images")
        if len(defined) < (1 - _MOST_UNDEFINED) * len(self.resamples):
            return Figure(value=self.value, why="often undefined")
        if np.ptp(defined) <= 1e-9 * np.abs(defined).max():
            # A group that is all right gives the same in every resample, however little that proves.
            return Figure(value=self.value, why="nothing varies")
        return Figure(value=self.value, interval=corrected_percentiles(self.value, defined, self.images, comparisons))


@dataclass(frozen=True)
class _Drawings:
    overall: _Drawn
    by_group: dict[str, dict[str, _Drawn]]
    cross_fitted: bool

    def scores(self) -> MeasureScores:
        return self._with_gaps({name: self._gap(name) for name in self.by_group})

    def change_from(self, before: "_Drawings") -> MeasureScores:
        groups = {
            name: {value: drawn - before.by_group[name][value] for value, drawn in values.items()}
            for name, values in self.by_group.items()
        }
        gaps = {name: self._gap_change(name, before) for name in groups}
        return _Drawings(self.overall - before.overall, groups, self.cross_fitted)._with_gaps(gaps)

    def _with_gaps(self, gaps: dict[str, Figure]) -> MeasureScores:
        groups = {name: {key: each.figure() for key, each in some.items()} for name, some in self.by_group.items()}
        return MeasureScores(overall=self.overall.figure(), by_group=groups, gaps=gaps)

    def _present(self, attribute: str) -> list[_Drawn]:
        return [each for each in self.by_group[attribute].values() if each.images]

    def _gap(self, attribute: str) -> Figure:
        """Noise alone parts the highest group from the lowest, so the lower end makes room for every pair."""
        groups = self._present(attribute)
        if self.cross_fitted:  # the fits have cancelled this sample's chance gaps: see stats.cross_fitting
            return Figure(why=_CROSS_FITTED)
        if len(groups) < 2 or np.isnan(gap := float(np.ptp([each.value for each in groups]))):
            return Figure(why="a group has no value")
        if lacking := [figure.why for each in groups if (figure := each.figure()).interval is None]:
            return Figure(value=gap, why=lacking[0])
        low = _differences(groups, len(groups) * (len(groups) - 1) // 2).low.max()
        return Figure(value=gap, interval=(max(float(low), 0), float(_differences(groups, 1).high.max())))

    def _gap_change(self, attribute: str, before: "_Drawings") -> Figure:
        new, old = self._gap(attribute), before._gap(attribute)
        if new.value is None or old.value is None:
            return Figure(why=new.why or old.why)
        if new.interval is None or old.interval is None:
            return Figure(value=new.value - old.value, why=new.why or old.why)
        after, first = (np.ptp([g.resamples for g in each._present(attribute)], axis=0) for each in (self, before))
        change = _Drawn(new.value - old.value, after - first, self.overall.images)
        if (figure := change.figure()).interval is None:
            return figure
        moved = Resampled(change.value, change.resamples[~np.isnan(change.resamples)]).estimate()
        return Figure(value=moved.value, interval=moved.interval)


def _differences(groups: Sequence[_Drawn], comparisons: int) -> Estimate:
    """Between every two groups, in both orders."""
    values = np.array([each.value for each in groups])
    low, high = np.array([each.figure(comparisons).interval for each in groups]).T
    estimates, (first, second) = Estimate(values, values - low, high - values), np.nonzero(1 - np.eye(len(groups)))
    return estimates[first].minus(estimates[second])


def _resample(measure: Measure, task: BaseTask, samples: pd.DataFrame, folds: Ints, seed: int) -> _Drawings:
    """The function may itself be a gap between groups, so no figure comes from two cross-fitted folds at once."""
    function, rng = measure.on(samples), np.random.default_rng(seed)
    # An attribute that is named like one of the table's own columns has a prefix there.
    columns = {name: samples.get(f"attribute_{name}", samples.get(name)) for name in task.attributes}
    members = {
        name: {value: np.flatnonzero(column == value) for value in task.values(name)}
        for name, column in columns.items()
        if column is not None and (column != "").any()
    }

    def or_nan(positions: Ints) -> float:
        try:
            return value if np.isfinite(value := function(positions)) else np.nan
        except (ArithmeticError, LookupError, ValueError):  # as from an AUC on images of one class
            return np.nan

    def draw(positions: Ints) -> _Drawn:
        parts = [positions[folds[positions] == fold] for fold in np.unique(folds[positions])]
        value = float(np.average([or_nan(part) for part in parts], weights=list(map(len, parts)))) if parts else np.nan
        count = _RESAMPLES if len(positions) >= SMALL_GROUP and not np.isnan(value) else 0
        resamples = np.zeros(_RESAMPLES * (len(positions) >= SMALL_GROUP))
        own = rng.spawn(1)[0]
        for at in range(count):
            resamples[at] = sum(len(part) * or_nan(own.choice(part, len(part))) for part in parts) / len(positions)
        # Resampling n images shows (n − 1) / n of their variance, which adds up over small folds.
        spread = np.sqrt((len(positions) - 1) / (len(positions) - len(parts))) if count else 1
        advance(1)
        return _Drawn(value, resamples if len(parts) < 2 else value + spread * (resamples - value), len(positions))

    everything, total = np.arange(len(samples)), 1 + sum(map(len, members.values()))
    try:
        function(everything)  # an error here is a fault in the function, and not a figure that is undefined
        with warnings.catch_warnings(action="ignore"), progress(f"Resampling {measure.name}", total) as advance:
            overall = draw(everything)
            groups = {name: {value: draw(rows) for value, rows in some.items()} for name, some in members.items()}
    except Exception as error:  # a stranger's function can fail in any way
        raise _failed(measure, samples, error) from error
    return _Drawings(overall, groups, bool(folds.any()))


def _failed(measure: Measure, samples: pd.DataFrame, error: Exception) -> UnskewError:
    given = "two arrays of class names" if measure.takes_labels else f"rows with {listing(samples.columns, most=12)}"
    return UnskewError(
        f"The measure {measure.name} failed ({type(error).__name__}: {first_line(error)}). It is given {given}."
    )
