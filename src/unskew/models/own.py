"""A user's own encoder or detector: what it must provide, and the checks on what it returns."""

from __future__ import annotations

import inspect
from collections.abc import Callable, Sequence
from contextlib import suppress
from typing import TYPE_CHECKING, Any, Protocol, TypeVar

import numpy as np

from unskew.arrays import Arrays, Floats, unit
from unskew.errors import UnskewError, first_line, listing
from unskew.models.base import PLUGIN, ModelSource, WithoutLayers
from unskew.models.files import fingerprint
from unskew.plugins import load_plugin

if TYPE_CHECKING:
    import torch
    from numpy.typing import ArrayLike
    from PIL.Image import Image

Adapter = TypeVar("Adapter")
_CLIP_LOGIT_SCALE = 100.0


class Encoder(Protocol):
    """Your own model for classification or search. Any object with these two methods can be given as `model=`.

    It is called from one thread at a time, and chooses its own device and precision. Two attributes are optional:

    - `fingerprint`, a text that changes whenever the outputs could, such as a hash of the weights. With one, the
      embeddings are kept in the disk cache.
    - `logit_scale`, what a cosine is multiplied by before the softmax over classes. The default is CLIP's 100.
    """

    def embed_images(self, images: list[Image]) -> ArrayLike:
        """One row for each upright RGB image. The rows need not have unit length."""

    def embed_texts(self, texts: list[str]) -> ArrayLike:
        """One row for each text, in the same space as the images."""


class Detector(Protocol):
    """Your own detector. Any object with this method can be given as `model=`.

    It is called from one thread at a time, and chooses its own device and precision. Three attributes are optional:

    - `fingerprint`, a text that changes whenever the outputs could, such as a hash of the weights. With one, the
      detections are kept in the disk cache, and a saved fix refuses any other model.
    - `threshold`, the score above which a detection counts where the task sets none. The default is 0.5.
    - `labels`, the names of all its classes if it knows only a fixed list. The task's objects are then matched with
      those, and it is asked for no others.
    """

    def detect(self, image: Image, classes: list[str]) -> tuple[ArrayLike, ...]:
        """The `(boxes, scores, labels)` of these classes in one upright RGB image, low-scoring ones included.

        A box is left, top, right and bottom in pixels, a score is from 0 to 1, and a label is one of `classes` or its
        position there. A fourth item may be a vector of features that describes the image, from which a fix tells the
        groups apart. Without one it has only the scores to go by.
        """


def find_own(model: Any, method: str, adapt: Callable[[Any, str], Adapter]) -> tuple[ModelSource[Adapter], Any] | None:
    """The source and the object, if `model` has this method or is the name of an installed plug-in."""
    if isinstance(model, str):
        plugin = model.removeprefix(PLUGIN)
        if (entry := None if "/" in plugin else load_plugin("models", plugin)) is None:
            if model.startswith(PLUGIN):
                raise UnskewError(
                    f"The model {plugin} is not installed. Install it under the entry point unskew.models."
                )
            return None
        name, is_maker = PLUGIN + plugin, isinstance(entry, type) or inspect.isfunction(entry)
        model = _called(name, entry) if is_maker else entry
        if not hasattr(model, method):
            raise UnskewError(f"The model {plugin} is not for this task, which needs the method `{method}`.")
    elif not hasattr(model, method):
        return None
    elif isinstance(model, type):
        raise UnskewError(f"Give an instance as the model, such as {model.__name__}(), and not the class.")
    else:
        name = f"{type(model).__name__} (in memory)"
    adapter, hashed = adapt(model, name), _fingerprint(model, name)
    return ModelSource(name, lambda _: adapter, hashed, in_memory=not hashed, access="outputs"), model


def _fingerprint(model: Any, name: str) -> str:
    """The class's code counts too, so that an edit to it retires the cache although the weights are the same."""
    if (declared := getattr(model, "fingerprint", None)) is None:
        return ""
    if not isinstance(declared, str) or not declared:
        raise UnskewError(f"The fingerprint of {name} must be a text, such as a hash of its weights.")
    code = ""
    with suppress(OSError, TypeError):  # a class that was typed into a console has no source
        code = inspect.getsource(type(model))
    return fingerprint([], [type(model).__qualname__, code, declared])


def _called(name: str, function: Callable[..., Any], *arguments: Any) -> Any:
    try:
        return function(*arguments)
    except Exception as error:  # a stranger's model can fail in any way
        raise UnskewError(f"The model {name} failed ({type(error).__name__}: {first_line(error)}).") from error


