"""Labelling new images with a classifier, fixed or not."""

from collections.abc import Mapping
from functools import cached_property
from typing import Any

import pandas as pd

from unskew.data.images import ImageSet
from unskew.kinds.classify.classifier import Classifier
from unskew.kinds.classify.close_calls import decide
from unskew.kinds.classify.model import ClassifySubject
from unskew.kinds.classify.samples import score_columns
from unskew.workflow.kind import Predict


class PredictClasses(Predict):
    starts_with = b"path,label,confidence"
    subject: ClassifySubject

    @cached_property
    def _classifier(self) -> tuple[list[str], Classifier]:
        """The names of the classes, and what chooses among them."""
        if self.task is not None:
            return self.task.classes, self.subject.classifier(self.task)
        assert self.fixed is not None
        return self.fixed.manifest.classes, Classifier.from_arrays(self.fixed.arrays)

    def __call__(self, images: ImageSet, options: Mapping[str, Any]) -> pd.DataFrame:
        classes, classifier = self._classifier
        (answers,) = decide(self.subject.session, images, [classifier]).answers
        paths, labels = images.names(), pd.Series(classes).take(answers.classes).array
        return pd.DataFrame({"path": paths, "label": labels} | score_columns(classes, answers))
