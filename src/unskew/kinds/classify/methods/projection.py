"""Zero-shot prompts with the attributes projected out (Chuang et al. 2023)."""

import itertools

import numpy as np

from unskew.arrays import Floats, unit
from unskew.kinds.classify.classifier import Classifier
from unskew.kinds.classify.methods.base import ClassifyMethod, Evidence, Fit, class_embeddings
from unskew.kinds.classify.methods.texts import embed_groups

_CALIBRATION = 1000


class OrthProj(ClassifyMethod):
    def fit(self, evidence: Evidence) -> Fit:
        task, prompts = self.task, class_embeddings(self.task, self.model).astype(np.float64)
        rows = unit(self._change(prompts))
        return Fit(
            Classifier.from_prompts(rows, np.arange(len(rows)), self.model.logit_scale), prompts=task.all_class_prompts
        )

    def _change(self, prompts: Floats) -> Floats:
        names = [f"A photo of {value}." for column in self.task.attributes for value in self.task.phrases(column)]
        if not names:
            return prompts
        spurious = self.model.texts(names).astype(np.float64)
        projected: Floats = prompts - prompts @ np.linalg.pinv(spurious) @ spurious
        return projected


class OrthCali(OrthProj):
    def _change(self, prompts: Floats) -> Floats:
        task = self.task
        pairs = [
            (name, value)
            for name in task.phrases(task.target)
            for column in task.attributes
            for pair in itertools.combinations(task.phrases(column), 2)
            for value in pair
        ]
        if not pairs:
            return prompts
        embedded = embed_groups(task, self.model, pairs, exact=True).astype(np.float64)
        differences = embedded[0::2] - embedded[1::2]
        calibration = np.eye(prompts.shape[1]) + _CALIBRATION * differences.T @ differences / len(differences)
        return super()._change(np.linalg.solve(calibration, prompts.T).T)
