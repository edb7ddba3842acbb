"""A classifier's accuracy in each group, and its paired change."""

import itertools
import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property

import numpy as np
from pydantic import BaseModel

from unskew.arrays import UNKNOWN, Bools, Floats, Ints
from unskew.errors import listing
from unskew.kinds.classify.fairness import Fairness
from unskew.kinds.classify.fairness_scoring import Judged, measure_fairness
from unskew.stats import intervals
from unskew.stats.intervals import SMALL_GROUP, Change, Estimate, Interval, paired_change, proportion

_SHUFFLES = 1999


class GroupScore(BaseModel):
    """The accuracy on one class with one value of an attribute, or of several."""

    label: str
    attributes: dict[str, str]
    images: int
    correct: int
    accuracy: float | None
    """None for a group with no image."""
    interval: Interval | None
    small: bool
    train_images: int | None

    @property
    def name(self) -> str:
        return ", ".join([self.label, *(f"{column}: {value}" for column, value in self.attributes.items())])


class Summary(BaseModel):
    worst_group: float
    average: float
    weighted_average: float | None
    """With the groups in their shares of the training split, where it has some and all are tested."""
    gap: float
    intervals: dict[str, Interval]
    groups: list[GroupScore]

    @property
    def worst(self) -> GroupScore:
        """The smallest of the groups with the lowest accuracy."""
        return min((g for g in self.groups if g.accuracy == self.worst_group), key=lambda group: group.images)


class ClassifyScores(Summary):
    """A classifier's figures. Rates are fractions, and `intervals` has each one's 95% interval."""

    by_attribute: dict[str, Summary]
    """Filled where there are two or more attributes, as is `intersections`."""
    intersections: Summary | None
    p_values: dict[str, float] = {}
    """For each attribute, the chance of so large a difference in accuracy between its values within the classes if
    it made none. They are corrected for the number of attributes, and of labels that are judged together."""
    judged_together: int = 1
    """How many labels of a multi-label task were judged at once, this one included."""
    fairness: Fairness | None = None
    """None in a result that an earlier release stored."""

    @property
    def large_intersections(self) -> list[GroupScore]:
        return [group for group in self.intersections.groups if not group.small] if self.intersections else []

    def for_check(self, figure: str, attributes: Sequence[str]) -> tuple[float | None, str]:
        """A figure for a release check, where the worst group can also be an intersection of 30 images or more."""
        if figure in ("average", "weighted_average"):
            return getattr(self, figure), ""
        if unlabelled := [name for name in attributes if name not in self.p_values]:
            return None, f"no image is labelled with its {listing(unlabelled)}"
        if figure not in ("worst_group", "gap"):
            return self.fairness.for_check(figure) if self.fairness else (None, "an earlier release made this result")
        if empty := [group.name for group in self.groups if not group.images]:
            return None, f"no image belongs to {listing(empty, most=3)}"
        worst = min([self.worst, *self.large_intersections], key=lambda group: group.correct / group.images)
        accuracy = worst.correct / worst.images
        where = "" if worst is self.worst else f"in the intersection {worst.name}"
        return (accuracy if figure == "worst_group" else self.average - accuracy), where


class SummaryChange(BaseModel):
    worst_group: Change
    average: Change
    weighted_average: Change | None
    gap: Change
    groups: list[Change | None]
    """In the order of the scores' groups."""


class ClassifyChange(SummaryChange):
    by_attribute: dict[str, SummaryChange]
    intersections: SummaryChange | None
    fairness: dict[str, dict[str, Change | None]] = {}
    """By attribute, the change in each of the scores' worst figures."""

    def with_fairness(self, before: ClassifyScores, after: ClassifyScores) -> "ClassifyChange":
        changes = after.fairness.change_from(before.fairness) if before.fairness and after.fairness else {}
        return self.model_copy(update={"fairness": changes})


