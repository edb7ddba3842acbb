"""Any dual encoder, run through its own library's forward pass."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cached_property

import torch
import torch.nn.functional as F
from PIL.Image import Image
from torch import Tensor, nn

from unskew.models.base import Pixels, TunablePrompts, on_device
from unskew.models.circuit import IMAGE, TEXT, Chain
from unskew.models.clip_inputs import PaddedTokens
from unskew.models.hooks import HookedLayer, hooked_chain

_TEXT_BATCH = 32


@dataclass
class UpstreamEncoder:
    logit_scale: float
    device: torch.device
    prepare: Callable[[Image], Tensor]
    tokenize: PaddedTokens
    image_forward: Callable[[Tensor], Tensor]
    text_forward: Callable[[Tensor], Tensor]
    token_embedding: nn.Module
    image_tower: nn.Module
    text_tower: nn.Module

    def image_encoder(self, dtype: torch.dtype) -> Callable[[Pixels], Tensor]:
        return lambda images: self._run(self.image_forward, dtype, on_device(images, self.device))

    def text_encoder(self, dtype: torch.dtype) -> Callable[[Sequence[str]], Tensor]:
        return lambda texts: self._encode_tokens(self.tokenize(texts), dtype)

    def tunable_prompts(self, opening: str, prompts: Sequence[str], dtype: torch.dtype) -> TunablePrompts:
        tokens = self.tokenize(prompts)
        span = self.tokenize.span_of(opening, tokens)

        def encode(context: Tensor) -> Tensor:
            def swap(_module: nn.Module, _inputs: object, embedded: Tensor) -> Tensor:
                embedded = embedded.clone()
                embedded[:, span] = context
                return embedded

            with self.token_embedding.register_forward_hook(swap):
                return self._encode_tokens(tokens, dtype)

        return TunablePrompts(self.token_embedding(tokens[:1].to(self.device))[0, span], encode)

    def image_chain(self, dtype: torch.dtype) -> Chain:
        return hooked_chain(lambda images: images, self._layers[IMAGE], self.image_encoder(dtype))

    def text_chain(self, dtype: torch.dtype) -> Chain:
        return hooked_chain(
            self.tokenize, self._layers[TEXT], lambda tokens: self._run(self.text_forward, dtype, tokens)
        )

    def layout(self, texts: Sequence[str]) -> list[int]:
        return self.tokenize.lengths(texts)

    @cached_property
    def _layers(self) -> dict[str, list[HookedLayer]]:
        return {IMAGE: HookedLayer.find(IMAGE, self.image_tower), TEXT: HookedLayer.find(TEXT, self.text_tower)}

    def _encode_tokens(self, tokens: Tensor, dtype: torch.dtype) -> Tensor:
        return torch.cat([self._run(self.text_forward, dtype, batch) for batch in tokens.split(_TEXT_BATCH)])

    def _run(self, forward: Callable[[Tensor], Tensor], dtype: torch.dtype, batch: Tensor) -> Tensor:
        reduced = dtype != torch.float32
        with torch.autocast(self.device.type, dtype if reduced else None, enabled=reduced):
            embeddings = forward(batch.to(self.device))
        return F.normalize(embeddings.float(), dim=-1)
