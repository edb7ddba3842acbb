"""FairerCLIP (Dehdashtian et al. 2024): kernel features that depend on the class and not on the attributes."""

import numpy as np

from unskew.arrays import Floats, Ints
from unskew.kinds.classify.classifier import Classifier, Hidden
from unskew.kinds.classify.methods.base import Evidence, Fit
from unskew.kinds.classify.methods.supervised import Supervised

_FEATURES = 3000
_RIDGE = 6e-4
_TRADE_OFFS = (0.1, 0.3, 0.5, 0.7, 0.9)


class FairerClip(Supervised):
    def fit(self, evidence: Evidence) -> Fit:
        train, validation = self.train_and_validation(evidence)
        rng, x, classes = np.random.default_rng(self.seed), train.embeddings, train.labels.classes
        # Random Fourier features of a Gaussian kernel as wide as the median distance.
        width = np.median(np.linalg.norm(x - x[rng.permutation(len(x))], axis=1)) or 1
        frequencies = (rng.normal(size=(_FEATURES, x.shape[1])) / width).astype(np.float32)
        hidden = Hidden("cos", frequencies, rng.uniform(0, 2 * np.pi, _FEATURES).astype(np.float32))
        features = hidden(x)
        centre, scale = features.mean(axis=0), np.sqrt(2 / _FEATURES)
        features = (features - centre) * np.float32(scale)

        def dependence(columns: list[Ints]) -> Floats:
            """A matrix whose product with its transpose measures dependence on these labels, at spectral norm 1."""
            one_hot = np.concatenate([column[:, None] == np.unique(column) for column in columns], axis=1)
            cross: Floats = features.T @ one_hot.astype(np.float32)
            return cross / (np.linalg.norm(cross, 2) or 1)

        wanted = dependence([classes])
        unwanted = dependence(
            [train.labels.columns[name] for name in train.labels.attributes] or [np.zeros_like(classes)]
        )
        # The objective has low rank, so its generalised eigenvectors lie in the span of these few solutions.
        both = np.concatenate([wanted, unwanted], axis=1).astype(np.float64)
        span = np.linalg.solve((features.T @ features).astype(np.float64) + len(x) * _RIDGE * np.eye(_FEATURES), both)

        def candidate(trade_off: float) -> Classifier:
            signs = np.r_[np.ones(wanted.shape[1]), np.full(unwanted.shape[1], -trade_off / (1 - trade_off))]
            values, vectors = np.linalg.eig(signs[:, None] * (both.T @ span))
            encoder = span @ vectors[:, np.argsort(-values.real)[: wanted.shape[1] - 1]].real
            codes = features @ encoder
            encoder, codes = (part / (codes.std(axis=0) + 1e-12) for part in (encoder, codes))
            means = np.stack([codes[classes == label].mean(axis=0) for label in range(wanted.shape[1])])
            rows = means @ encoder.T * scale
            return Classifier.linear(rows, -rows @ centre - (means**2).sum(axis=1) / 2, hidden)

        return Fit(validation.best(map(candidate, _TRADE_OFFS)))
