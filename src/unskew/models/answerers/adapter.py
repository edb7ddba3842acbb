"""A transformers image-text-to-text model as an `Answerer`: by branching where that is right, or else plainly."""

import logging
from collections.abc import Callable, Sequence
from functools import cached_property
from typing import Any

import numpy as np
import torch
from PIL.Image import Image

from unskew.errors import UnskewError
from unskew.models.answerers.base import CONNECTOR_OUTPUT, Answerer, Edit, Encoded, Question
from unskew.models.answerers.branching import BranchingModel
from unskew.models.answerers.conversation import PROBE, Conversation
from unskew.models.answerers.decoder import is_like_llama
from unskew.models.answerers.plain import PlainModel, remembering_last
from unskew.models.answerers.reading import Asked, asked
from unskew.models.answerers.vision import Inputs, SiglipVision, vision_of
from unskew.models.base import NotOffered, fixed_image
from unskew.models.circuit import Chain, Circuit
from unskew.models.towers.kernels import Linear

_log = logging.getLogger("unskew")
_CHECKED = "Is the upper left corner darker than the rest of it?"
# As a share of the logits' standard deviation. float32's own error is a tenth of this or less.
_SAME_LOGITS = 3e-4


class PlainAnswerer:
    shares_prefix = False

    def __init__(self, model: Any, conversation: Conversation) -> None:
        self._conversation, self._reader = conversation, PlainModel(model, conversation)
        self.width, self.depth, self.tiling = self._reader.width, self._reader.depth, conversation.tiling

    def prepare(self, image: Image) -> Any:
        return {"pixels": np.asarray(image)}

    def encoder(self, dtype: torch.dtype) -> Callable[[Any], Encoded]:
        def with_tokens(image: Encoded) -> Encoded:
            (tokens,) = self._reader.activations(image, self.prompt([]), [CONNECTOR_OUTPUT])
            return image | {"tokens": tokens.cpu().numpy()}

        return with_tokens

    def prompt(self, questions: Sequence[Question]) -> Asked:
        return asked(self._conversation, questions, shares=False)

    def reader(self, dtype: torch.dtype) -> PlainModel:
        return self._reader

    def circuit(self, dtype: torch.dtype, edits: Sequence[Edit] = ()) -> Circuit:
        raise NotOffered(
            "A trace needs a model that reads its image before the question, with a language model built like Llama "
            "or Qwen, such as SmolVLM, LLaVA or Qwen2.5-VL. This one can still be audited."
        )


class BranchingAnswerer:
    shares_prefix = True

    def __init__(self, model: Any, conversation: Conversation) -> None:
        self._model, self._conversation, self.vision = model, conversation, vision_of(model, conversation)
        config = model.config.get_text_config()
        self.width, self.depth, self.tiling = config.hidden_size, config.num_hidden_layers, conversation.tiling
        self._readers: dict[torch.dtype, BranchingModel] = {}

    def prepare(self, image: Image) -> Inputs:
        return self._conversation.inputs(image, PROBE)

    def encoder(self, dtype: torch.dtype) -> Callable[[Any], Encoded]:
        return self.vision.encoder(dtype)

    def prompt(self, questions: Sequence[Question]) -> Asked:
        return asked(self._conversation, questions, shares=True)

    def reader(self, dtype: torch.dtype) -> BranchingModel:
        # bfloat16 moves SmolVLM's log-odds four times as far here as in its vision encoder, and saves a CPU far less.
        if dtype == torch.bfloat16 and self._model.device.type == "cpu":
            dtype = torch.float32
        if dtype not in self._readers:
            self._readers[dtype] = BranchingModel(self._model, self._conversation, dtype, self._head)
        return self._readers[dtype]

    def circuit(self, dtype: torch.dtype, edits: Sequence[Edit] = ()) -> Circuit:
        joint = self.reader(dtype).chain([edit.change(self._model.device) for edit in edits])
        return Circuit(self.vision.chain(dtype), Chain(lambda prompt: prompt, [], lambda prompt: prompt), joint)

    @cached_property
    def _head(self) -> Linear:
        """Always float32: logits are large, and bfloat16 would round one by up to 0.06."""
        head = self._model.get_output_embeddings()
        return Linear(head.weight, head.bias, torch.float32)


def adapt(model: Any, processor: Any, *, tiling: bool) -> Answerer:
    if model.config.is_encoder_decoder:
        raise UnskewError("This is an encoder-decoder model, which is not supported. Use one such as SmolVLM or LLaVA.")
    conversation = Conversation(processor, model.config, tiling=tiling)
    if conversation.tiling and not tiling:
        _log.warning("This model's tiling cannot be turned off, so it stays on.")
    plain = PlainAnswerer(model, conversation)
    if is_like_llama(model.get_decoder()) and _starts_with_image(conversation):
        branching = BranchingAnswerer(model, conversation)
        # The tests hold this one family equal to upstream, which spares the default model the check's seconds.
        known = isinstance(branching.vision, SiglipVision) and model.config.text_config.model_type == "llama"
        if known or _agree(branching, plain):
            return branching
    _log.info("This model's questions cannot share one pass, so each is asked alone, in float32.")
    if hasattr(model.base_model, "get_image_features"):
        model.base_model.get_image_features = remembering_last(model.base_model.get_image_features)
    return plain


def _probe_image() -> Image:
    """It is not square, so that rows taken for columns would show."""
    return fixed_image().crop((0, 0, 256, 160))


def _starts_with_image(conversation: Conversation) -> bool:
    """Whether every prompt is one prefix, followed by tokens that the question alone gives."""
    prefixes = set()
    for text in (PROBE, _CHECKED):
        ids, after = conversation.inputs(_probe_image(), text)["input_ids"][0].tolist(), conversation.after_image(text)
        if not after or tuple(ids[-len(after) :]) != after:
            return False
        prefixes.add(tuple(ids[: -len(after)]))
    return len(prefixes) == 1


def _agree(branching: BranchingAnswerer, plain: PlainAnswerer) -> bool:
    """Whether a question that follows another in the tree gets the logits of the model's own forward pass."""
    image, questions = _probe_image(), [Question(PROBE, ()), Question(_CHECKED, ())]
    with torch.no_grad():
        wanted = plain.reader(torch.float32).logits(plain.prepare(image), plain.prompt(questions[1:]))[0]
        try:
            encoded = branching.encoder(torch.float32)(branching.prepare(image))
            found = branching.reader(torch.float32).logits(encoded, branching.prompt(questions))[1]
            return bool((found - wanted).abs().max() <= _SAME_LOGITS * wanted.std())
        except (AttributeError, LookupError, RuntimeError, TypeError, ValueError):  # its parts fit together otherwise
            return False
