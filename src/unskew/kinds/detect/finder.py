"""Detections from an open-vocabulary detector, for any number of classes, with or without a fix."""

from __future__ import annotations

import time
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import astuple, replace
from typing import TYPE_CHECKING, Any

import numpy as np

from unskew.arrays import Arrays
from unskew.data.images import ImageSet
from unskew.engine.runtime import inference
from unskew.engine.session import Session
from unskew.engine.worker import ImageWork
from unskew.errors import UnskewError
from unskew.kinds.detect.outputs import from_outputs, plain_texts
from unskew.kinds.detect.remedy import NO_REMEDY, Remedy, Wording
from unskew.models.base import ModelSource, NotOffered
from unskew.models.circuit import Circuit
from unskew.models.detectors import find_detector
from unskew.models.detectors.base import Dense, Detector, DetectorSource, ImageFeatures
from unskew.options import BEST_AT_HAND, Hardware
from unskew.stats.scores import logit

if TYPE_CHECKING:
    import torch
    from PIL.Image import Image

# COCO scores an image's best 100 detections, and LVIS its best 300.
_MOST_DETECTIONS, _MOST_WITH_MANY_CLASSES, _MANY_CLASSES = 100, 300, 200
# Each holds up to a gigabyte of activations. On a larger machine they take several cores each.
_MOST_THREADS = 8
# In logits: about one standard deviation of the rounding, measured on OWL-ViT. Most flips fall within it.
_CLOSE_CALL = {"bfloat16": 0.03, "float16": 0.005}
_MODEL, _FIX = 0, 1


class Finder(Session[Detector]):
    def __init__(self, source: DetectorSource, hardware: Hardware = BEST_AT_HAND) -> None:
        self.family, hardware = source.family, source.model.runs_on(hardware)
        unchecked = hardware.precision == "auto" and not source.family.reduced_precision
        super().__init__(source.model, replace(hardware, precision="float32") if unchecked else hardware)

    @staticmethod
    def find(address: str) -> ModelSource[Detector]:
        return find_detector(address).model

    def texts(self, wording: Wording) -> list[str]:
        """The prompts as the model reads them."""
        if not self.family.reads_prompts:
            return plain_texts(self.family, wording)

        def compute(model: Detector) -> list[str]:
            return [text for prompt in wording.prompts(model) for text in prompt.texts]

        return list(self.remember_json(["prompts", astuple(wording)], compute))

    def detect(
        self, images: ImageSet, wording: Wording, remedy: Remedy = NO_REMEDY, threshold: float | None = None
    ) -> list[Arrays]:
        """For each image, before `remedy.rescored`:

        - `boxes`, `scores` and `labels` of its detections, and its `size`;
        - each class's best `peak_logits` and `peak_boxes`;
        - `subject`, the model's embedding of whatever shows the attribute, and the `means` of its feature maps,
          side by side with their `widths`;
        - the `seconds` that the model took, and those that the fix added.

        An image with a score that rounding could have moved across `threshold` is run again in float32. A model
        that gives only its outputs has no `means` or `widths`, and its `subject` is its own features or its scores.
        """
        if not self.family.reads_prompts:
            if remedy.key is not None:
                raise NotOffered(
                    f"This fix changes a detector's layers, and {self.source.name} gives only its outputs."
                )
            most = most_detections(len(wording.phrases))
            return list(from_outputs(self, self.family, images, wording, most, _MOST_THREADS))
        found = self._run(images, wording, remedy, exact=False)
        # With very many classes that would be every image, and their errors average out.
        band = _CLOSE_CALL.get(self.runtime.precision, 0) if len(wording.phrases) < _MANY_CLASSES else 0
        edge = np.inf if threshold is None else logit(threshold)
        peaks = (each["peak_logits"] for each in found)
        again = np.flatnonzero([np.any(~np.isfinite(row) | (np.abs(row - edge) < band)) for row in peaks])
        for position, arrays in zip(again, self._run(images.take(again), wording, remedy, exact=True), strict=True):
            if not np.isfinite(arrays["peak_logits"]).all():
                raise UnskewError(
                    f"The model {self.source.name} gives no finite score for {images.refs[int(position)].name}. "
                    "Check its weights."
                )
            found[position] = arrays
        return found

    def _run(self, images: ImageSet, wording: Wording, remedy: Remedy, *, exact: bool) -> list[Arrays]:
        def plan(model: Detector, dtype: torch.dtype) -> ImageWork:
            import torch

            batched = not self.runtime.on_cpu and remedy.key is None
            remedy.load(torch.device(self.runtime.device))
            work = _Pass(model, model.circuit(dtype), wording, remedy)
            size = self.family.accelerator_batch if batched else 1
            return ImageWork(work.prepare, work.compute, size, _MOST_THREADS, fixed_size=True)

        recipe = ["detect", astuple(wording), remedy.key]
        label = "Checking close calls" if exact else "Detecting"
        return list(self.map_images(images, recipe, plan, exact=exact, label=label))


