"""Outcomes of a trace's runs, and the paired differences between them that are its effects."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Protocol

import numpy as np

from unskew.arrays import Bools, Floats
from unskew.stats.bias_vl import RESAMPLES, Truth, around, bias_vl, group_means, group_sums, overall_rate, spread
from unskew.stats.intervals import Interval, z_score

SCORE, THRESHOLDED, QUALITY = range(3)
_SHUFFLES = 499
# Where a gap closes it has a kink, and there the bootstrap's spread runs short.
_WIDER = 1.25


class Outcome(Protocol):
    """Three figures for one run: the continuous gap, the usual thresholded one, and what the model is good for."""

    @property
    def truth(self) -> Truth:
        """`absent` marks the (image, class) pairs that the continuous gap is taken over."""

    @property
    def names(self) -> tuple[str, str, str]:
        """What the three figures are called in a report."""

    def thresholded(self, weights: Floats, values: Floats) -> tuple[Floats, Floats]:
        """The second and third figures, from groups × images `weights` and images × classes `values`."""


@dataclass(frozen=True)
class FalsePositives:
    """The outcome where a model says which objects are there. It reports one whose value passes `threshold`."""

    truth: Truth
    threshold: float
    names: tuple[str, str, str] = ("gap in mean logit", "BiasVL", "recall")

    def thresholded(self, weights: Floats, values: Floats) -> tuple[Floats, Floats]:
        detected: Bools = values > self.threshold
        return bias_vl(weights, detected, self.truth), overall_rate(weights, detected, self.truth.present)


def _compared(truth: Truth) -> int:
    """The classes that two or more groups have images for."""
    return max(1, int(((group_sums(truth.membership, truth.absent) > 0).sum(axis=0) > 1).sum()))


def score_gap(weights: Floats, values: Floats, truth: Truth) -> Floats:
    """The mean over classes of the highest group's mean value less the lowest's."""
    gap: Floats = spread(group_means(weights, values, truth.absent)).sum(axis=-1) / _compared(truth)
    return gap


def score_gap_slopes(values: Floats, truth: Truth) -> Floats:
    """The derivative of `score_gap` by each value."""
    means, counts = group_means(truth.membership, values, truth.absent), group_sums(truth.membership, truth.absent)
    signs = (means == np.fmax.reduce(means, axis=0)).astype(float) - (means == np.fmin.reduce(means, axis=0))
    slopes: Floats = truth.membership.T @ (signs / np.where(counts > 0, counts, 1)) * truth.absent / _compared(truth)
    return slopes


@dataclass(frozen=True)
class Figures:
    """A run's three figures, or a sum or difference of runs'. All runs share their resamples, so these are paired."""

    value: Floats
    resampled: Floats
    shuffled: Floats
    """Shuffles of the groups × the three figures."""
    without_noise: float
    """The continuous gap less what noise adds to it, which is most where the true gap is nil."""

    @classmethod
    def of_run(cls, value: Floats, resampled: Floats, shuffled: Floats) -> "Figures":
        # Noise adds up to its chance level to a small gap, and ever less to a larger one.
        gap, chance = float(value[SCORE]), float(shuffled[:, SCORE].mean())
        return cls(value, resampled, shuffled, gap - chance**2 / gap if gap > chance else 0)

    def __sub__(self, other: "Figures") -> "Figures":
        return Figures(*(mine - theirs for mine, theirs in zip(vars(self).values(), vars(other).values(), strict=True)))

    def interval(self, which: int = SCORE) -> Interval:
        return around(float(self.value[which]), self.resampled[:, which])

    def chance(self, which: int = SCORE) -> float:
        """What the figure is on average where the groups are drawn at random."""
        return float(self.shuffled[:, which].mean())

    def p_value(self, which: int = SCORE) -> float:
        return (1 + int((self.shuffled[:, which] >= self.value[which] - 1e-12).sum())) / (1 + len(self.shuffled))

    def stands_out(self, comparisons: int = 1) -> bool:
        """Whether it differs both from zero and from what the same change does to groups drawn at random.

        The second matters because a gap between means is never negative: anything that makes scores vary less
        narrows it, bias or no bias.
        """
        value, noise = self.value[SCORE], max(self.resampled[:, SCORE].std(), self.shuffled[:, SCORE].std())
        by_chance = self.chance()
        beyond = value - max(by_chance, 0) if value > 0 else min(by_chance, 0) - value
        return bool(beyond > z_score(comparisons) * noise + 1e-12)

    def share_of(self, whole: "Figures") -> tuple[float, Interval]:
        with np.errstate(divide="ignore", invalid="ignore"):
            low, high = np.nanquantile(self.resampled[:, SCORE] / whole.resampled[:, SCORE], [0.025, 0.975])
        share, reach = float(self.value[SCORE] / whole.value[SCORE]), _WIDER * float(high - low) / 2
        # Noise keeps a gap from ever closing, so a large share comes out too small, and its percentiles smaller still.
        # So the interval also reaches as far from the share itself, and from the share without noise.
        has_gap = whole.without_noise * whole.value[SCORE] > 0
        centres = share, self.without_noise / whole.without_noise if has_gap else share
        return share, (min(float(low), min(centres) - reach), max(float(high), max(centres) + reach))


def figures(runs: Sequence[Floats] | Floats, outcome: Outcome, seed: int) -> list[Figures]:
    truth = outcome.truth

    def three(weights: Floats, values: Floats) -> Floats:
        return np.stack([score_gap(weights, values, truth), *outcome.thresholded(weights, values)], axis=-1)

    resampled = [[three(weights, values) for values in runs] for weights in truth.resampled(RESAMPLES, seed)]
    shuffled = [[three(weights, values) for values in runs] for weights in truth.shuffled(_SHUFFLES, seed)]
    return [
        Figures.of_run(three(truth.membership, values), *parts)
        for values, *parts in zip(
            runs, np.concatenate(resampled, axis=1), np.concatenate(shuffled, axis=1), strict=True
        )
    ]
