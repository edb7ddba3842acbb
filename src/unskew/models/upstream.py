"""Any dual encoder, run through its own library's forward pass."""

import threading
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from functools import cached_property

import torch
import torch.nn.functional as F
from PIL.Image import Image
from torch import Tensor, nn

from unskew.models.base import Pixels, TunablePrompts, context_span, on_device, too_long
from unskew.models.circuit import IMAGE, TEXT, Chain
from unskew.models.hooks import HookedLayer, hooked_chain

_TEXT_BATCH = 32


@dataclass
class UpstreamEncoder:
    logit_scale: float
    device: torch.device
    prepare: Callable[[Image], Tensor]
    tokenize: Callable[[Sequence[str]], Tensor]
    image_forward: Callable[[Tensor], Tensor]
    text_forward: Callable[[Tensor], Tensor]
    token_embedding: nn.Module
    image_tower: nn.Module
    text_tower: nn.Module
    # Rust tokenizers change their own padding settings on each call, so threads must take turns.
    _tokenizing: threading.Lock = field(default_factory=threading.Lock)

    def image_encoder(self, dtype: torch.dtype) -> Callable[[Pixels], Tensor]:
        return lambda images: self._run(self.image_forward, dtype, on_device(images, self.device))

    def text_encoder(self, dtype: torch.dtype) -> Callable[[Sequence[str]], Tensor]:
        return lambda texts: self._encode_tokens(self._whole_tokens(texts), dtype)

    def tunable_prompts(self, opening: str, prompts: Sequence[str], dtype: torch.dtype) -> TunablePrompts:
        tokens = self._whole_tokens(prompts)
        empty, alone = (self.tokenize([text])[0].tolist() for text in ("", opening))
        span = context_span(empty, alone, tokens.tolist())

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
            self._whole_tokens, self._layers[TEXT], lambda tokens: self._run(self.text_forward, dtype, tokens)
        )

    def layout(self, texts: Sequence[str]) -> list[int]:
        padding = self.tokenize([""])[0, -1]
        return (self._whole_tokens(texts) != padding).sum(dim=1).tolist()

    @cached_property
    def _layers(self) -> dict[str, list[HookedLayer]]:
        return {IMAGE: HookedLayer.find(IMAGE, self.image_tower), TEXT: HookedLayer.find(TEXT, self.text_tower)}

    def _whole_tokens(self, texts: Sequence[str]) -> Tensor:
        with self._tokenizing:
            tokens, longer = self.tokenize(texts), self.tokenize([f"{text} a" for text in texts])
        # These tokenizers truncate silently. A text was cut if one more word changes nothing.
        if tokens.shape == longer.shape and (cut := (tokens == longer).all(dim=1)).any():
            raise too_long(texts[int(cut.int().argmax())], tokens.shape[1])
        return tokens

    def _encode_tokens(self, tokens: Tensor, dtype: torch.dtype) -> Tensor:
        return torch.cat([self._run(self.text_forward, dtype, batch) for batch in tokens.split(_TEXT_BATCH)])

    def _run(self, forward: Callable[[Tensor], Tensor], dtype: torch.dtype, batch: Tensor) -> Tensor:
        reduced = dtype != torch.float32
        with torch.autocast(self.device.type, dtype if reduced else None, enabled=reduced):
            embeddings = forward(batch.to(self.device))
        return F.normalize(embeddings.float(), dim=-1)
