"""The standard CLIP architectures, run on the tuned towers."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, Final, Self, cast

import torch
from torch import Tensor

from unskew.models import clip_inputs
from unskew.models.base import TunablePrompts, context_span, token_layout, too_long
from unskew.models.circuit import Chain
from unskew.models.clip_inputs import Preprocessing, Tokenize
from unskew.models.towers.text import CausalTextTower, TokenTrees
from unskew.models.towers.transformer import TransformerShape
from unskew.models.tuned import TunedEncoder
from unskew.models.weights import Weights, in_open_clip_names


@dataclass
class Clip(TunedEncoder):
    tokenize: Tokenize

    @classmethod
    def from_open_clip(cls, config: dict[str, Any], weights: Weights, package: Path) -> Self | None:
        """Returns None if the weights do not fit `config`, which leaves open_clip to convert, resize or refuse them."""
        model = config["model_cfg"]
        vision, text = model["vision_cfg"], model["text_cfg"]
        size, width, layers = vision.get("image_size", 224), vision.get("width", 768), vision.get("layers", 12)
        resnet = isinstance(layers, list)
        positions = "visual.attnpool.positional_embedding" if resnet else "visual.positional_embedding"
        grid = size // (32 if resnet else vision.get("patch_size", 16))
        width *= 32 if resnet else 1
        expected = {
            positions: (grid**2 + 1, width),
            "positional_embedding": (text.get("context_length", 77), text.get("width", 512)),
            "token_embedding.weight": (clip_inputs.VOCABULARY_SIZE, text.get("width", 512)),
        }
        if any(name not in weights or weights.shape(name) != shape for name, shape in expected.items()):
            return None
        if len(weights.tensors) - _batch_norm_counters(weights) != _tensor_count(layers, text.get("layers", 12)):
            return None
        activation: Final = "quick_gelu" if model.get("quick_gelu") else "gelu"
        return cls(
            weights,
            TransformerShape(width // vision.get("head_width", 64), activation),
            TransformerShape(text.get("heads", 8), activation),
            Preprocessing.from_open_clip(config.get("preprocess_cfg", {}), size),
            clip_inputs.open_clip_tokenizer(package),
        )

    @classmethod
    def from_transformers(cls, model: Any, processor: Any, device: torch.device) -> Self | None:
        """Returns None if the model has an activation that the towers lack."""
        vision, text = map(TransformerShape.from_transformers, (model.config.vision_config, model.config.text_config))
        if vision is None or text is None:
            return None
        return cls(
            in_open_clip_names(model.state_dict(), device),
            vision,
            text,
            Preprocessing.from_transformers(processor.image_processor),
            clip_inputs.transformers_tokenizer(processor.tokenizer),
        )

    def text_encoder(self, dtype: torch.dtype) -> Callable[[Sequence[str]], Tensor]:
        return self.text_chain(dtype, aligned=False)

    def text_chain(self, dtype: torch.dtype, *, aligned: bool = True) -> Chain:
        tower = self._text_tower(CausalTextTower, dtype)
        chain = tower.chain()

        def start(texts: Sequence[str]) -> Any:
            trees = TokenTrees.pack(self.whole_tokens(texts), self.weights.device, aligned=aligned)
            return chain.start(tower.embed(trees.tokens), trees)

        return replace(chain, start=start)

    def tunable_prompts(
        self, opening: str, prompts: Sequence[str], dtype: torch.dtype, *, ended: bool = True
    ) -> TunablePrompts:
        """Without `ended`, the embedding is the output at a prompt's last word and not at its end token."""
        tower = self._text_tower(CausalTextTower, dtype)
        tokens = [each if ended else each[:-1] for each in self.whole_tokens(prompts)]
        empty, alone = self.tokenize(["", opening])
        span = context_span(empty, alone, tokens)
        trees = TokenTrees.pack(tokens, self.weights.device)
        embedded, chain = tower.embed(trees.tokens), tower.chain()

        def encode(context: Tensor) -> Tensor:
            # Every tree begins with the tokens that all prompts share, in their order.
            swapped = embedded.clone()
            swapped[:, span] = context
            return cast(Tensor, chain(swapped, trees))

        return TunablePrompts(embedded[0, span].clone(), encode)

    def layout(self, texts: Sequence[str]) -> list[int]:
        return token_layout(self.whole_tokens(texts))

    def whole_tokens(self, texts: Sequence[str]) -> list[list[int]]:
        limit = self.weights.shape("positional_embedding")[0]
        sequences = self.tokenize(texts)
        for text, tokens in zip(texts, sequences, strict=True):
            if len(tokens) > limit:
                raise too_long(text, limit)
        return sequences


def _batch_norm_counters(weights: Weights) -> int:
    return sum(name.endswith("num_batches_tracked") for name in weights.tensors)


def _tensor_count(vision_layers: int | list[int], text_layers: int) -> int:
    """Count the tensors of a plain CLIP. Any more would belong to parts that the towers would silently skip."""
    block, conv_with_norm = 12, 5
    text = 6 + block * text_layers
    if isinstance(vision_layers, int):
        return text + 8 + block * vision_layers
    return text + 9 + conv_with_norm * (3 + 3 * sum(vision_layers) + len(vision_layers))
