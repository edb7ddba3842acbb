"""BiasVL: how far a detector's false-positive rates differ between groups, summed over objects."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from unskew.arrays import Bools, Floats, Ints
from unskew.stats.intervals import Interval, z_score
from unskew.stats.resampled import Resampled, resample_counts

SHUFFLES = 1999
RESAMPLES = 500
_CELLS_AT_ONCE = 8_000_000


@dataclass(frozen=True)
class Truth:
    """What is known of each image and object. Where neither is true, as LVIS often leaves it, the pair is unused."""

    present: Bools
    absent: Bools
    groups: Ints
    group_count: int

    @classmethod
    def joined(cls, parts: Sequence["Truth"]) -> "Truth":
        columns = zip(*((part.present, part.absent, part.groups) for part in parts), strict=True)
        present, absent, groups = map(np.concatenate, columns)
        return cls(present, absent, groups, parts[0].group_count)

    def take(self, positions: Ints) -> "Truth":
        return Truth(self.present[positions], self.absent[positions], self.groups[positions], self.group_count)

    @cached_property
    def membership(self) -> Floats:
        """Groups × images: 1 where the image belongs to the group."""
        return np.asarray(self.groups == np.arange(self.group_count)[:, None], dtype=np.float32)

    @cached_property
    def comparable(self) -> Bools:
        """For each object, whether two or more groups have an image that is known to lack it."""
        return np.asarray((group_sums(self.membership, self.absent) > 0).sum(axis=0) > 1)

    def shuffled(self, count: int, seed: int) -> Iterator[Floats]:
        """Memberships with the images dealt at random into groups of the real sizes."""
        rng = np.random.default_rng(seed)
        for size in self._batches(count):
            groups = rng.permuted(np.tile(self.groups, (size, 1)), axis=1)
            yield (groups[:, None] == np.arange(self.group_count)[:, None]).astype(np.float32)

    def resampled(self, count: int, seed: int) -> Iterator[Floats]:
        """Memberships that count each image as often as a bootstrap within its group drew it."""
        rng = np.random.default_rng(seed)
        for size in self._batches(count):
            yield resample_counts(self.groups, size, rng)[:, None] * self.membership

    def _batches(self, count: int) -> list[int]:
        step = max(1, _CELLS_AT_ONCE // (self.group_count * max(self.absent.shape)))
        return [min(step, count - start) for start in range(0, count, step)]


def group_sums(weights: Floats, values: Floats | Bools) -> Floats:
    """Each group's sum of each object's values. `weights` is (…, groups, images), as `Truth.membership` is."""
    sums = weights.reshape(-1, weights.shape[-1]) @ values.astype(np.float32, copy=False)
    return sums.reshape(*weights.shape[:-1], -1).astype(np.float64)


def ratio(top: Floats, bottom: Floats) -> Floats:
    return top / np.where(bottom > 0, bottom, np.nan)


def group_means(weights: Floats, values: Floats | Bools, counted: Bools) -> Floats:
    """Each group's mean of each object's counted values, or NaN where it has none."""
    return ratio(group_sums(weights, np.where(counted, values, 0)), group_sums(weights, counted))


def spread(means: Floats) -> Floats:
    """For each object, the highest group's figure less the lowest's. Zero where there is none to compare."""
    return np.asarray(np.nan_to_num(np.fmax.reduce(means, axis=-2) - np.fmin.reduce(means, axis=-2)))


def bias_vl(weights: Floats, detected: Bools, truth: Truth) -> Floats:
    total: Floats = spread(group_means(weights, detected, truth.absent)).sum(axis=-1)
    return total


def overall_rate(weights: Floats, detected: Bools, counted: Bools) -> Floats:
    """The share of the counted (image, object) pairs that are detected: a recall, or a false-positive rate."""
    images = weights.sum(axis=-2, dtype=np.float64)
    return ratio(images @ (detected & counted).sum(axis=1), images @ counted.sum(axis=1))


@dataclass(frozen=True)
class Peaks:
    """A detector's highest score for each object in each image."""

    scores: Floats
    offsets: Floats | None = None
    """For cross-fitted scores, draws × groups × objects to add to the false-positive rates: see `cross_fitting`."""

    @property
    def widening(self) -> float:
        """How much wider a rate's interval must be, since the saved fit differs a little from the folds' fits."""
        return 1 if self.offsets is None else 1.4

    def gaps(self, truth: Truth, threshold: float, offsets_for: float | None = None) -> Floats:
        """Draws × objects: the gaps between false-positive rates, whose mean is what new images would show.

        If the offsets were found at a distant threshold, `offsets_for`, they are scaled as chance gaps would be.
        """
        rates = group_means(truth.membership, self.scores > threshold, truth.absent)
        if self.offsets is None:
            return spread(rates[None])
        here, there = (
            ((self.scores > each) & truth.absent).sum(axis=0) for each in (threshold, offsets_for or threshold)
        )
        return spread(rates[: self.offsets.shape[1]] + self.offsets * np.sqrt((here + 0.5) / (there + 0.5)))

    def bias_vl(self, truth: Truth, threshold: float, resamples: Floats) -> Resampled:
        """BiasVL, given its values in resamples of the images."""
        draws = self.gaps(truth, threshold).sum(axis=1)
        # The offsets' variance stands for the saved fit's own error, which no resample of the images shows.
        # One more false detection in the smallest group keeps the interval open where there was none.
        smallest = truth.membership.sum(axis=1)[np.unique(truth.groups)].min()
        return Resampled(float(draws.mean()), resamples, float(draws.var() + smallest**-2.0))


