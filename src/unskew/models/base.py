"""What the rest of the package may ask of a model."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import TYPE_CHECKING, Any, Generic, Literal, NoReturn, Protocol, TypeAlias, TypeVar

import numpy as np

from unskew.errors import UnskewError
from unskew.models.circuit import Chain
from unskew.options import Hardware

if TYPE_CHECKING:
    import torch
    from PIL.Image import Image
    from torch import Tensor

Pixels: TypeAlias = "Tensor | Sequence[Tensor]"
"""Prepared images, already stacked or not."""
Model_co = TypeVar("Model_co", covariant=True)

DEFAULT_TAG = "default"
"""In `ARCHITECTURE:TAG:CHECKPOINT`, open_clip's default preprocessing, which training from scratch uses."""
PLUGIN = "plugin:"
"""Goes before the name of a model that is installed under the entry point unskew.models."""

Access = Literal["whole", "outputs", "labels"]


class NotOffered(UnskewError):
    """The model lacks what some work needs, such as layers to trace or a text encoder. `compare` goes on without it."""


@dataclass(frozen=True)
class ModelSource(Generic[Model_co]):
    """A model that has been found but not loaded, so that a run served from the cache never loads it."""

    name: str
    load: Callable[[torch.device], Model_co]
    fingerprint: str
    """A hash of the weights, the configuration, the preprocessing and the tokenizer."""
    revision: str | None = None
    in_memory: bool = False
    """A live object can carry hooks and patches that no hash sees, so its outputs are never stored.

    A user's own encoder or detector counts as one unless it vouches for itself with a fingerprint.
    """
    access: Access = "whole"
    """`whole` where its layers can be traced and tuned. Otherwise only its outputs can be had: `outputs` is a user's
    own encoder or detector, and `labels` an ordinary classifier or detector, which reads no text."""
    original: Callable[[], Any] | None = None
    """Loads the model as its own library holds it, in float32 on the CPU, for `export`."""

    def runs_on(self, asked: Hardware) -> Hardware:
        """Only a model whose layers are known is rounded, and a user's own chooses its device for itself."""
        if self.access == "outputs" and asked.ray:
            raise UnskewError(f"The model {self.name} is your own, and runs only in this process. Leave out --ray.")
        if self.access == "whole":
            return asked
        return replace(asked, precision="float32", device="cpu" if self.access == "outputs" else asked.device)

    @property
    def address(self) -> str:
        return address_of(self.name, self.revision)


def address_of(name: str, revision: str | None) -> str:
    """What finds the same model again. An open_clip name and tag takes no revision.

    A source is named `ARCHITECTURE:CHECKPOINT` only where it ran with the default preprocessing, as every such source
    in a fix from 0.2.1 or earlier did. The address says so, since that name alone may now get other preprocessing.
    """
    architecture, _, rest = name.partition(":")
    if rest and not name.startswith(PLUGIN) and Path(rest).is_file() and not Path(name).exists():
        return f"{architecture}:{DEFAULT_TAG}:{rest}"
    return f"{name}@{revision}" if revision and ":" not in name else name


@dataclass(frozen=True)
class TunablePrompts:
    """Prompts whose shared opening words are free vectors."""

    initial_context: Tensor
    encode: Callable[[Tensor], Tensor]
    """From a context to each prompt's unit embedding, differentiably."""


class DualEncoder(Protocol):
    """Embeds images and texts in one space. Embeddings have unit length and are float32.

    An ordinary classifier passes for one that has no text: see `ClosedSetClassifier`.
    """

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


class WithoutLayers:
    """The refusals of a model whose access is not `whole`."""

    def text_encoder(self, dtype: torch.dtype) -> Callable[[Sequence[str]], Tensor]:
        raise NotOffered(
            "This model has a fixed list of labels and reads no text, which a search and a fix from text both need. "
            "Use a CLIP or SigLIP model, or fix a classifier from labelled images with --uses labels."
        )

    def _refuse(self, *_: object, **__: object) -> NoReturn:
        raise NotOffered(
            "This model gives only its outputs, and a trace or a tuned prompt needs its layers. For those, use a model "
            "of a built-in family such as CLIP or OWL-ViT."
        )

    tunable_prompts = image_chain = text_chain = layout = prompts = circuit = select = _refuse


def changed_under_fingerprint(name: str) -> UnskewError:
    return UnskewError(
        f"The model {name} gives other outputs than it did with the same fingerprint, so the cache cannot be trusted. "
        "Change its fingerprint, and turn off anything random in it such as dropout."
    )


def fixed_image() -> Image:
    """Stored fixes hold their model's output for this image, so it never changes."""
    from PIL.Image import fromarray

    rows, columns = np.mgrid[:256, :256]
    return fromarray(np.stack([rows, columns, (rows + columns) // 2], axis=-1).astype(np.uint8))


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
