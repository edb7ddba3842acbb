"""CLIP's vision transformer."""

from functools import partial

import torch
from torch import Tensor

from unskew.models.circuit import IMAGE, Stage
from unskew.models.towers.convolution import TokenLinear
from unskew.models.towers.kernels import Linear
from unskew.models.towers.transformer import TransformerShape, blocks, layer_norm
from unskew.models.weights import Weights


class VisionTransformer:
    def __init__(self, weights: Weights, shape: TransformerShape, dtype: torch.dtype) -> None:
        self.patch_size = weights.shape("conv1.weight")[-1]
        # Rounding the pixels would move an embedding more than all the later rounding together.
        self.patches = Linear(weights["conv1.weight"].flatten(1), None, torch.float32)
        self.class_token, self.positions = weights["class_embedding"], weights["positional_embedding"]
        self.norm_before = layer_norm(weights / "ln_pre", shape.eps)
        self.blocks = blocks(weights, shape, dtype, TokenLinear)
        self.norm_after = layer_norm(weights / "ln_post", shape.eps)
        self.projection = Linear(weights["proj"].T, None, torch.float32)

    def embed(self, pixels: Tensor) -> Tensor:
        size = self.patch_size
        patches = pixels.unfold(2, size, size).unfold(3, size, size).permute(0, 2, 3, 1, 4, 5)
        tokens = self.patches(patches.flatten(3).flatten(1, 2))
        tokens = torch.cat([self.class_token.expand(len(tokens), 1, -1), tokens], dim=1)
        return self.norm_before(tokens + self.positions)

    def stages(self, *, all_tokens: bool = False) -> list[Stage]:
        """They end in the class token alone, unless all tokens are asked for."""
        runs = [partial(block) for block in self.blocks]
        if not all_tokens:
            runs[-1] = partial(runs[-1], keep=lambda x: x[:, 0])
        return [Stage((self.blocks[index].layer(IMAGE, index),), run) for index, run in enumerate(runs)]

    def project(self, x: Tensor) -> Tensor:
        return self.projection(self.norm_after(x))
