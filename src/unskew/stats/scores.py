"""Between logits and scores."""

import numpy as np
from scipy import special

from unskew.arrays import Floats


def sigmoid(logits: Floats) -> Floats:
    """Scores from logits, in float64 so that those near 0 and 1 keep their order."""
    return np.asarray(special.expit(logits, dtype=np.float64))


def logit(scores: Floats | float) -> Floats:
    """Logits from scores, finite even for a score of exactly 0 or 1."""
    return np.asarray(special.logit(np.asarray(scores, dtype=np.float64).clip(1e-30, 1 - 1e-16)))


def softmax(logits: Floats) -> Floats:
    return np.asarray(special.softmax(logits, axis=-1))
