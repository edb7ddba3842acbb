"""95% intervals for proportions and what is built from them.

They are in closed form (Wilson's, combined by Newcombe's square-and-add), because a bootstrap gives an
interval of no width for a small group that is all right or all wrong, and that is where bias is found.
"""

from dataclasses import dataclass
from statistics import NormalDist

import numpy as np
from numpy.typing import ArrayLike
from pydantic import BaseModel

from unskew.arrays import Floats, Ints

Interval = tuple[float, float]

ALPHA = 0.05
SMALL_GROUP = 30
"""A group with fewer images than this is too small to rely on."""
# A group is left out of the running for worst only on evidence this strong.
_SCREENING_ALPHA = 0.002
# Room for the error in a variance that is itself estimated from a few hundred images.
_ESTIMATED_VARIANCE = 1.05


def z_score(comparisons: int = 1, alpha: float = ALPHA) -> float:
    """How many standard errors an interval reaches each way, if it is one of several that must all hold."""
    return NormalDist().inv_cdf(1 - alpha / 2 / comparisons)


class Change(BaseModel):
    """A figure with its 95% interval. Most often it is a difference: after less before."""

    value: float
    interval: Interval

    @classmethod
    def around(cls, value: float, error: float) -> "Change":
        """A normal estimate with this standard error."""
        return cls(value=value, interval=(value - z_score() * error, value + z_score() * error))

    def __neg__(self) -> "Change":
        return Change(value=-self.value, interval=(-self.interval[1], -self.interval[0]))


@dataclass(frozen=True)
class Estimate:
    """Values with the distances down and up to the ends of their intervals."""

    value: Floats
    below: Floats
    above: Floats

    @classmethod
    def between(cls, value: float, interval: Interval) -> "Estimate":
        return cls(*np.array([value, value - interval[0], interval[1] - value]))

    @property
    def low(self) -> Floats:
        return self.value - self.below

    @property
    def high(self) -> Floats:
        return self.value + self.above

    def interval(self) -> Interval:
        return float(self.low), float(self.high)

    def __getitem__(self, index: object) -> "Estimate":
        return Estimate(*(part[index] for part in (self.value, self.below, self.above)))  # type: ignore[call-overload]

    def minus(self, other: "Estimate", correlation: ArrayLike = 0.0) -> "Estimate":
        def add(first: Floats, second: Floats) -> Floats:
            return np.asarray(
                np.sqrt(np.maximum(first**2 + second**2 - 2 * np.asarray(correlation) * first * second, 0))
            )

        return Estimate(self.value - other.value, add(self.below, other.above), add(self.above, other.below))

    def weighted_sum(self, weights: Floats) -> "Estimate":
        """The weighted sum of these estimates, which must be independent."""
        below, above = (np.sqrt(((weights * side) ** 2).sum()) for side in (self.below, self.above))
        return Estimate((weights * self.value).sum(), below, above)


def proportion(hits: ArrayLike, total: ArrayLike, z: float | None = None) -> Estimate:
    """Wilson's interval. An empty group gives NaN."""
    z, count = z or z_score(), np.where(np.asarray(total) > 0, total, np.nan)
    share = np.asarray(hits) / count
    centre = (share + z**2 / (2 * count)) / (1 + z**2 / count)
    half = z * np.sqrt(share * (1 - share) / count + z**2 / (4 * count**2)) / (1 + z**2 / count)
    return Estimate(share, (share - centre + half).clip(0, share), (centre + half - share).clip(0, 1 - share))


def clustered_rate(hits: Floats, chances: Floats, wider: float = 1) -> Change | None:
    """The rate over all images' chances, where one image's chances may succeed or fail together.

    This is Wilson's interval for as many independent chances as would give the same variance, with half a hit
    more on each side. Where nothing varies, each image counts as one. `wider` scales the interval.
    """
    if not (total := float(chances.sum())):
        return None
    rate = float(hits.sum()) / total
    squares = ((hits - rate * chances) ** 2).sum() + total / np.count_nonzero(chances)
    effective = total**2 * (rate * (1 - rate) + 1 / total) / squares
    low, high = proportion(rate * effective, effective, _ESTIMATED_VARIANCE * wider * z_score()).interval()
    return Change(value=rate, interval=(max(low - 0.5 / total, 0), min(high + 0.5 / total, 1)))