def _numbers(values: Any, name: str, what: str) -> Floats:
    values = values.detach().float().cpu() if hasattr(values, "detach") else values
    try:
        numbers = np.asarray(values, dtype=np.float64)
    except (TypeError, ValueError, RuntimeError) as error:
        raise UnskewError(f"The model {name} must give its {what} as one array of numbers.") from error
    if not np.isfinite(numbers).all():
        raise UnskewError(f"The model {name} gave {what} that are NaN or infinite.")
    return numbers


class OwnEncoder(WithoutLayers):
    """An `Encoder` as the engine takes it."""

    def __init__(self, model: Encoder, name: str) -> None:
        if not hasattr(model, "embed_texts"):
            raise UnskewError(f"The model {name} has `embed_images`, and needs `embed_texts` too.")
        self._model, self._name, self._width = model, name, 0
        self.logit_scale = float(getattr(model, "logit_scale", _CLIP_LOGIT_SCALE))
        if not 0 < self.logit_scale < np.inf:
            raise UnskewError(f"The logit_scale of {name} must be a positive number.")

    def prepare(self, image: Image) -> Any:
        return image

    def image_encoder(self, dtype: torch.dtype) -> Callable[[Any], torch.Tensor]:
        return lambda images: self._embed(self._model.embed_images, list(images), "image")

    def text_encoder(self, dtype: torch.dtype) -> Callable[[Sequence[str]], torch.Tensor]:
        return lambda texts: self._embed(self._model.embed_texts, list(texts), "text")

    def _embed(self, embed: Callable[[Any], Any], items: list[Any], what: str) -> torch.Tensor:
        import torch

        count, rows = len(items), _numbers(_called(self._name, embed, items), self._name, f"{what} embeddings")
        self._width = self._width or (rows.shape[1] if rows.ndim == 2 else 0)
        if rows.shape != (count, self._width) or not self._width:
            raise UnskewError(
                f"The model {self._name} gave {what} embeddings of the shape {rows.shape}, and not "
                f"({count}, {self._width or 'width'}). Images and texts each need one row, and all one width."
            )
        return torch.from_numpy(unit(rows).astype(np.float32))


class OwnDetector(WithoutLayers):
    """A `Detector` as the engine takes it."""

    def __init__(self, model: Detector, name: str) -> None:
        self._model, self._name = model, name

    def prepare(self, image: Image) -> Any:
        return image

    def boxes(self, image: Image, classes: Sequence[str]) -> Arrays:
        name, size, answer = self._name, image.size, _called(self._name, self._model.detect, image, list(classes))
        if not isinstance(answer, tuple | list) or len(answer) not in (3, 4):
            raise UnskewError(f"The model {name} must return (boxes, scores, labels), with features or without.")
        boxes, scores = _numbers(answer[0], name, "boxes"), _numbers(answer[1], name, "scores")
        given = answer[2].tolist() if hasattr(answer[2], "tolist") else answer[2]
        boxes = boxes if boxes.size else boxes.reshape(0, 4)
        if scores.ndim != 1 or boxes.shape != (len(scores), 4) or np.shape(given) != scores.shape:
            raise UnskewError(
                f"The model {name} gave boxes of the shape {boxes.shape}, scores {scores.shape} and labels "
                f"{np.shape(given)}. Each detection needs four coordinates, one score and one label."
            )
        if ((scores < 0) | (scores > 1)).any():
            raise UnskewError(f"The model {name} gave a score outside 0 to 1. Apply a sigmoid or softmax to logits.")
        if (boxes[:, 2:] < boxes[:, :2]).any() or (boxes.any() and boxes.max() <= 1 < min(size)):
            raise UnskewError(f"The model {name} must give each box as left, top, right and bottom, in pixels.")
        index = {key: at for at, each in enumerate(classes) for key in (at, each)}
        if unknown := [label for label in given if label not in index]:
            raise UnskewError(
                f"The model {name} gave the label {unknown[0]!r}, which is neither one of the classes that it was "
                f"asked for ({listing(classes)}) nor a position among them."
            )
        labels = np.array([index[label] for label in given], dtype=np.int64)
        features = {"subject": _numbers(answer[3], name, "features").ravel()} if len(answer) == 4 else {}
        return {"boxes": boxes / np.tile(size, 2), "scores": scores, "labels": labels} | features
