"""The text transformers: CLIP's, which is causal, and SigLIP's, in which every token sees every other."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial
from typing import Self

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor

from unskew.models.base import shared_length
from unskew.models.circuit import TEXT, Chain, Stage, Tap
from unskew.models.towers.convolution import TokenLinear
from unskew.models.towers.kernels import Linear
from unskew.models.towers.transformer import TransformerShape, block_stages, blocks, layer_norm
from unskew.models.weights import Weights

# Attention within a tree is dense, so large trees waste it; small ones repeat their prefixes.
_TREE_SIZE = 128

_State = tuple[Tensor, Tensor, Tensor]


@dataclass(frozen=True)
class TokenTrees:
    """Texts merged into prefix trees. A token sees only its ancestors, as it would in its own text."""

    tokens: Tensor
    positions: Tensor
    mask: Tensor
    ends: Tensor
    """Each text's last token, as an index into the flattened trees."""

    @classmethod
    def pack(cls, sequences: Sequence[Sequence[int]], device: torch.device, *, aligned: bool = False) -> Self:
        """With `aligned`, only the prefix of all texts is merged, so that lists with equal token counts line up."""
        capacity = max(_TREE_SIZE, *map(len, sequences))
        most_shared = shared_length(sequences) if aligned else capacity
        trees: list[list[tuple[int, int, int]]] = [[]]  # each node is (token, position, parent)
        ends = np.empty((len(sequences), 2), dtype=np.int64)
        path: list[int] = []  # the nodes of the previous text
        # In sorted order, the previous text is the one that shares most.
        for index in sorted(range(len(sequences)), key=lambda index: [index] if aligned else list(sequences[index])):
            sequence, tree = sequences[index], trees[-1]
            shared = 0
            while shared < min(len(path), len(sequence), most_shared) and tree[path[shared]][0] == sequence[shared]:
                shared += 1
            if len(tree) + len(sequence) - shared > capacity:
                trees.append(tree := [])
                shared = 0
            del path[shared:]
            for position in range(shared, len(sequence)):
                tree.append((sequence[position], position, path[-1] if path else 0))
                path.append(len(tree) - 1)
            ends[index] = len(trees) - 1, path[-1]

        size = max(map(len, trees))
        nodes = np.array([tree + [(0, 0, 0)] * (size - len(tree)) for tree in trees])
        mask = np.tile(np.eye(size, dtype=bool), (len(trees), 1, 1))
        for node in range(1, size):
            mask[:, node] |= mask[np.arange(len(trees)), nodes[:, node, 2]]
        arrays = nodes[..., 0], nodes[..., 1], mask[:, None], ends[:, 0] * size + ends[:, 1]
        return cls(*(torch.from_numpy(array).to(device) for array in arrays))


class TextTower(ABC):
    _linear = Linear

    def __init__(self, weights: Weights, shape: TransformerShape, dtype: torch.dtype) -> None:
        self.dtype = dtype
        self.vocabulary, self.positions = weights["token_embedding.weight"], weights["positional_embedding"]
        self.blocks = blocks(weights, shape, dtype, self._linear)
        self.norm = layer_norm(weights / "ln_final", shape.eps)
        self.projection = (
            Linear(weights["text_projection"].T, None, torch.float32)
            if "text_projection" in weights
            else Linear.of(weights / "text_projection", torch.float32)
        )

    def embed(self, tokens: Tensor) -> Tensor:
        return F.embedding(tokens, self.vocabulary)

    def project(self, x: Tensor) -> Tensor:
        return F.normalize(self.projection(self.norm(x)), dim=-1)

    @abstractmethod
    def chain(self) -> Chain: ...


class BidirectionalTextTower(TextTower):
    """The padding attends and is attended to, so the only work to skip is the last layer's on all but one token."""

    _linear = TokenLinear

    def chain(self) -> Chain:
        """From the token embeddings of padded texts to each text's unit embedding, read at the last position."""
        return Chain(lambda embedded: embedded + self.positions, block_stages(TEXT, self.blocks, -1), self.project)


class CausalTextTower(TextTower):
    """Computes no padding, and a prefix that several texts share only once."""

    def chain(self) -> Chain:
        """From token embeddings and their trees to each text's unit embedding."""

        def start(embedded: Tensor, trees: TokenTrees) -> _State:
            return embedded + self.positions[trees.positions], trees.mask.to(self.dtype).log(), trees.ends

        def run(index: int, state: _State, tap: Tap) -> _State:
            x, mask, ends = state
            keep = (lambda x: x.flatten(0, 1)[ends]) if index == len(self.blocks) - 1 else None
            return self.blocks[index](x, tap, mask, keep), mask, ends

        stages = [Stage((block.layer(TEXT, index),), partial(run, index)) for index, block in enumerate(self.blocks)]
        return Chain(start, stages, lambda state: self.project(state[0]))
