"""How far each object's logit should move with each group's share, so that the groups' false positives agree.

An object has few false positives to learn from. So its slopes are drawn towards those that its text embedding
predicts from the other objects', as far as its own evidence is weak.
"""

from dataclasses import dataclass

import numpy as np

from unskew.arrays import Floats
from unskew.stats.bias_vl import Truth

# In logits: a detection counts softly over about this width, so that the rates have gradients.
_SOFTNESS = 0.5
_STEPS = 4
# In logits: how large slopes are taken to be while they are measured and in the regression on texts, and how far they
# may lie from those that it predicts.
_SPREAD, _TEXT_SPREAD = 0.7, 1.4
_MOST_TRUST = 1.5
_OWN_SPREADS = np.geomspace(0.2, 0.8, 7)
# The change in a group's recall that weighs as much as a gap of one standard error.
_RECALL_TOLERANCE = 0.003


@dataclass(frozen=True)
class TextSlopes:
    """Slopes for any object, by kernel regression on the text embeddings of those that were fitted."""

    texts: Floats
    weights: Floats

    def __call__(self, texts: Floats) -> Floats:
        return np.asarray(_likeness(texts, self.texts) @ self.weights)


@dataclass(frozen=True)
class Measured:
    """Objects × groups: the slopes that would close each object's gaps in these images, with each object's noise."""

    slopes: Floats
    variances: Floats

    def by_text(self, texts: Floats) -> tuple[TextSlopes, Floats]:
        """The regression, and what it predicts for each object from the others alone."""
        noise = self.variances + _OWN_SPREADS[0] ** 2
        inverse = np.linalg.inv(_likeness(texts, texts) + np.diag(noise / _TEXT_SPREAD**2))
        weights = inverse @ self.slopes
        predicted = self.slopes - weights / np.diag(inverse)[:, None]
        # The predictions are scaled by how well they agree with the measurements, so useless embeddings do no harm.
        agreement, size = ((predicted * each / noise[:, None]).sum() for each in (self.slopes, predicted))
        trust = np.clip((agreement + 2) / (size + 2), 0, _MOST_TRUST)
        return TextSlopes(texts, trust * weights), trust * predicted

    def spread_around(self, predicted: Floats) -> float:
        """The likeliest spread of the objects' true slopes around those predicted."""
        squares = ((self.slopes - predicted) ** 2).sum(axis=1) / (self.slopes.shape[1] - 1)
        variances = self.variances + _OWN_SPREADS[:, None] ** 2
        return float(_OWN_SPREADS[(squares / variances + np.log(variances)).sum(axis=1).argmin()])


