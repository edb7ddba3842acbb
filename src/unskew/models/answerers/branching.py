"""Running all of an image's questions in one pass, as branches of the prefix that ends with the image."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor

from unskew.models.answerers.base import Change, Encoded, Prompt, Site
from unskew.models.answerers.conversation import Conversation
from unskew.models.answerers.decoder import DecoderLayer, Rotation
from unskew.models.answerers.reading import Asked, LanguageModel, changed
from unskew.models.circuit import CONNECTOR, LANGUAGE_IMAGE, LANGUAGE_TEXT, NO_TAP, Chain, Layer, Stage, Tap
from unskew.models.towers.attention import attend
from unskew.models.towers.kernels import Linear

_NODES_A_BLOCK = 64
# How many numbers of keys and values may be held for captions that are written together: a gigabyte.
_MOST_REMEMBERED = 250_000_000

_Remembered = list[tuple[Tensor, Tensor]]
"""Each layer's keys and values."""
_Block = tuple[slice, Tensor, Tensor]
"""The positions of some of the tree's nodes, those of their keys, and what to add to their attention logits."""


@dataclass(frozen=True)
class _State:
    x: Tensor
    """The residual stream: the prefix's positions, and then the tree's nodes."""
    later: Tensor
    """What Qwen3-VL's connector adds to the image's positions after each of the first layers. Other models add none."""
    prefix: int
    prompt: Asked
    rows: dict[str, Tensor]
    """The positions of each kind of site."""
    rotation: Rotation
    blocks: list[_Block]


