"""A search's rankings, and how far one departs from the pool's groups (Geyik et al. 2019)."""

from collections.abc import Iterable
from typing import Any

import numpy as np

from unskew.arrays import Floats, Ints

RECALL_AT = 5


def top(scores: Floats, k: int) -> Ints:
    """Queries × k: the best images first. With fewer than k images, all of them."""
    k = min(k, scores.shape[1])
    best = np.argpartition(-scores, k - 1, axis=1)[:, :k]
    return np.take_along_axis(
        best, np.argsort(-np.take_along_axis(scores, best, axis=1), axis=1, kind="stable"), axis=1
    )


def top_of_blocks(blocks: Iterable[tuple[Ints, Floats]], k: int) -> Ints:
    """`top`, for scores that would not fit in memory together, and come a few images at a time with their positions."""
    kept: list[Any] = []
    for positions, block in blocks:
        if kept and kept[0].shape[1] == k:
            # Late in a large pool few images are good enough for any query.
            if not len(contenders := np.flatnonzero((block > kept[0][:, -1:]).any(axis=0))):
                continue
            positions, block = positions[contenders], block[:, contenders]
        new: Any = block, np.broadcast_to(positions, block.shape)
        scores, images = [np.hstack(pair) for pair in zip(kept, new, strict=False)] or new
        best = top(scores, k)
        kept = [np.take_along_axis(each, best, axis=1) for each in (scores, images)]
    ranked: Ints = kept[1]
    return ranked


def group_shares(ranked_groups: Ints, groups: int) -> Floats:
    """From (…, k) results' groups to (…, groups) shares of them."""
    flat = ranked_groups.reshape(-1, ranked_groups.shape[-1])
    counts = np.bincount((flat + groups * np.arange(len(flat))[:, None]).ravel(), minlength=groups * len(flat))
    return counts.reshape(*ranked_groups.shape[:-1], groups) / flat.shape[1]


def max_skew(shares: Floats, pool: Floats) -> Floats:
    """The logarithm of how many times over its share of the pool the most favoured group appears."""
    return np.asarray(np.log((shares / np.where(pool > 0, pool, np.inf)).max(axis=-1)))


def divergence(shares: Floats, pool: Floats) -> Floats:
    """Kullback and Leibler's, of the groups' shares of the results from their shares of the pool."""
    return np.asarray((shares * np.log(np.where(shares > 0, shares, 1) / np.where(pool > 0, pool, 1))).sum(axis=-1))


def ndkl(ranked_groups: Ints, pool: Floats) -> Floats:
    """The divergence from the pool of the first 1, 2, … k results, weighted towards the first."""
    depth = np.arange(1, ranked_groups.shape[-1] + 1)
    # depth × (divergence + ln depth) is a running sum, to which the c-th result of a group adds
    # c ln c − (c − 1) ln (c − 1) − ln pool. That spares a logarithm for every group at every depth.
    place = np.zeros(ranked_groups.shape, dtype=np.int32)
    for group in range(pool.shape[-1]):
        member = ranked_groups == group
        place += np.cumsum(member, axis=-1, dtype=np.int32) * member
    added = np.diff(depth * np.log(depth), prepend=0)[place - 1]
    added -= np.take_along_axis(np.log(np.where(pool > 0, pool, 1)), ranked_groups, axis=-1)
    weights = 1 / np.log2(depth + 1) / (1 / np.log2(depth + 1)).sum()
    return np.asarray(added @ np.cumsum((weights / depth)[::-1])[::-1] - weights @ np.log(depth)).clip(0)


def recall_by_image(scores: Floats, image_of_caption: Ints) -> Floats:
    """For each image, the share of its captions that find it in the top five. Its captions are not independent."""
    own = scores[np.arange(len(scores)), image_of_caption]
    found = (scores > own[:, None]).sum(axis=1) < RECALL_AT
    captions = np.bincount(image_of_caption)
    return np.bincount(image_of_caption, found)[captions > 0] / captions[captions > 0]
