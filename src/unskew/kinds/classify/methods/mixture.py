"""Finding a task's groups among images, with a Gaussian mixture that has one component for each group.

Text and image embeddings lie apart, so a text classifier's boundaries are off centre among images. The mixture finds
the groups along the directions that text gives, whatever their sizes, and then refines those directions.
"""

from dataclasses import dataclass

import numpy as np

from unskew.arrays import Floats
from unskew.kinds.classify.methods.from_text import FromText
from unskew.stats.scores import softmax

_STEPS = 5
_IMAGES_PER_DIRECTION = 15
_AXES = 96
# Added to the variance along every axis, as a share of the images' whole variance.
_SHRINKAGE = 0.0045
_TEXT_IN_DIRECTIONS = 0.8
# The first guess is the text's, sharpened, and with this share of the images' mean taken away.
_SHARPNESS, _CENTRING = 1.5, 0.3
# Every step keeps this share of the first guess, or a group can drift to a cluster that is not the task's.
_ANCHOR = 0.6
# The groups' sizes are pulled this far towards equal, or a small group can shrink to its clearest images.
_UNIFORM_SHARE = 0.15
# An axis with much more variance than the one of this rank counts no more than it does.
_LEVELLED_AXES = 3


@dataclass(frozen=True)
class Placed:
    """What one model makes of some images. Scores are images × groups, and take every group as equally likely."""

    by_mixture: Floats
    by_text: Floats
    """On the scale of `by_mixture`."""
    log_sizes: Floats
    anchor: Floats
    """The share of the first guess that the mixture kept, which tells the groups within a class apart."""
    looks: Floats
    """The images along their main axes, with a mean squared length of one."""
    has_mixture: bool
    """False where the images are too few to place the groups, so that all scores come from text."""


def place_groups(text: FromText, images: Floats) -> Placed:
    groups, centre = text.groups, images.mean(axis=0)
    # One direction for each class and each value of each attribute, less one for each column.
    design = np.hstack([np.ones((len(groups), 1)), *(column[:, None] == np.unique(column)[1:] for column in groups.T)])
    x, design = images - centre, design.astype(np.float32)
    variances, axes = _main_axes(x)
    looks = x @ axes / np.sqrt(variances + variances[-_LEVELLED_AXES:][0] + 1e-12)
    looks /= np.sqrt((looks**2).sum(axis=1).mean()) or 1
    guess = _SHARPNESS * text.logit_scale * (images - _CENTRING * centre) @ text.centres.T
    by_text, anchor = text.group_scores(images), _ANCHOR * guess
    if len(x) < _IMAGES_PER_DIRECTION * (design.shape[1] - 1) or not np.ptp(images, axis=0).any():
        return Placed(by_text, by_text, np.zeros(len(groups)), anchor, looks, has_mixture=False)

    def standard(directions: Floats) -> Floats:
        scaled: Floats = directions / (x @ directions).std(axis=0).clip(1e-12)
        return scaled

    from_text = standard((np.linalg.pinv(design) @ text.centres)[1:].T)
    scores, log_sizes = _mixture(x @ from_text, softmax(guess), design, anchor)
    damping = variances / (variances + _SHRINKAGE * x.var(axis=0).sum())
    shares = softmax(scores + log_sizes + anchor).astype(np.float32)
    effects = np.linalg.solve(design.T * (shares.sum(axis=0) + 1e-3) @ design, design.T @ (shares.T @ x))[1:].T
    directions = standard(effects - axes * damping @ (axes.T @ effects)) + _TEXT_IN_DIRECTIONS * from_text
    scores, log_sizes = _mixture(x @ directions, shares, design, anchor)
    scale = score_spread(best_of_class(scores, text.classes)) / score_spread(best_of_class(by_text, text.classes))
    return Placed(scores, scale * by_text, log_sizes, anchor, looks, has_mixture=True)


def best_of_class(scores: Floats, classes: int) -> Floats:
    """From images × groups to images × classes, with a mean of zero for each image."""
    best = scores.reshape(len(scores), classes, -1).max(axis=2)
    centred: Floats = best - best.mean(axis=1, keepdims=True)
    return centred


def score_spread(logits: Floats) -> float:
    """Of the scores between classes."""
    return max(float((logits - logits.mean(axis=1, keepdims=True)).std()), 1e-12)


def _main_axes(x: Floats) -> tuple[Floats, Floats]:
    """The largest variances, ascending, and their axes as columns."""
    from scipy.linalg import eigh

    wide, size = len(x) < x.shape[1], min(x.shape)
    squares, vectors = eigh(x @ x.T if wide else x.T @ x, subset_by_index=(max(size - _AXES, 0), size - 1))
    squares = squares.clip(0)
    return squares / len(x), x.T @ vectors / np.sqrt(squares + 1e-6) if wide else vectors


def _mixture(z: Floats, shares: Floats, design: Floats, anchor: Floats) -> tuple[Floats, Floats]:
    """EM with one covariance. Returns the images' scores, and the logarithms of the groups' shares."""
    z = z.astype(np.float64)
    squares = z.T @ z
    for _ in range(_STEPS):
        sizes, sums = shares.sum(axis=0, dtype=np.float64) + 1e-3, shares.T @ z
        # A group with next to no images lies where its class and attribute values add up to.
        additive = design @ np.linalg.solve(design.T * sizes @ design, design.T @ sums)
        means = (sums + additive) / (sizes + 1)[:, None]
        covariance = (squares - sums.T @ means - means.T @ sums + means.T * sizes @ means) / len(z)
        weight = np.linalg.solve(covariance + 1e-4 * np.eye(z.shape[1]), means.T)
        scores = z @ weight - (weight.T * means).sum(axis=1) / 2
        log_sizes = np.log((1 - _UNIFORM_SHARE) * sizes / len(z) + _UNIFORM_SHARE / len(sizes))
        shares = softmax(scores + log_sizes + anchor)
    return scores, log_sizes
