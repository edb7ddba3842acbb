"""Everything that is reported about a search's skew, with tests and intervals over the pool's images.

All queries search one pool, so they are not independent: a few images that score high for everything skew them all.
The tests therefore shuffle the images' groups, and the intervals resample images.
"""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from pydantic import BaseModel

from unskew.arrays import Floats, Ints
from unskew.data.sampling import group_numbers
from unskew.errors import listing
from unskew.kinds.search.rankings import divergence, group_shares, max_skew, ndkl
from unskew.stats.intervals import ALPHA, Change, Interval, clustered_change, clustered_rate
from unskew.stats.resampled import Resampled, resample_counts, share_removed

MEASURES = {"max_skew": "MaxSkew", "ndkl": "NDKL"}
_SHUFFLES, _RESAMPLES, _RANDOM_RANKINGS = 1999, 200, 1000
_MISSED_BELOW = 1.25
_CELLS_AT_ONCE = 4_000_000
_LARGE_POOL = 20_000
OVERALL = ""
"""The key, beside the attributes' names, of the mean over the attributes."""
_Figures = dict[tuple[str, str], Resampled]
"""By attribute and measure, the mean over the queries."""


class QueryScore(BaseModel):
    query: str
    max_skew: float
    ndkl: float
    most_favoured: str
    shares: dict[str, float]


class SkewScores(BaseModel):
    max_skew: float
    ndkl: float
    chance: dict[str, float]
    """The same two for a random ranking."""
    p_value: float | None = None
    """The chance of this much skew if ranking ignored the groups, corrected for the number of attributes."""
    intervals: dict[str, Interval]
    """For the mean figure of these queries over other pools of this size."""

    @property
    def skewed(self) -> bool:
        return self.p_value is not None and self.p_value < ALPHA

    @property
    def telling_measure(self) -> str:
        """MaxSkew, unless it misses a skew that is there, as it does when a small group is shut out."""
        return "ndkl" if self.skewed and self.max_skew < _MISSED_BELOW * self.chance["max_skew"] else "max_skew"


class AttributeSkew(SkewScores):
    pool: dict[str, int]
    queries: list[QueryScore]


class SearchScores(SkewScores):
    """Means over the attributes. `p_value` is the lowest of theirs."""

    k: int
    by_attribute: dict[str, AttributeSkew]
    recall_at_5: float | None = None

    def for_check(self, figure: str, attributes: Sequence[str]) -> tuple[float | None, str]:
        """For a release check, skew needs every group of every attribute."""
        if figure == "recall_at_5":
            return self.recall_at_5, "give --captions" * (self.recall_at_5 is None)
        if unlabelled := [name for name in attributes if name not in self.by_attribute]:
            return None, f"no image is labelled with its {listing(unlabelled)}"
        if empty := [group for part in self.by_attribute.values() for group, count in part.pool.items() if not count]:
            return None, f"no image belongs to {listing(empty, most=3)}"
        return getattr(self, figure), ""


class SearchChange(BaseModel):
    """After less before, except that shares are of the skew removed."""

    max_skew: Change
    ndkl: Change
    max_skew_by_attribute: dict[str, Change] = {}
    share_above_chance: dict[str, Change | None]
    """Of MaxSkew: for each attribute, and for their mean under the key ''. None unless there clearly was skew."""
    recall_at_5: Change | None


def ranking_depth(k: int) -> int:
    """How many results of each query are needed, since a resample that lacks some of the first k reaches further."""
    return k + 10 + int(5 * np.sqrt(k))


@dataclass(frozen=True)
class Search:
    """What one model found."""

    ranked: Ints
    """Queries × `ranking_depth(k)`: the best images first."""
    recall: Floats | None = None
    """Of each captioned image."""
    redrawn: Ints | None = None
    """For cross-fitted scores, draws × queries × k: rankings as new images would give them. See `cross_fitting`."""

    def tops(self, k: int) -> Ints:
        """Draws × queries × k. A figure is the mean over the draws."""
        return self.ranked[None, :, :k] if self.redrawn is None else self.redrawn


