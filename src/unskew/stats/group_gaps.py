"""The groups' means of some figures, compared within matched scenes where there are any, with their intervals."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
from scipy import special

from unskew.arrays import Bools, Floats, Ints
from unskew.stats.bias_vl import spread
from unskew.stats.intervals import ALPHA, Change, Interval, z_score

_DRAWS = 1000
_CLUSTERS_AT_ONCE = 4096
# Log-odds are skewed, and then Student's interval for a small group falls a little short.
_WIDER = 1.08
# In standard errors: a group this near to the highest or lowest may be the true one.
_CONTENDING = 2.5


def _numbered(*columns: Ints) -> Ints:
    """0, 1, 2 and so on for the distinct rows of these columns."""
    return np.unique(np.column_stack(columns), axis=0, return_inverse=True)[1].reshape(-1)


def sums_by(numbers: Ints, values: Floats, count: int) -> Floats:
    """The sum of the rows of `values` that have each number."""
    sums = np.zeros((count, *values.shape[1:]))
    np.add.at(sums, numbers, values)
    return sums


@dataclass(frozen=True)
class Design:
    """Which images are compared with which, for one attribute."""

    groups: Ints
    """Each image's group, or a negative number where it has none."""
    group_count: int
    strata: Ints
    """Images are compared only with others of their stratum. Without pairing there is just one."""
    clusters: Ints
    """Images of one cluster, such as a scene, are not independent evidence."""
    paired: bool

    @classmethod
    def unpaired(cls, groups: Ints, group_count: int, clusters: Ints | None = None) -> "Design":
        clusters = np.arange(len(groups)) if clusters is None else _numbered(clusters)
        return cls(groups, group_count, np.zeros_like(groups), clusters, paired=False)

    @classmethod
    def matched(cls, groups: Ints, group_count: int, scenes: Ints, others: Ints) -> "Design":
        """Compare images that share a scene and their groups by the `others` attributes (images × attributes).

        Where no such images differ in this attribute, the scene alone matches them, and failing that nothing does.
        """
        for strata in (_numbered(scenes, others), _numbered(scenes)):
            if (design := cls(groups, group_count, strata, _numbered(scenes), paired=True)).compared.any():
                return design
        return cls.unpaired(groups, group_count, scenes)

    @cached_property
    def compared(self) -> Bools:
        """For each image, whether its stratum has an image of another group."""
        return self._compared_among(self.groups >= 0)

    @property
    def sizes(self) -> Ints:
        """How many of each group's images are compared."""
        return np.bincount(self.groups[self.compared], minlength=self.group_count)

    @cached_property
    def independent(self) -> Ints:
        """How many clusters each group's compared images lie in."""
        pairs = np.unique((self.clusters * self.group_count + self.groups)[self.compared])
        return np.bincount(pairs % self.group_count, minlength=self.group_count)

    def _compared_among(self, usable: Bools) -> Bools:
        shown = np.zeros((self.strata.max() + 1, self.group_count), dtype=bool)
        shown[self.strata[usable], self.groups[usable]] = True
        # Groups that no chain of strata links have no common scale, so only the largest linked set is compared.
        mixed = shown[shown.sum(axis=1) > 1].astype(np.float64)
        linked = np.linalg.matrix_power((mixed.T @ mixed > 0).astype(np.float64), self.group_count) > 0
        kept = linked[(linked @ mixed.sum(axis=0)).argmax()]
        return np.asarray(usable & (shown.sum(axis=1) > 1)[self.strata] & kept[self.groups.clip(0)])

    def centred(self, rows: Ints, values: Floats) -> Floats:
        """These rows' values less their stratum's mean. A NaN counts for nothing, and becomes 0."""
        strata, known, count = self.strata[rows], ~np.isnan(values), self.strata.max() + 1
        means = sums_by(strata, np.where(known, values, 0), count) / sums_by(strata, known * 1.0, count).clip(1)
        return np.where(known, values - means[strata], 0)

    def means(self, values: Floats) -> "GroupMeans":
        """Each group's mean of each column of `values` (images × columns), in which NaN was not measured.

        It is a least-squares fit with a term for each stratum. With no pairing, or with complete scenes, that gives
        the plain means.
        """
        shape = self.group_count, values.shape[1]
        means, counts = np.full(shape, np.nan), np.zeros(shape, dtype=np.int64)
        pulls = np.zeros((self.clusters.max() + 1, *shape))
        alike: dict[bytes, list[int]] = {}
        for column, missing in enumerate(np.isnan(values).T):
            alike.setdefault(missing.tobytes(), []).append(column)
        for columns in alike.values():
            rows = np.flatnonzero(self._compared_among((self.groups >= 0) & ~np.isnan(values[:, columns[0]])))
            if len(rows):
                means[:, columns], pulls[..., columns], counts[:, columns] = self._fit(rows, values[rows][:, columns])
        return GroupMeans(means, pulls, counts)

    def _fit(self, rows: Ints, values: Floats) -> tuple[Floats, Floats, Ints]:
        members, clusters, count = np.eye(self.group_count)[self.groups[rows]], self.clusters[rows], self.clusters.max()
        design, centred = self.centred(rows, members), self.centred(rows, values)
        weights = design @ np.linalg.pinv(design.T @ design, rcond=1e-10, hermitian=True)
        terms = weights.T @ centred
        holds = sums_by(clusters, members, count + 1) > 0
        counts = holds.sum(axis=0)
        # Residuals are smaller than errors, the more so the fewer clusters a group has.
        fewest = np.where(holds, counts, len(rows)).min(axis=1).clip(2)
        residuals = (centred - design @ terms) * np.sqrt(fewest / (fewest - 1))[clusters, None]
        pulls = sums_by(clusters, weights[:, :, None] * residuals[:, None], count + 1)
        means = terms + values.mean(axis=0) - members.mean(axis=0) @ terms
        return np.where(counts[:, None] > 0, means, np.nan), pulls, counts[:, None]


