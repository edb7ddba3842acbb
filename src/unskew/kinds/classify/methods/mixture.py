"""Moving a text classifier onto unlabelled images, with a Gaussian mixture that has one component for each group.

Text and image embeddings lie apart, so a text classifier's boundaries are off centre among images. The mixture finds
the groups along the directions that text gives, whatever their sizes, and then refines those directions.
"""

import numpy as np

from unskew.arrays import Floats, Ints
from unskew.stats.covariance import shrunk_covariance
from unskew.stats.scores import softmax

_STEPS = 15
_IMAGES_PER_DIRECTION = 15
_SHRINKAGE, _REFINEMENTS = 5 / 6, 2
_TEXT_IN_DIRECTIONS = 0.5
# The groups' sizes are pulled this far towards equal, or a small group can shrink to its clearest images.
_UNIFORM_SHARE = 0.2


def place_groups(rows: Floats, groups: Ints, images: Floats, logit_scale: float) -> tuple[Floats, Floats] | None:
    """Each group's weight and bias, or None if the images are too few to place the groups."""
    # One direction for each class and each value of each attribute, less one for each column.
    design = np.hstack([np.ones((len(groups), 1)), *(column[:, None] == np.unique(column)[1:] for column in groups.T)])
    centre = images.mean(axis=0)
    x = (images - centre).astype(np.float64)
    if len(x) < _IMAGES_PER_DIRECTION * (design.shape[1] - 1) or not x.any():
        return None

    def standard(directions: Floats) -> Floats:
        scaled: Floats = directions / (x @ directions).std(axis=0).clip(1e-12)
        return scaled

    from_text = standard((np.linalg.pinv(design) @ rows)[1:].T)
    shares = _mixture(x @ from_text, softmax(logit_scale * images @ rows.T), design)[0]
    precision = np.linalg.inv(shrunk_covariance(x, _SHRINKAGE))
    for _ in range(_REFINEMENTS):
        effects = np.linalg.solve(design.T * (shares.sum(axis=0) + 1e-3) @ design, design.T @ (shares.T @ x))[1:]
        directions = standard(precision @ effects.T) + _TEXT_IN_DIRECTIONS * from_text
        shares, weight, bias = _mixture(x @ directions, shares, design)
    weight = weight @ directions.T
    return weight, bias - weight @ centre


def score_spread(logits: Floats) -> float:
    """Of the scores between classes."""
    return max(float((logits - logits.mean(axis=1, keepdims=True)).std()), 1e-12)


def _mixture(z: Floats, shares: Floats, design: Floats) -> tuple[Floats, Floats, Floats]:
    """EM with one covariance. Returns the images' shares, and scores that take every group as equally likely."""
    for _ in range(_STEPS):
        sizes, sums = shares.sum(axis=0) + 1e-3, shares.T @ z
        # A group with next to no images lies where its class and attribute values add up to.
        additive = design @ np.linalg.solve(design.T * sizes @ design, design.T @ sums)
        means = (sums + additive) / (sizes + 1)[:, None]
        covariance = (z.T @ z - sums.T @ means - means.T @ sums + means.T * sizes @ means) / len(z)
        weight = np.linalg.solve(covariance + 1e-4 * np.eye(z.shape[1]), means.T).T
        bias = -(weight * means).sum(axis=1) / 2
        shares = softmax(
            z @ weight.T + bias + np.log((1 - _UNIFORM_SHARE) * sizes / len(z) + _UNIFORM_SHARE / len(sizes))
        )
    return shares, weight, bias
