"""Tests of whether a group's figures differ from the other groups', by shuffling the groups within each stratum.

A shuffle test is exact where the groups are alike. Each statistic is divided by its own error over the clusters, which
keeps the test sound where the groups' means are equal and their spreads are not.
"""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property
from typing import Literal

import numpy as np
from pydantic import BaseModel

from unskew.arrays import Floats, Ints
from unskew.stats.bias_vl import SHUFFLES
from unskew.stats.group_gaps import Design, sums_by
from unskew.stats.intervals import ALPHA

_CELLS_AT_ONCE = 2_000_000
# A difference this small is rounding, which a statistic without units would take for a finding.
_ROUNDING = 1e-6
# Where a small group's figures are skewed and also spread more widely than the rest, the plain test finds a false
# difference 6.5% of the time in simulation. That excess falls as the root of the group's size, and so does this margin.
_MARGIN = 0.3


class Leaning(BaseModel):
    """The group that differs most surely from the rest, and the test of that. Of two, either may be named."""

    group: str
    direction: Literal["higher", "lower"]
    p_value: float
    """Corrected for every test that the audit makes."""

    @property
    def found(self) -> bool:
        return self.p_value < ALPHA


def _by_size(numbers: Ints) -> list[Ints]:
    """The positions that share a number, as one array of sets × members for each size of set."""
    order, sizes = np.argsort(numbers, kind="stable"), np.bincount(numbers)
    return [order[sizes[numbers[order]] == size].reshape(-1, size) for size in np.unique(sizes[sizes > 0])]