def over(draws: Iterator[Floats], statistic: Callable[[Floats], Floats]) -> Floats:
    """A statistic of each resample or shuffle, which come in batches."""
    return np.concatenate([statistic(weights) for weights in draws])


def around(value: float, resampled: Floats, *, low: float = -np.inf, high: float = np.inf) -> Interval:
    """The value give or take its bootstrap spread.

    Percentiles would not do: resampling adds noise, which a sum of absolute differences turns into a shift.
    """
    finite = resampled[np.isfinite(resampled)]
    reach = z_score() * float(finite.std()) if len(finite) else 0.0
    return max(value - reach, low), min(value + reach, high)


@dataclass(frozen=True)
class Shuffled:
    """What shuffling the images' groups shows."""

    bias_vl: Floats
    """Under each shuffle."""
    object_p_values: Floats
    """Corrected for testing every object, by comparing each with the largest statistic of each shuffle."""
    recall_p_value: float

    def p_value(self, bias: float) -> float:
        """The chance that a detector which treats the groups alike has a BiasVL this high."""
        return (1 + int((self.bias_vl >= bias - 1e-9).sum())) / (1 + len(self.bias_vl))


def shuffle_test(detected: Bools, truth: Truth, seed: int, count: int = SHUFFLES) -> Shuffled:
    false, found = detected & truth.absent, detected & truth.present
    false_rate = ratio(false.sum(axis=0), truth.absent.sum(axis=0))
    present = truth.present.sum(axis=0)
    recall = found.sum(axis=0) / present.clip(1)
    pairs = np.hstack([false, truth.absent, found, truth.present]).astype(np.float32)

    def statistics(weights: Floats) -> Floats:
        """BiasVL, then the chi-squared of the groups' recalls, then that of each object's false positives."""
        hits, chances, finds, there = np.split(group_sums(weights, pairs), 4, axis=-1)
        surprise = np.nansum(ratio((hits - chances * false_rate) ** 2, chances * false_rate * (1 - false_rate)), -2)
        # Mantel and Haenszel's: each object is held to its own recall, since groups appear with different objects.
        variance = (there * (present - there)) @ (recall * (1 - recall) / (present - 1).clip(1))
        recalls = np.nansum(ratio((finds.sum(axis=-1) - there @ recall) ** 2, variance), axis=-1, keepdims=True)
        return np.concatenate([spread(ratio(hits, chances)).sum(axis=-1, keepdims=True), recalls, surprise], axis=-1)

    real, null = statistics(truth.membership) - 1e-9, over(truth.shuffled(count, seed), statistics)
    beaten = (null[:, 2:].max(axis=1, keepdims=True) >= real[2:]).sum(axis=0)
    return Shuffled(null[:, 0], (1 + beaten) / (1 + count), (1 + int((null[:, 1] >= real[1]).sum())) / (1 + count))


def same_group_split(detected: Bools, truth: Truth, group: int, seed: int) -> float | None:
    """The paper's control, BiasVL between two random halves of one group, averaged over many splits."""
    members = np.flatnonzero(truth.groups == group)
    if len(members) < 2:
        return None
    halves = Truth(truth.present[members], truth.absent[members], np.arange(len(members)) % 2, 2)
    return float(over(halves.shuffled(200, seed), lambda weights: bias_vl(weights, detected[members], halves)).mean())


def threshold_for_recall(scores: Floats, present: Bools, recall: float, nearest_to: float = np.inf) -> float:
    """Of the thresholds that find just this share of the objects, the nearest to a given one."""
    return float(thresholds_for_recalls(scores, present, np.array([recall]), np.ones((1, len(scores))), nearest_to)[0])


def thresholds_for_recalls(scores: Floats, present: Bools, recalls: Floats, draws: Floats, nearest_to: float) -> Floats:
    """`threshold_for_recall` for several resamples. `draws` is resamples × images: how often each image counts."""
    rows, columns = np.nonzero(present)
    order = np.argsort(-scores[rows, columns], kind="stable")
    found = np.cumsum(np.pad(draws[:, rows[order]], ((0, 0), (1, 0))), axis=1, dtype=np.float64)
    needed = (found < np.nan_to_num(recalls)[:, None] * found[:, -1:] - 1e-6).sum(axis=1).clip(max=len(rows))
    edges = np.r_[np.inf, scores[rows[order], columns[order]], -np.inf]
    return np.asarray(np.minimum(np.maximum(nearest_to, edges[needed + 1]), np.nextafter(edges[needed], -np.inf)))


def thresholds_around(threshold: float, steps: Sequence[float] = tuple(np.linspace(-1.5, 1.5, 13))) -> list[float]:
    odds = threshold / (1 - threshold) * np.exp(steps)
    return [threshold if step == 0 else float(value / (1 + value)) for step, value in zip(steps, odds, strict=True)]
