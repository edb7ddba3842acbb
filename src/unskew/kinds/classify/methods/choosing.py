"""Which images are most worth labelling: those whose labels would settle the most close calls of the default fix."""

import numpy as np

from unskew.arrays import UNKNOWN, Bools, Floats, Ints
from unskew.data.images import ImageSet
from unskew.engine.embedding import Embeddings
from unskew.kinds.classify.methods.beliefs import Beliefs, believe
from unskew.kinds.classify.methods.from_text import FromText
from unskew.kinds.classify.methods.learning import sample_for_beliefs
from unskew.kinds.classify.methods.mixture import place_groups
from unskew.kinds.classify.task import ClassifyTask
from unskew.stats.scores import sigmoid, softmax

# The choice is made among this many of the closest calls.
_CANDIDATES = 200
# Even the label of an image that seems certain tells something.
_LEAST_INFORMATION = 0.01


def choose(
    task: ClassifyTask,
    model: Embeddings,
    images: ImageSet,
    labels: Ints,
    picked: Bools,
    count: int,
    seed: int = 0,
    teacher: Embeddings | None = None,
) -> Ints:
    """The positions of up to `count` images that have no class and were not picked before, the most useful first.

    `labels` is images × columns, the class first, and `picked` marks the images of earlier rounds.
    """
    texts = [(each, FromText.read(task, each, seed)) for each in (model, teacher) if each is not None]
    groups = texts[0][1].groups
    some = sample_for_beliefs(labels[:, 0] != UNKNOWN, len(groups))
    placed = [place_groups(text, each.images(images.take(some))) for each, text in texts]
    labelled = labels[some, 0] != UNKNOWN
    return some[most_useful(believe(placed, groups, labels[some]), labelled, ~labelled & ~picked[some], count)]


def most_useful(beliefs: Beliefs, labelled: Bools, free: Bools, count: int) -> Ints:
    """Greedily, the free images that most lower the variance of the close calls' margins, small groups counting more.

    Near the present beliefs the margins are jointly Gaussian, so what a label would teach is known before it is given.
    """
    balanced = beliefs.shares / (beliefs.shares.sum(axis=0) + 2)
    scores = np.log(balanced.reshape(*beliefs.logits.shape, -1).sum(axis=2) + 1e-9)
    rows, (second, first) = np.arange(len(scores)), np.argsort(scores, axis=1)[:, -2:].T
    margins = scores[rows, first] - scores[rows, second]
    close = np.flatnonzero(free)[np.argsort(margins[free], kind="stable")[: max(_CANDIDATES, count)]]
    if len(close) <= count:
        return close
    stakes = (sigmoid(margins) * sigmoid(-margins) * balanced.sum(axis=1))[close]

    at, size = np.append(close, np.flatnonzero(labelled)), len(close)
    covariance = _covariance_of_margins(beliefs, at, first[at], second[at])
    chances = softmax(beliefs.logits)
    noise = 1 / (chances[at, first[at]] * chances[at, second[at]] + _LEAST_INFORMATION)
    taught = np.linalg.solve(covariance[size:, size:] + np.diag(noise[size:]), covariance[size:, :size])
    covariance = covariance[:size, :size] - covariance[:size, size:] @ taught

    chosen: list[int] = []
    for _ in range(count):
        variances = covariance.diagonal() + noise[:size]
        gains = stakes @ covariance**2 / variances
        gains[chosen] = -1
        chosen.append(best := int(gains.argmax()))
        covariance = covariance - np.outer(covariance[best], covariance[best]) / variances[best]
    return close[chosen]


def _covariance_of_margins(beliefs: Beliefs, at: Ints, first: Ints, second: Ints) -> Floats:
    """Under the prior, between these images' leads of their first class over their second."""
    classes, features = np.eye(beliefs.logits.shape[1]), beliefs.features[at]
    contrasts, sources = classes[first] - classes[second], beliefs.sources[at, first] - beliefs.sources[at, second]
    return np.asarray(features @ features.T * (contrasts @ contrasts.T) + sources @ sources.T)
