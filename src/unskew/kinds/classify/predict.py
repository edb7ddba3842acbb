"""Labelling new images with a fixed classifier."""

from collections.abc import Mapping
from typing import Any

import numpy as np
import pandas as pd

from unskew.data.images import ImageSet
from unskew.kinds.classify.classifier import Classifier
from unskew.kinds.classify.close_calls import decide
from unskew.kinds.classify.samples import score_columns
from unskew.results.output import path_column
from unskew.workflow.kind import Predict


class PredictClasses(Predict):
    starts_with = b"path,label,confidence"

    def __call__(self, images: ImageSet, options: Mapping[str, Any]) -> pd.DataFrame:
        fixed, classes = self.fixed, self.fixed.manifest.classes
        (answers,) = decide(self.subject.session, images, [Classifier.from_arrays(fixed.arrays)]).answers
        paths, labels = path_column([ref.name for ref in images.refs]), np.array(classes, dtype=object)[answers.classes]
        return pd.DataFrame({"path": paths, "label": labels} | score_columns(classes, answers))
