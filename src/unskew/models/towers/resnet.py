"""CLIP's ResNet, with batch norm folded into the convolutions before any rounding."""

from functools import partial

import torch
import torch.nn.functional as F
from torch import Tensor

from unskew.models.circuit import IMAGE, NO_TAP, Layer, SiteKind, Stage, Tap
from unskew.models.towers.attention import attend_with_one_query
from unskew.models.towers.convolution import Conv
from unskew.models.towers.kernels import Linear
from unskew.models.towers.transformer import TransformerShape
from unskew.models.weights import Weights

_BATCH_NORM_EPS = 1e-5


def _folded(conv: Weights, norm: Weights, dtype: torch.dtype, stride: int = 1) -> Conv:
    scale = norm["weight"] * (norm["running_var"] + _BATCH_NORM_EPS).rsqrt()
    return Conv(conv["weight"] * scale.view(-1, 1, 1, 1), norm["bias"] - norm["running_mean"] * scale, dtype, stride)


class Bottleneck:
    def __init__(self, weights: Weights, dtype: torch.dtype, *, halves: bool) -> None:
        self.halves = halves
        self.convs = [_folded(weights / f"conv{i}", weights / f"bn{i}", dtype) for i in (1, 2, 3)]
        side = weights / "downsample"
        self.shortcut = _folded(side / 0, side / 1, dtype) if "0.weight" in side else None

    def __call__(self, x: Tensor, tap: Tap) -> Tensor:
        def skip() -> Tensor:
            smaller = F.avg_pool2d(x, 2) if self.halves else x
            return self.shortcut(smaller, relu=False) if self.shortcut else smaller

        def hidden() -> Tensor:
            y = _channels_last_tap(tap, "neurons", self.convs[1](self.convs[0](x)))
            return F.avg_pool2d(y, 2) if self.halves else y

        if tap.kind is None:
            # This overwrites x, which only an untapped run can afford: it keeps no state.
            return self.convs[2](hidden(), add=skip())
        whole = tap.whole("heads")
        if whole is not None:
            return (skip() + whole.permute(0, 3, 1, 2)).relu()
        return (skip() + _channels_last_tap(tap, "heads", self.convs[2](hidden(), relu=False))).relu()


def _channels_last_tap(tap: Tap, kind: SiteKind, x: Tensor) -> Tensor:
    return tap(kind, x.permute(0, 2, 3, 1)).permute(0, 3, 1, 2)


class AttentionPool:
    """Pools a feature map in float32, with its mean as the query."""

    def __init__(self, weights: Weights, heads: int) -> None:
        self.heads, self.positions = heads, weights["positional_embedding"]
        self.query, self.out = (Linear.of(weights / name, torch.float32) for name in ("q_proj", "c_proj"))
        self.key, self.value, self.bias = weights["k_proj.weight"], weights["v_proj.weight"], weights["v_proj.bias"]

    def __call__(self, features: Tensor, tap: Tap) -> Tensor:
        x = features.flatten(2).transpose(1, 2).float()
        x = torch.cat([x.mean(dim=1, keepdim=True), x], dim=1) + self.positions
        query = self.query(x[:, 0]).unflatten(1, (self.heads, -1))
        return self.out(attend_with_one_query(query, x, self.key, self.value, self.bias, tap))


def _photo_like_noise() -> Tensor:
    """Make seeded noise with a photo's spectrum. It calibrates the rounding of weights as well as real photos do."""
    noise = partial(torch.randn, generator=torch.Generator().manual_seed(0))
    octaves = [noise(1, 1, side, side) + 0.4 * noise(1, 3, side, side) for side in (3, 7, 14, 28, 56, 112)]
    return 0.45 * torch.cat([F.interpolate(octave, 224, mode="bilinear") for octave in octaves]).sum(0, keepdim=True)


class ResNet:
    def __init__(self, weights: Weights, shape: TransformerShape, dtype: torch.dtype) -> None:
        # The model is sensitive to less than one grey level, so pixels are not rounded.
        first = _folded(weights / "conv1", weights / "bn1", torch.float32, 2)
        self.stem = [first, *(_folded(weights / f"conv{i}", weights / f"bn{i}", dtype) for i in (2, 3))]
        self.blocks = [
            Bottleneck(block, dtype, halves=stage > 1 and index == 0)
            for stage in (1, 2, 3, 4)
            for index, block in enumerate((weights / f"layer{stage}").numbered())
        ]
        self.pool = AttentionPool(weights / "attnpool", shape.heads)
        if dtype != torch.float32:
            self._round_weights(weights.device)

    def _round_weights(self, device: torch.device) -> None:
        """Round each convolution's weights by running it once, on one thread so that the outcome is repeatable."""
        threads = torch.get_num_threads()
        torch.set_num_threads(1)
        try:
            with torch.enable_grad():  # the plain kernels, which lay out no weights for this one size
                x = self.embed(_photo_like_noise().to(device))
                for block in self.blocks:
                    x = block(x, NO_TAP)
        finally:
            torch.set_num_threads(threads)

    def embed(self, pixels: Tensor) -> Tensor:
        x = pixels.contiguous(memory_format=torch.channels_last)
        for conv in self.stem:
            x = conv(x)
        return F.avg_pool2d(x, 2)

    def stages(self) -> list[Stage]:
        convolutional = [
            Stage((Layer(IMAGE, f"block {index + 1}", 1, len(block.convs[1].bias), attends=False),), block)
            for index, block in enumerate(self.blocks)
        ]
        return [*convolutional, Stage((Layer(IMAGE, "attention pool", self.pool.heads),), self.pool)]

    def project(self, x: Tensor) -> Tensor:
        return x  # the pool has its own projection
