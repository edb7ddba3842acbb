"""What the default fix of a search learns from images: the groups' means, and the pool's principal axes.

Equal means in the fitted images do not give equal shares of the top results in new ones. Guessed groups are partly
wrong, and a group's tail can be long where its mean is ordinary. What is left lies mostly along the few axes in which
the pool's images differ most, so a neutral query's weight on those is turned down as well.
"""

import itertools
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Self

import numpy as np

from unskew.arrays import UNKNOWN, Arrays, Floats, Ints
from unskew.stats.scores import softmax

# Guesses are a softmax of the descriptions' scores, scaled to this standard deviation.
_SHARPNESS = 2.0
# Labels always count a little, so that they decide where the guesses are the same for every image.
_LEAST_TRUST = 0.01
# An axis is principal if its variance is this many times the mean. There are too few of them to rebuild an image from.
_PRINCIPAL, _MOST_AXES, _IMAGES_PER_AXIS = 3.0, 64, 10
# Strengths of turning down along them. A query's own part is turned down gently. The part that every query about people
# shares says nothing about what is sought, so it is whitened.
_GENTLY, _WHITENING = 0.25, 0.5
# Two attributes are crossed if that gives few cells, since each costs a query one of its dimensions. A cell counts if
# it has enough images.
_MOST_CELLS, _WIDTH_PER_CELL, _LEAST_IN_CELL = 20, 4, 10


@dataclass(frozen=True)
class _Axes:
    """The directions in which the images differ most."""

    directions: Floats
    excess: Floats
    """Each one's variance, as a multiple of the least that counts as principal."""

    @classmethod
    def of(cls, centred: Floats) -> Self:
        from scipy.linalg import eigh

        count, width = centred.shape
        scatter, most = centred.T @ centred, min(_MOST_AXES, count // _IMAGES_PER_AXIS, width - 1)
        variances, directions = eigh(scatter, subset_by_index=(width - 1 - most, width - 1))
        least = max(_PRINCIPAL * np.trace(scatter) / width, variances[0], 1e-12)
        principal = variances > least
        return cls(directions.T[principal], variances[principal] / least)

    def change(self, strength: float) -> Floats:
        """Axes × width: what turning down adds to a vector, for each unit of it along an axis."""
        return np.asarray((self.excess**-strength - 1)[:, None] * self.directions)

    def turned_down(self, vectors: Floats, strength: float) -> Floats:
        return np.asarray(vectors + vectors @ self.directions.T @ self.change(strength))


def _guessed(centred: Floats, described: Floats) -> Floats:
    """Images × groups: how likely each image is to be of each group, by the groups' descriptions."""
    scores = (centred @ (described - described.mean(axis=0)).T).astype(np.float64)
    return softmax(_SHARPNESS * scores / max(scores.std(), 1e-12))


def _corrected(guesses: Floats, labels: Ints, whitened: Floats) -> Floats:
    """Images × groups: weights whose means follow the labels as far as these differ from the guesses beyond chance.

    A few dozen labelled images give a noisier mean than the guesses do. So the guesses are calibrated to the labels,
    and what they still miss is shrunk by the James–Stein factor. Unlabelled rows count through their guesses.
    """
    known = labels != UNKNOWN
    truth, seen = (labels[known, None] == np.arange(guesses.shape[1])).astype(np.float64), whitened[known]
    weights: Floats = guesses @ np.linalg.lstsq(guesses[known], truth, rcond=1e-4)[0]
    missed = truth - weights[known]
    found, by_chance = ((missed.T @ seen) ** 2).sum(), (seen**2).sum(axis=1) @ (missed**2).sum(axis=1)
    weights[known] += max(1 - by_chance / max(found, 1e-30), _LEAST_TRUST) * missed / known.mean()
    return weights


def arrays_from_images(
    images: Floats, descriptions: Sequence[Floats], labels: Sequence[Ints | None], person: Floats
) -> Arrays:
    """The arrays of a `QueryFix`, from each attribute's described groups and labels, if it has any.

    `person` is the unit embedding of "a person".
    """
    centred = images - images.mean(axis=0)
    axes = _Axes.of(centred)
    whitened, memberships = axes.turned_down(centred, _WHITENING), []
    for described, given in zip(descriptions, labels, strict=True):
        guesses = _guessed(centred, described)
        memberships.append(guesses if given is None else _corrected(guesses, given, whitened))
    cells = [
        (first[:, :, None] * second[:, None, :]).reshape(len(images), -1)
        for first, second in itertools.combinations(memberships, 2)
        if first.shape[1] * second.shape[1] <= min(_MOST_CELLS, images.shape[1] // _WIDTH_PER_CELL)
    ]
    differences = {str(index): _differences(centred, each, 1e-9) for index, each in enumerate(memberships)}
    differences["_crossed"] = np.vstack([centred[:0], *(_differences(centred, each, _LEAST_IN_CELL) for each in cells)])
    further = axes.turned_down(person, _WHITENING) - axes.turned_down(person, _GENTLY)
    arrays = {
        "reweighted_from": np.vstack([axes.directions, person]),
        "reweighted_by": np.vstack([axes.change(_GENTLY), further]),
    }
    for part, rows in differences.items():
        # A move along a principal axis would disturb the images' scores most.
        arrays |= {f"differences{part}": rows, f"moves{part}": axes.turned_down(rows, _WHITENING)}
    return arrays


def _differences(centred: Floats, memberships: Floats, least: float) -> Floats:
    """How each group's mean differs from the first's, among the groups that have at least `least` images."""
    weights = memberships[:, memberships.sum(axis=0) >= least]
    means = weights.T @ centred / weights.sum(axis=0)[:, None]
    return np.asarray(means[1:] - means[:1])
