"""From the processor's output for an image to the tokens that the language model gets."""

from collections.abc import Callable
from contextlib import nullcontext
from contextvars import ContextVar
from dataclasses import replace
from functools import cached_property
from typing import Any

import torch
from torch import Tensor

from unskew.errors import UnskewError
from unskew.models.answerers.base import Encoded
from unskew.models.answerers.conversation import PROBE, Conversation
from unskew.models.circuit import IMAGE, Chain, Stage
from unskew.models.hooks import HookedLayer, hooked_chain
from unskew.models.towers.convolution import TokenLinear
from unskew.models.towers.transformer import TransformerShape, block_stages, blocks
from unskew.models.weights import in_open_clip_names

Inputs = dict[str, Any]
# The hooks stay in place and threads share the model. This is set only in a pass that is to stop early.
_given: ContextVar[dict[str, Any] | None] = ContextVar("given", default=None)


class _ReachedLanguageModel(Exception):
    """Ends a forward pass early. Its arguments are the embedded prompt and the positions."""


def _note(_: object, __: object, named: dict[str, Any]) -> None:
    if (given := _given.get()) is not None:
        given |= named


def _stop(_: object, arguments: tuple[Any, ...], named: dict[str, Any]) -> None:
    if _given.get() is not None:
        raise _ReachedLanguageModel(*arguments, *named.values())


class Vision:
    """Runs the model's own forward pass as far as its rotary positions, so any tower and any positions will do."""

    def __init__(self, model: Any, conversation: Conversation) -> None:
        self._model, self._conversation = model, conversation
        self._question = conversation.after_image(PROBE)
        model.get_decoder().register_forward_pre_hook(_note, with_kwargs=True)
        model.get_decoder().rotary_emb.register_forward_pre_hook(_stop, with_kwargs=True)

    def encoder(self, dtype: torch.dtype) -> Callable[[Inputs], Encoded]:
        return lambda inputs: as_arrays(self._through_upstream(inputs, dtype))

    def chain(self, dtype: torch.dtype) -> Chain:
        """Starts from a list of one image's inputs, and gives the arrays of an `Encoded` as tensors."""
        return hooked_chain(lambda images: images[0], self._hooked, lambda x: self._through_upstream(x, dtype))

    @cached_property
    def _hooked(self) -> list[HookedLayer]:
        return HookedLayer.find(IMAGE, self._model.get_encoder(modality="image"))

    def _through_upstream(self, inputs: Inputs, dtype: torch.dtype) -> dict[str, Tensor]:
        device, given = self._model.device, dict[str, Any]()
        before = _given.set(given)
        try:
            with nullcontext() if dtype == torch.float32 else torch.autocast(device.type, dtype):
                self._model(**on_device(inputs, device), use_cache=False)
        except _ReachedLanguageModel as reached:
            embedded, positions = reached.args
        finally:
            _given.reset(before)
        is_image = inputs["input_ids"][0] == self._conversation.image_token
        placed = self._placed(embedded[0, is_image].float(), inputs["input_ids"][0], positions)
        later = given.get("deepstack_visual_embeds")
        return placed | ({"later": torch.stack(list(later)).float()} if later else {})

    def _placed(self, tokens: Tensor, ids: Tensor, positions: Tensor) -> dict[str, Tensor]:
        """`positions` has one more than `ids`: that of the question's first token."""
        end = len(ids) - len(self._question)
        if tuple(ids[end:].tolist()) != self._question:
            raise UnskewError("The model's processor changes the question to suit an image, which is not supported.")
        return {"tokens": tokens, "ids": ids[:end], "positions": positions[..., : end + 1]}


class SiglipVision(Vision):
    """Idefics3 and SmolVLM, whose vision encoder is a SigLIP that the tuned towers run."""

    MODEL_TYPES = ("idefics3", "smolvlm")

    def __init__(self, model: Any, conversation: Conversation, shape: TransformerShape) -> None:
        super().__init__(model, conversation)
        self._tower, self._shape = model.model.vision_model, shape
        self._stages: dict[torch.dtype, list[Stage]] = {}

    def encoder(self, dtype: torch.dtype) -> Callable[[Inputs], Encoded]:
        whole = self.chain(dtype)
        tower = replace(whole, start=lambda tiles: (tiles, None), finish=lambda state: state[0])

        def encode(inputs: Inputs) -> Encoded:
            tiles, ids = whole.start([inputs])
            # On a CPU one tile's activations stay in its caches, and those of 17 do not.
            some = tiles.split(1 if tiles.device.type == "cpu" else len(tiles))
            return as_arrays(whole.finish((torch.cat([tower(each) for each in some]), ids)))

        return encode

    def chain(self, dtype: torch.dtype) -> Chain:
        if dtype not in self._stages:
            weights = in_open_clip_names(self._tower.state_dict(), self._model.device)
            self._stages[dtype] = block_stages(IMAGE, blocks(weights, self._shape, dtype, TokenLinear))
        return Chain(self._embed, [stage.carrying() for stage in self._stages[dtype]], self._connect)

    def _embed(self, images: list[Inputs]) -> tuple[Tensor, Tensor]:
        # One image's tiles have one size, so none is padded.
        pixels = images[0]["pixel_values"][0].to(self._model.device, torch.float32)
        grid = [side // self._tower.patch_size for side in pixels.shape[-2:]]
        patches = pixels.new_ones(len(pixels), *grid, dtype=torch.bool)
        return self._tower.embeddings(pixels, patches).contiguous(), images[0]["input_ids"][0]

    def _connect(self, state: tuple[Tensor, Tensor]) -> dict[str, Tensor]:
        patches, ids = state
        tokens = self._model.model.connector(self._tower.post_layernorm(patches))
        return self._placed(tokens.flatten(0, 1), ids, torch.arange(len(ids))[None])


def vision_of(model: Any, conversation: Conversation) -> Vision:
    if model.config.model_type in SiglipVision.MODEL_TYPES and (
        shape := TransformerShape.from_transformers(model.config.vision_config)
    ):
        return SiglipVision(model, conversation, shape)
    return Vision(model, conversation)


def on_device(inputs: Inputs, device: torch.device) -> Inputs:
    return {name: value.to(device) if isinstance(value, Tensor) else value for name, value in inputs.items()}


def as_arrays(tensors: dict[str, Tensor]) -> Encoded:
    return {name: tensor.detach().contiguous().cpu().numpy() for name, tensor in tensors.items()}
