"""A linear classifier from images with given or inferred labels, tuned for its worst group with no held-out split.

Ridge regression gives every image's leave-one-out score in closed form. Those scores set each class's offset, cancel
what is left of each attribute, and weigh the penalties against each other.
"""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from unskew.arrays import Floats, Ints
from unskew.data.sampling import balanced_sample
from unskew.engine.embedding import EmbeddingRows
from unskew.kinds.classify.classifier import Classifier
from unskew.kinds.classify.methods.from_text import between
from unskew.kinds.classify.methods.members import Members
from unskew.stats.scores import sigmoid, softmax

_PENALTIES = (0.3, 1, 3, 10, 30)
# Inferred labels are smooth already, and cannot say which penalty is best.
_PENALTY_FOR_INFERRED = 0.7
# Along the directions between the classes' texts, the penalty is smaller by the square of this.
_STRETCH = 4
_MOST_FOR_TUNING = 8000
_BLOCK = 4096
# An error is counted smoothly over this share of the margins' spread, and the groups' worst is taken softly too.
_ERROR_WIDTH, _WORST_SHARPNESS = 0.3, 25
_TUNING_PENALTY, _TUNING_STEPS = 0.01, 30
_USUAL_TEXT_SHARE = 0.35
# Penalties whose worst group's error is within about this much of the best share the fit.
_TIE = 0.005


@dataclass(frozen=True)
class Ridge:
    classifier: Classifier
    tuned_on: Ints
    """The positions of some or all of the images."""
    left_out: Floats
    """Their logits, each from a fit without that image."""


def fit_balanced_ridge(embeddings: EmbeddingRows, members: Members, text: Floats, *, inferred: bool = False) -> Ridge:
    """`text` has a row for each class, and every class and every image has a member."""
    from scipy.sparse import csr_array, hstack

    count, classes, pulls = len(embeddings), len(text), _equal_groups(members)
    weights = np.bincount(members.image, pulls)
    values = (members.group_numbers(column) for column in range(members.labels.shape[1]))
    targets = hstack([csr_array((pulls / weights[members.image], (members.image, v))) for v in values], format="csr")
    weights *= weights.sum() / (weights**2).sum()  # so that they sum to the images that they are worth
    # Each block is summed in float32, which is several times as fast, and the blocks' sums are added in float64.
    shares = (weights / weights.sum()).astype(np.float32)
    blocks = [slice(start, start + _BLOCK) for start in range(0, count, _BLOCK)]
    centre, means = (
        np.sum([shares[rows] @ embeddings[rows] for rows in blocks], axis=0, dtype=np.float64),
        weights @ targets / weights.sum(),
    )

    text, along = text - text.mean(axis=0), between([text])
    gram, sums = np.zeros((text.shape[1],) * 2), np.zeros((text.shape[1], targets.shape[1]))
    for rows in blocks:
        roots = np.sqrt(weights[rows, None], dtype=np.float32)
        rooted = (embeddings[rows] - centre.astype(np.float32)) * roots
        gram += rooted.T @ rooted
        sums += (targets[rows].multiply(roots).astype(np.float32).T @ rooted).T
    size = np.sqrt(np.trace(gram) / weights.sum()) or 1

    def stretched(columns: Floats) -> Floats:
        return np.asarray((columns + (_STRETCH - 1) * along.T @ (along @ columns)) / size)

    axes, shrinks = _inverses(stretched(stretched(gram).T), (_PENALTY_FOR_INFERRED,) if inferred else _PENALTIES)
    axes = stretched(axes)

    some = balanced_sample(members.likeliest, max(_MOST_FOR_TUNING, 4 * classes), seed=0)
    x = embeddings[some] - centre
    z, truth = x @ axes, targets[some].toarray() - means
    tuning, fits = _Tuning(members.among(some), x @ text.T), []
    for shrink in shrinks:
        slopes = shrink[:, None] * (axes.T @ sums)
        leverage = (weights[some] * (z**2 @ shrink + 1 / weights.sum()))[:, None]
        outputs = (z @ slopes - leverage * truth) / (1 - leverage)
        error, mix, text_share, bias = tuning.best(outputs)
        left_out = outputs @ mix + text_share * tuning.text_scores + bias
        fits.append((error, (axes @ slopes @ mix).T + text_share * text, bias, left_out))
    errors, *parts = map(np.array, zip(*fits, strict=True))
    weight, bias, left_out = (np.tensordot(softmax(-errors / _TIE), part, 1) for part in parts)
    return Ridge(Classifier.linear(weight, bias - weight @ centre), some, left_out)


def _inverses(gram: Floats, penalties: tuple[float, ...]) -> tuple[Floats, list[Floats]]:
    """Axes, and for each penalty a `shrink`, such that `axes * shrink @ axes.T` inverts the penalised matrix."""
    from scipy.linalg import cholesky, solve_triangular

    if len(penalties) == 1:  # several times quicker than the eigenvectors, which serve any number of penalties
        identity = np.eye(len(gram))
        return solve_triangular(cholesky(gram + penalties[0] * identity), identity), [np.ones(len(gram))]
    variances, axes = np.linalg.eigh(gram)
    return axes, [1 / (variances.clip(0) + penalty) for penalty in penalties]