def clustered_change(gained: Floats, chances: Floats, wider: float = 1) -> Change | None:
    """The change in such a rate, given each image's hits after less before. `wider` scales its interval."""
    if not (total := float(chances.sum())):
        return None
    change = float(gained.sum()) / total
    # One imagined gain and one loss keep the interval open where few images changed.
    return Change.around(change, wider * float(np.sqrt(((gained - change * chances) ** 2).sum() + 2)) / total)


def paired_correlation(first: ArrayLike, second: ArrayLike, both: ArrayLike, total: ArrayLike) -> Floats:
    """The correlation of two classifiers' hits on the same images, with Newcombe's correction for continuity."""
    a, b, count = (np.asarray(part, dtype=float) for part in (first, second, np.maximum(total, 1)))
    covariance = np.asarray(both) - a * b / count
    covariance = np.where(covariance > 0, np.maximum(covariance - 0.5, 0), covariance)
    spread = np.sqrt(a * (count - a) * b * (count - b)) / count
    return np.asarray(covariance / np.where(spread > 0, spread, np.inf))


def paired_change(before: ArrayLike, after: ArrayLike, both: ArrayLike, total: ArrayLike) -> Estimate:
    return proportion(after, total).minus(proportion(before, total), paired_correlation(before, after, both, total))


def contenders(hits: Ints, total: Ints) -> Ints:
    """The groups that could be the worst one."""
    wide = proportion(hits, total, z_score(alpha=_SCREENING_ALPHA))
    return np.flatnonzero(wide.low <= np.nanmin(wide.high))


def worst(hits: Ints, total: Ints) -> Interval:
    """An interval for the lowest of several proportions.

    The lowest of k noisy figures is too low, so the upper end makes room for k comparisons. Where one
    group is clearly worst, this is that group's own interval.
    """
    rivals = contenders(hits, total)
    high = proportion(hits[rivals], total[rivals], z_score(len(rivals))).high
    return float(np.nanmin(proportion(hits, total).low)), float(high.min())


def gap(hits: Ints, total: Ints, all_hits: int, everyone: int) -> Interval:
    """An interval for the overall proportion less the lowest group's."""
    rivals = contenders(hits, total)
    hits, total = hits[rivals], total[rivals]

    def shortfall(z: float) -> tuple[Floats, Floats]:
        # overall − group = (the others' share) × (others − group), and those two are independent.
        difference = proportion(all_hits - hits, everyone - total, z).minus(proportion(hits, total, z))
        share = 1 - total / everyone
        return np.nan_to_num(share * difference.low), np.nan_to_num(share * difference.high)

    low = float(shortfall(z_score(len(rivals)))[0].max())
    observed = all_hits / everyone - float((hits / total).min())
    return (max(low, 0) if observed >= 0 else low), float(shortfall(z_score())[1].max())


def worst_change(before: Ints, after: Ints, both: Ints, total: Ints) -> Interval:
    """An interval for the change in the lowest proportion, which may belong to another group afterwards."""
    old, new = contenders(before, total), contenders(after, total)
    correlation = np.where(new[:, None] == old, paired_correlation(before, after, both, total)[old], 0)

    def differences(z: float) -> Estimate:
        return proportion(after, total, z)[new[:, None]].minus(proportion(before, total, z)[old], correlation)

    # The change is min over new groups of max over old ones of (new − old), and the reverse.
    low = differences(z_score(len(old))).low.max(axis=1).min()
    return float(low), float(differences(z_score(len(new))).high.min(axis=0).max())
