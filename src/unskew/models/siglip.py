"""SigLIP and SigLIP 2 at a fixed resolution, run on the tuned towers."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import Any, Self, cast

import torch
import torch.nn.functional as F
from torch import Tensor, nn
from torch.utils.checkpoint import checkpoint

from unskew.models.base import TunablePrompts
from unskew.models.circuit import Chain
from unskew.models.clip_inputs import PaddedTokens, Preprocessing
from unskew.models.towers.text import BidirectionalTextTower
from unskew.models.towers.transformer import TransformerShape
from unskew.models.tuned import TunedEncoder
from unskew.models.weights import Weights

# On a CPU, about this many texts of 64 tokens keep their activations in its caches.
_TEXTS_AT_ONCE = {"cpu": 16, "accelerator": 128}
# A backward pass keeps tens of megabytes for each prompt. Past this many, each batch is computed again instead.
_MOST_PROMPTS_KEPT = 64


@dataclass
class Siglip(TunedEncoder):
    tokenize: PaddedTokens

    @classmethod
    def from_transformers(
        cls, config: Any, weights: Weights, preprocessing: Preprocessing, tokenize: PaddedTokens
    ) -> Self | None:
        """Returns None if the weights are not exactly what `config` describes, or the towers lack its activation."""
        vision, text = config.vision_config, config.text_config
        vision_shape, text_shape = map(TransformerShape.from_transformers, (vision, text))
        if not (
            vision_shape
            and text_shape
            and weights.tensors.keys() == _weight_names(vision.num_hidden_layers, text.num_hidden_layers)
            and weights.shape("visual.conv1.weight") == (vision.hidden_size, 3, vision.patch_size, vision.patch_size)
            and weights.shape("positional_embedding") == (text.max_position_embeddings, text.hidden_size)
        ):
            return None
        return cls(weights, vision_shape, text_shape, preprocessing, tokenize)

    @classmethod
    def from_open_clip(
        cls, model: Any, weights: Weights, preprocessing: Preprocessing, tokenize: PaddedTokens
    ) -> Self | None:
        """`model` is open_clip's own, around a timm ViT. Returns None if it has a part that the towers lack."""
        trunk, blocks = model.visual.trunk, model.text.transformer.resblocks
        vision = _shape_of(trunk, trunk.blocks[0].attn.num_heads, [p.mlp.act for p in (*trunk.blocks, trunk.attn_pool)])
        text = _shape_of(model.text, blocks[0].attn.num_heads, [block.mlp.gelu for block in blocks])
        if not (vision and text and weights.tensors.keys() == _weight_names(len(trunk.blocks), len(blocks))):
            return None
        return cls(weights, vision, text, preprocessing, tokenize)

    def text_encoder(self, dtype: torch.dtype) -> Callable[[Sequence[str]], Tensor]:
        tower = self._text_tower(BidirectionalTextTower, dtype)
        chain = tower.chain()
        return lambda texts: torch.cat([chain(tower.embed(batch)) for batch in self._batches(self.tokenize(texts))])

    def text_chain(self, dtype: torch.dtype) -> Chain:
        tower = self._text_tower(BidirectionalTextTower, dtype)
        chain, device = tower.chain(), self.weights.device
        return replace(chain, start=lambda texts: chain.start(tower.embed(self.tokenize(texts).to(device))))

    def tunable_prompts(self, opening: str, prompts: Sequence[str], dtype: torch.dtype) -> TunablePrompts:
        tower, tokens = self._text_tower(BidirectionalTextTower, dtype), self.tokenize(prompts)
        chain, span, batches = tower.chain(), self.tokenize.span_of(opening, tokens), self._batches(tokens)

        def encode_batch(batch: Tensor, context: Tensor) -> Any:
            embedded = tower.embed(batch)
            embedded[:, span] = context
            return chain(embedded)

        def encode(context: Tensor) -> Tensor:
            if context.requires_grad and len(prompts) > _MOST_PROMPTS_KEPT:
                return torch.cat([checkpoint(encode_batch, batch, context, use_reentrant=False) for batch in batches])
            return torch.cat([encode_batch(batch, context) for batch in batches])

        return TunablePrompts(tower.embed(batches[0][0, span]), encode)

    def layout(self, texts: Sequence[str]) -> list[int]:
        return self.tokenize.lengths(texts)

    def _batches(self, tokens: Tensor) -> Sequence[Tensor]:
        device = self.weights.device
        return torch.split(tokens.to(device), _TEXTS_AT_ONCE["cpu" if device.type == "cpu" else "accelerator"])


def _shape_of(tower: nn.Module, heads: int, activations: Sequence[nn.Module]) -> TransformerShape | None:
    """timm and open_clip have several classes for each activation, so it is recognised by its values."""
    x = torch.linspace(-3, 3, 7, device="cpu")
    epsilons = {module.eps for module in tower.modules() if isinstance(module, nn.LayerNorm)}
    for name, approximation in (("gelu", "none"), ("gelu_tanh", "tanh")):
        if len(epsilons) == 1 and all(each(x).equal(F.gelu(x, approximate=approximation)) for each in activations):
            return TransformerShape(heads, cast(Any, name), epsilons.pop())
    return None


def _weight_names(vision_layers: int, text_layers: int) -> set[str]:
    """The weights of a plain SigLIP. Any other would belong to a part that the towers would silently skip."""
    blocks = [f"visual.transformer.resblocks.{index}." for index in range(vision_layers)]
    blocks += [f"transformer.resblocks.{index}." for index in range(text_layers)]
    parts = "attn.in_proj_", "attn.out_proj.", "ln_2.", "mlp.c_fc.", "mlp.c_proj."
    modules = [block + part for block in (*blocks, "visual.attnpool.") for part in parts]
    modules += [f"{block}ln_1." for block in blocks]
    modules += ["visual.conv1.", "visual.ln_post.", "ln_final.", "text_projection."]
    return {module + name for module in modules for name in ("weight", "bias")} | {
        "visual.positional_embedding", "visual.attnpool.probe", "positional_embedding", "token_embedding.weight",
        "logit_scale", "logit_bias",
    }  # fmt: skip
