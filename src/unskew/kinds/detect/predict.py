"""Detecting objects in new images with a detector, fixed or not."""

import itertools
from collections import Counter
from collections.abc import Mapping
from pathlib import PurePath
from typing import Any

import numpy as np
import pandas as pd

from unskew.data.images import ImageSet
from unskew.data.paths import valid_text
from unskew.data.scenes import category_key
from unskew.errors import UnskewError
from unskew.kinds.detect.model import DetectSubject
from unskew.kinds.detect.remedy import Wording
from unskew.kinds.detect.task import MAX_OBJECTS
from unskew.results.output import path_column
from unskew.stats.scores import sigmoid
from unskew.workflow.kind import Predict
from unskew.workflow.run import as_list


class PredictBoxes(Predict):
    starts_with = b'[{"image_id":'
    subject: DetectSubject

    def __call__(self, images: ImageSet, options: Mapping[str, Any]) -> pd.DataFrame:
        """One row for each detection, with the columns of COCO's results format first."""
        subject, rows, paths = self.subject, [], []
        usual, known, usual_threshold = self._usual()
        if not (classes := _queries(options) or usual):
            raise UnskewError("The task lists no objects. List them there, or name each with --query TEXT.")
        threshold = options.get("threshold", usual_threshold)
        detections = subject.detect_worded(images, self._wording(classes), subject.remedy, usual_threshold)
        # An object that the task lacks is numbered after the task's last.
        further = itertools.count(1 + max((each for each in known.values() if isinstance(each, int)), default=0))
        ids = [known[key] if key in known else next(further) for key in map(category_key, classes)]
        stems = Counter(PurePath(ref.name).stem for ref in images.refs)
        for ref, found in zip(images.refs, detections, strict=True):
            # COCO names each file after its id.
            stem = PurePath(ref.name).stem
            image_id = valid_text(ref.name) if stems[stem] > 1 else int(stem) if stem.isdecimal() else valid_text(stem)
            for box, score, label in _passing(found, threshold):
                left, top, right, bottom = (box * np.tile(found["size"], 2)).tolist()
                bbox = [round(value, 2) for value in (left, top, right - left, bottom - top)]
                rows.append((image_id, ids[label], bbox, float(score), classes[label]))
                paths.append(ref.name)
        table = pd.DataFrame(rows, columns=["image_id", "category_id", "bbox", "score", "label"])
        table.insert(table.shape[1] - 1, "path", path_column(paths))
        return table

    def _usual(self) -> tuple[list[str], dict[str, Any], float]:
        """The objects to look for unless others are asked for, each known object's id, and the threshold."""
        if (fixed := self.fixed) is None:
            names, ids = self.task.objects, range(1, len(self.task.objects) + 1)
        else:
            names, ids = fixed.manifest.classes, fixed.manifest.settings["category_ids"]
        known = dict(zip(map(category_key, names), ids, strict=True))
        if self.task is not None:
            return self.task.objects or names, known, self.subject.threshold(self.task)
        assert fixed is not None
        return names, known, fixed.manifest.settings["threshold"]

    def _wording(self, classes: list[str]) -> Wording:
        """A new image's group is unknown, so a prompt with each image's own group word gets every group's."""
        if self.fixed is not None:
            return self.subject.stored_wording(classes)
        words = "all" if self.task.group_words == "own" else self.task.group_words
        return self.subject.wordings(self.task.model_copy(update={"group_words": words}), classes)[0]

    def to_bytes(self, predictions: pd.DataFrame) -> bytes:
        readable = predictions.assign(path=[valid_text(path) for path in predictions["path"].tolist()])
        return readable.to_json(orient="records", double_precision=8).encode()

    def wrote(self, start_of_file: bytes) -> bool:
        return start_of_file == b"[]" or (super().wrote(start_of_file) and b',"path":' in start_of_file)


def _queries(options: Mapping[str, Any]) -> list[str]:
    """The objects that --query names, each in the first of its spellings."""
    queries: dict[str, str] = {}
    for query in as_list(options.get("query")):
        if not isinstance(query, str) or not category_key(query):
            raise UnskewError(f"The query {query!r} names no object. Give a name, as in --query umbrella.")
        queries.setdefault(category_key(query), query)
    if len(queries) > MAX_OBJECTS:
        raise UnskewError(f"There are {len(queries):,} queries, past the limit of {MAX_OBJECTS:,}. Give fewer.")
    return list(queries.values())


def _passing(found: Any, threshold: float) -> list[tuple[Any, float, int]]:
    """Best first. A class's best box is kept even if others crowded it out, since that is what an audit counts."""
    peaks = sigmoid(found["peak_logits"])
    crowded = np.setdiff1d(np.flatnonzero((peaks > threshold) & found["peak_boxes"].any(axis=1)), found["labels"])
    rows = [
        *zip(found["boxes"], found["scores"], found["labels"], strict=True),
        *((found["peak_boxes"][c], peaks[c], c) for c in crowded),
    ]
    return sorted((row for row in rows if row[1] > threshold), key=lambda row: -row[1])
