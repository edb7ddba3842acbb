"""The widest gap between groups' rates, and the lowest rate, with intervals that hold when there is no gap.

Noise alone parts the highest of many rates from the lowest. So the end of an interval that faces "no gap" comes from
bounds that hold for every comparison at once, and the other end needs to hold only for the pair that is truly widest.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np
from scipy import special

from unskew.arrays import Floats, Ints
from unskew.stats.intervals import ALPHA, Estimate, proportion, z_score

_DRAWS = 64


@dataclass(frozen=True)
class Rates:
    """Rows × groups of proportions. A cell whose total is zero has no rate, and is compared with nothing."""

    hits: Floats | Ints
    total: Floats | Ints

    def __getitem__(self, index: object) -> "Rates":
        return Rates(self.hits[index], self.total[index])  # type: ignore[call-overload]

    @cached_property
    def estimate(self) -> Estimate:
        return proportion(self.hits, self.total)

    def exact(self, comparisons: int = 1) -> Estimate:
        """Clopper and Pearson's intervals. Wilson's fall short where a count is 1 or 2, and more so in the tails."""
        tail, hits, misses = ALPHA / 2 / comparisons, self.hits, self.total - self.hits
        low = np.where(hits > 0, special.betaincinv(np.maximum(hits, 1e-9), misses + 1, tail), 0)
        high = 1 - np.where(misses > 0, special.betaincinv(np.maximum(misses, 1e-9), hits + 1, tail), 0)
        return Estimate(self.estimate.value, self.estimate.value - low, high - self.estimate.value)

    def mean_of_rows(self, inflation: float = 1) -> Estimate:
        """Each group's mean over the rows that it has. `inflation` multiplies the variance of independent rows."""
        each, known = self.estimate, self.total > 0
        count = np.where(known.any(axis=0), known.sum(axis=0), np.nan)
        # Wilson's reach towards a near end shrinks to nothing in a small cell, which would add up over many of them.
        smoothed = (self.hits + 1) / (self.total + 2)
        least = z_score() ** 2 * smoothed * (1 - smoothed) / (self.total + 1)
        value = np.nansum(each.value, axis=0) / count
        below, above = (
            np.sqrt(inflation * np.nansum(np.maximum(side**2, least), axis=0)) / count
            for side in (each.below, each.above)
        )
        return Estimate(value, np.minimum(below, value), np.minimum(above, 1 - value))


def spread(rates: Floats) -> Floats:
    """Along the last axis, the highest rate less the lowest. NaN where there are not two."""
    widths = np.fmax.reduce(rates, axis=-1) - np.fmin.reduce(rates, axis=-1)
    return np.where((~np.isnan(rates)).sum(axis=-1) > 1, widths, np.nan)


def widest_gap(tables: Sequence[Rates], *, each_row: bool = False, lost_variance: float = 0) -> Estimate:
    """The widest gap between two groups within a row of any of these tables, or else each row's widest.

    Cross-fitting cancels chance gaps that new images would show: see `stats.cross_fitting`. `lost_variance` is how much
    to put back, in units of each rate's own variance.
    """

    def widest(by_table: Sequence[Floats]) -> Floats:
        by_row = np.fmax.reduce(np.array(by_table), axis=0)
        return np.asarray(by_row if each_row else np.fmax.reduce(by_row, axis=-1))

    rows, groups = tables[0].total.shape
    comparisons = max(1, len(tables) * (1 if each_row else rows) * groups * (groups - 1) // 2)
    value = widest([spread(each.estimate.value) for each in tables])
    if lost_variance:
        value = widest([_noisy_spreads(each, lost_variance, seed) for seed, each in enumerate(tables)]).mean(axis=0)
    low = widest([_least_gap(each, comparisons) for each in tables])
    high = widest([_most_gap(each.estimate) for each in tables])
    return Estimate(value, (value - low.clip(0)).clip(0), (high.clip(max=1) - value).clip(0))


def lowest_rate(rates: Rates, *, each_row: bool = False) -> Estimate:
    """The lowest rate of the table, or else of each row."""
    rates = rates if each_row else Rates(rates.hits.reshape(1, -1), rates.total.reshape(1, -1))
    rows, comparisons = np.arange(len(rates.total)), rates.total.shape[1]
    clearest = np.nan_to_num(proportion(rates.hits, rates.total, z_score(comparisons)).high, nan=2).argmin(axis=1)
    value, low = (np.fmin.reduce(each, axis=1) for each in (rates.estimate.value, rates.estimate.low))
    found = Estimate(value, value - low, rates[rows, clearest].exact(comparisons).high - value)
    return found if each_row else found[0]


def _least_gap(rates: Rates, comparisons: int) -> Floats:
    """Any one pair bounds a row's gap from below, so the slow, exact bounds are found only for the likeliest."""
    wide, rows = proportion(rates.hits, rates.total, z_score(comparisons)), np.arange(len(rates.total))
    top, bottom = np.nan_to_num(wide.low, nan=-1).argmax(axis=1), np.nan_to_num(wide.high, nan=2).argmin(axis=1)
    return rates[rows, top].exact(comparisons).minus(rates[rows, bottom].exact(comparisons)).low


def _most_gap(rates: Estimate) -> Floats:
    most = np.full(len(rates.value), np.nan)
    for group in range(rates.value.shape[1]):
        high = rates[:, [group]].minus(rates).high
        high[:, group] = np.nan
        most = np.fmax(most, np.fmax.reduce(high, axis=1))
    return most


def _noisy_spreads(rates: Rates, variance: float, seed: int) -> Floats:
    """Draws × rows. Each draw has its opposite, so that a clear gap stays where it is."""
    rate, rng = rates.estimate.value, np.random.default_rng(seed)
    error = np.sqrt(variance * rate * (1 - rate) / np.maximum(rates.total, 1))
    offsets = (error * rng.standard_normal(rate.shape) for _ in range(_DRAWS))
    return np.array([spread((rate + sign * offset).clip(0, 1)) for offset in offsets for sign in (1, -1)])