def _equal_groups(members: Members) -> Floats:
    """For each entry, a weight that makes the classes equal, and the groups within each."""
    groups, classes = members.group_numbers(), members.labels[:, 0]
    # A group that holds only traces of images must not weigh as much as a real one.
    weights = members.share / np.bincount(groups, members.share).clip(1)[groups]
    return np.asarray(weights / np.bincount(classes, weights)[classes])


@dataclass(frozen=True)
class _Tuning:
    members: Members
    text_scores: Floats

    @cached_property
    def _groups(self) -> tuple[Ints, Floats]:
        """Attributes × entries: the entry's group, numbered across the attributes, and its share of that group."""
        members, first, numbers = self.members, 0, []
        for column in range(1, members.labels.shape[1]) or [0]:
            numbers.append(first + members.group_numbers(0, column))
            first = numbers[-1].max() + 1
        groups, shares = np.array(numbers), np.tile(members.share, (len(numbers), 1))
        return groups, shares / np.bincount(groups.ravel(), shares.ravel()).clip(1)[groups]

    def best(self, outputs: Floats) -> tuple[float, Floats, float, Floats]:
        """The worst group's error, and what gives it: outputs × classes weights, the text's weight, and biases."""
        from scipy.optimize import minimize

        count, entries = self.text_scores.shape[1], self.members.image
        units = outputs[:, count:].std(axis=0).clip(1e-9)
        others = np.column_stack([np.ones(len(outputs)), outputs[:, count:] / units])[entries]
        own, text = outputs[entries, :count], self.text_scores[entries]
        own_unit, text_unit = self._spread(own), self._spread(text)
        own, towards_text = own / own_unit, text / text_unit - own / own_unit

        def penalised(flat: Floats) -> tuple[float, Floats]:
            scores = own + (_USUAL_TEXT_SHARE + flat[0]) * towards_text + others @ flat[1:].reshape(-1, count)
            error, slopes = self._worst(scores)
            gradient = np.append(np.vdot(slopes, towards_text), others.T @ slopes)
            return error + _TUNING_PENALTY * float(flat @ flat), gradient + 2 * _TUNING_PENALTY * flat

        start = np.zeros(1 + others.shape[1] * count)
        bounds = [(-_USUAL_TEXT_SHARE, 1 - _USUAL_TEXT_SHARE)] + [(None, None)] * (len(start) - 1)
        found = minimize(penalised, start, jac=True, bounds=bounds, options={"maxiter": _TUNING_STEPS, "ftol": 1e-6})
        share, added = _USUAL_TEXT_SHARE + found.x[0], found.x[1:].reshape(-1, count)
        mix = np.vstack([np.eye(count) * (1 - share) / own_unit, added[1:] / units[:, None]])
        # In these units, a lead is about the log-odds of being right.
        return found.fun, mix / _ERROR_WIDTH, share / text_unit / _ERROR_WIDTH, added[0] / _ERROR_WIDTH

    def _margins(self, scores: Floats) -> tuple[Floats, Ints]:
        rows, classes, others = np.arange(len(scores)), self.members.labels[:, 0], scores.copy()
        others[rows, classes] = -np.inf
        rivals = others.argmax(axis=1)
        return scores[rows, classes] - scores[rows, rivals], rivals

    def _spread(self, scores: Floats) -> float:
        """Of the margins within a class, but never next to nothing beside the scores, as with one image a class."""
        margins, classes, shares = self._margins(scores)[0], self.members.labels[:, 0], self.members.share
        shares = shares / np.bincount(classes, shares)[classes]
        within = margins - np.bincount(classes, shares * margins)[classes]
        return max(float(np.sqrt(shares @ within**2 / shares.sum())), 0.1 * float(scores.std()), 1e-9)

    def _worst(self, scores: Floats) -> tuple[float, Floats]:
        """From entries × classes scores, and with its gradient by them."""
        (margins, rivals), (groups, shares) = self._margins(scores), self._groups
        wrong = sigmoid(-margins / _ERROR_WIDTH)
        sharpened = np.exp(_WORST_SHARPNESS * np.bincount(groups.ravel(), (shares * wrong).ravel()))
        pull = (sharpened[groups] * shares).sum(axis=0) / sharpened.sum()
        slopes, rows = np.zeros_like(scores), np.arange(len(scores))
        slopes[rows, rivals] = pull * wrong * (1 - wrong) / _ERROR_WIDTH
        slopes[rows, self.members.labels[:, 0]] = -slopes[rows, rivals]
        return float(np.log(sharpened.sum())) / _WORST_SHARPNESS, slopes
