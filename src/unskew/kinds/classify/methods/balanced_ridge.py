"""A linear classifier from labelled images, tuned for its worst group with no held-out split.

Ridge regression gives every image's leave-one-out score in closed form. Those scores set each class's offset, cancel
what is left of each attribute, and weigh the penalties against each other.
"""

from dataclasses import dataclass

import numpy as np

from unskew.arrays import Floats, Ints
from unskew.data.sampling import balanced_sample
from unskew.kinds.classify.classifier import Classifier
from unskew.stats.scores import sigmoid, softmax

_PENALTIES = (0.3, 1, 3, 10, 30)
# Along the directions between the classes' texts, the penalty is smaller by the square of this.
_STRETCH = 4
_MOST_FOR_TUNING = 8000
_BLOCK = 8192
# An error is counted smoothly over this share of the margins' spread, and the groups' worst is taken softly too.
_ERROR_WIDTH, _WORST_SHARPNESS = 0.35, 20
_TUNING_PENALTY, _TUNING_STEPS = 0.01, 30
_USUAL_TEXT_SHARE = 0.5
# Penalties whose worst group's error is within about this much of the best share the fit.
_TIE = 0.005


def fit_balanced_ridge(embeddings: Floats, labels: Ints, text: Floats) -> Classifier:
    """`labels` is images × columns, the class first. `text` has a row for each class, and every class has an image."""
    from scipy.sparse import csr_array, hstack

    count, classes = len(labels), len(text)
    values = [np.unique(column, return_inverse=True)[1] for column in labels.T]
    targets = hstack([csr_array((np.ones(count), (np.arange(count), column))) for column in values], format="csr")
    weights = _equal_groups(labels)
    centre, means = weights @ embeddings / weights.sum(), weights @ targets / weights.sum()

    text = text - text.mean(axis=0)
    _, lengths, directions = np.linalg.svd(text, full_matrices=False)
    between = directions[lengths > 1e-4 * lengths[0]]
    stretch = np.eye(text.shape[1]) + (_STRETCH - 1) * between.T @ between
    gram, sums = np.zeros_like(stretch), np.zeros((len(stretch), targets.shape[1]))
    for start in range(0, count, _BLOCK):
        rows = slice(start, start + _BLOCK)
        weighted = (block := embeddings[rows] - centre) * weights[rows, None]
        gram += weighted.T @ block
        sums += (targets[rows].T @ weighted).T
    stretch /= np.sqrt(np.trace(gram) / weights.sum()) or 1
    variances, axes = np.linalg.eigh(stretch @ gram @ stretch)
    axes = stretch @ axes

    some = balanced_sample(labels, max(_MOST_FOR_TUNING, 4 * classes), seed=0)
    x = embeddings[some] - centre
    z, truth = x @ axes, targets[some].toarray() - means
    tuning = _Tuning(labels[some, 0], _groups(labels[some]), x @ text.T)
    fits = []
    for penalty in _PENALTIES:
        shrink = 1 / (variances.clip(0) + penalty)
        slopes = shrink[:, None] * (axes.T @ sums)
        leverage = (weights[some] * (z**2 @ shrink + 1 / weights.sum()))[:, None]
        error, mix, text_share, bias = tuning.best((z @ slopes - leverage * truth) / (1 - leverage))
        fits.append((error, (axes @ slopes @ mix).T + text_share * text, bias))
    errors, rows_by_penalty, biases = map(np.array, zip(*fits, strict=True))
    shares = softmax(-errors / _TIE)
    weight = np.tensordot(shares, rows_by_penalty, 1)
    return Classifier.linear(weight, shares @ biases - weight @ centre)


def _equal_groups(labels: Ints) -> Floats:
    """Weights that make the classes equal, and the groups within each. They sum to the images that they are worth."""
    _, first, groups, sizes = np.unique(labels, axis=0, return_index=True, return_inverse=True, return_counts=True)
    weights: Floats = 1 / sizes[groups] / np.bincount(labels[first, 0])[labels[:, 0]]
    return weights * float(weights.sum() / (weights**2).sum())


