"""Computing the measures of group fairness from counts, with no resampling."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from unskew.arrays import Bools, Floats, Ints
from unskew.kinds.classify.answering import measure_answering
from unskew.kinds.classify.fairness import AttributeFairness, ClassRates, Fairness, GroupFigures, Worst
from unskew.results.measured import Figure
from unskew.stats.auc import auc_by_group
from unskew.stats.calibration import calibration_error
from unskew.stats.extremes import Rates, lowest_rate, spread, widest_gap
from unskew.stats.intervals import Estimate

_MOST_CLASSES_WITH_RATES = 100
# A fit cancels chance gaps by moving each group's boundaries, which changes these and not the order of its scores.
_CANCELLED_BY_FITS = "true_positive_rate", "false_positive_rate", "selection_rate", "precision"
# One image counts in its own class's AUC and against the others'. With two classes that doubles the mean's variance.
_AUC_INFLATION = 2
_GAPS = {
    "equalised_odds": ("true_positive_rate", "false_positive_rate"),
    "equal_opportunity": ("true_positive_rate",),
    "demographic_parity": ("selection_rate",),
    "precision_gap": ("precision",),
    "auc_gap": ("auc",),
}
# With two classes, the second's figure is the mirror image of the first's.
_MIRRORED = "base_rate", "selection_rate"
_NO_CONFIDENCE = "the predictions have no confidence"
_NO_SCORES = "it needs each class's score, which these predictions lack or have too many of to keep"


@dataclass(frozen=True)
class Judged:
    """A classifier's answers beside the truth."""

    labels: Sequence[str]
    classes: Ints
    predictions: Ints
    confidence: Floats | None
    scores: Floats | None
    """Images × classes."""
    cross_fitted: bool

    @cached_property
    def right(self) -> Bools:
        return np.asarray(self.classes == self.predictions)


def measure_fairness(judged: Judged, attributes: Mapping[str, tuple[Sequence[str], Ints]]) -> Fairness:
    """`attributes` has each one's values, and each image's index among them, which is negative where it is unknown."""
    everything = _Counts(judged, "", [""], np.zeros_like(judged.classes))
    confidence = judged.confidence
    return Fairness(
        overall=everything.group_figures()[0],
        by_attribute={name: _Counts(judged, name, *each).fairness() for name, each in attributes.items()},
        answering=None
        if confidence is None
        else measure_answering(confidence, judged.right, judged.labels, judged.classes, attributes),
        cross_fitted=judged.cross_fitted,
    )


def _figures(estimate: Estimate, why: str) -> list[Figure]:
    parts = (np.ravel(each).tolist() for each in (estimate.value, estimate.low, estimate.high))
    return [
        Figure(value=value, interval=(low, high)) if value == value else Figure(why=why)
        for value, low, high in zip(*parts, strict=True)
    ]


