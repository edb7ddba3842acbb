"""Linear layers whose weights never change, with their activations fused in where oneDNN is usable."""

from functools import cached_property
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor

from unskew.models.towers import onednn
from unskew.models.towers.onednn import ACTIVATIONS, Activation
from unskew.models.weights import Weights

# float32 often serves only a few prompts or one image, for which laying out the weights would cost more than it saves.
_ROWS_WORTH_PACKING = 400


def product(left: Tensor, right: Tensor) -> Tensor:
    """Compute left · rightᵀ, for two matrices that both change from call to call."""
    if torch.is_grad_enabled() or not (onednn.is_usable(left.device, left.dtype) and left.is_contiguous()):
        return left @ right.T
    return onednn.linear(left, right.contiguous())


class Linear:
    """Computes activation(scale · (x Wᵀ + b)) in `dtype`. Gradients reach the input, and never the weights."""

    def __init__(
        self,
        weight: Tensor,
        bias: Tensor | None,
        dtype: torch.dtype,
        activation: Activation = "none",
        scale: float = 1,
    ) -> None:
        self._original, self._scale, self._dtype, self._activation = weight, scale, dtype, activation
        self._onednn = onednn.is_usable(weight.device, dtype)
        self._bias = None if bias is None else (bias * scale).to(dtype)
        if self._onednn and dtype != torch.float32:
            _ = self._packed  # now, while every core can help

    def _rounded(self) -> Tensor:
        return (self._original if self._scale == 1 else self._original * self._scale).to(self._dtype)

    @cached_property
    def _plain(self) -> Tensor:
        return self._rounded().contiguous()

    @cached_property
    def _packed(self) -> Any:
        return onednn.packed_linear(self._rounded())

    @classmethod
    def of(cls, weights: Weights, dtype: torch.dtype, activation: Activation = "none") -> "Linear":
        """Build the layer from a module's `weight` and `bias`. A convolution's kernel is flattened into rows."""
        return cls(weights["weight"].flatten(1), weights["bias"] if "bias" in weights else None, dtype, activation)

    def __call__(self, x: Tensor) -> Tensor:
        x = x.to(self._dtype)
        if not self._onednn:
            return ACTIVATIONS[self._activation](F.linear(x, self._plain, self._bias))
        # By the mode and not by the input, so that passes which are compared with each other round alike.
        if torch.is_grad_enabled():
            return ACTIVATIONS[self._activation](_InputGradient.apply(x, self))
        return self.fused(x, self._activation)

    def fused(self, x: Tensor, activation: Activation) -> Tensor:
        if self._dtype == torch.float32 and x.numel() < _ROWS_WORTH_PACKING * x.shape[-1]:
            return onednn.linear(x, self._plain, self._bias, activation)
        return self._on_packed(x, activation)

    def _on_packed(self, x: Tensor, activation: Activation) -> Tensor:
        return onednn.linear(x, self._packed, self._bias, activation)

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
