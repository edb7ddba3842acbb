"""The layers of a language model built like Llama, Mistral or Qwen. Only their matrix products are rounded."""

import re
from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor, nn

from unskew.models.towers.kernels import Linear

_PARTS = re.compile(
    r"embed_tokens\.weight|norm\.weight|layers\.\d+\.((input|post_attention)_layernorm\.weight"
    r"|self_attn\.([qkvo]_proj\.(weight|bias)|[qk]_norm\.weight)|mlp\.(gate|up|down)_proj\.(weight|bias))"
)
# With these, a position's rotation depends on the length of the whole text.
_ROTATIONS_THAT_GROW = ("dynamic", "longrope")

Rotation = tuple[Tensor, Tensor]
"""Cosines and sines, each positions × the width of a head."""


def is_like_llama(decoder: Any) -> bool:
    """Whether the decoder has only the parts that `DecoderLayer` runs, and treats long texts as it does short ones.

    Any other difference shows in a short text, where a check against the model's own forward pass finds it.
    """
    config = decoder.config
    windowed = "sliding_attention" if getattr(config, "sliding_window", None) else "full_attention"
    return (
        all(_PARTS.fullmatch(name) for name, _ in decoder.named_parameters())
        and getattr(config, "hidden_act", None) == "silu"
        and set(getattr(config, "layer_types", None) or [windowed]) == {"full_attention"}
        and getattr(getattr(decoder, "rotary_emb", None), "rope_type", "dynamic") not in _ROTATIONS_THAT_GROW
        and not (getattr(config, "rope_parameters", None) or {}).get("llama_4_scaling_beta")
    )


class DecoderLayer:
    """One layer in two halves, between which the caller attends as its positions require."""

    def __init__(self, layer: Any, dtype: torch.dtype) -> None:
        attention, mlp = layer.self_attn, layer.mlp
        self._norm, self._mlp_norm = layer.input_layernorm, layer.post_attention_layernorm
        self._head_norms = getattr(attention, "q_norm", nn.Identity()), getattr(attention, "k_norm", nn.Identity())
        projections = attention.q_proj, attention.k_proj, attention.v_proj
        self._head_counts = [each.out_features // attention.head_dim for each in projections]
        self.heads, self.neurons = self._head_counts[0], mlp.down_proj.in_features
        self.remembered: int = attention.k_proj.out_features + attention.v_proj.out_features
        """How many numbers each position leaves for later ones."""
        bias = None if attention.q_proj.bias is None else torch.cat([each.bias for each in projections])
        self._qkv = Linear(torch.cat([each.weight for each in projections]), bias, dtype)
        self._gate = Linear(mlp.gate_proj.weight, mlp.gate_proj.bias, dtype, "swish")
        self._out, self._up, self._down = (
            Linear(each.weight, each.bias, dtype) for each in (attention.o_proj, mlp.up_proj, mlp.down_proj)
        )

    def project(self, x: Tensor, rotation: Rotation) -> tuple[Tensor, Tensor, Tensor]:
        """From positions × width to the queries, keys and values, each heads × positions × width in float32."""
        heads = self._qkv(self._norm(x)).float().unflatten(-1, (sum(self._head_counts), -1)).transpose(0, 1)
        query, key, value = heads.split(self._head_counts)
        return _rotated(self._head_norms[0](query), rotation), _rotated(self._head_norms[1](key), rotation), value

    def finish(self, x: Tensor, heads: Tensor, tap: Callable[[Tensor], Tensor] | None = None) -> Tensor:
        """Add the heads' outputs and the MLP's to `x`. `tap` may replace the MLP's hidden activations."""
        x = x + self._out(heads)
        normed = self._mlp_norm(x)
        neurons = self._gate(normed) * self._up(normed)
        return x + self._down(neurons if tap is None else tap(neurons))


def _rotated(x: Tensor, rotation: Rotation) -> Tensor:
    first, second = x.chunk(2, dim=-1)
    return torch.addcmul(x * rotation[0], torch.cat([-second, first], dim=-1), rotation[1])
