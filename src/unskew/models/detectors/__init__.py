"""From what a user names to a detector's source. A new family is one adapter and one line here."""

from __future__ import annotations

import copy
from dataclasses import replace
from importlib import import_module
from numbers import Real
from pathlib import Path
from typing import TYPE_CHECKING, Any

from unskew.errors import UnskewError
from unskew.models import closed_set, transformers_family
from unskew.models.base import ModelSource
from unskew.models.detectors.base import Detector, DetectorSource, Family
from unskew.models.detectors.glip.files import find_glip
from unskew.models.files import live_fingerprint, open_repository, read_json
from unskew.models.own import OwnDetector, find_own

if TYPE_CHECKING:
    import torch

_OWL = Family("OWL-ViT", 0.1, separate_queries=True, reduced_precision=True, accelerator_batch=8)
_DINO = Family("Grounding DINO", 0.35, separate_queries=False, reduced_precision=False)
# At the threshold that transformers' post-processing has.
_PLAIN = Family("This detector", 0.5, separate_queries=True, reduced_precision=False, reads_prompts=False)

# transformers' model type, its family, and the adapter's module and class.
_TRANSFORMERS = {
    "owlvit": (_OWL, "owl", "Owl"),
    "owlv2": (replace(_OWL, name="OWLv2", reduced_precision=False, accelerator_batch=2), "owl", "Owl"),
    "grounding-dino": (_DINO, "grounding_dino", "GroundingDino"),
    "mm-grounding-dino": (replace(_DINO, name="MM-Grounding-DINO"), "grounding_dino", "GroundingDino"),
}


def find_detector(model: Any) -> DetectorSource:
    if isinstance(model, str | Path) and (glip := find_glip(str(model))) is not None:
        return glip
    if own := find_own(model, "detect", OwnDetector):
        return DetectorSource(own[0], _own_family(own[1]))
    if not isinstance(model, str | Path):
        return _from_objects(*model) if isinstance(model, tuple) else _from_objects(model)
    repository = open_repository(str(model), [transformers_family.CONFIG])
    kind = transformers_family.model_type(repository)
    if kind not in _TRANSFORMERS and closed_set.is_for(closed_set.DETECTOR, repository):
        return _closed_set(read_json(repository.folder / transformers_family.CONFIG), repository)
    family = _family(kind, repository.name)

    def original() -> tuple[Any, Any]:
        return transformers_family.load_pretrained("AutoModelForZeroShotObjectDetection", repository.folder)

    def load(device: torch.device) -> Detector:
        return _adapt(kind, *original(), device)

    fingerprint = transformers_family.repository_fingerprint(repository)
    return DetectorSource(
        ModelSource(repository.name, load, fingerprint, repository.revision, original=original), family
    )


def _from_objects(model: Any, processor: Any = None) -> DetectorSource:
    kind, name = getattr(getattr(model, "config", None), "model_type", ""), f"{type(model).__name__} (in memory)"
    if kind not in _TRANSFORMERS and closed_set.is_for(closed_set.DETECTOR, model):
        return _closed_set(model.config.to_dict(), model, processor)
    family, processor = _family(kind, name), processor or transformers_family.own_processor(model)

    def load(device: torch.device) -> Detector:
        return _adapt(kind, copy.deepcopy(model), processor, device)

    def original() -> tuple[Any, Any]:
        return copy.deepcopy(model).cpu().float().eval().requires_grad_(False), processor

    return DetectorSource(ModelSource(name, load, live_fingerprint(model), in_memory=True, original=original), family)


def _closed_set(config: dict[str, Any], model: Any, processor: Any = None) -> DetectorSource:
    source = closed_set.closed_set_source(closed_set.DETECTOR, closed_set.ClosedSetDetector, model, processor)
    return DetectorSource(source, replace(_PLAIN, labels=closed_set.labels_in(config)))


def _own_family(model: Any) -> Family:
    threshold, labels = getattr(model, "threshold", _PLAIN.threshold), getattr(model, "labels", ())
    if not isinstance(threshold, Real) or not 0 < float(threshold) < 1:
        raise UnskewError(f"The detector's threshold is {threshold!r}, and must be a number between 0 and 1.")
    if isinstance(labels, str | set) or not all(isinstance(label, str) for label in labels):
        raise UnskewError("The detector's labels must be a list of the names of its classes.")
    return replace(_PLAIN, threshold=float(threshold), labels=tuple(labels))


def _family(kind: str, name: str) -> Family:
    if kind not in _TRANSFORMERS:
        raise UnskewError(
            f"{name} is not a detector that is supported. Use OWL-ViT, OWLv2, Grounding DINO, GLIP, one of "
            "transformers' closed-set detectors such as DETR, or an object with the method `detect`."
        )
    return _TRANSFORMERS[kind][0]


def _adapt(kind: str, model: Any, processor: Any, device: torch.device) -> Detector:
    _, module, adapter = _TRANSFORMERS[kind]
    detector: Detector = getattr(import_module(f"{__name__}.{module}"), adapter)(model, processor, device)
    return detector
