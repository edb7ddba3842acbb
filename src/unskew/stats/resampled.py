"""Figures that carry their bootstrap resamples, so that differences and shares of them get paired intervals."""

from dataclasses import dataclass

import numpy as np

from unskew.arrays import Floats, Ints
from unskew.stats.intervals import Change, z_score

# In standard errors. Samples that only just show a bias overstate it, and would overstate the share removed.
_CLEARLY_ABOVE_CHANCE = 3
# These figures have a kink where groups are level, and there the bootstrap's spread runs about a tenth short.
_Z = 1.12 * z_score()


def resample_counts(groups: Ints, resamples: int, rng: np.random.Generator) -> Floats:
    """Resamples × images: how often a bootstrap within each group draws each image."""
    counts = np.zeros((resamples, len(groups)), dtype=np.float32)
    for group in np.unique(groups):
        members = np.flatnonzero(groups == group)
        size = len(members)
        drawn = rng.integers(size, size=(resamples, size)) + size * np.arange(resamples)[:, None]
        counts[:, members] = np.bincount(drawn.ravel(), minlength=drawn.size).reshape(drawn.shape)
    return counts


@dataclass(frozen=True)
class Resampled:
    """A figure with its values in resamples. Two can be subtracted if their resamples drew the same images."""

    value: float
    resamples: Floats
    more_variance: float = 0
    """Variance that resampling does not show, and that no other figure shares."""

    @property
    def error(self) -> float:
        return float(np.sqrt(self.resamples.var() + self.more_variance))

    def __sub__(self, other: "Resampled") -> "Resampled":
        return Resampled(
            self.value - other.value, self.resamples - other.resamples, self.more_variance + other.more_variance
        )

    def estimate(self) -> Change:
        """The value give or take its spread.

        Percentiles would not do: resampling adds noise, which a sum of absolute differences turns into a shift.
        """
        return Change(value=self.value, interval=(self.value - _Z * self.error, self.value + _Z * self.error))


def share_removed(before: Resampled, after: Resampled, chance: float, *, of_part_above_chance: bool) -> Change | None:
    """How much of a bias went, with Fieller's interval for a ratio, and at most all of it.

    There is no share unless the bias was clearly above chance, and none where the bias may have doubled: the change
    itself says more there.
    """
    if before.value - chance <= _CLEARLY_ABOVE_CHANCE * before.error:
        return None
    removed, whole = before - after, before.value - chance * of_part_above_chance
    covariance, z2 = np.cov(removed.resamples, before.resamples, bias=True)[0, 1] + before.more_variance, _Z**2
    square, middle = whole**2 - z2 * before.error**2, removed.value * whole - z2 * covariance
    reach = np.sqrt(max(middle**2 - square * (removed.value**2 - z2 * removed.error**2), 0))
    low, high = (middle - reach) / square, (middle + reach) / square
    return None if low < -1 else Change(value=min(removed.value / whole, 1), interval=(min(low, 1), min(high, 1)))