@dataclass(frozen=True)
class Labels:
    """Each image's class and attribute values, as indices into `names`."""

    target: str
    names: Mapping[str, Sequence[str]]
    columns: Mapping[str, Ints]
    judged_together: int = 1
    """How many labels of a multi-label task are judged at once, this one included."""
    _cells: dict[tuple[str, ...], Ints] = field(default_factory=dict, init=False, repr=False, compare=False)

    @property
    def classes(self) -> Ints:
        return self.columns[self.target]

    @cached_property
    def attributes(self) -> list[str]:
        """The attributes that label at least one image."""
        return [name for name, values in self.columns.items() if name != self.target and (values != UNKNOWN).any()]

    @property
    def matrix(self) -> Ints:
        """Images × columns, the class first. A missing label is −1."""
        return np.stack(list(self.columns.values()), axis=1)

    def take(self, positions: Ints) -> "Labels":
        return replace(self, columns={name: values[positions] for name, values in self.columns.items()})

    def partitions(self) -> list[list[str]]:
        """The ways of grouping: by class and one attribute, or by class alone where there is none."""
        return [[attribute] for attribute in self.attributes] or [[]]

    def count(self, partitions: Sequence[Sequence[str]], where: Bools | None = None) -> Ints:
        """The images in each group of each partition, in one flat list."""
        counts = []
        for attributes in partitions:
            columns = self.target, *attributes
            size = math.prod(len(self.names[column]) for column in columns)
            cells = self._cell_numbers(columns)
            counts.append(np.bincount(cells if where is None else cells * where, minlength=size + 1)[1:])
        return np.concatenate(counts)

    def _cell_numbers(self, columns: tuple[str, ...]) -> Ints:
        """Each image's combination of these columns' values, numbered from 1, or 0 if it lacks one."""
        if columns not in self._cells:
            cells, known = np.zeros(len(self.classes), dtype=np.int64), np.ones(len(self.classes), dtype=bool)
            for column in columns:
                cells = cells * len(self.names[column]) + self.columns[column]
                known &= self.columns[column] != UNKNOWN
            self._cells[columns] = (cells + 1) * known
        return self._cells[columns]

    def members(self, group: GroupScore) -> Bools:
        wanted = {self.target: group.label} | group.attributes
        matches = [self.columns[name] == self.names[name].index(value) for name, value in wanted.items()]
        return np.asarray(np.all(matches, axis=0))


def worst_group_accuracy(labels: Labels, predictions: Ints) -> float:
    partitions = labels.partitions()
    hits = labels.count(partitions, predictions == labels.classes)
    return float(np.nanmin(proportion(hits, labels.count(partitions)).value))


def score(
    labels: Labels,
    predictions: Ints,
    train: Labels | None = None,
    *,
    confidence: Floats | None = None,
    scores: Floats | None = None,
    cross_fitted: bool = False,
) -> ClassifyScores:
    """Calibration error needs `confidence`, and AUC needs `scores`, which is images × classes or has no column."""
    right, tests = predictions == labels.classes, len(labels.attributes) * labels.judged_together
    scores = scores if scores is not None and scores.size else None
    judged = Judged(labels.names[labels.target], labels.classes, predictions, confidence, scores, cross_fitted)
    several = labels.attributes if len(labels.attributes) > 1 else []
    crossed = bool(several) and labels.count([several]).any()
    return ClassifyScores(
        **dict(_summarise(labels, labels.partitions(), right, train)),
        by_attribute={name: _summarise(labels, [[name]], right, train) for name in several},
        intersections=_summarise(labels, [several], right, train) if crossed else None,
        p_values={name: min(1, tests * _attribute_p_value(labels, name, right)) for name in labels.attributes},
        judged_together=labels.judged_together,
        fairness=measure_fairness(
            judged, {name: (labels.names[name], labels.columns[name]) for name in labels.attributes}
        ),
    )


def _attribute_p_value(labels: Labels, attribute: str, right: Bools) -> float:
    """A chi-squared statistic summed over the classes, against shuffles of the attribute within each class."""
    shape, rng = (-1, len(labels.names[attribute])), np.random.default_rng(0)
    totals, hits = (labels.count([[attribute]], where).reshape(shape) for where in (None, right))
    shuffles = (_SHUFFLES + 1) * labels.judged_together - 1  # so that a corrected p-value can be as small
    statistics = np.zeros(1 + shuffles)
    for total, hit in zip(totals, hits, strict=True):
        total, hit = total[total > 0], hit[total > 0]
        if 0 < hit.sum() < total.sum():
            rate = hit.sum() / total.sum()
            dealt = np.vstack([hit, rng.multivariate_hypergeometric(total, hit.sum(), shuffles)])
            statistics += ((dealt - rate * total) ** 2 / total).sum(axis=1) / (rate * (1 - rate))
    return float(np.mean(statistics >= statistics[0] - 1e-9))


