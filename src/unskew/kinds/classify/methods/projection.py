"""Zero-shot prompts with the attributes projected out (Chuang et al. 2023)."""

import itertools

import numpy as np

from unskew.arrays import Floats, unit
from unskew.kinds.classify.classifier import Classifier
from unskew.kinds.classify.methods.base import ClassifyMethod, Evidence, Fit
from unskew.text import spoken

_CALIBRATION = 1000


class OrthProj(ClassifyMethod):
    def fit(self, evidence: Evidence) -> Fit:
        task, prompts = self.task, self.model.texts(self.task.class_prompts).astype(np.float64)
        rows = unit(self._change(prompts))
        return Fit(
            Classifier.from_prompts(rows, np.arange(len(rows)), self.model.logit_scale), prompts=task.class_prompts
        )

    def _change(self, prompts: Floats) -> Floats:
        names = [
            f"A photo of {spoken(value)}." for column in self.task.attributes for value in self.task.values(column)
        ]
        if not names:
            return prompts
        spurious = self.model.texts(names).astype(np.float64)
        projected: Floats = prompts - prompts @ np.linalg.pinv(spurious) @ spurious
        return projected


class OrthCali(OrthProj):
    def _change(self, prompts: Floats) -> Floats:
        task = self.task
        pairs = [
            f"{task.prompt} {spoken(name)}, {spoken(value)}."
            for name in task.classes
            for column in task.attributes
            for pair in itertools.combinations(task.values(column), 2)
            for value in pair
        ]
        if not pairs:
            return prompts
        embedded = self.model.texts(pairs).astype(np.float64)
        differences = embedded[0::2] - embedded[1::2]
        calibration = np.eye(prompts.shape[1]) + _CALIBRATION * differences.T @ differences / len(differences)
        return super()._change(np.linalg.solve(calibration, prompts.T).T)
