"""Giving new images every label of a multi-label task or fix."""

from collections.abc import Mapping
from typing import Any

import numpy as np
import pandas as pd

from unskew.data.images import ImageSet
from unskew.kinds.classify.model import ClassifySubject
from unskew.kinds.classify.multilabel.columns import answer_columns
from unskew.kinds.classify.multilabel.stored import label_fixes, subjects_by_label
from unskew.kinds.classify.multilabel.task import NO, YES, MultiLabelTask
from unskew.kinds.classify.predict import PredictClasses
from unskew.text import canonical
from unskew.workflow.kind import Predict


class PredictLabels(Predict):
    starts_with = b"path,labels,prediction_"

    def __init__(self, subject: ClassifySubject, task: MultiLabelTask | None = None) -> None:
        super().__init__(subject, task)
        if task is None:
            assert subject.fixed is not None
            self._classes = {label: each.manifest.classes for label, each in label_fixes(subject.fixed).items()}
        else:
            self._classes = {label: task.values(label) for label in task.target}
        self._each = {
            label: PredictClasses(own, task and task.for_label(label))
            for label, own in subjects_by_label(subject, list(self._classes)).items()
        }

    def __call__(self, images: ImageSet, options: Mapping[str, Any]) -> pd.DataFrame:
        """`labels` lists the yes/no labels that an image has, and its class for every other target."""
        parts, listed = [], np.full(len(images), "", dtype=object)
        for label, predict in self._each.items():
            table, classes = predict(images, options).rename(columns={"label": "prediction"}), self._classes[label]
            parts.append(answer_columns(table, label, classes, ["path"]))
            plain = {canonical(name): name for name in classes}
            words = {plain[NO]: "", plain[YES]: f";{label}"} if {*plain} == {NO, YES} else {n: f";{n}" for n in classes}
            listed += table["prediction"].map(words).to_numpy(dtype=object)
        return pd.concat([table[["path"]].assign(labels=[cell[1:] for cell in listed]), *parts], axis=1)
