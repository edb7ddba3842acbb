"""Making a cross-fitted gap between groups as large as the saved fix would leave it on new images.

A fit cancels the gaps in the images that it sees, chance gaps included. In cross-fitting every image trains the other
folds' fits, so once the folds are pooled the sample's chance gaps have been cancelled, although no image was scored by
a fit that saw it. On new images they would be there twice: as the new sample's own, and as the fit's error.

If a fit cancels the share s of a chance gap whose variance is v, the pooled gap has 2sv less variance than a new
sample's. The folds reveal s: a fit that lacked one fold's chance gap leans the other way from the rest. So s is
measured, and the missing variance is put back as random offsets to each group's rate. A fit that learns nothing
from chance gaps has s = 0, and its figures stay as they are.
"""

import numpy as np

from unskew.arrays import Bools, Floats, Ints

DRAWS = 24


def lost_variation(margins: Floats, shifts: Floats, counted: Bools, groups: Ints, folds: Ints, seed: int) -> Floats:
    """Draws × groups × columns: offsets to add to each group's pooled rate of hits.

    The first three arguments are images × columns, where a column is an object or a query. An image is a hit where
    it is `counted` and its margin is above zero. `shifts` is how far the fix moved each margin. `groups` numbers the
    groups from 0, and some numbers may have no image.
    """
    members = groups == np.arange(groups.max() + 1)[:, None]
    sizes, hits = members.astype(np.float64) @ counted, (margins > 0) & counted
    rate, sizes = hits.sum(axis=0) / sizes.sum(axis=0).clip(1), np.where(sizes > 0, sizes, np.inf)
    cancelled = _share_cancelled(hits, density_at_zero(margins, counted) * shifts, counted, members, folds)
    variance = 2 * cancelled * rate * (1 - rate) / sizes
    noise = np.random.default_rng(seed).standard_normal((DRAWS // 2, *sizes.shape))
    # Each draw has its opposite, and together they have just the intended variance.
    offsets: Floats = np.concatenate([noise, -noise]) * np.sqrt(variance / (noise**2).mean(axis=0))
    return offsets


def density_at_zero(margins: Floats, counted: Bools) -> Floats:
    """For each column, how fast its rate of hits grows with a shift of all margins, from the margins nearest zero."""
    ordered, counts = np.sort(np.where(counted, -margins, np.inf), axis=0), counted.sum(axis=0)
    hits = (ordered < 0).sum(axis=0)
    reach = 2 + np.round(2 * np.sqrt(np.minimum(hits, counts - hits))).astype(np.int64)
    first, last = (hits - reach).clip(0), (hits + reach).clip(None, counts - 1).clip(0)
    ends = np.nan_to_num(np.take_along_axis(ordered, np.stack([first, last]), axis=0), posinf=1e6, neginf=-1e6)
    density: Floats = (last - first) / counts.clip(1) / np.where(ends[1] > ends[0], ends[1] - ends[0], np.inf)
    return density


def _share_cancelled(hits: Bools, effects: Floats, counted: Bools, members: Bools, folds: Ints) -> Floats:
    """Each column's s, from the slope of the effect of each fold's fit against that fold's own chance gaps.

    `effects` is how much the fix added to each image's chance of being a hit.
    """
    in_fold = (folds == np.unique(folds)[:, None]).astype(np.float64)
    count = len(in_fold)
    chance, effect, by_luck, compared = [], [], [], []
    for rows in members:
        there = counted[rows]
        size = there.sum(axis=0).clip(1)
        # Each image's part in how far its group's rate lies from the mean.
        moved, found = (
            (values - values.sum(axis=0) / size) * there / size
            for values in (np.where(there, effects[rows], 0), hits[rows])
        )
        chance.append(in_fold[:, rows] @ (found - moved))
        effect.append(in_fold[:, rows] @ moved)
        # An image's own shift can go with its own hit. That would give this much with one fit for all folds.
        by_luck.append((1 - 1 / count) * (moved * (found - moved)).sum(axis=0))
        compared.append(there.any(axis=0))
    compared_groups = np.sum(compared, axis=0).clip(1)

    def gaps(parts: list[Floats]) -> Floats:
        return np.asarray((np.array(parts) - np.sum(parts, axis=0) / compared_groups) * np.array(compared)[:, None])

    products = (gaps(chance) * gaps(effect)).sum(axis=(0, 1)) - (1 - 1 / compared_groups) * np.sum(by_luck, axis=0)
    return _share(products, (gaps(chance) ** 2).sum(axis=(0, 1)), count)


def share_cancelled_in_means(before: Floats, after: Floats, folds: Ints) -> float:
    """One s for all columns of some groups' means, from each cluster's part in their errors before and after the fix.

    Those are clusters × groups × columns, as `GroupMeans.pulls` is, and `folds` is each cluster's fold.
    """
    chance, effect = (each - each.mean(axis=1, keepdims=True) for each in (before, after - before))
    in_fold = (folds == np.unique(folds)[:, None]).astype(np.float64)
    fold_chance, fold_effect = (np.tensordot(in_fold, each, 1) for each in (chance, effect))
    by_luck = (1 - 1 / len(in_fold)) * (chance * effect).sum()
    return float(_share((fold_chance * fold_effect).sum() - by_luck, (fold_chance**2).sum(), len(in_fold)))


def _share(products: Floats, squares: Floats, folds: int) -> Floats:
    return np.asarray(np.clip((folds - 1) * products / squares.clip(1e-30), 0, 1))
