"""The pre-norm transformer of both CLIP towers. Only its matrix products run in reduced precision."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial

import torch
import torch.nn.functional as F
from torch import Tensor

from unskew.models.circuit import NO_TAP, Layer, Tap
from unskew.models.towers.attention import attend
from unskew.models.towers.kernels import Linear
from unskew.models.weights import Weights

_QUICK_GELU_SLOPE = 1.702


@dataclass(frozen=True)
class TransformerShape:
    """What the weights do not reveal."""

    heads: int
    quick_gelu: bool
    eps: float = 1e-5


def layer_norm(weights: Weights, eps: float) -> Callable[[Tensor], Tensor]:
    scale = weights["weight"]
    return partial(F.layer_norm, normalized_shape=scale.shape, weight=scale, bias=weights["bias"], eps=eps)


class Block:
    def __init__(self, weights: Weights, shape: TransformerShape, dtype: torch.dtype, linear: type[Linear]) -> None:
        attention, mlp = weights / "attn", weights / "mlp"
        self.heads, self.neurons = shape.heads, mlp.shape("c_fc.weight")[0]
        self.norm1, self.norm2 = (
            layer_norm(weights / "ln_1", shape.eps),
            layer_norm(weights / "ln_2", shape.eps),
        )
        self.qkv = linear(attention["in_proj_weight"], attention["in_proj_bias"], dtype)
        self.out = linear.of(attention / "out_proj", dtype)
        if shape.quick_gelu:
            # QuickGELU(x) is swish(1.702 x) / 1.702. With the factors in the weights, it is one fused step.
            slope = _QUICK_GELU_SLOPE
            self.up = linear(mlp["c_fc.weight"], mlp["c_fc.bias"], dtype, "swish", scale=slope)
            self.down = linear(mlp["c_proj.weight"], mlp["c_proj.bias"] * slope, dtype, scale=1 / slope)
        else:
            self.up, self.down = linear.of(mlp / "c_fc", dtype, "gelu"), linear.of(mlp / "c_proj", dtype)

    def __call__(
        self, x: Tensor, tap: Tap = NO_TAP, mask: Tensor | None = None, keep: Callable[[Tensor], Tensor] | None = None
    ) -> Tensor:
        """`keep` picks the tokens whose output is wanted, which spares the others the rest of the block."""
        if (heads := tap.whole("heads")) is None:
            query, key, value = self.qkv(self.norm1(x)).unflatten(-1, (3, self.heads, -1)).permute(2, 0, 3, 1, 4)
            heads = attend(query, key, value, tap, mask)
        if keep is not None:
            x, heads = keep(x), keep(heads)
        x = x + self.out(heads)
        if (neurons := tap.whole("neurons")) is None:
            neurons = tap("neurons", self.up(self.norm2(x)))
        return x + self.down(neurons)

    def layer(self, component: str, index: int) -> Layer:
        return Layer(component, f"layer {index + 1}", self.heads, self.neurons)


def blocks(weights: Weights, shape: TransformerShape, dtype: torch.dtype, linear: type[Linear] = Linear) -> list[Block]:
    return [Block(block, shape, dtype, linear) for block in (weights / "transformer.resblocks").numbered()]
