"""What the rest of the package may ask of a model that answers questions about an image."""

from __future__ import annotations

import hashlib
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, Literal, NamedTuple, Protocol, TypeAlias

import numpy as np

from unskew.arrays import Arrays, Floats
from unskew.models.circuit import Circuit

if TYPE_CHECKING:
    import torch
    from PIL.Image import Image
    from torch import Tensor

DEFAULT_ANSWERER = "HuggingFaceTB/SmolVLM-256M-Instruct"
YES_NO = ("yes", "no")


@dataclass(frozen=True)
class Question:
    """What the user says after showing the image, and the replies whose probabilities are wanted."""

    text: str
    options: tuple[str, ...] = YES_NO
    """An option's probability is that of a reply that starts with it, summed over its spellings."""


class Site(NamedTuple):
    """Some positions of the language model's residual stream."""

    layer: int
    """How many layers have run. At 0 the image positions hold the connector's output."""
    positions: Literal["image", "text", "answer"] = "image"
    """`text` is every position after the image. `answer` is the prompt's last position and the reply's positions."""


CONNECTOR_OUTPUT = Site(0, "image")

Change: TypeAlias = "tuple[Site, Callable[[Tensor], Tensor]]"
"""A site, and a function from its float32 values (positions × width) to those that replace them."""


@dataclass(frozen=True, eq=False)
class Edit:
    """An affine change inside the model: each position's x becomes x + x @ read @ write + shift."""

    site: Site
    read: Floats
    """Width × rank. The rank may be 0, which leaves only the shift."""
    write: Floats
    """Rank × width."""
    shift: Floats
    """Width."""
    pooled: bool = False
    """Whether the mean over the image's positions is read, and not each position. Only for an image site."""

    def __post_init__(self) -> None:
        if self.pooled and self.site.positions != "image":
            raise ValueError("Only an image site can be pooled, since a text position cannot see later ones.")

    @property
    def key(self) -> list[Any]:
        """Plain data that tells this edit from any other, for the cache."""
        arrays = (np.ascontiguousarray(array, np.float32) for array in (self.read, self.write, self.shift))
        return [self.site, self.pooled, [hashlib.sha256(array.tobytes()).hexdigest() for array in arrays]]

    def change(self, device: torch.device | str) -> Change:
        import torch

        arrays = self.read, self.write, self.shift
        read, write, shift = (torch.tensor(np.array(array, np.float32), device=device) for array in arrays)
        return self.site, lambda x: x + (x.mean(dim=0, keepdim=True) if self.pooled else x) @ read @ write + shift


Encoded: TypeAlias = Arrays
"""One image as the language model gets it. `tokens` is the connector's output, as image positions × width. The other
arrays place those tokens in the prompt, or are added to them in later layers."""


class Prompt(Protocol):
    """Questions that have been put through the chat template and the tokenizer. One prompt serves every image."""

    @property
    def layout(self) -> list[int]:
        """Two prompts with the same layout have their tokens at the same sites."""

    @property
    def tokens(self) -> list[int]:
        """The token at each position after the image."""

    @property
    def paths(self) -> list[list[int]]:
        """For each question, the indexes in `tokens` of its own tokens, shared ones included."""


class Reader(Protocol):
    """The language model in one precision. Gradients reach whatever the changes use, and never the weights."""

    @property
    def device(self) -> torch.device: ...

    def log_probs(self, image: Encoded, prompt: Prompt, changes: Sequence[Change] = ()) -> Tensor:
        """Questions × options, in float32. A question with fewer options than another has -inf in the spare places."""

    def activations(
        self, image: Encoded, prompt: Prompt, sites: Sequence[Site], changes: Sequence[Change] = ()
    ) -> list[Tensor]:
        """For each site, positions × width, after any change there. An `answer` site has one row for each question."""

    def captions(
        self, images: Sequence[Encoded], request: str, most_tokens: int, changes: Sequence[Change] = ()
    ) -> list[str]:
        """The greedy reply to `request` for each image."""

    def reply_log_probs(self, image: Encoded, request: str, reply: str, changes: Sequence[Change] = ()) -> Tensor:
        """The log-probability of each of a given reply's tokens, which shows how fluent the model finds it."""


class Answerer(Protocol):
    """A loaded model that writes text about an image."""

    @property
    def width(self) -> int:
        """The width of the language model's residual stream."""

    @property
    def depth(self) -> int:
        """The number of the language model's layers."""

    @property
    def tiling(self) -> bool:
        """False if tiling was turned off and the model allows that."""

    @property
    def shares_prefix(self) -> bool:
        """Whether an image's questions run in one pass. If not, the model runs only in float32 and on one thread, and
        its reader takes a prepared image as well as an encoded one."""

    def prepare(self, image: Image) -> Any: ...

    def encoder(self, dtype: torch.dtype) -> Callable[[Any], Encoded]:
        """From one prepared image through the vision encoder and the connector."""

    def prompt(self, questions: Sequence[Question]) -> Prompt: ...

    def reader(self, dtype: torch.dtype) -> Reader: ...

    def circuit(self, dtype: torch.dtype, edits: Sequence[Edit] = ()) -> Circuit:
        """The model with its sites.

        The image chain starts from a list of one prepared image, and has the vision encoder's layers. The text chain
        starts from a `Prompt`, and has no layers. The joint chain starts from their outputs, or from an `Encoded` and
        a `Prompt`. Its first stage is the connector's output, as one "head". Each later stage is one language layer,
        with a `Layer` for the positions up to the image's end and another for those after it. It gives what
        `Reader.log_probs` does.
        """
