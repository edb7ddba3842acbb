"""How far confidence lies from accuracy, and the factor on the logits that brings the two together."""

import numpy as np
from scipy import special

from unskew.arrays import Bools, Floats, Ints
from unskew.stats.intervals import Estimate, z_score

BINS = 10
_MOST_FACTOR = 1000.0
# The prior on the factor's logarithm is Student's t with this scale and these degrees of freedom. Few labels leave the
# scores near where they were, and its tails let labels correct a method whose scores have no meaningful scale.
_PRIOR_SCALE, _PRIOR_FREEDOM = 0.25, 3


def calibration_error(confidence: Floats, right: Bools, groups: Ints, group_count: int) -> tuple[Estimate, Estimate]:
    """Each group's expected calibration error over bins of equal width, and the highest group's.

    An image whose group is negative is in none. Noise raises a sum of absolute differences, by no more than the sum of
    the bins' absolute noise, so the lower end takes off as much as that can be. The upper end needs only the noise of
    the sum that has the true signs.
    """
    confidence = confidence.astype(np.float32, copy=False)  # so that 0.8 is in one bin whatever its precision
    cells = (groups + 1) * BINS + np.ceil(confidence * BINS).astype(np.int8).clip(1, BINS) - 1
    stated = confidence.astype(np.float64)
    residual = right - stated
    images, sums, squares, expected = (
        np.bincount(cells, weights, (group_count + 1) * BINS).reshape(-1, BINS)[1:]
        for weights in (None, residual, residual**2, stated * (1 - stated))
    )
    count = np.where(images.any(axis=1), images.sum(axis=1), np.nan)
    value = np.abs(sums).sum(axis=1) / count
    # A bin without a mistake shows less variance than its confidence implies.
    variances = np.maximum(squares - sums**2 / count[:, None], expected)
    variance, z = variances.sum(axis=1), z_score()

    def low(comparisons: int) -> Floats:
        usual = np.sqrt(2 / np.pi * variances).sum(axis=1)
        return np.asarray(value - (usual + z_score(comparisons) * np.sqrt(variance / 2)) / count).clip(0)

    high = (value + (z * np.sqrt(variance + z**2 / 4) + z**2 / 2) / count).clip(max=1)
    most, least, limit = (np.fmax.reduce(each) for each in (value, low(group_count), high))
    return Estimate(value, value - low(1), high - value), Estimate(most, most - least, limit - most)


def fit_factor(logits: Floats, classes: Ints, weights: Floats | None = None) -> float:
    """The factor on the logits under which the best class's softmax score best predicts whether it is right."""
    from scipy.optimize import minimize_scalar

    weights = np.ones(len(classes)) if weights is None else weights * weights.sum() / (weights**2).sum()
    best = logits.argmax(axis=1)
    behind = (logits - logits.max(axis=1, keepdims=True)).astype(np.float64)
    behind[np.arange(len(best)), best] = -np.inf
    # As in Platt's method, n images that are all right show only that a mistake is rarer than about one in n.
    targets = ((best == classes) * weights.sum() + 0.5) / (weights.sum() + 1)

    def loss(log_factor: float) -> float:
        against = special.logsumexp(np.exp(log_factor) * behind, axis=1)
        misfit = weights @ (np.logaddexp(0, against) - (1 - targets) * against)
        return float(misfit + (_PRIOR_FREEDOM + 1) / 2 * np.log1p((log_factor / _PRIOR_SCALE) ** 2 / _PRIOR_FREEDOM))

    reach = np.log(_MOST_FACTOR)
    return float(np.exp(minimize_scalar(loss, bounds=(-reach, reach), options={"xatol": 1e-3}).x))
