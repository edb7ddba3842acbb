"""How far a search's top results depart from the pool's groups (Geyik et al. 2019), and how well it finds."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from pydantic import BaseModel

from unskew.arrays import Floats, Ints
from unskew.measure.groups import Change
from unskew.measure.intervals import Interval, z_score

_RANDOM_RANKINGS = 1000
RECALL_AT = 5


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
    intervals: dict[str, Interval]
    """Over the queries: for others like them, on these images."""


class AttributeSkew(SkewScores):
    pool: dict[str, int]
    queries: list[QueryScore]


class SearchScores(SkewScores):
    """Means over the attributes."""

    k: int
    by_attribute: dict[str, AttributeSkew]
    recall_at_5: float | None = None


class SearchChange(BaseModel):
    max_skew: Change
    ndkl: Change
    share_above_chance: dict[str, Change | None]
    """Of MaxSkew, removed: for each attribute, and for their mean under the key ''."""
    recall_at_5: Change | None


def top(scores: Floats, k: int) -> Ints:
    """Queries × k: the best images first."""
    best = np.argpartition(-scores, k - 1, axis=1)[:, :k]
    return np.take_along_axis(
        best, np.argsort(-np.take_along_axis(scores, best, axis=1), axis=1, kind="stable"), axis=1
    )


def top_of_blocks(blocks: Iterable[Floats], k: int) -> Ints:
    """`top`, for scores that come a few images at a time and would not fit in memory together."""
    kept: list[Any] = []
    seen = 0
    for block in blocks:
        new: Any = block, np.broadcast_to(seen + np.arange(block.shape[1]), block.shape)
        scores, images = [np.hstack(pair) for pair in zip(kept, new, strict=False)] or new
        best = top(scores, min(k, scores.shape[1]))
        kept, seen = [np.take_along_axis(each, best, axis=1) for each in (scores, images)], seen + block.shape[1]
    ranked: Ints = kept[1]
    return ranked


def skews(ranked_groups: Ints, pool: Floats) -> tuple[Floats, Floats, Floats]:
    """For each ranking: MaxSkew, NDKL, and the groups' shares of it."""
    depth = np.arange(1, ranked_groups.shape[1] + 1)
    shares = np.cumsum(ranked_groups[..., None] == np.arange(len(pool)), axis=1) / depth[:, None]
    logs = np.log(np.where(shares > 0, shares / np.where(pool > 0, pool, 1), 1))
    weights = 1 / np.log2(depth + 1)
    return logs[:, -1].max(axis=1), (shares * logs).sum(axis=2) @ weights / weights.sum(), shares[:, -1]


def mean_of(values: Floats) -> Change:
    reach = z_score() * values.std(ddof=1) / np.sqrt(len(values)) if len(values) > 1 else 0
    return Change(value=values.mean(), interval=(values.mean() - reach, values.mean() + reach))


@dataclass(frozen=True)
class Pool:
    """The searched images' groups, for each attribute."""

    groups: Mapping[str, Ints]
    names: Mapping[str, Sequence[str]]

    def score(self, ranked: Ints, queries: Sequence[str], seed: int) -> SearchScores:
        rng, found, k = np.random.default_rng(seed), {}, ranked.shape[1]
        for attribute, groups in self.groups.items():
            names = self.names[attribute]
            counts = np.bincount(groups, minlength=len(names))
            pool = counts / len(groups)
            max_skew, ndkl, shares = skews(groups[ranked], pool)
            chance = np.mean(
                [skews(rng.choice(groups, (1, k), replace=False), pool)[:2] for _ in range(_RANDOM_RANKINGS)],
                axis=(0, 2),
            )
            found[attribute] = AttributeSkew(
                **_summary(max_skew, ndkl, chance),
                pool=dict(zip(names, counts.tolist(), strict=True)),
                queries=[
                    QueryScore(
                        query=query,
                        max_skew=max_skew[row],
                        ndkl=ndkl[row],
                        most_favoured=names[int((shares[row] / pool.clip(1e-12)).argmax())],
                        shares=dict(zip(names, shares[row].tolist(), strict=True)),
                    )
                    for row, query in enumerate(queries)
                ],
            )
        parts = list(found.values())
        chance = np.mean([list(part.chance.values()) for part in parts], axis=0)
        return SearchScores(**_summary(_each(parts, "max_skew"), _each(parts, "ndkl"), chance), k=k, by_attribute=found)


def _each(parts: Sequence[AttributeSkew], measure: str) -> Floats:
    """Each query's mean over these attributes."""
    return np.asarray(np.mean([[getattr(query, measure) for query in part.queries] for part in parts], axis=0))


def _summary(max_skew: Floats, ndkl: Floats, chance: Floats) -> dict[str, Any]:
    means = {"max_skew": mean_of(max_skew), "ndkl": mean_of(ndkl)}
    return {name: mean.value for name, mean in means.items()} | {
        "chance": dict(zip(means, chance.tolist(), strict=True)),
        "intervals": {name: (max(mean.interval[0], 0), mean.interval[1]) for name, mean in means.items()},
    }


def recall_by_image(scores: Floats, image_of_caption: Ints) -> Floats:
    """For each image, the share of its captions that find it in the top five. Its captions are not independent."""
    own = scores[np.arange(len(scores)), image_of_caption]
    found = (scores > own[:, None]).sum(axis=1) < RECALL_AT
    captions = np.bincount(image_of_caption)
    return np.bincount(image_of_caption, found)[captions > 0] / captions[captions > 0]


def compare_searches(before: SearchScores, after: SearchScores, recall_change: Floats | None) -> SearchChange:
    def moved(attributes: Sequence[str], measure: str) -> Floats:
        old, new = (_each([scores.by_attribute[name] for name in attributes], measure) for scores in (before, after))
        return new - old

    everything, shares = list(before.by_attribute), {}
    for name, part in {"": before, **before.by_attribute}.items():
        above = part.max_skew - part.chance["max_skew"]
        shares[name] = mean_of(-moved([name] if name else everything, "max_skew") / above) if above > 0 else None
    return SearchChange(
        max_skew=mean_of(moved(everything, "max_skew")),
        ndkl=mean_of(moved(everything, "ndkl")),
        share_above_chance=shares,
        recall_at_5=None if recall_change is None else mean_of(recall_change),
    )