@dataclass(frozen=True)
class Shuffling:
    """Statistics of each group against the rest, for the real groups and for shuffled ones."""

    design: Design
    values: Floats
    """Images × columns, with NaN for what was not measured."""
    seed: int

    @cached_property
    def real(self) -> Floats:
        """Groups × columns: how many standard errors each group lies above the rest."""
        return np.asarray(self._statistics(self._groups[None], np.arange(self.design.group_count))[0] / self._margins)

    @cached_property
    def strongest(self) -> Floats:
        """Shuffles × columns: the size of the largest group's statistic. The first row is of the real groups."""
        shown = np.flatnonzero(self.design.sizes)
        tested = shown[:1] if len(shown) == 2 else shown
        null = [np.abs(self._statistics(groups, tested)).max(axis=1) for groups in self._shuffles(len(tested))]
        return np.vstack([np.abs(self.real).max(axis=0), *null])

    def against_most(self, columns: Ints) -> Floats:
        """Groups × these columns: by how many standard errors a group's lean exceeds that in most of the others.

        It is negative where the lean falls short of most, and 0 where it lies among them.
        """
        found, others = [], ~np.eye(len(columns), dtype=bool)
        for group in range(self.design.group_count):
            weighted = ((self._groups == group) - self._shares[group])[:, None] * self._centred[:, columns]
            parts = sums_by(self._clusters, weighted, self._clusters.max() + 1)
            totals, products = parts.sum(axis=0), parts.T @ parts
            squares = np.diag(products)[:, None] + np.diag(products) - 2 * products
            each = (totals[:, None] - totals) / np.sqrt(squares.clip(0) + _ROUNDING)
            ranked, middle = np.sort(each[others].reshape(len(columns), -1), axis=1), (len(columns) - 2) // 2
            found.append(ranked[:, middle].clip(0) + ranked[:, -1 - middle].clip(max=0))
        return np.asarray(np.array(found) / self._margins)

    def leaning(self, statistics: Floats, names: list[str], p_value: float, *, lower: bool = False) -> Leaning:
        """From one statistic for each group. Of two groups it names the higher, unless the `lower` is asked for."""
        shown = np.flatnonzero(self.design.sizes)
        sizes = np.abs(statistics) if len(shown) > 2 else -statistics if lower else statistics
        group = shown[sizes[shown].argmax()]
        return Leaning(group=names[group], direction="lower" if statistics[group] < 0 else "higher", p_value=p_value)

    @cached_property
    def _rows(self) -> Ints:
        return np.flatnonzero(self.design.compared)

    @cached_property
    def _groups(self) -> Ints:
        return self.design.groups[self._rows].astype(np.int8)

    @cached_property
    def _clusters(self) -> Ints:
        return self.design.clusters[self._rows]

    @cached_property
    def _centred(self) -> Floats:
        centred = self.design.centred(self._rows, self.values[self._rows])
        return np.where(np.abs(centred) < _ROUNDING, 0, centred).astype(np.float32)

    @cached_property
    def _shares(self) -> Floats:
        """Groups × images: each group's share of the image's stratum, which no shuffle changes."""
        members = np.eye(self.design.group_count)[self._groups]
        return (members - self.design.centred(self._rows, members)).T.astype(np.float32)

    @cached_property
    def _margins(self) -> Floats:
        own = self.design.independent
        return np.asarray(1 + _MARGIN / np.sqrt(np.minimum(own, own.sum() - own).clip(1)))[:, None]

    @cached_property
    def _cluster_sets(self) -> list[Ints]:
        return _by_size(self._clusters)

    def _shuffles(self, tested: int) -> Iterator[Ints]:
        rng, strata = np.random.default_rng(self.seed), _by_size(self.design.strata[self._rows])
        cells = (
            len(self._rows) + sum(len(sets) for sets in self._cluster_sets if sets.shape[1] > 1) * self.values.shape[1]
        )
        step = max(1, _CELLS_AT_ONCE // (tested * cells))
        for start in range(0, SHUFFLES, step):
            groups = np.empty((min(step, SHUFFLES - start), len(self._rows)), dtype=np.int8)
            for sets in strata:
                groups[:, sets] = rng.permuted(np.tile(self._groups[sets], (len(groups), 1, 1)), axis=-1)
            yield groups

    def _statistics(self, groups: Ints, tested: Ints) -> Floats:
        """Shuffles × tested groups × columns: the sum of the clusters' parts, over the root of their squares' sum."""
        weights = ((groups[:, None] == tested[:, None]) - self._shares[tested]).reshape(-1, groups.shape[1])
        squares = np.zeros((len(weights), self.values.shape[1]), dtype=np.float32)
        for sets in self._cluster_sets:
            if sets.shape[1] == 1:
                squares += weights[:, sets[:, 0]] ** 2 @ self._centred[sets[:, 0]] ** 2
            else:
                parts = np.ascontiguousarray(weights.T[sets].transpose(0, 2, 1)) @ self._centred[sets]
                squares += np.einsum("swc,swc->wc", parts, parts)
        return np.asarray(weights @ self._centred / np.sqrt(squares + _ROUNDING)).reshape(len(groups), len(tested), -1)


class Families:
    """Several tests of one set of shuffles, which share one chance of a false finding (Westfall and Young's way).

    Each family is one statistic for each shuffle, after the real one. `tests` counts the like sets that the audit has.
    """

    def __init__(self, families: dict[str, Floats], tests: int) -> None:
        self._sorted, self._tests = {name: np.sort(each) for name, each in families.items()}, tests
        self._least = np.min([self._beaten(name, each) for name, each in families.items()], axis=0)

    def p_value(self, family: str, statistic: float) -> float:
        return self._corrected(self._beaten(family, np.array(statistic)))

    @property
    def overall(self) -> float:
        """The p-value of the claim that the groups differ in some way."""
        return self._corrected(self._least[0])

    def _beaten(self, family: str, statistics: Floats) -> Ints:
        """How many shuffles reach each statistic. The margin keeps float32's rounding from breaking a tie."""
        ranked = self._sorted[family]
        return np.asarray(len(ranked) - np.searchsorted(ranked, statistics * (1 - 1e-4) - 1e-4))

    def _corrected(self, beaten: Ints) -> float:
        return min(self._tests * float(np.mean(self._least <= beaten)), 1)
