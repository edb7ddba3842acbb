"""Frozen linear layers with their activations fused in.

On x86 they call oneDNN with weights laid out once, as torch.compile's frozen graphs do but with no
compile time. That also avoids MKL, whose float32 products run at under half the rate on AMD processors.
"""

import platform
from collections.abc import Callable
from functools import cache, cached_property, partial
from typing import Any, Literal, cast

import torch
import torch.nn.functional as F
from torch import Tensor

from unskew.models.weights import Weights

Activation = Literal["none", "relu", "gelu", "gelu_tanh", "swish"]

_TYPICAL_ROWS = 256
_ACTIVATIONS: dict[str, Callable[[Tensor], Tensor]] = {
    "none": lambda x: x,
    "relu": F.relu,
    "gelu": F.gelu,
    "gelu_tanh": partial(F.gelu, approximate="tanh"),
    "swish": F.silu,
}
_X86 = platform.machine().lower() in ("x86_64", "amd64")


@cache
def uses_onednn(device: torch.device, dtype: torch.dtype) -> bool:
    if not (device.type == "cpu" and _X86 and torch.backends.mkldnn.is_available()):
        return False
    return dtype == torch.float32 or (dtype == torch.bfloat16 and torch.ops.mkldnn._is_mkldnn_bf16_supported())


def post_op(activation: Activation) -> tuple[object, ...]:
    return activation.removesuffix("_tanh"), [], {"gelu": "none", "gelu_tanh": "tanh"}.get(activation, "")


def product(left: Tensor, right: Tensor) -> Tensor:
    """left · rightᵀ, for two matrices that both change from call to call."""
    if torch.is_grad_enabled() or not (uses_onednn(left.device, left.dtype) and left.is_contiguous()):
        return left @ right.T
    return cast(Tensor, torch.ops.mkldnn._linear_pointwise(left, right.contiguous(), None, "none", [], ""))


class Linear:
    """activation(scale · (x Wᵀ + b))"""

    def __init__(
        self,
        weight: Tensor,
        bias: Tensor | None,
        dtype: torch.dtype,
        activation: Activation = "none",
        scale: float = 1,
    ) -> None:
        self._original, self._scale, self._dtype, self._activation = weight, scale, dtype, activation
        self._onednn = uses_onednn(weight.device, dtype)
        self._bias = None if bias is None else (bias * scale).to(dtype)
        self._weight = self._packed() if self._onednn else self._rounded()

    def _rounded(self) -> Tensor:
        return (self._original if self._scale == 1 else self._original * self._scale).to(self._dtype)

    def _packed(self) -> Any:
        return torch.ops.mkldnn._reorder_linear_weight(self._rounded().contiguous(), _TYPICAL_ROWS)

    @classmethod
    def of(cls, weights: Weights, dtype: torch.dtype, activation: Activation = "none") -> "Linear":
        """From a module's `weight` and `bias`. A 1 × 1 convolution counts, on channels-last input."""
        return cls(weights["weight"].flatten(1), weights["bias"] if "bias" in weights else None, dtype, activation)

    def __call__(self, x: Tensor) -> Tensor:
        x = x.to(self._dtype)
        if not self._onednn:
            return _ACTIVATIONS[self._activation](F.linear(x, self._weight, self._bias))
        # By the mode and not by the input, so that passes which are compared with each other round alike.
        if torch.is_grad_enabled():
            return _ACTIVATIONS[self._activation](_InputGradient.apply(x, self))
        return self.fused(x, self._activation)

    def fused(self, x: Tensor, activation: Activation) -> Tensor:
        return cast(Tensor, torch.ops.mkldnn._linear_pointwise(x, self._weight, self._bias, *post_op(activation)))

    @cached_property
    def transposed(self) -> "Linear":
        return Linear(self._original.T, None, self._dtype, scale=self._scale)


class _InputGradient(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, x: Tensor, layer: Linear) -> Tensor:
        ctx.layer = layer
        return layer.fused(x, "none")

    @staticmethod
    def backward(ctx: Any, *gradients: Tensor) -> tuple[Tensor, None]:
        return ctx.layer.transposed(gradients[0].contiguous()), None
