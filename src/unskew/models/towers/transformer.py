"""The pre-norm transformer of the image and text towers. Only its matrix products run in reduced precision."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import Any, Literal, Self

import torch
import torch.nn.functional as F
from torch import Tensor

from unskew.models.circuit import NO_TAP, Layer, Stage, Tap
from unskew.models.towers.attention import attend
from unskew.models.towers.kernels import Linear
from unskew.models.weights import Weights

_QUICK_GELU_SLOPE = 1.702


@dataclass(frozen=True)
class TransformerShape:
    """The settings of a transformer that cannot be read from its weights."""

    heads: int
    activation: Literal["gelu", "gelu_tanh", "quick_gelu"]
    eps: float = 1e-5

    @classmethod
    def from_transformers(cls, config: Any) -> Self | None:
        """Read one tower's configuration. Returns None if the towers lack its activation."""
        activation: Any = {"gelu_pytorch_tanh": "gelu_tanh"}.get(config.hidden_act, config.hidden_act)
        known = activation in ("gelu", "gelu_tanh", "quick_gelu")
        return cls(config.num_attention_heads, activation, config.layer_norm_eps) if known else None


def layer_norm(weights: Weights, eps: float) -> Callable[[Tensor], Tensor]:
    scale = weights["weight"]
    return partial(F.layer_norm, normalized_shape=scale.shape, weight=scale, bias=weights["bias"], eps=eps)


class FeedForward:
    """The second half of a transformer layer: it adds an MLP's output to its input."""

    def __init__(self, weights: Weights, shape: TransformerShape, dtype: torch.dtype, linear: type[Linear]) -> None:
        mlp = weights / "mlp"
        self.norm, self.neurons = layer_norm(weights / "ln_2", shape.eps), mlp.shape("c_fc.weight")[0]
        if shape.activation == "quick_gelu":
            # QuickGELU(x) is swish(1.702 x) / 1.702. With the factors in the weights, it is one fused step.
            slope = _QUICK_GELU_SLOPE
            self.up = linear(mlp["c_fc.weight"], mlp["c_fc.bias"], dtype, "swish", scale=slope)
            self.down = linear(mlp["c_proj.weight"], mlp["c_proj.bias"] * slope, dtype, scale=1 / slope)
        else:
            self.up, self.down = linear.of(mlp / "c_fc", dtype, shape.activation), linear.of(mlp / "c_proj", dtype)

    def __call__(self, x: Tensor, tap: Tap) -> Tensor:
        if (neurons := tap.whole("neurons")) is None:
            neurons = tap("neurons", self.up(self.norm(x)))
        return x + self.down(neurons)


class Block:
    def __init__(self, weights: Weights, shape: TransformerShape, dtype: torch.dtype, linear: type[Linear]) -> None:
        self.heads, self.norm = shape.heads, layer_norm(weights / "ln_1", shape.eps)
        self.qkv = linear(weights["attn.in_proj_weight"], weights["attn.in_proj_bias"], dtype)
        self.out = linear.of(weights / "attn.out_proj", dtype)
        self.feed_forward = FeedForward(weights, shape, dtype, linear)

    def __call__(
        self, x: Tensor, tap: Tap = NO_TAP, mask: Tensor | None = None, keep: Callable[[Tensor], Tensor] | None = None
    ) -> Tensor:
        """`keep` selects the tokens whose output is needed. The others are dropped after the attention."""
        if (heads := tap.whole("heads")) is None:
            query, key, value = self.qkv(self.norm(x)).unflatten(-1, (3, self.heads, -1)).permute(2, 0, 3, 1, 4)
            heads = attend(query, key, value, tap, mask)
        if keep is not None:
            x, heads = keep(x), keep(heads)
        return self.feed_forward(x + self.out(heads), tap)

    def layer(self, component: str, index: int) -> Layer:
        return Layer(component, f"layer {index + 1}", self.heads, self.feed_forward.neurons)


def blocks(weights: Weights, shape: TransformerShape, dtype: torch.dtype, linear: type[Linear] = Linear) -> list[Block]:
    return [Block(block, shape, dtype, linear) for block in (weights / "transformer.resblocks").numbered()]


def block_stages(component: str, layers: list[Block], pooled: int | None = None) -> list[Stage]:
    """One stage for each block. If `pooled` is a position, the last stage gives that token alone."""
    runs = [partial(block) for block in layers]
    if pooled is not None:
        runs[-1] = partial(runs[-1], keep=lambda x: x[:, pooled])
    return [Stage((layers[index].layer(component, index),), run) for index, run in enumerate(runs)]
