"""Classifying at the speed of reduced precision, with the decisions of float32."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Self

import numpy as np

from unskew.arrays import Bools, Floats, Ints
from unskew.data.embedded.rows import EmbeddedImages
from unskew.data.images import ImageSet
from unskew.engine.embedding import Embeddings
from unskew.kinds.classify.classifier import Classifier
from unskew.stats.scores import softmax

# Images that are run in both precisions, to learn how far this model's rounding moves a score on this data. They are
# the closest calls of a larger sample, which would mostly be redone anyway.
_PROBES, _SAMPLED = 16, 128
# With fewer images than this, preparing a second set of weights costs more than it saves.
_FEWEST_FOR_REDUCED_PRECISION = 4 * _PROBES
# A decision is redone if it was made by fewer than this many standard deviations of that movement.
# So few probes can underestimate the movement, and its tails are heavy.
_SAFE_MARGIN = 4
_RIVALS = 3
# Past this share of close calls, as among very many similar classes, float32 alone is quicker.
_MOST_WORTH_REDOING = 0.5
MOST_CLASSES_WITH_SCORES = 100
# With more classes no score is written, but they are kept for the measures while there are at most so many in all.
_MOST_SCORES_KEPT = 25_000_000


@dataclass(frozen=True)
class Answers:
    """What is kept of a classifier's scores: a million images' embeddings or logits would take gigabytes."""

    classes: Ints
    confidence: Floats
    scores: Floats
    """Images × classes, or no column at all where the scores are very many."""

    @classmethod
    def blank(cls, images: int, classes: int) -> Self:
        kept = classes <= MOST_CLASSES_WITH_SCORES or images * classes <= _MOST_SCORES_KEPT
        scores = np.zeros((images, classes if kept else 0), dtype=np.float32)
        return cls(np.zeros(images, dtype=np.int64), np.zeros(images, dtype=np.float32), scores)

    def record(self, positions: Ints, logits: Floats) -> None:
        shares = softmax(logits)
        self.classes[positions], self.confidence[positions] = logits.argmax(axis=1), shares.max(axis=1)
        self.scores[positions] = shares[:, : self.scores.shape[1]]

    def adopt(self, other: Self, where: Bools) -> None:
        self.classes[where], self.confidence[where] = other.classes[where], other.confidence[where]
        self.scores[where] = other.scores[where]


@dataclass(frozen=True)
class Decided:
    answers: list[Answers]
    """One for each classifier."""
    in_float32: int


def decide(embedder: Embeddings, images: ImageSet, classifiers: Sequence[Classifier]) -> Decided:
    answers = [Answers.blank(len(images), classifier.classes) for classifier in classifiers]
    again = _decide_roughly(embedder, images, classifiers, answers)
    label = "Encoding images" if (everything := len(again) == len(images)) else "Checking close calls"
    for positions, embeddings in embedder.stream(images if everything else images.take(again), exact=True, label=label):
        for classifier, answer in zip(classifiers, answers, strict=True):
            answer.record(again[positions], classifier.logits(embeddings))
    return Decided(answers, len(again))


def _decide_roughly(
    embedder: Embeddings, images: ImageSet, classifiers: Sequence[Classifier], answers: Sequence[Answers]
) -> Ints:
    """Records what reduced precision gives, if that saves time, and returns the positions that need float32."""
    if isinstance(images, EmbeddedImages) or not embedder.is_rounded or len(images) < _FEWEST_FOR_REDUCED_PRECISION:
        return np.arange(len(images))
    sample = images.sample(_SAMPLED)
    rounded = embedder.images(images.take(sample), label="Measuring rounding")
    leads = np.array([_leads(each, each.row_scores(rounded)).min(axis=1) for each in classifiers])
    closest = np.sort((leads / leads.max(axis=1, keepdims=True).clip(1e-12)).min(axis=0).argsort()[:_PROBES])
    probes = sample[closest]
    exact = embedder.images(images.take(probes), exact=True, label="Measuring rounding")
    checks = [(classifier, _close_calls(classifier, rounded[closest], exact)) for classifier in classifiers]
    if np.any([is_close(each.row_scores(rounded)) for each, is_close in checks], axis=0).mean() > _MOST_WORTH_REDOING:
        return np.arange(len(images))
    redo = np.zeros(len(images), dtype=bool)
    redo[probes] = True
    for positions, embeddings in embedder.stream(images):
        for (classifier, is_close), answer in zip(checks, answers, strict=True):
            scores = classifier.row_scores(embeddings)
            answer.record(positions, classifier.best_rows(scores))
            redo[positions] |= is_close(scores)
    return np.flatnonzero(redo)


def _leads(classifier: Classifier, scores: Floats) -> Floats:
    """How far each image's best row is ahead of each row of the other classes."""
    lead: Floats = scores.max(axis=1, keepdims=True) - scores
    lead[classifier.row_class[scores.argmax(axis=1)][:, None] == classifier.row_class] = np.inf
    return lead


def _close_calls(classifier: Classifier, rounded: Floats, exact: Floats) -> Callable[[Floats], Bools]:
    """Finds the images whose best row leads a row of another class by little more than rounding could explain."""
    moved = classifier.weight @ (classifier.features(rounded) - classifier.features(exact)).T
    most_noise = 2 * np.sqrt(np.mean(moved**2, axis=1)).max()

    def is_close(scores: Floats) -> Bools:
        best, lead = scores.argmax(axis=1), _leads(classifier, scores)
        close: Bools = lead.min(axis=1) < _SAFE_MARGIN * most_noise
        lead, best = lead[close], best[close]
        rivals = np.argpartition(lead, min(_RIVALS, lead.shape[1] - 1), axis=1)[:, :_RIVALS]
        noise = np.sqrt(np.mean((moved[best][:, None] - moved[rivals]) ** 2, axis=-1))
        close[close.copy()] = (np.take_along_axis(lead, rivals, axis=1) < _SAFE_MARGIN * noise).any(axis=1)
        return close

    return is_close
