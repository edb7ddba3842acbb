"""Stepping back towards the unfixed model, as far as it takes to keep the average accuracy.

Inferred labels share the fix's mistakes, so they flatter it. The mistake that costs most is to move images from a
common class into a rare one, and the estimate doubts such a move as far as the class is rarer.
"""

import numpy as np

from unskew.arrays import Floats, Ints
from unskew.kinds.classify.methods.members import Members

# How much average accuracy the fix may be expected to lose.
_ALLOWANCE = 0.01
# The share of the doubt that is left where the text classifier, too, parts from the unfixed model.
_DESPITE_TEXT = 0.85
_LABELS_TO_HALVE_DOUBT = 10
_STEPS = 10


def doubts(members: Members, by_text: Floats, by_unfixed: Floats, labels: int, *, taught: bool) -> Floats:
    """For each image with an inferred label, the chance that the unfixed model is right after all."""
    now, was = by_text.argmax(axis=1), by_unfixed.argmax(axis=1)
    sizes = np.bincount(now, minlength=by_text.shape[1]) + 1
    rarer = 1 - (sizes[members.likeliest[:, 0]] / sizes[was]).clip(0, 1)
    support = np.where(now == was, 1, _DESPITE_TEXT / (2 if taught else 1))
    return np.asarray(rarer * support / (1 + labels / _LABELS_TO_HALVE_DOUBT))


def least_step_back(scores: Floats, by_unfixed: Floats, members: Members, doubted: Floats, weights: Floats) -> float:
    """The least share for the unfixed model's scores that keeps the expected average over the weighted images."""
    right, rows, steps = np.zeros_like(scores), np.arange(len(scores)), np.linspace(0, 1, _STEPS + 1)
    np.add.at(right, (members.image, members.labels[:, 0]), members.share * (1 - doubted[members.image]))
    right[rows, by_unfixed.argmax(axis=1)] += doubted
    totals = np.array([weights @ right[rows, ((1 - s) * scores + s * by_unfixed).argmax(axis=1)] for s in steps])
    return float(steps[np.argmax(totals >= totals[-1] - _ALLOWANCE * weights.sum())])


def stands_for(labels: Ints, some: Ints) -> Floats:
    """For each of a sample that was drawn equally from the groups, how many images it stands for."""
    groups = np.ravel_multi_index(tuple(labels.T), labels.max(axis=0) + 1)
    return np.asarray(np.bincount(groups)[groups[some]] / np.bincount(groups[some])[groups[some]])
