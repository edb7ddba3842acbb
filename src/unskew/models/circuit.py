"""A model as sequences of steps whose inner values, called sites, a trace can read and replace."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, Literal

if TYPE_CHECKING:
    from torch import Tensor

SiteKind = Literal["heads", "weights", "neurons"]
"""The heads' joined outputs, their attention weights (batch × heads × …), or the MLP's hidden activations."""

IMAGE, TEXT, FUSION_IMAGE, FUSION_TEXT = "image", "text", "fusion-image", "fusion-text"
CONNECTOR, LANGUAGE_IMAGE, LANGUAGE_TEXT = "connector", "language-image", "language-text"
"""In a model that writes text: the output of the image chain, and the language model at two kinds of position."""


class Tap:
    """A layer passes its inner values through a tap, which may record or replace them. This base class does neither."""

    kind: SiteKind | None = None
    replaces = records = False
    """Whether this tap may change a value, and whether it keeps one."""

    def __call__(self, kind: SiteKind, value: Tensor) -> Tensor:
        return value

    def whole(self, kind: SiteKind) -> Tensor | None:
        """Return the replacement if this tap replaces the whole value, so that the layer need not compute it."""
        return None


NO_TAP = Tap()


class ByPosition(Tap):
    """Joins two taps into one, for a layer that runs the image's positions and the text's together."""

    def __init__(self, image: Tap, text: Tap, is_image: Tensor) -> None:
        self._parts = (image, is_image), (text, ~is_image)
        self.kind = image.kind or text.kind
        self.replaces, self.records = image.replaces or text.replaces, image.records or text.records

    def __call__(self, kind: SiteKind, value: Tensor) -> Tensor:
        for tap, chosen in self._parts:
            if kind == tap.kind and (tap.replaces or tap.records):
                rows = chosen.nonzero()[:, 0].to(value.device)
                tapped = tap(kind, value.index_select(-2, rows))
                value = value.index_copy(-2, rows, tapped) if tap.replaces else value
        return value


@dataclass(frozen=True)
class Layer:
    component: str
    name: str
    heads: int
    neurons: int = 0
    attends: bool = True
    """False for a convolutional block, whose one "head" is its whole residual branch."""


@dataclass(frozen=True)
class Stage:
    layers: tuple[Layer, ...]
    run: Callable[..., Any]
    """Takes a state and one tap for each layer, and returns the next state. When tapped, it never alters its input."""

    def carrying(self) -> Stage:
        """Adapt this stage to tuples whose first item is its state. The other items pass through unchanged."""
        return Stage(self.layers, lambda state, *taps: (self.run(state[0], *taps), *state[1:]))


@dataclass(frozen=True)
class Chain:
    start: Callable[..., Any]
    stages: Sequence[Stage]
    finish: Callable[[Any], Any]

    def __call__(self, *inputs: Any) -> Any:
        state = self.start(*inputs)
        for stage in self.stages:
            state = stage.run(state, *[NO_TAP] * len(stage.layers))
        return self.finish(state)


@dataclass(frozen=True)
class Circuit:
    image: Chain
    """Starts from a list of prepared images."""
    text: Chain
    """Starts from one prompt."""
    joint: Chain
    """Starts from the outputs of the image and text chains."""