def _groups(labels: Ints) -> list[Ints]:
    """Each image's group, for each attribute."""
    pairs = [labels[:, [0, column]] for column in range(1, labels.shape[1])] or [labels]
    return [np.unique(pair, axis=0, return_inverse=True)[1] for pair in pairs]


@dataclass(frozen=True)
class _Tuning:
    classes: Ints
    groups: list[Ints]
    text_scores: Floats

    def best(self, outputs: Floats) -> tuple[float, Floats, float, Floats]:
        """The worst group's error, and what gives it: outputs × classes weights, the text's weight, and biases."""
        from scipy.optimize import minimize

        count = self.text_scores.shape[1]
        own_unit, text_unit = (self._spread(scores) for scores in (outputs[:, :count], self.text_scores))
        own, text = outputs[:, :count] / own_unit, self.text_scores / text_unit
        units = outputs[:, count:].std(axis=0).clip(1e-9)
        others = np.column_stack([np.ones(len(own)), outputs[:, count:] / units])

        def penalised(flat: Floats) -> tuple[float, Floats]:
            share = _USUAL_TEXT_SHARE + flat[0]
            error, slopes = self._worst((1 - share) * own + share * text + others @ flat[1:].reshape(-1, count))
            gradient = np.append(np.vdot(slopes, text) - np.vdot(slopes, own), others.T @ slopes)
            return error + _TUNING_PENALTY * float(flat @ flat), gradient + 2 * _TUNING_PENALTY * flat

        start = np.zeros(1 + others.shape[1] * count)
        bounds = [(-_USUAL_TEXT_SHARE, 1 - _USUAL_TEXT_SHARE)] + [(None, None)] * (len(start) - 1)
        found = minimize(penalised, start, jac=True, bounds=bounds, options={"maxiter": _TUNING_STEPS})
        share, added = _USUAL_TEXT_SHARE + found.x[0], found.x[1:].reshape(-1, count)
        mix = np.vstack([np.eye(count) * (1 - share) / own_unit, added[1:] / units[:, None]])
        # In these units, a lead is about the log-odds of being right.
        return found.fun, mix / _ERROR_WIDTH, share / text_unit / _ERROR_WIDTH, added[0] / _ERROR_WIDTH

    def _margins(self, scores: Floats) -> tuple[Floats, Ints]:
        rows, others = np.arange(len(scores)), scores.copy()
        others[rows, self.classes] = -np.inf
        rivals = others.argmax(axis=1)
        return scores[rows, self.classes] - scores[rows, rivals], rivals

    def _spread(self, scores: Floats) -> float:
        """Of the margins within a class, but never next to nothing beside the scores, as with one image a class."""
        margins, sizes = self._margins(scores)[0], np.bincount(self.classes)
        within = margins - (np.bincount(self.classes, margins) / sizes)[self.classes]
        return max(
            float(np.sqrt((np.bincount(self.classes, within**2) / sizes).mean())), 0.1 * float(scores.std()), 1e-9
        )

    def _worst(self, scores: Floats) -> tuple[float, Floats]:
        """With its gradient by the scores."""
        margins, rivals = self._margins(scores)
        wrong, sizes = sigmoid(-margins / _ERROR_WIDTH), [np.bincount(groups) for groups in self.groups]
        errors = np.concatenate([np.bincount(groups, wrong) for groups in self.groups]) / np.concatenate(sizes)
        pulls = np.split(softmax(_WORST_SHARPNESS * errors) / np.concatenate(sizes), np.cumsum(list(map(len, sizes))))
        pull = sum(each[groups] for each, groups in zip(pulls, self.groups, strict=False))
        slopes, rows = np.zeros_like(scores), np.arange(len(scores))
        slopes[rows, rivals] = pull * wrong * (1 - wrong) / _ERROR_WIDTH
        slopes[rows, self.classes] = -slopes[rows, rivals]
        return float(np.logaddexp.reduce(_WORST_SHARPNESS * errors)) / _WORST_SHARPNESS, slopes
