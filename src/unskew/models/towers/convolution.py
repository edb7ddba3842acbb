"""Convolutions whose weights never change, on channels-last input."""

import threading
import zlib
from collections.abc import Callable, Hashable
from functools import cached_property, lru_cache, partial

import torch
import torch.nn.functional as F
from torch import Tensor

from unskew.models.towers import onednn
from unskew.models.towers.kernels import Linear
from unskew.models.towers.onednn import Activation

_TYPICAL_TOKENS = 1024
_PRIME = 251


@lru_cache(maxsize=4096)
def _layout(kernel: torch.Size, dtype: torch.dtype, size: tuple[int, ...], threads: int) -> int:
    """Identify the weight layout that oneDNN wants for this input size, by hashing a test pattern in that layout."""
    pattern = torch.arange(_PRIME, dtype=dtype).repeat(kernel.numel() // _PRIME + 1)[: kernel.numel()]
    return zlib.crc32(onednn.packed_bytes(onednn.packed_convolution(pattern.view(kernel), 1, size)))


class _Packed:
    """A convolution that keeps its weights in each layout that its inputs need. A wrong one is up to 100× slower."""

    def __init__(self, plain: Callable[[], Tensor], stride: int, layout: Callable[[tuple[int, ...]], Hashable]) -> None:
        self._plain, self._stride, self._layout = plain, stride, layout
        self._weights: dict[Hashable, Tensor] = {}
        self._lock = threading.Lock()

    def fitting(self, size: tuple[int, ...]) -> Tensor:
        layout = self._layout(size)
        with self._lock:
            if layout not in self._weights:
                self._weights[layout] = onednn.packed_convolution(self._plain(), self._stride, size)
        return self._weights[layout]

    def __call__(self, x: Tensor, bias: Tensor | None, activation: Activation, add: Tensor | None = None) -> Tensor:
        return onednn.convolution(x, self.fitting(x.shape), bias, self._stride, activation, add)


class TokenLinear(Linear):
    """A linear layer as a 1 × 1 convolution, which some processors run a tenth faster. See benchmarks/operators.py."""

    @cached_property
    def _packed(self) -> _Packed:
        kernel = torch.Size((*self._original.shape, 1, 1))
        layout = partial(_layout, kernel, self._dtype)
        packed = _Packed(lambda: self._rounded().reshape(kernel), 1, lambda size: layout(size, torch.get_num_threads()))
        packed.fitting((1, kernel[1], 1, _TYPICAL_TOKENS))
        return packed

    def _on_packed(self, x: Tensor, activation: Activation) -> Tensor:
        row = x.contiguous().view(1, 1, -1, x.shape[-1]).permute(0, 3, 1, 2)
        y: Tensor = self._packed(row, self._bias, activation)
        return y.permute(0, 2, 3, 1).reshape(*x.shape[:-1], -1)


class Conv:
    """A square convolution that keeps the size at stride 1. Its first input decides how its weights are rounded."""

    def __init__(self, weight: Tensor, bias: Tensor, dtype: torch.dtype, stride: int = 1) -> None:
        self.weight, self.bias = weight.contiguous(memory_format=torch.channels_last), bias
        self._dtype, self._stride = dtype, stride
        self._packed = _Packed(lambda: self.weight, stride, lambda size: (size[2:], torch.get_num_threads()))

    def __call__(self, x: Tensor, *, relu: bool = True, add: Tensor | None = None) -> Tensor:
        """`add` is added before the ReLU, and may be overwritten."""
        x = x.to(self._dtype)
        if self.weight.dtype != self._dtype:
            self.weight, self.bias = _rounded_around(x, self.weight, self.bias)
        if onednn.is_usable(x.device, x.dtype) and not torch.is_grad_enabled():
            return self._packed(x, self.bias, "relu" if relu else "none", add)
        y = F.conv2d(x, self.weight, self.bias, self._stride, self.weight.shape[-1] // 2)
        y = y if add is None else y.add_(add)
        return y.relu_() if relu else y


def _rounded_around(typical: Tensor, weight: Tensor, bias: Tensor) -> tuple[Tensor, Tensor]:
    """Rounds so that each channel's mean output on a typical input stays as it was.

    Plain rounding shifts a channel by the same amount at every pixel, which no later sum averages away. In RN50 that
    is three quarters of the variance that bfloat16 adds.
    """
    dtype, mean = typical.dtype, typical.float().mean(dim=(0, 2, 3))
    wanted = bias + (weight - weight.to(dtype)).sum(dim=(2, 3)) @ mean
    # What the rounded bias cannot hold is spread over the weights, where it tips a few of them the other way.
    step = (wanted - wanted.to(dtype)) / (mean @ mean * weight[0, 0].numel()).clamp(min=1)
    return (weight + torch.outer(step, mean)[..., None, None]).to(dtype), wanted.to(dtype)