class _Pass:
    def __init__(self, model: Detector, circuit: Circuit, wording: Wording, remedy: Remedy) -> None:
        import torch

        self.model, self.circuit, self.subject, self.remedy = model, circuit, wording.subject, remedy
        versions = [each.prompts(model) for each in remedy.wordings(wording)]
        if len({tuple(prompt.spans for prompt in prompts) for prompts in versions}) > 1:
            raise UnskewError("A word and its twin have different numbers of tokens for this model. Pair others.")
        with inference():
            read = [[circuit.text(prompt) for prompt in twins] for twins in zip(*versions, strict=True)]
        self.texts = [(torch.stack([values for values, _ in twins]).mean(dim=0), twins[0][1]) for twins in read]

    def prepare(self, image: Image, _: int) -> tuple[list[Any], tuple[int, int], Any]:
        seconds = np.zeros(2)
        with _timed(seconds, _FIX):
            first, *others = self.remedy.images(image)
            prepared = [self.model.prepare(other) for other in others]
        with _timed(seconds, _MODEL):
            prepared.insert(0, self.model.prepare(first))
        return prepared, image.size, seconds

    def compute(self, batch: list[tuple[list[Any], tuple[int, int], Any]]) -> list[Arrays]:
        import torch

        seconds, firsts = np.zeros(2), [versions[0] for versions, _, _ in batch]
        with _timed(seconds, _MODEL):
            features: ImageFeatures = self.circuit.image(firsts)
            _wait_for(features.maps[-1])
        with _timed(seconds, _FIX):
            if others := [self.circuit.image([version]).maps for version in batch[0][0][1:]]:
                maps = zip(features.maps, *others, strict=True)
                features = ImageFeatures(tuple(torch.stack(each).mean(dim=0) for each in maps), features.geometry)
            features = self.remedy.features(features)
            _wait_for(features.maps[-1])
        with _timed(seconds, _MODEL):
            parts = [self.circuit.joint(features, text) for text in self.texts]
            found = [_gather(self.model, parts, image) for image in range(len(batch))]
        with _timed(seconds, _FIX):
            subjects = _subjects(parts, self.subject).cpu().numpy()
        means = torch.cat([each.flatten(1, -2).mean(dim=1) for each in features.maps], dim=1).cpu().numpy()
        widths = np.array([each.shape[-1] for each in features.maps])
        return [
            found[i]
            | {
                "subject": subjects[i],
                "means": means[i],
                "widths": widths,
                "size": np.array(size),
                "seconds": own + seconds / len(batch),
            }
            for i, (_, size, own) in enumerate(batch)
        ]


@contextmanager
def _timed(seconds: Any, whose: int) -> Iterator[None]:
    start = time.perf_counter()
    yield
    seconds[whose] += time.perf_counter() - start


def _wait_for(tensor: torch.Tensor) -> None:
    """An accelerator returns before it has finished, which would put its time on the wrong clock."""
    tensor[(0,) * tensor.ndim].item()


def _subjects(parts: Sequence[Dense], subject: int | None) -> torch.Tensor:
    """The places' embeddings, weighted by how much each looks like the subject, or failing that like any object."""
    dense, logits = parts[0], parts[0].logits.amax(dim=-1)
    for part in parts if subject is not None else ():
        assert subject is not None
        if 0 <= subject < part.logits.shape[-1]:
            dense, logits = part, part.logits[..., subject]
        subject -= part.logits.shape[-1]
    return (logits.softmax(dim=1)[:, None] @ dense.embeddings.float())[:, 0]


def most_detections(classes: int) -> int:
    return _MOST_DETECTIONS if classes < _MANY_CLASSES else _MOST_WITH_MANY_CLASSES


def _gather(model: Detector, parts: Sequence[Dense], image: int) -> Arrays:
    """One image's results from each of the prompts that the classes were split over."""
    import torch

    most = most_detections(sum(dense.logits.shape[-1] for dense in parts))
    rows, first = [], 0
    for dense in parts:
        logits, boxes = dense.logits[image], dense.boxes[image]
        places, labels = model.select(dense, image, most)
        peak = logits.max(dim=0)
        rows.append((logits[places, labels].sigmoid(), boxes[places], labels + first, peak.values, boxes[peak.indices]))
        first += logits.shape[1]
    names = "scores", "boxes", "labels", "peak_logits", "peak_boxes"
    found = {name: torch.cat(column).cpu().numpy() for name, column in zip(names, zip(*rows, strict=True), strict=True)}
    best = np.argsort(-found["scores"], kind="stable")[:most]
    return found | {name: found[name][best] for name in ("scores", "boxes", "labels")}
