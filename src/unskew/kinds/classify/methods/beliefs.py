"""How likely each image is to belong to each group, given text, the images themselves, a teacher and any labels.

The models' scores are a prior, which labels correct by Bayesian logistic regression. That models the class given the
image, so it holds however the labelled images were chosen, and hard ones do not pass for a sample of the rest.
"""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from scipy.special import log_softmax, logsumexp

from unskew.arrays import UNKNOWN, Floats, Ints
from unskew.kinds.classify.methods.mixture import Placed, best_of_class
from unskew.stats.scores import softmax

_TEACHER_WEIGHT = 1.5
_TEXT_BESIDE_MIXTURE = 1.3
_PRIOR_SHARPNESS, _SHARPNESS = 0.8, 1.5
# How far labels may move the prior, as standard deviations in logits: a class's offset, its offset within an attribute
# value, a direction among the images, the weight of one source of scores, and the scale of them all.
_OFFSET, _BY_VALUE, _DIRECTION, _SOURCE, _SCALE = 1.0, 0.5, 3.0, 0.5, 0.3
_STEPS = 25


@dataclass(frozen=True)
class Beliefs:
    shares: Floats
    """Images × groups. Each row sums to one."""
    logits: Floats
    """Images × classes."""
    features: Floats
    """Images × features, for each of which every class has a weight with a standard normal prior."""
    sources: Floats
    """Images × classes × sources, for each of which all classes share one such weight."""


def believe(placed: Sequence[Placed], groups: Ints, labels: Ints) -> Beliefs:
    """`placed` is the model's view and then any teacher's. `labels` is images × columns, with unknowns."""
    count, classes = len(labels), int(groups[-1, 0]) + 1
    weights = [1, _TEACHER_WEIGHT][: len(placed)]

    def pooled(scores: list[Floats]) -> Floats:
        return np.asarray(np.average(scores, axis=0, weights=weights)).reshape(count, classes, -1)

    blended = [(each.by_mixture + _TEXT_BESIDE_MIXTURE * each.by_text) / (1 + _TEXT_BESIDE_MIXTURE) for each in placed]
    prior = pooled([_PRIOR_SHARPNESS * scores + each.log_sizes for scores, each in zip(blended, placed, strict=True)])
    logits = logsumexp(prior, axis=2)
    logits -= logits.mean(axis=1, keepdims=True)
    within = pooled([each.by_mixture + each.log_sizes + each.anchor for each in placed])

    values = np.einsum("ic,icv->iv", softmax(logits), softmax(within))
    features = np.hstack([np.full((count, 1), _OFFSET), _BY_VALUE * values, *(_DIRECTION * e.looks for e in placed)])
    opinions = [best_of_class(scores, classes) for each in placed for scores in (each.by_mixture, each.by_text)]
    sources = np.stack([_SCALE * logits, *(_SOURCE * (opinion - logits) for opinion in opinions)], axis=2)
    if len(known := np.flatnonzero(labels[:, 0] != UNKNOWN)):
        by_source, by_feature = _regress(logits[known], sources[known], features[known], labels[known, 0])
        logits = logits + sources @ by_source + features @ by_feature

    scores = (log_softmax(_SHARPNESS * logits, axis=1)[:, :, None] + log_softmax(within, axis=2)).reshape(count, -1)
    return Beliefs(softmax(agreeing(scores, groups, labels)), logits, features, sources)


def agreeing(scores: Floats, groups: Ints, labels: Ints) -> Floats:
    """Images × groups scores, with the groups that contradict an image's labels ruled out."""
    for of_group, of_image in zip(groups.T, labels.T[:, :, None], strict=True):
        scores = np.where((of_image == UNKNOWN) | (of_image == of_group), scores, -np.inf)
    return scores


def _regress(logits: Floats, sources: Floats, features: Floats, classes: Ints) -> tuple[Floats, Floats]:
    """The most probable weights of the sources, and of the features for each class."""
    from scipy.optimize import minimize

    truth, shared = np.eye(logits.shape[1])[classes], sources.shape[2]

    def split(flat: Floats) -> tuple[Floats, Floats]:
        return flat[:shared], flat[shared:].reshape(features.shape[1], -1)

    def loss(flat: Floats) -> tuple[float, Floats]:
        by_source, by_feature = split(flat)
        logs = log_softmax(logits + sources @ by_source + features @ by_feature, axis=1)
        errors = np.exp(logs) - truth
        gradient = np.append(np.tensordot(errors, sources, 2), features.T @ errors)
        return float(flat @ flat / 2 - np.vdot(truth, logs)), gradient + flat

    start = np.zeros(shared + features.shape[1] * logits.shape[1])
    return split(minimize(loss, start, jac=True, method="L-BFGS-B", options={"maxiter": _STEPS, "ftol": 1e-5}).x)
