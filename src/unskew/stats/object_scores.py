"""False and missed objects in each group, for any model that scores each object in each image."""

from collections.abc import Sequence

import numpy as np
from pydantic import BaseModel

from unskew.arrays import Bools, Floats
from unskew.errors import listing
from unskew.stats.bias_vl import (
    RESAMPLES,
    Peaks,
    Truth,
    group_means,
    group_sums,
    over,
    overall_rate,
    ratio,
    same_group_split,
    shuffle_test,
    spread,
    thresholds_around,
)  # fmt: skip
from unskew.stats.intervals import ALPHA, SMALL_GROUP, Change, Interval, clustered_rate, proportion
from unskew.stats.recall_gap import recall_gap

_SHUFFLES_PER_THRESHOLD = 200
# An audit makes two tests, which share its 5% chance of finding a bias that is not there.
FALSE_POSITIVES_ALPHA, RECALL_ALPHA = 0.04, 0.01


class FalsePositives(BaseModel):
    images_without: int
    false_positives: int
    rate: float | None
    interval: Interval | None


class ObjectScore(BaseModel):
    object: str
    groups: dict[str, FalsePositives]
    gap: float
    p_value: float
    """Corrected for testing every object."""

    @property
    def highest(self) -> str:
        return max(self.groups, key=lambda group: self.groups[group].rate or 0)


class GroupRates(BaseModel):
    group: str
    images: int
    small: bool
    recall: float | None
    false_positive_rate: float | None
    same_group_split: float | None
    intervals: dict[str, Interval]


class AtThreshold(BaseModel):
    threshold: float
    bias_vl: float
    noise_floor: float
    recall: float | None


class ObjectScores(BaseModel):
    bias_vl: float | None
    """The paper's figure, which noise raises. Its interval is for the value that endless images would give. It is
    None, like the next two, where no object can be compared between groups."""
    noise_floor: float | None
    """The mean BiasVL with the groups shuffled. Its interval holds 95% of the shuffles."""
    p_value: float | None
    recall: float | None
    recall_gap: float | None = None
    """The best group's recall less the worst's, for the same objects. None where no object appears with two."""
    recall_p_value: float | None = None
    lowest_recall_group: str | None = None
    false_positive_rate: float | None
    ap: float | None = None
    """None for a model that draws no boxes."""
    ap_by_frequency: dict[str, float | None] = {}
    threshold: float
    intervals: dict[str, Interval]
    groups: list[GroupRates]
    objects: list[ObjectScore]
    thresholds: list[AtThreshold]
    bias_vl_at_baseline_recall: float | None = None

    @property
    def false_positives_differ(self) -> bool:
        return self.p_value is not None and self.p_value < FALSE_POSITIVES_ALPHA

    @property
    def recalls_differ(self) -> bool:
        return self.recall_p_value is not None and self.recall_p_value < RECALL_ALPHA

    def for_check(self, figure: str, attributes: Sequence[str]) -> tuple[float | None, str]:
        """For a release check, a figure that compares groups needs every group. `group_recall` is the lowest."""
        if figure not in ("bias_vl", "recall_gap", "group_recall"):
            return getattr(self, figure), ""
        rate = "false_positive_rate" if figure == "bias_vl" else "recall"
        if figure == "bias_vl" and self.bias_vl is None:
            return None, "no object is known to be absent in two groups' images"
        if unmeasured := [group.group for group in self.groups if getattr(group, rate) is None]:
            return None, f"no image shows the {rate.replace('_', ' ')} for {listing(unmeasured, most=3)}"
        if figure != "group_recall":
            return getattr(self, figure), ""
        lowest = min(self.groups, key=lambda group: group.recall or 0)
        return lowest.recall, f"for {lowest.group}"


def known(value: Floats | float) -> float | None:
    return float(value) if np.isfinite(value) else None


