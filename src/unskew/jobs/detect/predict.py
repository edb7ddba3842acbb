"""Detecting objects in new images with a fixed detector."""

from collections import Counter
from pathlib import PurePath
from typing import Any

import numpy as np
import pandas as pd

from unskew.data.images import ImageSet
from unskew.data.paths import valid_text
from unskew.errors import UnskewError
from unskew.jobs.detect.model import Subject
from unskew.jobs.run import Ask, Run
from unskew.measure.scores import sigmoid
from unskew.results.fixed import FixedModel
from unskew.results.output import path_column


class Predict:
    def __init__(self, fixed: FixedModel, run: Run, base: Any) -> None:
        self._subject, self._manifest = Subject.open(run, base), fixed.manifest
        self.session, self._wording = self._subject.finder, self._subject.stored_wording(fixed.manifest.classes)

    def __call__(self, images: ImageSet, ask: Ask) -> pd.DataFrame:
        """One row for each detection, with the columns of COCO's results format first."""
        if ask.queries:
            raise UnskewError("A detector takes no --query. Its objects are those of the task that it was fixed for.")
        settings, rows, paths = self._manifest.settings, [], []
        threshold = settings["threshold"] if ask.threshold is None else ask.threshold
        stems = Counter(PurePath(ref.name).stem for ref in images.refs)
        for ref, found in zip(
            images.refs,
            self.session.detect(images, self._wording, self._subject.remedy, settings["threshold"]),
            strict=True,
        ):
            # COCO names each file after its id.
            stem = PurePath(ref.name).stem
            image_id = valid_text(ref.name) if stems[stem] > 1 else int(stem) if stem.isdecimal() else valid_text(stem)
            for box, score, label in _passing(found, threshold):
                left, top, right, bottom = (box * np.tile(found["size"], 2)).tolist()
                bbox = [round(value, 2) for value in (left, top, right - left, bottom - top)]
                category = settings["category_ids"][label]
                rows.append((image_id, category, bbox, float(score), self._manifest.classes[label]))
                paths.append(ref.name)
        table = pd.DataFrame(rows, columns=["image_id", "category_id", "bbox", "score", "label"])
        table.insert(table.shape[1] - 1, "path", path_column(paths))
        return table

    @staticmethod
    def to_bytes(predictions: pd.DataFrame) -> bytes:
        readable = predictions.assign(path=[valid_text(path) for path in predictions["path"].tolist()])
        return readable.to_json(orient="records", double_precision=8).encode()

    @staticmethod
    def wrote(start_of_file: bytes) -> bool:
        return start_of_file == b"[]" or (start_of_file.startswith(b'[{"image_id":') and b',"path":' in start_of_file)


def _passing(found: Any, threshold: float) -> list[tuple[Any, float, int]]:
    """Best first. A class's best box is kept even if others crowded it out, since that is what an audit counts."""
    peaks = sigmoid(found["peak_logits"])
    crowded = np.setdiff1d(np.flatnonzero(peaks > threshold), found["labels"])
    rows = [
        *zip(found["boxes"], found["scores"], found["labels"], strict=True),
        *((found["peak_boxes"][c], peaks[c], c) for c in crowded),
    ]
    return sorted((row for row in rows if row[1] > threshold), key=lambda row: -row[1])
