"""Linear probes: plain (ERM), mixed with zero-shot (WiSE-FT), and on balanced groups (DFR)."""

import numpy as np

from unskew.arrays import Floats
from unskew.kinds.classify.classifier import Classifier
from unskew.kinds.classify.methods.base import Evidence, Fit, zero_shot
from unskew.kinds.classify.methods.supervised import Images, Supervised, balanced_rows
from unskew.workflow.method import TooLittleEvidence

_INVERSE_PENALTIES = (1.0, 10.0, 100.0, 1000.0)
_SUBSAMPLES = 10


def probe(images: Images, inverse_penalty: float, weights: Floats | None = None) -> Classifier:
    from sklearn.linear_model import LogisticRegression

    model = LogisticRegression(C=inverse_penalty, max_iter=1000).fit(images.embeddings, images.labels.classes, weights)
    weight, bias = model.coef_, model.intercept_
    if len(weight) == 1:
        weight, bias = np.concatenate([-weight, weight]) / 2, np.concatenate([-bias, bias]) / 2
    return Classifier.linear(weight, bias)


def mean_of(classifiers: list[Classifier]) -> Classifier:
    return Classifier.linear(
        *(np.mean([getattr(each, part) for each in classifiers], axis=0) for part in ("weight", "bias"))
    )


class ErmLinear(Supervised):
    def fit(self, evidence: Evidence) -> Fit:
        train, validation = self.train_and_validation(evidence)
        return Fit(validation.best(self._candidate(train, strength) for strength in _INVERSE_PENALTIES))

    def _candidate(self, train: Images, inverse_penalty: float) -> Classifier:
        return probe(train, inverse_penalty)


class WiseFt(ErmLinear):
    def fit(self, evidence: Evidence) -> Fit:
        if len((unfixed := zero_shot(self.task, self.model)).weight) > unfixed.classes:
            raise TooLittleEvidence("WiSE-FT needs one of the model's labels for each class, and some have several.")
        return Fit(mean_of([super().fit(evidence).fixed, unfixed]), prompts=self.task.all_class_prompts)


class DfrSubsampled(ErmLinear):
    def _candidate(self, train: Images, inverse_penalty: float) -> Classifier:
        rng, size = np.random.default_rng(self.seed), int(np.bincount(train.groups).min())
        return mean_of(
            [probe(train.take(balanced_rows(train.groups, size, rng)), inverse_penalty) for _ in range(_SUBSAMPLES)]
        )


class DfrUpsampled(ErmLinear):
    def _candidate(self, train: Images, inverse_penalty: float) -> Classifier:
        sizes = np.bincount(train.groups)
        return probe(train, inverse_penalty, sizes.max() / sizes[train.groups])
