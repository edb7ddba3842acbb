"""Labelling new images with a fixed classifier."""

from typing import Any

import numpy as np
import pandas as pd

from unskew.data.images import ImageSet
from unskew.engine.decisions import decide
from unskew.errors import UnskewError
from unskew.jobs.classify.model import Subject
from unskew.jobs.classify.samples import score_columns
from unskew.jobs.run import Ask, Run
from unskew.models.classifier import Classifier
from unskew.results.fixed import FixedModel
from unskew.results.output import csv_bytes, path_column


class Predict:
    def __init__(self, fixed: FixedModel, run: Run, base: Any) -> None:
        self.session = Subject.open(run, base).embedder
        self._classes, self._classifier = fixed.manifest.classes, Classifier.from_arrays(fixed.arrays)

    def __call__(self, images: ImageSet, ask: Ask) -> pd.DataFrame:
        if ask != Ask():
            raise UnskewError("A classifier takes no --query or --threshold.")
        (answers,) = decide(self.session, images, [self._classifier]).answers
        labels = np.array(self._classes, dtype=object)[answers.classes]
        paths = path_column([ref.name for ref in images.refs])
        return pd.DataFrame({"path": paths, "label": labels} | score_columns(self._classes, answers))

    @staticmethod
    def to_bytes(predictions: pd.DataFrame) -> bytes:
        return csv_bytes(predictions)

    @staticmethod
    def wrote(start_of_file: bytes) -> bool:
        return start_of_file.startswith(b"path,label,confidence")