class BranchingModel(LanguageModel):
    shares = True

    def __init__(self, model: Any, conversation: Conversation, dtype: torch.dtype, head: Linear) -> None:
        super().__init__(model, conversation)
        self._layers, self._head = [DecoderLayer(layer, dtype) for layer in self._decoder.layers], head

    def logits(self, image: Encoded, prompt: Asked, changes: Sequence[Change] = ()) -> Tensor:
        return self._logits(self._answering(self._start(image, prompt), changes))

    def activations(
        self, image: Encoded, prompt: Prompt, sites: Sequence[Site], changes: Sequence[Change] = ()
    ) -> list[Tensor]:
        assert isinstance(prompt, Asked)
        self._require_layers([*changes, *((site, torch.clone) for site in sites)])
        state, found = self._start(image, prompt), dict[Site, Tensor]()
        rows = state.rows | {"answer": state.prefix + self._indices(prompt.ends)}
        for index in range(max(site.layer for site in sites) + 1):
            state = self._changed(self._step(index - 1, state) if index else state, changes, index)
            found |= {site: state.x[rows[site.positions]] for site in sites if site.layer == index}
        return [found[site] for site in sites]

    def captions(
        self, images: Sequence[Encoded], request: str, most_tokens: int, changes: Sequence[Change] = ()
    ) -> list[str]:
        prompt = Asked(self._conversation, [request], [[]], shares=True)
        positions = max(len(image["ids"]) for image in images) + len(prompt.tokens) + most_tokens
        size = max(1, _MOST_REMEMBERED // (positions * sum(layer.remembered for layer in self._layers)))
        groups = (images[start : start + size] for start in range(0, len(images), size))
        return [caption for some in groups for caption in self._written(some, prompt, most_tokens, changes)]

    def _written(
        self, images: Sequence[Encoded], prompt: Asked, most_tokens: int, changes: Sequence[Change]
    ) -> list[str]:
        """Each image's prompt is run alone. The replies are then written together, since a step reads every weight."""
        pasts: list[_Remembered] = [[] for _ in images]
        starts = zip(images, pasts, strict=True)
        x = torch.cat([self._answering(self._start(image, prompt), changes, past) for image, past in starts])
        lengths = self._indices([past[0][0].shape[1] for past in pasts])
        room, everyone = int(lengths.max()) + most_tokens, self._indices(range(len(images)))
        stores = [
            [torch.stack([F.pad(past[layer][part], (0, 0, 0, room - past[layer][part].shape[1])) for past in pasts])
             for part in (0, 1)]
            for layer in range(self.depth)
        ]  # fmt: skip
        del pasts
        firsts = [torch.as_tensor(image["positions"][..., -1:], device=self.device) for image in images]
        positions, rows = torch.cat(firsts, dim=-1) + len(prompt.tokens), {"text": everyone, "answer": everyone}
        replies: list[list[int]] = [[] for _ in images]
        writing = set(range(len(images)))
        for step in range(most_tokens):
            tokens = self._logits(x).argmax(dim=-1)
            writing = {at for at in writing if int(tokens[at]) not in self._ends}
            for at in writing:
                replies[at].append(int(tokens[at]))
            if not writing or step == most_tokens - 1:
                break
            x, rotation = self._decoder.embed_tokens(tokens), self._rotation(positions + step)
            seen = (torch.arange(room, device=self.device) <= lengths[:, None] + step)[:, None, None]
            for index, (layer, (keys, values)) in enumerate(zip(self._layers, stores, strict=True)):
                x = changed(x, changes, index, rows)
                query, key, value = (part.transpose(0, 1) for part in layer.project(x, rotation))
                keys[everyone, :, lengths + step], values[everyone, :, lengths + step] = key, value
                # The heads that share keys stand where a longer text's positions would.
                heads = F.scaled_dot_product_attention(query.unflatten(1, (keys.shape[1], -1)), keys, values, seen)
                x = layer.finish(x, heads.flatten(1))
            x = changed(x, changes, self.depth, rows)
        return [self._conversation.text(reply) for reply in replies]

    def chain(self, changes: Sequence[Change]) -> Chain:
        """The joint chain of the model's circuit."""
        self._require_layers(changes)

        def connector(state: _State, tap: Tap) -> _State:
            outputs = tap("heads", torch.cat([state.x[state.rows["image"]][None], state.later]))
            return replace(state, x=state.x.index_copy(0, state.rows["image"], outputs[0]), later=outputs[1:])

        def run(index: int, state: _State, on_image: Tap, on_text: Tap) -> _State:
            return self._step(index, self._changed(state, changes, index), on_image, on_text)

        def finish(state: _State) -> Tensor:
            x = self._changed(state, changes, self.depth).x
            return state.prompt.option_log_probs(self._logits(x[state.rows["answer"]]))

        stages = [Stage((Layer(CONNECTOR, "connector", 1, attends=False),), connector)]
        for index, layer in enumerate(self._layers):
            names = LANGUAGE_IMAGE, LANGUAGE_TEXT
            sites = tuple(Layer(name, f"layer {index + 1}", layer.heads, layer.neurons) for name in names)
            stages.append(Stage(sites, partial(run, index)))
        return Chain(self._start, stages, finish)

    def _start(self, image: Mapping[str, Any], prompt: Asked) -> _State:
        tokens, ids, positions = (torch.as_tensor(image[n], device=self.device) for n in ("tokens", "ids", "positions"))
        assert self._conversation.image_token is not None
        prefix, is_image = len(ids), ids == self._conversation.image_token
        rows = {
            "image": is_image.nonzero()[:, 0],
            "text": prefix + self._indices(range(len(prompt.tokens))),
            "answer": prefix + self._indices(prompt.answering),
        }
        # Some models' image token lies past the end of their table of embeddings.
        x = self._decoder.embed_tokens(torch.cat([ids.masked_fill(is_image, 0), self._indices(prompt.tokens)]))
        positions = torch.cat([positions[..., :-1], positions[..., -1:] + self._indices(prompt.depths)], dim=-1)
        x, blocks = x.index_copy(0, rows["image"], tokens), self._blocks(prefix, prompt, _NODES_A_BLOCK)
        later = torch.as_tensor(image.get("later", tokens[None][:0]), device=self.device)
        return _State(x, later, prefix, prompt, rows, self._rotation(positions), blocks)

    def _blocks(self, prefix: int, prompt: Asked, size: int) -> list[_Block]:
        if size not in prompt.memo:
            prompt.memo[size] = list(prompt.blocks(size))
        blocks = []
        for nodes, seen, sees in prompt.memo[size]:
            keys = torch.cat([self._indices(range(prefix)), prefix + self._indices(seen)])
            mask = F.pad(sees.to(self.device).float().log(), (prefix, 0))
            blocks.append((slice(prefix + nodes.start, prefix + nodes.stop), keys, mask))
        return blocks

    def _answering(self, state: _State, changes: Sequence[Change], past: _Remembered | None = None) -> Tensor:
        """Run every layer, and return the residual stream at the answering nodes. `past` is filled, if given."""
        self._require_layers(changes)
        for index in range(self.depth - 1):
            state = self._step(index, self._changed(state, changes, index), past=past)
        state, rows = self._changed(state, changes, self.depth - 1), state.rows["answer"]
        heads = self._attend(self._layers[-1], state, NO_TAP, NO_TAP, past)
        everyone = self._indices(range(len(rows)))
        x = self._layers[-1].finish(state.x[rows], heads[rows])
        return changed(x, changes, self.depth, {"text": everyone, "answer": everyone})

    def _step(
        self, index: int, state: _State, on_image: Tap = NO_TAP, on_text: Tap = NO_TAP, past: _Remembered | None = None
    ) -> _State:
        layer, tap = self._layers[index], None
        if on_image.kind or on_text.kind:
            tap = partial(_tap_neurons, state.prefix, on_image, on_text)
        x = layer.finish(state.x, self._attend(layer, state, on_image, on_text, past), tap)
        if index < len(state.later):
            x = x.index_add(0, state.rows["image"], state.later[index])
        return replace(state, x=x)

    def _attend(
        self, layer: DecoderLayer, state: _State, on_image: Tap, on_text: Tap, past: _Remembered | None
    ) -> Tensor:
        query, key, value = layer.project(state.x, state.rotation)
        if past is not None:
            past.append((key, value))
        key, value = (part.repeat_interleave(len(query) // len(key), dim=0) for part in (key, value))

        def heads_of(block: _Block, tap: Tap) -> Tensor:
            queries, keys, mask = block
            return attend(query[None, :, queries], key[None, :, keys], value[None, :, keys], tap, mask)

        parts = [_attend_to_prefix(state.prefix, query, key, value, on_image)]
        if on_text.kind == "weights":  # a tap takes all the weights at once
            parts.append(heads_of(self._blocks(state.prefix, state.prompt, len(state.prompt.tokens))[0], on_text))
        elif state.blocks:
            parts.append(on_text("heads", torch.cat([heads_of(block, NO_TAP) for block in state.blocks], dim=1)))
        return torch.cat(parts, dim=1)[0]

    def _changed(self, state: _State, changes: Sequence[Change], layer: int) -> _State:
        return replace(state, x=changed(state.x, changes, layer, state.rows))

    def _logits(self, x: Tensor) -> Tensor:
        return self._head(self._decoder.norm(x))

    def _rotation(self, positions: Tensor) -> Rotation:
        rotate: Callable[..., Rotation] = self._decoder.rotary_emb
        cosines, sines = rotate(torch.zeros((), device=self.device), positions)
        return cosines[0], sines[0]

    def _indices(self, numbers: Sequence[int]) -> Tensor:
        return torch.tensor(numbers, dtype=torch.int64, device=self.device)


def _attend_to_prefix(length: int, query: Tensor, key: Tensor, value: Tensor, tap: Tap) -> Tensor:
    """An image can take 16,000 positions, so the causal mask is written out only for a tap that wants the weights."""
    query, key, value = (part[None, :, :length] for part in (query, key, value))
    if tap.kind == "weights":
        return attend(query, key, value, tap, query.new_full((length, length), -torch.inf).triu(1))
    return tap("heads", F.scaled_dot_product_attention(query, key, value, is_causal=True).transpose(1, 2).flatten(2))


def _tap_neurons(prefix: int, on_image: Tap, on_text: Tap, neurons: Tensor) -> Tensor:
    return torch.cat([on_image("neurons", neurons[None, :prefix]), on_text("neurons", neurons[None, prefix:])], 1)[0]
