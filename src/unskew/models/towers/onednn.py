"""torch's private oneDNN operators, which are used only after they have agreed with the public ones.

They fuse activations and lay out weights once, as torch.compile does but with no compile time, and avoid MKL, whose
float32 products run at under half the rate on AMD processors. benchmarks/operators.py times them.
"""

import ctypes
import warnings
from collections.abc import Callable, Iterator
from functools import cache, partial
from typing import Any, Literal, cast

import torch
import torch.nn.functional as F
from torch import Tensor

Activation = Literal["none", "relu", "gelu", "gelu_tanh", "swish"]
ACTIVATIONS: dict[Activation, Callable[[Tensor], Tensor]] = {
    "none": lambda x: x, "relu": F.relu, "gelu": F.gelu, "gelu_tanh": partial(F.gelu, approximate="tanh"),
    "swish": F.silu,
}  # fmt: skip
_TYPICAL_ROWS = 256
_ops = torch.ops.mkldnn


@cache
def is_usable(device: torch.device, dtype: torch.dtype) -> bool:
    """Whether this module's operators may be called. Where they may not, callers use the public ones."""
    on_x86 = device.type == "cpu" and torch.cpu.get_capabilities()["architecture"] == "x86_64"
    if not (on_x86 and torch.backends.mkldnn.is_available() and dtype in (torch.float32, torch.bfloat16)):
        return False
    try:
        if dtype == torch.bfloat16 and not _ops._is_mkldnn_bf16_supported():
            return False
        tolerance = 1e-4 if dtype == torch.float32 else 3e-2
        if all(ours.double().allclose(public, tolerance, tolerance) for ours, public in _probes(dtype)):
            return True
    except Exception:  # a private operator can be renamed, or change its arguments, in any release
        pass
    warnings.warn(
        f"The fast operators of torch {torch.__version__} do not work, so slower ones are used.", stacklevel=1
    )
    return False


def _probes(dtype: torch.dtype) -> Iterator[tuple[Tensor, Tensor]]:
    """Each operator's answer on a small input, with the public operator's in float64."""
    noise = partial(torch.randn, generator=torch.Generator().manual_seed(0), dtype=dtype, device="cpu")
    x, weight, bias = noise(8, 4), noise(4, 4), noise(4)
    yield linear(x, weight), x.double() @ weight.double().T
    for name, activate in ACTIVATIONS.items():
        yield linear(x, packed_linear(weight), bias, name), activate(x.double() @ weight.double().T + bias)
    x, weight, add = (noise(4, 3, 3, 4).permute(0, 3, 1, 2) for _ in range(3))
    packed, public = packed_convolution(weight, 1, x.shape), F.conv2d(x.double(), weight.double(), bias.double(), 1, 1)
    yield convolution(x, packed, bias, 1, "relu"), public.relu()
    yield convolution(x, packed, bias, 1, "relu", add.clone()), (public + add).relu()
    stored = torch.frombuffer(bytearray(packed_bytes(packed)), dtype=dtype)
    yield stored.max(), weight.max().double()


def _post_op(activation: Activation) -> tuple[object, ...]:
    return activation.removesuffix("_tanh"), [], {"gelu": "none", "gelu_tanh": "tanh"}.get(activation, "")


def _geometry(weight: Tensor, stride: int) -> tuple[Any, ...]:
    return [weight.shape[-1] // 2] * 2, [stride] * 2, [1, 1], 1


def packed_linear(weight: Tensor) -> Tensor:
    return cast(Tensor, _ops._reorder_linear_weight(weight.contiguous(), _TYPICAL_ROWS))


def linear(x: Tensor, weight: Tensor, bias: Tensor | None = None, activation: Activation = "none") -> Tensor:
    return cast(Tensor, _ops._linear_pointwise(x, weight, bias, *_post_op(activation)))


def packed_convolution(weight: Tensor, stride: int, input_size: tuple[int, ...]) -> Tensor:
    plain = weight.contiguous(memory_format=torch.channels_last)
    return cast(Tensor, _ops._reorder_convolution_weight(plain, *_geometry(weight, stride), input_size))


def packed_bytes(weight: Tensor) -> bytes:
    return ctypes.string_at(_ops.data_ptr(weight), _ops._nbytes(weight))


def convolution(
    x: Tensor, weight: Tensor, bias: Tensor | None, stride: int, activation: Activation, add: Tensor | None = None
) -> Tensor:
    """`add` is added before the activation, and is overwritten."""
    operands, after = (x, weight, bias, *_geometry(weight, stride)), _post_op(activation)
    if add is None:
        return cast(Tensor, _ops._convolution_pointwise(*operands, *after))
    return cast(Tensor, _ops._convolution_pointwise_.binary(add, *operands, "add", 1.0, *after))
