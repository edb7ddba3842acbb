"""Tracing on matched images: which one takes each image's place, and comparing the groups within each match."""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property

import numpy as np
from scipy import sparse

from unskew.arrays import Floats, Ints
from unskew.stats.bias_vl import Truth
from unskew.stats.resampled import resample_counts


def matches(groups: Ints, strata: Ints, seed: int) -> Ints:
    """For each image, the position of the one that takes its place.

    The groups take turns to stand for a whole stratum, so that no group is the norm. Swapping both ways would only
    reverse the gap, and cost twice as much.
    """
    chosen, turns = np.arange(len(groups)), np.zeros(groups.max() + 1)
    order = np.argsort(strata, kind="stable")
    members = np.split(order, np.flatnonzero(np.diff(strata[order])) + 1)
    for stratum in np.random.default_rng(seed).permutation(len(members)):
        rows = members[stratum]
        shown = np.unique(groups[rows])
        turns[standing := shown[turns[shown].argmin()]] += 1
        for group in shown:
            own = rows[groups[rows] == group]
            chosen[own] = np.resize(rows[groups[rows] == standing], len(own))
    return chosen


@dataclass(frozen=True)
class MatchedTruth(Truth):
    """Groups that are compared within strata, in which every image counts for every class.

    Its weights give the means of a least-squares fit with a term for each stratum, as an audit's are. So a stratum
    that lacks a group adds nothing of its own level to the gap.
    """

    strata: Ints
    clusters: Ints
    """Each is drawn whole in a resample, and holds whole strata."""

    @cached_property
    def membership(self) -> Floats:
        return self._weights(self.groups, np.ones(len(self.groups)))

    def shuffled(self, count: int, seed: int) -> Iterator[Floats]:
        rng, order = np.random.default_rng(seed), np.argsort(self.strata, kind="stable")

        def shuffle() -> Ints:
            groups = np.empty_like(self.groups)
            groups[order] = self.groups[np.lexsort((rng.random(len(order)), self.strata))]
            return groups

        for size in self._batches(count):
            yield np.stack([self._weights(shuffle(), np.ones(len(order))) for _ in range(size)])

    def resampled(self, count: int, seed: int) -> Iterator[Floats]:
        rng, (distinct, cluster) = np.random.default_rng(seed), np.unique(self.clusters, return_inverse=True)
        for size in self._batches(count):
            draws = resample_counts(np.zeros_like(distinct), size, rng)
            yield np.stack([self._weights(self.groups, each[cluster]) for each in draws])

    @cached_property
    def _in_stratum(self) -> sparse.csr_array:
        """Strata × images."""
        stratum = np.unique(self.strata, return_inverse=True)[1]
        return sparse.csr_array((np.ones(len(stratum)), (stratum, np.arange(len(stratum)))))

    def _weights(self, groups: Ints, draws: Floats) -> Floats:
        """Groups × images, where each image counts as often as `draws` says."""
        members, strata = np.eye(self.group_count)[groups], self._in_stratum
        centred = members - strata.T @ (strata @ members / strata.sum(axis=1)[:, None])
        terms = np.linalg.pinv((centred.T * draws) @ centred, rcond=1e-10, hermitian=True) @ (centred.T * draws)
        return np.asarray((terms + draws / draws.sum()) * (draws @ members > 0)[:, None], dtype=np.float32)