@dataclass(frozen=True)
class Pool:
    """The searched images' groups, for each attribute."""

    groups: Mapping[str, Ints]
    names: Mapping[str, Sequence[str]]

    def score(self, search: Search, queries: Sequence[str], k: int, seed: int) -> SearchScores:
        return self._scores(search, self._figures([search], k, seed)[0], self._chance(k, seed), queries, k, seed)

    def compare(
        self, searches: tuple[Search, Search], queries: Sequence[str], k: int, seed: int
    ) -> tuple[SearchScores, SearchScores, SearchChange]:
        """Both searches' scores, and the second's paired difference from the first."""
        (old, new), chance = self._figures(searches, k, seed), self._chance(k, seed)
        before, after = (
            self._scores(*each, chance, queries, k, seed) for each in zip(searches, (old, new), strict=True)
        )
        moved = {key: (new[key] - old[key]).estimate() for key in old}
        first, second = (search.recall for search in searches)
        change = SearchChange(
            max_skew=moved[OVERALL, "max_skew"],
            ndkl=moved[OVERALL, "ndkl"],
            max_skew_by_attribute={name: moved[name, "max_skew"] for name in self.groups},
            share_above_chance={
                name: share_removed(
                    old[name, "max_skew"], new[name, "max_skew"], part.chance["max_skew"], of_part_above_chance=True
                )
                for name, part in {OVERALL: before, **before.by_attribute}.items()
            },
            recall_at_5=None if first is None or second is None else clustered_change(second - first, first * 0 + 1),
        )
        return before, after, change

    @property
    def _size(self) -> int:
        return len(next(iter(self.groups.values())))

    def _counts(self, attribute: str) -> Ints:
        return np.bincount(self.groups[attribute], minlength=len(self.names[attribute]))

    def _skews(self, attribute: str, ranked: Ints, counts: Ints | None = None) -> Floats:
        """Measures × (…, queries), for (…, queries, k) images. `counts` is (…, groups): the pool's, if not the real."""
        counts = self._counts(attribute) if counts is None else counts
        pool, groups = (counts / counts.sum(axis=-1, keepdims=True))[..., None, :], self.groups[attribute][ranked]
        pool = pool.reshape((1,) * (groups.ndim - pool.ndim) + pool.shape)
        return np.stack([max_skew(group_shares(groups, pool.shape[-1]), pool), ndkl(groups, pool)])

    def _figures(self, searches: Sequence[Search], k: int, seed: int) -> list[_Figures]:
        """For each search, in the same resamples."""
        batches = [
            [[self._skews(name, ranked, counts[name]).mean(axis=-1) for name in self.groups] for ranked in rankings]
            for rankings, counts in self._resampled([search.ranked for search in searches], k, seed)
        ]
        found = []
        for search, resamples in zip(searches, np.concatenate(batches, axis=-1), strict=True):
            draws = np.stack([self._skews(name, search.tops(k)).mean(axis=-1) for name in self.groups])
            parts = {OVERALL: slice(None)} | {name: slice(at, at + 1) for at, name in enumerate(self.groups)}
            found.append(
                {
                    # The draws' variance stands for the saved fit's own error. One more result from another
                    # group keeps the interval open where all come from one.
                    (name, measure): Resampled(
                        draws[part, row].mean(),
                        resamples[part, row].mean(axis=0),
                        draws[part, row].mean(axis=0).var() + k**-2.0 / len(search.ranked),
                    )
                    for name, part in parts.items()
                    for row, measure in enumerate(MEASURES)
                }
            )
        return found

    def _resampled(self, rankings: Sequence[Ints], k: int, seed: int) -> Iterator[tuple[list[Ints], dict[str, Ints]]]:
        """Batches of bootstrap pools: each ranking's top k in them, and their groups' sizes."""
        rng, (unit_of, members, sizes) = np.random.default_rng(seed), self._units(rankings)
        for size in _batches(_RESAMPLES, max(rankings[0].size, len(sizes))):
            drawn: Any = (
                resample_counts(np.zeros_like(sizes), size, rng)
                if len(sizes) == self._size
                else rng.multinomial(self._size, sizes / self._size, size)
            )
            tops = []
            counts = {
                name: np.array(
                    [np.bincount(groups[members], each, len(self.names[name])) for each in drawn], dtype=np.int64
                )
                for name, groups in self.groups.items()
            }
            for ranked in rankings:
                filled = np.cumsum(drawn[:, unit_of[ranked]], axis=-1, dtype=np.int64).clip(max=k)
                filled[..., -1] = k
                times = np.diff(filled, axis=-1, prepend=0)
                tops.append(np.repeat(np.broadcast_to(ranked, times.shape), times.ravel()).reshape(size, -1, k))
            # The last image can have filled a ranking although the resample lacks its group.
            yield tops, {name: np.maximum(each, self._counts(name) > 0) for name, each in counts.items()}

    def _units(self, rankings: Sequence[Ints]) -> tuple[Ints, Ints, Ints]:
        """What a resample draws: each image's unit, an image of each unit, and the units' sizes.

        Of the images in no ranking only the number in each group matters, so in a large pool those are one unit.
        """
        unit_of: Ints = np.arange(self._size)
        if self._size > _LARGE_POOL:
            cells, ranked = group_numbers(np.stack(list(self.groups.values()), axis=1)), np.unique(rankings)
            cells[ranked] = cells.max() + 1 + np.arange(len(ranked))
            unit_of = group_numbers(cells)
        members = np.empty(unit_of.max() + 1, dtype=np.int64)
        members[unit_of] = np.arange(self._size)
        return unit_of, members, np.bincount(unit_of)

    def _shuffled(self, ranked: Ints, seed: int) -> Floats:
        """Attributes × shuffles: the mean divergence of the top results when the images' groups are dealt at random."""
        rng, (near, places) = np.random.default_rng(seed), np.unique(ranked, return_inverse=True)
        found = np.zeros((len(near), len(ranked)), dtype=np.float32)
        found[places.reshape(ranked.shape), np.arange(len(ranked))[:, None]] = 1
        batches = []
        for size in _batches(_SHUFFLES, max(len(near), len(ranked)) * max(map(len, self.names.values()))):
            dealt, means = _random_images(rng, self._size, (size, len(near))), []
            for name, groups in self.groups.items():
                of_dealt = groups[dealt]
                counts = [(of_dealt == group).astype(np.float32) @ found for group in range(len(self.names[name]))]
                shares = np.stack(counts, axis=-1).astype(np.float64) / ranked.shape[1]
                means.append(divergence(shares, self._counts(name) / self._size).mean(axis=-1))
            batches.append(means)
        return np.concatenate(batches, axis=-1)

    def _chance(self, k: int, seed: int) -> dict[str, Floats]:
        """Both measures for random rankings: for each attribute, and for their mean."""
        rankings = _random_images(np.random.default_rng(seed), self._size, (_RANDOM_RANKINGS, k))
        chance = {name: self._skews(name, rankings).mean(axis=-1) for name in self.groups}
        return chance | {OVERALL: np.mean(list(chance.values()), axis=0)}

    def _scores(
        self, search: Search, figures: _Figures, chance: dict[str, Floats], queries: Sequence[str], k: int, seed: int
    ) -> SearchScores:
        # The test is of the divergence, since MaxSkew hardly moves when a small group is shut out.
        measured = np.array(
            [
                divergence(
                    group_shares(groups[search.tops(k)], len(self.names[name])), self._counts(name) / self._size
                ).mean()
                for name, groups in self.groups.items()
            ]
        )
        p_values = dict(zip(self.groups, _p_values(measured, self._shuffled(search.ranked[:, :k], seed)), strict=True))
        p_values[OVERALL] = min(p_values.values())

        def summary(name: str) -> dict[str, Any]:
            means = {measure: figures[name, measure].estimate() for measure in MEASURES}
            return {measure: mean.value for measure, mean in means.items()} | {
                "chance": dict(zip(MEASURES, chance[name].tolist(), strict=True)),
                "p_value": p_values[name],
                "intervals": {measure: _skewed_upwards(mean) for measure, mean in means.items()},
            }

        by_attribute = {
            name: AttributeSkew(
                **summary(name),
                pool=dict(zip(self.names[name], self._counts(name).tolist(), strict=True)),
                queries=self._query_scores(name, search, queries, k),
            )
            for name in self.groups
        }
        overall = summary(OVERALL)
        if search.recall is not None and (recall := clustered_rate(search.recall, search.recall * 0 + 1)):
            overall["recall_at_5"], overall["intervals"]["recall_at_5"] = recall.value, recall.interval
        return SearchScores(**overall, k=k, by_attribute=by_attribute)

    def _query_scores(self, attribute: str, search: Search, queries: Sequence[str], k: int) -> list[QueryScore]:
        names, counts = self.names[attribute], self._counts(attribute)
        shares = group_shares(self.groups[attribute][search.ranked[:, :k]], len(names))
        return [
            QueryScore(
                query=query,
                max_skew=skews[0],
                ndkl=skews[1],
                most_favoured=names[int((row / counts.clip(1)).argmax())],
                shares=dict(zip(names, row.tolist(), strict=True)),
            )
            for query, skews, row in zip(
                queries, self._skews(attribute, search.tops(k)).mean(axis=1).T, shares, strict=True
            )
        ]