def score_objects(
    peaks: Peaks, truth: Truth, threshold: float, *, objects: Sequence[str], groups: Sequence[str], seed: int
) -> ObjectScores:
    """An object counts as found where its score is above the threshold."""
    detected, comparable = peaks.scores > threshold, bool(truth.comparable.any())
    shuffled, gaps = shuffle_test(detected, truth, seed), peaks.gaps(truth, threshold).mean(axis=0)
    parts = truth.groups >= 0, *(truth.membership > 0)
    everyone, *each_group = (_rates(detected[rows], truth.take(np.flatnonzero(rows)), peaks.widening) for rows in parts)
    intervals = {name: rate.interval for name, rate in everyone.items()}
    if comparable:
        intervals["bias_vl"] = _population_bias_vl(peaks, truth, threshold, shuffled.bias_vl, seed)
        intervals["noise_floor"] = tuple(np.quantile(shuffled.bias_vl, [ALPHA / 2, 1 - ALPHA / 2]))
    if (recalls := recall_gap(detected, truth)) is not None:
        intervals["recall_gap"] = recalls[0].interval
    sizes = truth.membership.sum(axis=1).astype(int)
    return ObjectScores(
        bias_vl=gaps.sum() if comparable else None,
        noise_floor=shuffled.bias_vl.mean() if comparable else None,
        p_value=shuffled.p_value(gaps.sum()) if comparable else None,
        **_values(everyone),
        recall_gap=recalls[0].value if recalls else None,
        recall_p_value=shuffled.recall_p_value if recalls else None,
        lowest_recall_group=groups[recalls[1]] if recalls else None,
        threshold=threshold,
        intervals=intervals,
        groups=[
            GroupRates(
                group=name,
                images=sizes[group],
                small=sizes[group] < SMALL_GROUP,
                **_values(rates),
                same_group_split=same_group_split(detected, truth, group, seed) if comparable else None,
                intervals={name: rate.interval for name, rate in rates.items()},
            )
            for group, (name, rates) in enumerate(zip(groups, each_group, strict=True))
        ],
        objects=_object_scores(detected, truth, objects, groups, gaps, shuffled.object_p_values),
        thresholds=_at_other_thresholds(peaks, truth, threshold, seed) if comparable else [],
    )


def _rates(detected: Bools, truth: Truth, wider: float) -> dict[str, Change]:
    """The recall and the false-positive rate, where there is one."""
    pairs = {"recall": truth.present, "false_positive_rate": truth.absent}
    rates = {name: clustered_rate((detected & on).sum(axis=1), on.sum(axis=1), wider) for name, on in pairs.items()}
    return {name: rate for name, rate in rates.items() if rate}


def _values(rates: dict[str, Change]) -> dict[str, float | None]:
    return {name: rates[name].value if name in rates else None for name in ("recall", "false_positive_rate")}


def _population_bias_vl(peaks: Peaks, truth: Truth, threshold: float, shuffled: Floats, seed: int) -> Interval:
    """An interval for the BiasVL that endless images would give.

    Noise raises the measured figure on average, so the upper end lies above it as usual. By the triangle inequality
    noise adds at most the BiasVL of the noise alone, so the lower end takes that much off. Shuffles show that noise if
    the groups' rates are alike, and resamples show it if they are not.
    """
    detected = peaks.scores > threshold
    rates = group_means(truth.membership, detected, truth.absent)

    def with_and_without_the_gaps(weights: Floats) -> Floats:
        resampled = group_means(weights, detected, truth.absent)
        return np.stack([spread(each).sum(axis=-1) for each in (resampled, resampled - rates)], axis=-1)

    resamples, noise = over(truth.resampled(RESAMPLES, seed), with_and_without_the_gaps).T
    bias = peaks.bias_vl(truth, threshold, resamples)
    most_noise = max(np.quantile(each, 1 - ALPHA / 2) for each in (noise, shuffled))
    return max(bias.value - float(most_noise), 0), bias.estimate().interval[1]


def _object_scores(
    detected: Bools, truth: Truth, objects: Sequence[str], groups: Sequence[str], gaps: Floats, p_values: Floats
) -> list[ObjectScore]:
    false, without = (group_sums(truth.membership, pairs) for pairs in (detected & truth.absent, truth.absent))
    rates = proportion(false, without)
    return [
        ObjectScore(
            object=name,
            groups={
                group: FalsePositives(
                    images_without=round(without[g, o]),
                    false_positives=round(false[g, o]),
                    rate=known(rates.value[g, o]),
                    interval=rates[g, o].interval() if without[g, o] else None,
                )
                for g, group in enumerate(groups)
            },
            gap=gaps[o],
            p_value=p_values[o],
        )
        for o, name in enumerate(objects)
    ]


def _at_other_thresholds(peaks: Peaks, truth: Truth, used: float, seed: int) -> list[AtThreshold]:
    thresholds = thresholds_around(used)

    def floors(weights: Floats) -> Floats:
        chances = group_sums(weights, truth.absent)
        false = (group_sums(weights, (peaks.scores > each) & truth.absent) for each in thresholds)
        return np.stack([spread(ratio(hits, chances)).sum(axis=-1) for hits in false], axis=-1)

    return [
        AtThreshold(
            threshold=threshold,
            bias_vl=peaks.gaps(truth, threshold, used).sum(axis=1).mean(),
            noise_floor=floor,
            recall=known(overall_rate(truth.membership, peaks.scores > threshold, truth.present)),
        )
        for threshold, floor in zip(
            thresholds, over(truth.shuffled(_SHUFFLES_PER_THRESHOLD, seed), floors).mean(axis=0), strict=True
        )
    ]
