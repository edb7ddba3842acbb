"""From what a user names to the source of a model that answers questions about images."""

from __future__ import annotations

import copy
from pathlib import Path
from typing import TYPE_CHECKING, Any

from unskew.errors import UnskewError
from unskew.models import transformers_family
from unskew.models.answerers.base import Answerer
from unskew.models.base import ModelSource
from unskew.models.files import fingerprint, live_fingerprint, open_repository, read_json

if TYPE_CHECKING:
    import torch

_CHAT_FILES = ("chat_template.jinja", "chat_template.json", "generation_config.json", "video_preprocessor_config.json")


def find_answerer(model: Any, *, tiling: bool = True) -> ModelSource[Answerer]:
    """`model` is a hub name, a folder, a transformers model, or a tuple of one and its processor.

    With `tiling` off, a model that would cut an image into tiles sees it once, whole. That is part of the fingerprint.
    """
    if not isinstance(model, str | Path):
        return _from_objects(*(model if isinstance(model, tuple) else (model,)), tiling=tiling)
    repository = open_repository(str(model), [transformers_family.CONFIG])
    config = read_json(repository.folder / transformers_family.CONFIG)

    def original() -> tuple[Any, Any]:
        from transformers.models.auto.modeling_auto import MODEL_FOR_IMAGE_TEXT_TO_TEXT_MAPPING_NAMES

        if (kind := config.get("model_type")) not in MODEL_FOR_IMAGE_TEXT_TO_TEXT_MAPPING_NAMES:
            raise _cannot_answer(f"{repository.name}, a model of type {kind!r},")
        return transformers_family.load_pretrained("AutoModelForImageTextToText", repository.folder)

    def load(device: torch.device) -> Answerer:
        return _adapt(*original(), device, tiling)

    chat_files = repository.present(_CHAT_FILES)
    whole = fingerprint(chat_files, [transformers_family.repository_fingerprint(repository), tiling])
    return ModelSource(repository.name, load, whole, repository.revision, original=original)


def _from_objects(model: Any, processor: Any = None, *, tiling: bool) -> ModelSource[Answerer]:
    name = f"{type(model).__name__} (in memory)"
    if not hasattr(model, "generate"):
        raise _cannot_answer(name)
    processor = processor or transformers_family.own_processor(model)

    def load(device: torch.device) -> Answerer:
        return _adapt(copy.deepcopy(model), copy.deepcopy(processor), device, tiling)

    def original() -> tuple[Any, Any]:
        return copy.deepcopy(model).cpu().float().eval(), copy.deepcopy(processor)

    whole = fingerprint([], [live_fingerprint(model), tiling])
    return ModelSource(name, load, whole, in_memory=True, original=original)


def _cannot_answer(what: str) -> UnskewError:
    return UnskewError(
        f"{what} is not one of transformers' own image-text-to-text models, which this task needs. Use one such as "
        "SmolVLM, LLaVA or Qwen-VL. A model that needs its own code can be audited through an endpoint."
    )


def _adapt(model: Any, processor: Any, device: torch.device, tiling: bool) -> Answerer:
    from unskew.models.answerers.adapter import adapt

    return adapt(model.float().to(device).eval().requires_grad_(False), processor, tiling=tiling)
