"""What the rest of the package may ask of an open-vocabulary detector."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any, Protocol, TypeVar, cast

from unskew.models.base import ModelSource
from unskew.models.circuit import Circuit

if TYPE_CHECKING:
    import torch
    from PIL.Image import Image
    from torch import Tensor

Derived = TypeVar("Derived")


@dataclass(frozen=True)
class Family:
    """What is known of a detector before it is loaded."""

    name: str
    threshold: float
    separate_queries: bool
    """Whether each class is a text of its own, and not a phrase in one shared prompt."""
    reduced_precision: bool
    """Whether reduced precision has been checked on real weights, and so may be the default."""
    accelerator_batch: int = 1
    """1 where padding to a batch's size would change an image's result."""
    reads_prompts: bool = True
    """False for a detector that is asked for bare class names, or for nothing."""
    labels: tuple[str, ...] = ()
    """All its classes, if it knows only a fixed list."""


@dataclass(frozen=True)
class DetectorSource:
    model: ModelSource[Detector]
    family: Family


@dataclass(frozen=True)
class Prompt:
    """As many classes as the model takes in one pass."""

    texts: tuple[str, ...]
    tokens: tuple[tuple[int, ...], ...]
    """For each text."""
    spans: tuple[tuple[int, int], ...] = ()
    """Each class's tokens, where the classes share one text."""


@dataclass(frozen=True)
class Dense:
    """Every place that the model looks at, before any is selected."""

    logits: Tensor
    """Images × places × classes. The score is the sigmoid."""
    boxes: Tensor
    """Images × places × (left, top, right, bottom), as shares of the image's size."""
    embeddings: Tensor
    """Images × places × channels: what the scores were computed from."""
    details: Any = None
    """What the family's own selection needs."""


class Detector(Protocol):
    def prepare(self, image: Image) -> Any: ...

    def prompts(self, phrases: Sequence[str], context: Sequence[str] = ()) -> list[Prompt]:
        """One class for each phrase, in order. `context` goes into each shared prompt and is not scored."""

    def circuit(self, dtype: torch.dtype) -> Circuit:
        """Its image chain gives `ImageFeatures`, its text chain (features, prompt), and its joint chain `Dense`."""

    def select(self, dense: Dense, image: int, most: int) -> tuple[Tensor, Tensor]:
        """The places and classes of one image's detections."""


@dataclass(frozen=True)
class ImageFeatures:
    maps: tuple[Tensor, ...]
    """Each is images × places × channels, or images × height × width × channels."""
    geometry: Any = None
    _derived: dict[Any, Any] = field(default_factory=dict, init=False, repr=False)

    def derived(self, compute: Callable[[ImageFeatures], Derived]) -> Derived:
        """Work that no prompt affects, done once however many prompts meet these features."""
        if compute not in self._derived:
            self._derived[compute] = compute(self)
        return cast(Derived, self._derived[compute])


def best_pairs(dense: Dense, image: int, most: int) -> tuple[Tensor, Tensor]:
    """The highest-scoring (place, class) pairs, as detectors trained with set prediction are evaluated."""
    logits = dense.logits[image]
    best = logits.flatten().topk(min(most, logits.numel())).indices
    return best // logits.shape[1], best % logits.shape[1]


def corners(boxes: Tensor) -> Tensor:
    """From centre and size."""
    import torch

    centre, size = boxes.chunk(2, dim=-1)
    return torch.cat([centre - size / 2, centre + size / 2], dim=-1)
