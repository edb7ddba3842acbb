"""The vision transformers: CLIP's reads out a class token, and SigLIP's pools its tokens by attention."""

import torch
import torch.nn.functional as F
from torch import Tensor

from unskew.models.circuit import IMAGE, Layer, Stage, Tap
from unskew.models.towers.attention import attend_with_one_query
from unskew.models.towers.convolution import TokenLinear
from unskew.models.towers.kernels import Linear
from unskew.models.towers.transformer import FeedForward, TransformerShape, block_stages, blocks, layer_norm
from unskew.models.weights import Weights


class _PatchTransformer:
    def __init__(self, weights: Weights, shape: TransformerShape, dtype: torch.dtype) -> None:
        self.patch_size, self.positions = weights.shape("conv1.weight")[-1], weights["positional_embedding"]
        # Rounding the pixels would move an embedding more than all the later rounding together.
        self.patches = Linear.of(weights / "conv1", torch.float32)
        self.blocks = blocks(weights, shape, dtype, TokenLinear)
        self.norm_after = layer_norm(weights / "ln_post", shape.eps)

    def _patch_tokens(self, pixels: Tensor) -> Tensor:
        size = self.patch_size
        patches = pixels.unfold(2, size, size).unfold(3, size, size).permute(0, 2, 3, 1, 4, 5)
        return self.patches(patches.flatten(3).flatten(1, 2))


class VisionTransformer(_PatchTransformer):
    def __init__(self, weights: Weights, shape: TransformerShape, dtype: torch.dtype) -> None:
        super().__init__(weights, shape, dtype)
        self.class_token, self.norm_before = weights["class_embedding"], layer_norm(weights / "ln_pre", shape.eps)
        self.projection = Linear(weights["proj"].T, None, torch.float32)

    def embed(self, pixels: Tensor) -> Tensor:
        tokens = torch.cat([self.class_token.expand(len(pixels), 1, -1), self._patch_tokens(pixels)], dim=1)
        return self.norm_before(tokens + self.positions)

    def stages(self, *, all_tokens: bool = False) -> list[Stage]:
        """The last stage gives the class token alone, unless all tokens are asked for."""
        return block_stages(IMAGE, self.blocks, None if all_tokens else 0)

    def project(self, x: Tensor) -> Tensor:
        return self.projection(self.norm_after(x))


class PooledVisionTransformer(_PatchTransformer):
    """A learned query attends to all tokens, and an MLP follows. Both stay in float32."""

    def __init__(self, weights: Weights, shape: TransformerShape, dtype: torch.dtype) -> None:
        super().__init__(weights, shape, dtype)
        pool = weights / "attnpool"
        query, self.key, self.value = pool["attn.in_proj_weight"].chunk(3)
        query_bias, _, self.value_bias = pool["attn.in_proj_bias"].chunk(3)
        self.query = F.linear(pool["probe"], query, query_bias).view(shape.heads, -1)
        self.out = Linear.of(pool / "attn.out_proj", torch.float32)
        self.feed_forward = FeedForward(pool, shape, torch.float32, Linear)

    def embed(self, pixels: Tensor) -> Tensor:
        return self._patch_tokens(pixels) + self.positions

    def stages(self) -> list[Stage]:
        pool = Layer(IMAGE, "attention pool", len(self.query), self.feed_forward.neurons)
        return [*block_stages(IMAGE, self.blocks), Stage((pool,), self._pool)]

    def _pool(self, x: Tensor, tap: Tap) -> Tensor:
        query = self.query.expand(len(x), -1, -1)
        heads = attend_with_one_query(query, self.norm_after(x), self.key, self.value, self.value_bias, tap)
        return self.feed_forward(self.out(heads), tap)

    def project(self, x: Tensor) -> Tensor:
        return x
