"""Detections from a model that gives only boxes, scores and labels: a user's own, or one with fixed labels."""

from __future__ import annotations

import time
from typing import TYPE_CHECKING, Any

import numpy as np

from unskew.arrays import Arrays
from unskew.data.images import ImageSet
from unskew.engine.session import Session
from unskew.engine.worker import ImageWork
from unskew.errors import UnskewError
from unskew.kinds.detect.remedy import Wording
from unskew.models.base import changed_under_fingerprint
from unskew.models.detectors.base import Family
from unskew.stats.scores import logit
from unskew.tasks.base import ModelLabels
from unskew.workflow.model_labels import match_labels

if TYPE_CHECKING:
    from collections.abc import Sequence

    import torch

# The logit of a class that has no detection. It is finite so that a fix can add to it, and its score rounds to 0.
_UNDETECTED = -30.0
_SAME_SCORE = 0.02


def label_phrases(names: Sequence[str], mapped: ModelLabels, labels: Sequence[str]) -> tuple[str, ...]:
    """To a model with fixed labels, a class is the numbers of those that stand for it."""
    return tuple(" ".join(map(str, numbers)) for numbers in match_labels(names, mapped, labels))


def plain_texts(family: Family, wording: Wording) -> list[str]:
    """What each class is to the model, for the provenance."""
    if not family.labels:
        return list(wording.phrases)
    return [" | ".join(family.labels[int(number)] for number in phrase.split()) for phrase in wording.phrases]


def from_outputs(
    session: Session[Any], family: Family, images: ImageSet, wording: Wording, most: int, threads: int
) -> list[Arrays]:
    """What `Finder.detect` describes, without the `means` and `widths` of feature maps."""
    asked, own = family.labels or wording.phrases, session.source.access == "outputs"
    class_of = np.full(len(asked), -1) if family.labels else np.arange(len(asked))
    for position, phrase in enumerate(wording.phrases) if family.labels else ():
        class_of[list(map(int, phrase.split()))] = position

    def plan(model: Any, _: torch.dtype) -> ImageWork:
        def compute(batch: list[Any]) -> list[Arrays]:
            ((prepared, size),), start = batch, time.perf_counter()
            found = model.boxes(prepared, asked)
            return [found | {"size": np.array(size), "seconds": np.array([time.perf_counter() - start, 0])}]

        return ImageWork(lambda image, _: (model.prepare(image), image.size), compute, 1, 1 if own else threads)

    # A model with fixed labels gives them all, so one cached pass serves any list of objects.
    found = list(session.map_images(images, ["boxes", asked], plan, exact=True, label="Detecting"))
    if own and found and not session.source.in_memory:
        now = session.worker.call(lambda model, _: model.boxes(images.refs[0].open(), asked), exact=True)
        if not np.allclose(_best_scores(now, len(asked)), _best_scores(found[0], len(asked)), rtol=0, atol=_SAME_SCORE):
            raise changed_under_fingerprint(session.source.name)
    if len({each["subject"].size if "subject" in each else 0 for each in found}) > 1:
        raise UnskewError(f"The model {session.source.name} must give as many features for every image.")
    return [_for_classes(each, class_of, len(wording.phrases), most) for each in found]


def _best_scores(found: Arrays, labels: int) -> Any:
    best = np.zeros(labels)
    np.maximum.at(best, found["labels"], found["scores"])
    return best


def _for_classes(found: Arrays, class_of: Any, classes: int, most: int) -> Arrays:
    order = np.argsort(-found["scores"], kind="stable")
    order = order[class_of[found["labels"][order]] >= 0]
    boxes, scores, labels = found["boxes"][order], found["scores"][order], class_of[found["labels"][order]]
    seen, best = np.unique(labels, return_index=True)
    peak_logits, peak_boxes = np.full(classes, _UNDETECTED), np.zeros((classes, 4))
    peak_logits[seen], peak_boxes[seen] = logit(scores[best]).clip(_UNDETECTED), boxes[best]
    kept = {"boxes": boxes[:most], "scores": scores[:most], "labels": labels[:most]}
    peaks = {"peak_logits": peak_logits, "peak_boxes": peak_boxes}
    return {"subject": _best_scores(found, len(class_of))} | found | kept | peaks