def _reach(counts: Ints, comparisons: int = 1) -> Floats:
    """How many standard errors an interval reaches where a group has so many clusters. NaN for fewer than two."""
    return np.asarray(_WIDER * special.stdtrit(np.where(counts > 1, counts - 1, np.nan), 1 - ALPHA / 2 / comparisons))


@dataclass(frozen=True)
class MeanGap:
    """The mean over columns of the highest group's mean less the lowest's."""

    value: float
    chance: float | None
    """What noise alone gives on average. It is None, like the interval, where a group has only one cluster."""
    interval: Interval | None
    """For the gap that endless images would give."""


@dataclass(frozen=True)
class GroupMeans:
    means: Floats
    """Groups × columns, with NaN for a group that was not compared."""
    pulls: Floats
    """Clusters × groups × columns: each cluster's part in the means' errors. Only differences of groups mean much."""
    counts: Ints
    """Groups × columns: how many clusters each mean rests on."""

    @property
    def measured(self) -> Bools:
        """For each column, whether any groups were compared."""
        return np.asarray(self.counts.any(axis=0))

    @property
    def gaps(self) -> Floats:
        """For each column, the highest group's mean less the lowest's."""
        return np.where(self.measured, spread(self.means), np.nan)

    def averaged(self, columns: Ints) -> "GroupMeans":
        """The mean of these columns, as one column."""
        means, pulls = (each[..., columns].mean(axis=-1, keepdims=True) for each in (self.means, self.pulls))
        return GroupMeans(means, pulls, self.counts[:, columns].min(axis=1, keepdims=True))

    def leans(self, column: int) -> list[Change | None]:
        """Each group's mean less the mean of the other groups' means. None where there is no interval for that."""
        known = self.counts[:, column] > 0
        if known.sum() < 2 or np.isnan(reach := _reach(self.counts[known, column].min())):
            return [None] * len(known)
        contrasts = (known.sum() * np.diag(known) - np.outer(known, known)) / (known.sum() - 1)
        values = contrasts @ np.nan_to_num(self.means[:, column])
        halves = reach * np.sqrt(np.einsum("gi,ij,gj->g", contrasts, self._covariances[column], contrasts).clip(0))
        return [
            Change(value=value, interval=(value - half, value + half)) if is_known else None
            for value, half, is_known in zip(values, halves, known, strict=True)
        ]

    def gap_interval(self, column: int) -> Interval | None:
        """The widest of several noisy differences is too wide, so the lower end makes room for every pair."""
        known = np.flatnonzero(self.counts[:, column])
        means, counts = self.means[known, column], self.counts[known, column]
        if len(known) < 2 or counts.min() < 2:
            return None
        differences, errors = means[:, None] - means, self._errors[column][np.ix_(known, known)]
        fewer, pairs = np.minimum.outer(counts, counts), len(known) * (len(known) - 1) // 2
        low, high = differences - _reach(fewer, pairs) * errors, differences + _reach(fewer) * errors
        return float(low.max()), float(high.max())

    def mean_gap(self, seed: int) -> MeanGap | None:
        """Noise adds most to a gap where groups are level, so the interval treats as level all that might be."""
        if not (measured := self.measured).any():
            return None
        value, means, counts = float(self.gaps[measured].mean()), self.means[:, measured], self.counts[:, measured]
        if np.isnan(reach := _reach(np.where(counts > 0, counts, counts.max()).min(axis=0))).any():
            return MeanGap(value, None, None)
        noise = np.where(counts > 0, self.noise(seed)[..., measured], np.nan)
        wide, near = noise * reach / z_score(), _CONTENDING * self._errors[measured].max(axis=(1, 2))
        top = np.fmax.reduce(wide + (means - np.nanmax(means, axis=0) + near).clip(max=0), axis=1)
        bottom = np.fmin.reduce(wide + (means - np.nanmin(means, axis=0) - near).clip(0), axis=1)
        half = float(np.quantile((top - bottom).mean(axis=1), 1 - ALPHA / 2))
        return MeanGap(value, float(spread(noise).mean()), (max(value - half, 0), value + half))

    def noise(self, seed: int, draws: int = _DRAWS) -> Floats:
        """Draws × groups × columns: errors like those of the means. One seed pairs two models on the same images."""
        rng, flat = np.random.default_rng(seed), self.pulls.reshape(len(self.pulls), -1).astype(np.float32)
        blocks = np.split(flat, range(_CLUSTERS_AT_ONCE, len(flat), _CLUSTERS_AT_ONCE))
        total = sum(rng.standard_normal((draws, len(block)), dtype=np.float32) @ block for block in blocks)
        return np.asarray(total, dtype=np.float64).reshape(draws, *self.means.shape)

    @cached_property
    def _covariances(self) -> Floats:
        """Columns × groups × groups."""
        return np.asarray(self.pulls.transpose(2, 1, 0) @ self.pulls.transpose(2, 0, 1))

    @cached_property
    def _errors(self) -> Floats:
        """Columns × groups × groups: the standard error of each difference between two groups."""
        own = np.einsum("cgg->cg", self._covariances)
        return np.asarray(np.sqrt((own[:, :, None] + own[:, None] - 2 * self._covariances).clip(0)))