def compare(labels: Labels, before: Ints, after: Ints, train: Labels | None = None) -> ClassifyChange:
    """The second predictions' figures less the first's, paired on the same images."""
    right = before == labels.classes, after == labels.classes
    several = labels.attributes if len(labels.attributes) > 1 else []
    crossed = bool(several) and labels.count([several]).any()
    return ClassifyChange(
        **dict(_change(labels, labels.partitions(), *right, train)),
        by_attribute={name: _change(labels, [[name]], *right, train) for name in several},
        intersections=_change(labels, [several], *right, train) if crossed else None,
    )


def _training_shares(labels: Labels, finest: list[list[str]], train: Labels | None) -> Floats | None:
    if train is None:
        return None
    counts = train.count(finest)
    untested = (counts > 0) & (labels.count(finest) == 0)
    return None if untested.any() or not counts.any() else counts / counts.sum()


def _finest(partitions: list[list[str]]) -> list[list[str]]:
    return [[attribute for attributes in partitions for attribute in attributes]]


def _summarise(labels: Labels, partitions: list[list[str]], right: Bools, train: Labels | None) -> Summary:
    total, hits = labels.count(partitions), labels.count(partitions, right)
    accuracy, overall = proportion(hits, total), proportion(right.sum(), len(right))
    lowest = float(np.nanmin(accuracy.value))
    spans = {
        "worst_group": intervals.worst(hits, total),
        "average": overall.interval(),
        "gap": intervals.gap(hits, total, int(right.sum()), len(right)),
    }
    weighted, finest = None, _finest(partitions)
    if (shares := _training_shares(labels, finest, train)) is not None:
        cells = proportion(labels.count(finest, right), labels.count(finest))
        estimate = cells[shares > 0].weighted_sum(shares[shares > 0])
        weighted, spans["weighted_average"] = float(estimate.value), estimate.interval()

    trained = None if train is None else train.count(partitions)
    names = [
        (label, dict(zip(attributes, values, strict=True)))
        for attributes in partitions
        for label, *values in itertools.product(*(labels.names[name] for name in (labels.target, *attributes)))
    ]
    groups = [
        GroupScore(
            label=label,
            attributes=attributes,
            images=total[i],
            correct=hits[i],
            accuracy=accuracy.value[i] if total[i] else None,
            interval=accuracy[i].interval() if total[i] else None,
            small=total[i] < SMALL_GROUP,
            train_images=None if trained is None else trained[i],
        )
        for i, (label, attributes) in enumerate(names)
    ]
    average = float(overall.value)
    return Summary(
        worst_group=lowest, average=average, weighted_average=weighted, gap=average - lowest, intervals=spans,
        groups=groups,
    )  # fmt: skip


def _change(
    labels: Labels, partitions: list[list[str]], before: Bools, after: Bools, train: Labels | None
) -> SummaryChange:
    outcomes = before, after, before & after, np.ones_like(before)
    old, new, both, total = (labels.count(partitions, outcome) for outcome in outcomes)
    each = paired_change(old, new, both, total)
    average = paired_change(*(outcome.sum() for outcome in outcomes))
    moved = np.nanmin(proportion(new, total).value) - np.nanmin(proportion(old, total).value)
    lowest = Estimate.between(float(moved), intervals.worst_change(old, new, both, total))

    weighted, finest = None, _finest(partitions)
    if (shares := _training_shares(labels, finest, train)) is not None:
        cells = paired_change(*(labels.count(finest, outcome) for outcome in outcomes))
        weighted = _as_change(cells[shares > 0].weighted_sum(shares[shares > 0]))
    return SummaryChange(
        worst_group=_as_change(lowest),
        average=_as_change(average),
        weighted_average=weighted,
        # The two move together, so treating them as independent errs on the wide side.
        gap=_as_change(average.minus(lowest)),
        groups=[_as_change(each[i]) if total[i] else None for i in range(len(total))],
    )


def _as_change(estimate: Estimate) -> Change:
    return Change(value=float(estimate.value), interval=estimate.interval())