class Gaps:
    """The groups' soft rates, as they depend on the slopes. Each object is a small least-squares problem of its own.

    `margins` is images × objects, and `shares` is images × groups, less its mean.
    """

    def __init__(self, margins: Floats, shares: Floats, truth: Truth) -> None:
        self._margins, self._shares = (margins / (2 * _SOFTNESS)).astype(np.float32), shares.astype(np.float32)
        self._absent, self._present = truth.absent.astype(np.float32), truth.present.astype(np.float32)
        self._members, self._identity = truth.membership, np.eye(truth.group_count)
        self._without, self._with = self._members @ self._absent, (self._members @ self._present).sum(axis=1)
        self._none = np.zeros((margins.shape[1], truth.group_count))

    def measure(self) -> Measured:
        slopes = self._none
        for _ in range(_STEPS):
            last, (curvature, gradient) = slopes, self._quadratic(self._soft(slopes))
            slopes = last - _solve(curvature + self._identity / _SPREAD**2, gradient + last / _SPREAD**2)
        # The shrinking above only kept the steps short. This undoes it.
        precision = np.einsum("oaa->o", curvature) / (len(self._identity) - 1) + 1e-4
        return Measured(slopes * (1 + 1 / (_SPREAD**2 * precision[:, None])), 1 / precision)

    def close(self, predicted: Floats, spread: float, recalls: Floats) -> Floats:
        """Objects × groups: slopes near those predicted that close the gaps, and move no recall away from the rest."""
        has_recall = self._with > 0
        centring = (self._identity - has_recall / max(has_recall.sum(), 1)) * has_recall[:, None]
        towards_the_rest = -centring @ np.nan_to_num(recalls)
        low, high = np.minimum(towards_the_rest, 0), np.maximum(towards_the_rest, 0)
        slopes, at_first = predicted, self._recalls(self._soft(self._none))[0]
        for _ in range(_STEPS):
            curvature, gradient = self._quadratic(soft := self._soft(slopes))
            inverse = np.linalg.inv(curvature + self._identity / spread**2)
            step = -np.einsum("oab,ob->oa", inverse, gradient + (slopes - predicted) / spread**2)
            # The recalls tie the objects together. The step is bent where that costs the gaps least.
            now, effects = self._recalls(soft)
            effects = np.einsum("hg,goa->hoa", centring, effects)
            moved = centring @ (now - at_first) + np.einsum("goa,oa->g", effects, step)
            cheapest = np.einsum("oab,gob->goa", inverse, effects)
            stiffness = np.einsum("goa,hoa->gh", effects, cheapest) + _RECALL_TOLERANCE**2 * self._identity
            force = np.linalg.solve(stiffness, moved - moved.clip(low, high))
            slopes = slopes + step - np.einsum("g,goa->oa", force, cheapest)
        return slopes

    def _soft(self, slopes: Floats) -> Floats:
        moved = self._margins + self._shares @ (slopes.T / (2 * _SOFTNESS)).astype(np.float32)
        return np.asarray(0.5 + 0.5 * np.tanh(moved))

    def _sums(self, soft: Floats, counted: Floats) -> tuple[Floats, Floats]:
        """Groups × objects: the soft counts, and with one more axis their derivatives by each slope."""
        hits = soft * counted
        steepness = hits * (1 - soft) / _SOFTNESS
        derivatives = np.stack([(self._members * share) @ steepness for share in self._shares.T], axis=-1)
        return (self._members @ hits).astype(np.float64), derivatives.astype(np.float64)

    def _recalls(self, soft: Floats) -> tuple[Floats, Floats]:
        (found, derivatives), there = self._sums(soft, self._present), self._with.clip(1)
        return found.sum(axis=1) / there, derivatives / there[:, None, None]

    def _quadratic(self, soft: Floats) -> tuple[Floats, Floats]:
        """Each object's Gauss-Newton curvature and gradient, for half the chi-squared of its groups' rates."""
        (false, derivatives), without = self._sums(soft, self._absent), self._without
        total = without.sum(axis=0).clip(1)
        rate = false.sum(axis=0) / total
        # The quarter of a false positive keeps an object that has none from seeming exactly known.
        variance = (np.einsum("io,io,io->o", soft, soft, self._absent) + 0.25) / total - rate**2
        rows = np.concatenate([false[..., None], derivatives], axis=-1)
        rows -= without[..., None] * rows.sum(axis=0) / total[:, None]
        rows /= np.sqrt(without.clip(1) * variance.clip(1e-9))[..., None]
        products = np.einsum("goa,gob->oab", rows, rows)
        return products[:, 1:, 1:], products[:, 1:, 0]


def _solve(matrices: Floats, vectors: Floats) -> Floats:
    return np.asarray(np.linalg.solve(matrices, vectors[..., None])[..., 0])


def _likeness(texts: Floats, known: Floats) -> Floats:
    """A Gaussian kernel on unit embeddings, as wide as the known ones are scattered."""
    scatter = max(2 * float(known.var(axis=0).sum()), 1e-6)
    return np.asarray(np.exp(2 * np.minimum(texts.astype(np.float64) @ known.T - 1, 0) / scatter))
