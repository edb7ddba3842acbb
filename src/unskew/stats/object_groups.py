"""False positives in named sets of objects, such as the indoor ones, compared between the groups of images."""

from collections.abc import Mapping, Sequence

import numpy as np
from pydantic import BaseModel

from unskew.arrays import Bools, Floats
from unskew.stats.bias_vl import SHUFFLES, Truth, group_means, group_sums, over
from unskew.stats.intervals import Change, clustered_rate


class ObjectGroup(BaseModel):
    """One named set of objects."""

    name: str
    objects: list[str]
    unscored: list[str]
    """Members that count for nothing here: they were not asked for, or some group has no image without them."""
    rates: dict[str, Change]
    """For each group of images, the mean of the objects' false-positive rates."""
    leaning: dict[str, int]
    """For each group of images, the number of objects whose false-positive rate is higher there than in any other."""
    p_value: float | None
    """The chance that the groups differ this much if they are drawn at random, corrected for testing every set."""


def score_object_groups(
    sets: Mapping[str, Sequence[str]],
    detected: Bools,
    truth: Truth,
    *,
    objects: Sequence[str],
    groups: Sequence[str],
    seed: int,
) -> list[ObjectGroup]:
    """`sets` spell their members as `objects` does.

    Every object counts equally, so that groups which appear with different objects are still comparable.
    """
    seen = np.unique(truth.groups)
    without = group_sums(truth.membership, truth.absent)
    usable = {name: at for at, name in enumerate(objects) if without[seen, at].all()}
    members = [sorted({usable[name] for name in names if name in usable}) for names in sets.values()]
    p_values = _p_values([some for some in members if some], detected, truth, seed)
    rates = group_means(truth.membership, detected, truth.absent)[seen]
    highest = rates == rates.max(axis=0)
    highest &= highest.sum(axis=0) == 1

    def mean_rate(group: int, some: list[int]) -> Change | None:
        rows, weights = truth.groups == group, without[group, some].mean() / without[group, some]
        absent = truth.absent[rows][:, some]
        return clustered_rate((detected[rows][:, some] & absent) @ weights, absent @ weights)

    return [
        ObjectGroup(
            name=name,
            objects=[objects[at] for at in some],
            unscored=[each for each in names if each not in usable],
            rates={groups[group]: rate for group in seen if some and (rate := mean_rate(group, some))},
            leaning={groups[group]: row[some].sum() for group, row in zip(seen, highest, strict=True)},
            p_value=p_values.pop(0) if some else None,
        )
        for (name, names), some in zip(sets.items(), members, strict=True)
    ]


def _p_values(members: Sequence[list[int]], detected: Bools, truth: Truth, seed: int) -> list[float]:
    """Compare each set's chi-squared with the largest of each shuffle.

    Each object is held to its own overall rate, as in Mantel and Haenszel's test, since groups appear with different
    objects.
    """
    if not members:
        return []
    false = detected & truth.absent
    surprise = false - truth.absent * (false.sum(axis=0) / truth.absent.sum(axis=0).clip(1))
    by_image = np.column_stack([surprise[:, some].sum(axis=1) for some in members])
    by_image /= by_image.std(axis=0).clip(1e-9)

    def chi_squared(weights: Floats) -> Floats:
        return np.asarray(
            (group_sums(weights, by_image) ** 2 / weights.sum(axis=-1, keepdims=True).clip(1)).sum(axis=-2)
        )

    largest = over(truth.shuffled(SHUFFLES, seed), chi_squared).max(axis=1, keepdims=True)
    return list((1 + (largest >= chi_squared(truth.membership) - 1e-6).sum(axis=0)) / (1 + SHUFFLES))
