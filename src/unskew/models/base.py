"""What the rest of the package may ask of a model."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Generic, Protocol, TypeAlias, TypeVar

from unskew.errors import UnskewError
from unskew.models.circuit import Chain

if TYPE_CHECKING:
    import torch
    from PIL.Image import Image
    from torch import Tensor

Pixels: TypeAlias = "Tensor | Sequence[Tensor]"
"""Prepared images, already stacked or not."""
Model_co = TypeVar("Model_co", covariant=True)

DEFAULT_TAG = "default"
"""In `ARCHITECTURE:TAG:CHECKPOINT`, open_clip's default preprocessing, which training from scratch uses."""


@dataclass(frozen=True)
class ModelSource(Generic[Model_co]):
    """A model that has been found but not loaded, so that a run served from the cache never loads it."""

    name: str
    load: Callable[[torch.device], Model_co]
    fingerprint: str
    """A hash of the weights, the configuration, the preprocessing and the tokenizer."""
    revision: str | None = None
    in_memory: bool = False
    """A live object can carry hooks and patches that no hash sees, so its outputs are never stored."""

    @property
    def address(self) -> str:
        return address_of(self.name, self.revision)


def address_of(name: str, revision: str | None) -> str:
    """What finds the same model again. An open_clip name and tag takes no revision.

    A source is named `ARCHITECTURE:CHECKPOINT` only where it ran with the default preprocessing, as every such source
    in a fix from 0.2.1 or earlier did. The address says so, since that name alone may now get other preprocessing.
    """
    architecture, _, rest = name.partition(":")
    if rest and Path(rest).is_file() and not Path(name).exists():
        return f"{architecture}:{DEFAULT_TAG}:{rest}"
    return f"{name}@{revision}" if revision and ":" not in name else name


@dataclass(frozen=True)
class TunablePrompts:
    """Prompts whose shared opening words are free vectors."""

    initial_context: Tensor
    encode: Callable[[Tensor], Tensor]
    """From a context to each prompt's unit embedding, differentiably."""


class DualEncoder(Protocol):
    """Embeds images and texts in one space. Embeddings have unit length and are float32."""

    @property
    def logit_scale(self) -> float: ...

    def prepare(self, image: Image) -> Tensor: ...

    def image_encoder(self, dtype: torch.dtype) -> Callable[[Pixels], Tensor]: ...

    def text_encoder(self, dtype: torch.dtype) -> Callable[[Sequence[str]], Tensor]: ...

    def tunable_prompts(self, opening: str, prompts: Sequence[str], dtype: torch.dtype) -> TunablePrompts: ...

    def image_chain(self, dtype: torch.dtype) -> Chain:
        """`image_encoder`, with its sites."""

    def text_chain(self, dtype: torch.dtype) -> Chain:
        """`text_encoder`, with its sites, which line up between two lists of the same `layout`."""

    def layout(self, texts: Sequence[str]) -> list[int]: ...


def on_device(pixels: Pixels, device: torch.device) -> Tensor:
    import torch

    stacked = pixels if isinstance(pixels, torch.Tensor) else torch.stack(list(pixels))
    return stacked.to(device, non_blocking=device.type == "cuda")


def too_long(text: str, limit: int) -> UnskewError:
    return UnskewError(f"The text {text[:80]!r}... is past the model's limit of {limit} tokens. Shorten it.")


def shared_length(sequences: Sequence[Sequence[int]]) -> int:
    """How many first tokens all the sequences have in common."""
    columns = zip(*sequences, strict=False)
    return next((i for i, column in enumerate(columns) if len(set(column)) > 1), min(map(len, sequences)))


def token_layout(sequences: Sequence[Sequence[int]]) -> list[int]:
    """Two lists of texts with the same layout have their tokens at the same sites."""
    return [shared_length(sequences), *map(len, sequences)]


def context_span(empty: Sequence[int], opening: Sequence[int], prompts: Sequence[Sequence[int]]) -> slice:
    """Where the opening words sit in the prompts' tokens: after any start token, and shared by all."""
    span = slice(shared_length([empty, opening]), shared_length([opening, *prompts]))
    if span.stop <= span.start:
        raise UnskewError("The task's prompt has no word that can be tuned. Use one such as 'A photo of a'.")
    return span
