"""Running any model by its own forward pass, one question at a time and in float32."""

import copy
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from functools import partial, wraps
from typing import Any

import torch
from PIL.Image import fromarray
from torch import Tensor

from unskew.models.answerers.base import Change, Encoded, Prompt, Site
from unskew.models.answerers.conversation import PROBE
from unskew.models.answerers.reading import Asked, LanguageModel, changed
from unskew.models.answerers.vision import Inputs, on_device
from unskew.models.base import NotOffered

# A model's own settings for writing may sample, or punish repeats.
_GREEDY = {"do_sample": False, "num_beams": 1, "repetition_penalty": 1.0, "no_repeat_ngram_size": 0}


class PlainModel(LanguageModel):
    """Its images are their pixels. It hooks the model while it runs, so only one thread may use it."""

    shares = False

    def logits(self, image: Encoded, prompt: Asked, changes: Sequence[Change] = ()) -> Tensor:
        found: dict[int, Tensor] = {}
        for node in reversed(prompt.answering):
            if node not in found:
                path = prompt.path(node)
                question, *forced = (prompt.tokens[each] for each in path)
                inputs = self._inputs(image, prompt.texts[question])
                with self._hooked(inputs, changes):
                    rows = self._forcing(inputs, forced) if forced else self._forward(inputs)
                found = dict(zip(path, rows, strict=True)) | found
        return torch.stack([found[node] for node in prompt.answering])

    def activations(
        self, image: Encoded, prompt: Prompt, sites: Sequence[Site], changes: Sequence[Change] = ()
    ) -> list[Tensor]:
        assert isinstance(prompt, Asked)
        found: dict[Site, list[Tensor]] = {site: [] for site in sites}

        def keep(site: Site, x: Tensor) -> Tensor:
            found[site] += [x] * (site.positions != "image" or not found[site])
            return x

        for text in prompt.texts or [PROBE]:
            inputs = self._inputs(image, text)
            with self._hooked(inputs, [*changes, *((site, partial(keep, site)) for site in found)]):
                self._forward(inputs)
        return [torch.cat(found[site]) for site in sites]

    def captions(
        self, images: Sequence[Encoded], request: str, most_tokens: int, changes: Sequence[Change] = ()
    ) -> list[str]:
        captions = []
        for image in images:
            inputs = self._inputs(image, request)
            with self._hooked(inputs, changes):
                tokens = self._model.generate(**inputs, max_new_tokens=most_tokens, **_GREEDY)[0].tolist()
            reply = tokens[inputs["input_ids"].shape[1] :]
            captions.append(self._conversation.text([token for token in reply if token not in self._ends]))
        return captions

    def _inputs(self, image: Encoded, text: str) -> Inputs:
        return on_device(self._conversation.inputs(fromarray(image["pixels"]), text), self.device)

    def _forward(self, inputs: Inputs) -> Tensor:
        logits: Tensor = self._model(**inputs, use_cache=False, logits_to_keep=1).logits[:, -1]
        return logits

    def _forcing(self, inputs: Inputs, reply: list[int]) -> Tensor:
        """The logits before and after each token of a reply. `generate` knows how each family extends its inputs."""

        def force(tokens: Tensor, scores: Tensor) -> Tensor:
            step = min(tokens.shape[1] - inputs["input_ids"].shape[1], len(reply) - 1)
            return torch.full_like(scores, -torch.inf).index_fill(1, tokens.new_tensor([reply[step]]), 0)

        written = self._model.generate(
            **inputs, max_new_tokens=len(reply) + 1, logits_processor=[force], output_logits=True,
            return_dict_in_generate=True, **_GREEDY,
        )  # fmt: skip
        return torch.cat(written.logits)

    @contextmanager
    def _hooked(self, inputs: Inputs, changes: Sequence[Change]) -> Iterator[None]:
        self._require_layers(changes)
        ids = inputs["input_ids"][0]
        positions = torch.arange(len(ids), device=self.device)
        image = positions[ids == self._conversation.image_token] if changes else positions

        def hook(layer: int, _: object, arguments: tuple[Any, ...]) -> tuple[Any, ...]:
            if not arguments or arguments[0].ndim != 3:
                raise _no_sites()
            x = arguments[0][0]
            if len(x) < len(ids):  # a step of a reply
                rows = {"text": positions[:1], "answer": positions[:1]}
            else:
                everyone = torch.arange(len(x), device=self.device)
                rows = {"image": image, "text": everyone[image[-1] + 1 :], "answer": everyone[len(ids) - 1 :]}
            return changed(x, changes, layer, rows)[None], *arguments[1:]

        with ExitStack() as hooks:
            for layer in {site.layer for site, _ in changes}:
                hooks.enter_context(self._entry_of(layer).register_forward_pre_hook(partial(hook, layer)))
            yield

    @property
    def has_sites(self) -> bool:
        parts = hasattr(self._decoder, "layers") and hasattr(self._decoder, "norm")
        return parts and self._conversation.image_token is not None

    def _entry_of(self, layer: int) -> Any:
        if not self.has_sites:
            raise _no_sites()
        return [*self._decoder.layers, self._decoder.norm][layer]


def _no_sites() -> NotOffered:
    return NotOffered(
        "The inside of this model's language model cannot be reached, which a fix needs. It can still be audited."
    )


def remembering_last(function: Callable[..., Any]) -> Callable[..., Any]:
    """Wrap a model's `get_image_features`, so that question after question about one image encodes it once."""
    last: list[Any] = []

    @wraps(function)  # `generate` reads its signature
    def remembering(*arguments: Any, **named: Any) -> Any:
        given = [*arguments, *named, *named.values()]
        if not last or len(given) != len(last[0]) or not all(map(_same, given, last[0])):
            last[:] = given, function(*arguments, **named)
        return copy.deepcopy(last[1])

    return remembering


def _same(first: Any, second: Any) -> bool:
    if isinstance(first, Tensor):
        return isinstance(second, Tensor) and first.equal(second)
    return first is second or (isinstance(first, str | int | float) and first == second)
