"""The directions along which the groups' images differ, where each image is a set of vectors such as its tokens.

Few of an image's tokens show the person, so a group barely moves their mean. It shows in their second moments: some
directions hold large values in one group's images and not in another's. Each batch of images gives its own estimate B
of the difference in the moments, the mean included. The sum of B Bᵀ over pairs of *different* batches then has no part
that comes from one scene alone, and its leading eigenvectors are the directions that recur.
"""

from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, replace

import numpy as np

from unskew.arrays import Floats, Ints
from unskew.data.sampling import assign_folds
from unskew.stats.group_gaps import Design

_BATCHES, _FEWEST_BATCHES = 16, 4
_SHUFFLES = 19
# Without shrinkage, directions that these images hardly use are read so keenly that other images are disturbed.
_SHRINKAGE = 0.3
_MOST_COMPONENTS = 768
_MOST_CELLS = 100_000_000


@dataclass(frozen=True)
class GroupDirections:
    mean: Floats
    whiten: Floats
    """Width × components."""
    unwhiten: Floats
    """Components × width."""
    by_attribute: dict[str, Floats]
    """Components × directions, the strongest first. Only those that stand out from chance are there."""

    def eraser(self, ranks: Mapping[str, int]) -> tuple[Floats, Floats, Floats]:
        """`read`, `write` and `shift`, such that x + x @ read @ write + shift holds these directions at their mean.

        The projection is orthogonal after whitening, which changes x least, as in LEACE (Belrose et al. 2023).
        """
        basis = np.linalg.qr(np.hstack([self.by_attribute[name][:, :rank] for name, rank in ranks.items()]))[0]
        read, write = self.whiten @ basis, -basis.T @ self.unwhiten
        return read, write, -self.mean @ read @ write


def deal(designs: Mapping[str, Design], piles: int, seed: int) -> Ints:
    """Each image's pile. The piles get like shares of every group, and a scene stays whole."""
    groups = np.column_stack([design.groups for design in designs.values()])
    clusters = next(iter(designs.values())).clusters
    return assign_folds(groups, [cluster.tobytes() for cluster in clusters], piles, seed)


def find_directions(
    images: Callable[[], Iterable[Floats]], designs: Mapping[str, Design], seed: int
) -> GroupDirections:
    """`images` is called twice, and gives each image's vectors as rows. An image may have any number of them."""
    batches = deal(designs, _BATCHES, seed)
    contrasts = {name: _contrasts(design, batches) for name, design in designs.items()}
    weights = np.hstack(list(contrasts.values()), dtype=np.float32)
    room = int(np.sqrt(_MOST_CELLS / (_BATCHES * weights.shape[1])))
    mean, whiten, unwhiten = _whitening(images(), min(room, _MOST_COMPONENTS))
    size = whiten.shape[1]
    differences = np.zeros((batches.max() + 1, weights.shape[1], size, size + 1), dtype=np.float32)
    for vectors, batch, weight in zip(images(), batches, weights, strict=True):
        white = (vectors - mean) @ whiten
        moments = white.T @ np.column_stack([white, np.ones(len(white), dtype=white.dtype)]) / len(white)
        for column in np.flatnonzero(weight):
            differences[batch, column] += weight[column] * moments
    rng, found, start = np.random.default_rng(seed), {}, 0
    for name, contrast in contrasts.items():
        own, start = differences[:, start : start + contrast.shape[1]], start + contrast.shape[1]
        found[name] = _recurring(own[np.unique(batches[contrast.any(axis=1)])], rng)
    return GroupDirections(mean, whiten, unwhiten, found)


def _contrasts(design: Design, batches: Ints) -> Floats:
    """Images × groups: weights that set each group against the images that it is matched with in its batch."""
    rows, weights = np.flatnonzero(design.groups >= 0), np.zeros((len(batches), design.group_count))
    within_batches = replace(design, strata=design.strata * _BATCHES + batches)
    weights[rows] = within_batches.centred(rows, np.eye(design.group_count)[design.groups[rows]])
    weights /= np.linalg.norm(weights, axis=0).clip(1e-12)  # so that a rare group adds no more noise than a common one
    return weights[:, :1] if design.group_count == 2 else weights


def _whitening(images: Iterable[Floats], most: int) -> tuple[Floats, Floats, Floats]:
    """The vectors' mean, and the maps to and from their leading principal components at about unit variance."""
    count, total, products, origin = 0, np.zeros(1), np.zeros(1), np.zeros(1, dtype=np.float32)
    for vectors in images:
        origin = origin if count else vectors.mean(axis=0, dtype=np.float32)  # or the squares lose precision
        near = vectors - origin
        count, total, products = count + len(near), total + near.sum(axis=0), products + near.T @ near
    variances, axes = np.linalg.eigh(products / count - np.outer(total, total) / count**2)
    scales = np.sqrt((1 - _SHRINKAGE) * variances.clip(0) + _SHRINKAGE * variances.mean() + 1e-12)[-most:]
    mean, whiten, unwhiten = origin + total / count, axes[:, -most:] / scales, (axes[:, -most:] * scales).T
    return mean.astype(np.float32), whiten.astype(np.float32), unwhiten.astype(np.float32)


def _recurring(differences: Floats, rng: np.random.Generator) -> Floats:
    """From batches × groups × components × moments, the directions that beat all that swapped groups give."""
    count, _, size, _ = differences.shape
    if count < _FEWEST_BATCHES:
        return np.zeros((size, 0), dtype=np.float32)
    alone = sum(each @ each.T for batch in differences for each in batch)

    def between_batches(signs: Floats) -> Floats:
        return np.asarray(sum(each @ each.T for each in np.tensordot(signs, differences, 1)) - alone)

    halves = np.where(np.arange(count) % 2, 1, -1).astype(np.float32)
    chance = max(np.linalg.eigvalsh(between_batches(rng.permutation(halves)))[-1] for _ in range(_SHUFFLES))
    strengths, directions = np.linalg.eigh(between_batches(np.abs(halves)))
    found: Floats = directions[:, strengths > max(chance, 1e-4 * strengths[-1], 0)][:, ::-1]
    return found
