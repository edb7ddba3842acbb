"""transformers' ordinary image classifiers and detectors, which know a fixed list of labels and read no text."""

from __future__ import annotations

import copy
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Any, TypeVar, cast

import numpy as np

from unskew.arrays import Arrays, Floats
from unskew.errors import UnskewError
from unskew.models import transformers_family
from unskew.models.base import ModelSource, Pixels, WithoutLayers, fixed_image, on_device
from unskew.models.files import Repository, live_fingerprint, read_json

if TYPE_CHECKING:
    import torch
    from PIL.Image import Image
    from torch import Tensor

CLASSIFIER, DETECTOR = "ForImageClassification", "ForObjectDetection"
Adapter = TypeVar("Adapter")


def is_for(job: str, model: Any) -> bool:
    """Whether a repository or a loaded model is a CLASSIFIER, or a DETECTOR."""
    if not isinstance(model, Repository):
        return hasattr(model, "config") and any(job in each.__name__ for each in type(model).__mro__)
    config = read_json(model.folder / transformers_family.CONFIG)
    from_timm = job == CLASSIFIER and "pretrained_cfg" in config
    return from_timm or any(job in name for name in config.get("architectures") or ())


def labels_in(config: Mapping[str, Any]) -> tuple[str, ...]:
    """In the order of the model's outputs. transformers saves no names for two labels that were never given any."""
    named = {int(number): str(name) for number, name in (config.get("id2label") or {}).items()}
    return tuple(named.get(number, f"LABEL_{number}") for number in range(max(named, default=1) + 1))


def closed_set_source(
    job: str, adapt: Callable[[Any, Any, torch.device], Adapter], model: Any, processor: Any = None
) -> ModelSource[Adapter]:
    """For a repository, or a loaded model with its image processor."""
    if isinstance(model, Repository):
        hashed = transformers_family.repository_fingerprint(model)

        def load(device: torch.device) -> Adapter:
            loaded = transformers_family.load_model(f"AutoModel{job}", model.folder)
            return adapt(loaded.to(device), _image_processor(model.folder), device)

        return ModelSource(model.name, load, hashed, model.revision, access="labels")

    def copied(device: torch.device) -> Adapter:
        own = copy.deepcopy(model).to(device).float().eval().requires_grad_(False)
        return adapt(own, processor or _image_processor(model.name_or_path), device)

    name = f"{type(model).__name__} (in memory)"
    return ModelSource(name, copied, live_fingerprint(model), in_memory=True, access="labels")


def _image_processor(place: str | Path) -> Any:
    from transformers import AutoImageProcessor

    try:
        return AutoImageProcessor.from_pretrained(place, trust_remote_code=False)
    except (OSError, ValueError) as error:
        raise UnskewError(
            f"No image processor can be found for the model {place}. Save it into the model's folder, or in Python "
            "give (model, processor)."
        ) from error


@dataclass(frozen=True)
class Head:
    """A classifier's last layer: `embeddings @ weight.T + bias` is the model's own logit for each label."""

    labels: Sequence[str]
    weight: Floats
    bias: Floats


class ClosedSetClassifier(WithoutLayers):
    """Its embeddings are the inputs of its last layer, so that a fix can fit that layer again.

    They are all divided by one number, which brings their lengths near one. Making each exactly one would change the
    logits.
    """

    logit_scale = 1.0

    def __init__(self, model: Any, processor: Any, device: torch.device) -> None:
        import torch

        self.model, self.processor, self._device = model, processor, device
        self.last_layer: str | None = None
        """The name of the layer that was taken out of `model`, if one was."""
        labels = labels_in({"id2label": model.config.id2label})
        if model.config.num_labels < 2 or model.config.problem_type in ("regression", "multi_label_classification"):
            raise UnskewError(
                "This model does not choose one of several labels. Turn its outputs into classes yourself, and audit "
                "those with --predictions."
            )
        with torch.no_grad():
            pixels = on_device([self.prepare(fixed_image())], device)
            weight, bias = self._remove_last_layer(pixels, len(labels))
            self.length = float(model(pixel_values=pixels).logits.norm()) or 1.0
        self.head = Head(labels, (weight * self.length).cpu().numpy(), bias.cpu().numpy())

    def _remove_last_layer(self, pixels: Tensor, count: int) -> tuple[Tensor, Tensor]:
        """Its weight and bias. Where no one layer makes the logits, as in DeiT, they serve as the embedding."""
        import torch

        model, logits = self.model, self.model(pixel_values=pixels).logits
        last = [(name, each) for name, each in model.named_modules() if isinstance(each, torch.nn.Linear)][-1:]
        for name, layer in last:
            model.set_submodule(name, torch.nn.Identity())
            with suppress(RuntimeError):
                if (again := layer(model(pixel_values=pixels).logits)).shape == logits.shape and again.allclose(logits):
                    self.last_layer = name
                    return layer.weight, torch.zeros(count) if layer.bias is None else layer.bias
            model.set_submodule(name, layer)
        return torch.eye(count), torch.zeros(count)

    def prepare(self, image: Image) -> Tensor:
        return cast("Tensor", self.processor(image, return_tensors="pt")["pixel_values"][0])

    def image_encoder(self, dtype: torch.dtype) -> Callable[[Pixels], Tensor]:
        return lambda pixels: self.model(pixel_values=on_device(pixels, self._device)).logits / self.length


class ClosedSetDetector(WithoutLayers):
    """Its detections are those of its processor's own post-processing, with no threshold."""

    def __init__(self, model: Any, processor: Any, device: torch.device) -> None:
        self._model, self._processor, self._device = model, processor, device

    def prepare(self, image: Image) -> Any:
        return self._processor(image, return_tensors="pt"), image.size

    def boxes(self, prepared: Any, classes: Sequence[str]) -> Arrays:
        """For all its labels, whichever `classes` names."""
        inputs, size = prepared
        outputs = self._model(**inputs.to(self._device))
        (found,) = self._processor.post_process_object_detection(outputs, threshold=0.0, target_sizes=[size[::-1]])
        arrays = {name: found[name].cpu().numpy() for name in ("boxes", "scores", "labels")}
        # A score that is NaN fails the threshold, which would pass for an image with nothing in it.
        if not outputs.logits.isfinite().any():
            raise UnskewError("This detector gives no finite score. Check its weights.")
        return arrays | {"boxes": arrays["boxes"] / np.tile(size, 2)}
