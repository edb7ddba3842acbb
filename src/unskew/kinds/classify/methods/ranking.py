"""TOD's ranking loss. It is in NumPy so that a cached fit can score images without importing torch."""

import numpy as np

from unskew.arrays import Floats, Ints
from unskew.kinds.classify.task import TodSettings
from unskew.stats.scores import softmax


def ranking_loss(cosines: Floats, groups: Ints, settings: TodSettings) -> tuple[float, Floats]:
    """The mean of Σ max(0, margin − score(true group) + score(other group)), and its gradient by the cosines."""
    rows, scores = np.arange(len(groups)), settings.logit_scale * cosines
    if settings.loss == "probability":
        scores = softmax(scores)
    hinges = (settings.margin - scores[rows, groups, None] + scores).clip(0)
    hinges[rows, groups] = 0
    gradient = (hinges > 0).astype(cosines.dtype)
    gradient[rows, groups] = -gradient.sum(axis=1)
    if settings.loss == "probability":
        gradient = scores * (gradient - (gradient * scores).sum(axis=1, keepdims=True))
    return float(hinges.sum()) / len(rows), gradient * (settings.logit_scale / len(rows))