class _Counts:
    """The rates of each class against the rest, in each group of one attribute."""

    def __init__(self, judged: Judged, attribute: str, values: Sequence[str], groups: Ints) -> None:
        self._judged, self._attribute, self._values = judged, attribute, values
        classes, count = len(judged.labels), len(values)
        first = (groups + 1) * classes

        def tally(cells: Ints, outcomes: int = 1) -> Ints:
            return np.bincount(cells, minlength=(count + 1) * classes * outcomes).reshape(count + 1, classes, -1)[1:].T

        (missed, hits), (predicted,) = (
            tally(2 * (first + judged.classes) + judged.right, 2),
            tally(first + judged.predictions),
        )
        members = missed + hits
        self._images = members.sum(axis=0)
        images = np.broadcast_to(self._images, members.shape)
        self._accuracy = Rates(hits.sum(axis=0, keepdims=True), images[:1])
        self._rates = {
            "base_rate": Rates(members, images),
            "selection_rate": Rates(predicted, images),
            "true_positive_rate": Rates(hits, members),
            "false_positive_rate": Rates(predicted - hits, images - members),
            "precision": Rates(hits, predicted),
            "auc": Rates(0 * hits, 0 * hits)
            if judged.scores is None
            else auc_by_group(judged.scores, judged.classes, groups, count),
        }
        nothing = Estimate(*np.full((3, count), np.nan))
        self._errors, self._highest_error = (
            (nothing, nothing[0])
            if judged.confidence is None
            else calibration_error(judged.confidence, judged.right, groups, count)
        )

    def group_figures(self) -> list[GroupFigures]:
        """The accuracy on all images keeps the interval that it has as the audit's average."""
        lacking = self._judged.scores is None
        columns = {
            "images": self._images.tolist(),
            "accuracy": _figures(self._accuracy.exact() if self._attribute else self._accuracy.estimate, "no image"),
            "precision": _figures(self._rates["precision"].mean_of_rows(), "no image"),
            "auc": _figures(
                self._rates["auc"].mean_of_rows(_AUC_INFLATION), _NO_SCORES if lacking else "not two classes"
            ),
            "calibration_error": _figures(
                self._errors, _NO_CONFIDENCE if self._judged.confidence is None else "no image"
            ),
        }
        return [GroupFigures(**dict(zip(columns, row, strict=True))) for row in zip(*columns.values(), strict=True)]

    def fairness(self) -> AttributeFairness:
        labels, accuracy = self._judged.labels, self._accuracy.estimate.value[0]
        worst = {name: self._widest(rates) for name, rates in _GAPS.items()}
        worst["accuracy_gap"] = self._among_groups(widest_gap([self._accuracy]), self._between(accuracy))
        worst["accuracy"] = self._among_groups(lowest_rate(self._accuracy), self._values[int(np.nanargmin(accuracy))])
        worst |= {name: self._lowest(name) for name in ("precision", "auc")}
        worst["calibration_error"] = (
            Worst(why=_NO_CONFIDENCE)
            if self._judged.confidence is None
            else self._among_groups(self._highest_error, self._values[int(np.nanargmax(self._errors.value))])
        )
        by_class = {
            name: widest_gap(
                [self._rates[each] for each in rates], each_row=True, lost_variance=self._lost_variance(rates)
            )
            for name, rates in _GAPS.items()
        }
        by_class |= {name: lowest_rate(self._rates[name], each_row=True) for name in ("precision", "auc")}
        figures = {
            name: self._of_each_class(found, _GAPS.get(name, (name,)))
            for name, found in by_class.items()
            if self._judged.scores is not None or "auc" not in name
        }
        odds = by_class["equalised_odds"]
        clearest = np.lexsort((-np.nan_to_num(odds.value), -np.nan_to_num(odds.low)))[:_MOST_CLASSES_WITH_RATES]
        return AttributeFairness(
            worst=worst,
            base_rate_gap=self._widest(["base_rate"]),
            groups=dict(zip(self._values, self.group_figures(), strict=True)),
            worst_by_class={label: {name: figures[name][at] for name in figures} for at, label in enumerate(labels)},
            rates={labels[at]: self._class_rates(at) for at in np.sort(clearest).tolist()},
        )

    def _class_rates(self, label: int) -> dict[str, ClassRates]:
        """An AUC is no count, so it gains nothing from an exact interval."""
        figures = {
            name: _figures(rates.estimate[label] if name == "auc" else rates[label].exact(), "undefined here")
            for name, rates in self._rates.items()
        }
        return {
            value: ClassRates(**{name: figures[name][at] for name in figures}) for at, value in enumerate(self._values)
        }

    def _lost_variance(self, names: Sequence[str]) -> float:
        """The most that cross-fitting takes from these rates' gaps, in units of their variance.

        Cancelling a chance gap takes twice its variance, and the boundaries among k classes can cancel k − 1 of k gaps.
        """
        cancels = self._judged.cross_fitted and names[0] in _CANCELLED_BY_FITS
        return 2 * (1 - 1 / len(self._judged.labels)) * cancels

    def _widest(self, names: Sequence[str]) -> Worst:
        labels, missing = self._judged.labels, self._first_missing(names)
        tables = [self._rates[name] for name in names]
        if len(labels) == 2:  # one class's false positives are the other's misses, so they are not counted twice
            tables = [tables[0][:1] if names[0] in _MIRRORED else tables[0]]
        if np.isnan((gap := widest_gap(tables, lost_variance=self._lost_variance(names))).value):
            return Worst(why=missing or self._only_one_value)
        widths = np.array([spread(each.estimate.value) for each in tables])
        table, label = divmod(int(np.nanargmax(widths)), widths.shape[1])
        rate = f"{names[table].replace('_', ' ')} of " * (len(names) > 1)
        where = f"{rate}{labels[label]}, {self._between(tables[table].estimate.value[label])}"
        return Worst(value=float(gap.value), interval=gap.interval(), where=where, missing=missing)

    def _lowest(self, name: str) -> Worst:
        rates, missing = self._rates[name], self._first_missing([name])
        if np.isnan((lowest := lowest_rate(rates)).value):
            return Worst(why=missing)
        label, group = np.unravel_index(np.nanargmin(rates.estimate.value), rates.total.shape)
        where = f"{self._judged.labels[int(label)]}, {self._values[int(group)]}"
        return Worst(value=float(lowest.value), interval=lowest.interval(), where=where, missing=missing)

    def _among_groups(self, found: Estimate, where: str) -> Worst:
        missing = self._first_missing(["base_rate"])
        if np.isnan(found.value):
            return Worst(why=missing or self._only_one_value)
        return Worst(value=float(found.value), interval=found.interval(), where=where, missing=missing)

    def _of_each_class(self, found: Estimate, names: Sequence[str]) -> list[Figure]:
        figures = _figures(found, self._only_one_value)
        for label in np.flatnonzero(self._unmeasured(names).any(axis=1)):
            figures[label].why = self._first_missing(names, int(label))
        return figures

    @property
    def _only_one_value(self) -> str:
        return f"{self._attribute} has only one value"

    def _between(self, rates: Floats) -> str:
        order = np.argsort(rates, kind="stable")[: np.count_nonzero(~np.isnan(rates))]
        return f"{self._values[order[-1]]} over {self._values[order[0]]}"

    def _unmeasured(self, names: Sequence[str], labels: slice = slice(None)) -> Bools:
        return np.asarray(np.any([self._rates[name].total[labels] == 0 for name in names], axis=0))

    def _first_missing(self, names: Sequence[str], label: int | None = None) -> str:
        """Why some group lacks one of these rates, for this class or for any. Empty if none does."""
        if "auc" in names and self._judged.scores is None:
            return _NO_SCORES
        first = label or 0
        if not len(cells := np.argwhere(self._unmeasured(names, slice(first, None if label is None else label + 1)))):
            return ""
        label, group = first + cells[0, 0], cells[0, 1]
        name, value = self._judged.labels[label], f"{self._attribute}: {self._values[group]}"
        if not self._images[group]:
            return f"no image has {value}"
        if "precision" in names:
            return f"no image with {value} is called {name}"
        return (
            f"{'every' if self._rates['base_rate'].hits[label, group] else 'no'} image with {value} belongs to {name}"
        )