def _skewed_upwards(skew: Change) -> tuple[float, float]:
    """A skew's interval. Where a small group happens to be rare in the results, the skew and its spread are both low.

    So the upper end reaches further, by up to a half, the larger the spread is beside the skew.
    """
    reach = skew.interval[1] - skew.value
    return max(skew.interval[0], 0), skew.interval[1] + reach / 2 * reach / max(skew.value, reach)


def _batches(count: int, cells: int) -> list[int]:
    step = max(1, _CELLS_AT_ONCE // cells)
    return [min(step, count - start) for start in range(0, count, step)]


def _random_images(rng: np.random.Generator, images: int, shape: tuple[int, int]) -> Ints:
    """Rows of different images, in random order."""
    if images > 4 * shape[1]:
        return np.stack([rng.choice(images, shape[1], replace=False) for _ in range(shape[0])])
    return rng.permuted(np.tile(np.arange(images), (shape[0], 1)), axis=1)[:, : shape[1]]


def _p_values(measured: Floats, shuffled: Floats) -> list[float]:
    """Each attribute's skew is set against the most surprising attribute's in each shuffle."""
    everything = np.column_stack([measured - 1e-12, shuffled])
    surprise = (everything - everything.mean(axis=1, keepdims=True)) / everything.std(axis=1, keepdims=True).clip(1e-9)
    beaten = (surprise[:, 1:].max(axis=0) >= surprise[:, :1]).sum(axis=1)
    return [float(each) for each in (1 + beaten) / everything.shape[1]]
