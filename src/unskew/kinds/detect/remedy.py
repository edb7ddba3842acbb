"""The places at which a fix can change what a detector does."""

from __future__ import annotations

import hashlib
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import TYPE_CHECKING, Any, ClassVar

from unskew.arrays import Arrays, Floats
from unskew.models.detectors.base import Detector, ImageFeatures, Prompt

if TYPE_CHECKING:
    import torch
    from PIL.Image import Image


@dataclass(frozen=True)
class Wording:
    """How the classes are put to the model."""

    phrases: tuple[str, ...]
    context: tuple[str, ...] = ()
    subject: int | None = None
    """The class that shows the attribute, if it is among them."""

    def prompts(self, model: Detector) -> list[Prompt]:
        return model.prompts(self.phrases, self.context)


class Remedy:
    """A fix of a detector: stored arrays and settings, and the places where they act. This base changes nothing."""

    changes_the_model: ClassVar[bool] = True
    """False where only `rescored` does anything, so that the unfixed model's cached results serve."""

    def __init__(self, arrays: Arrays, settings: Mapping[str, Any] = {}) -> None:
        self.arrays = {name: array for name, array in arrays.items() if name not in ("fitted_on", "signature")}
        self.settings = settings

    @cached_property
    def key(self) -> object:
        """What the cache must tell this remedy's results apart by, or None if they are the unfixed model's."""
        if not self.changes_the_model or type(self) is Remedy:
            return None
        content = b"".join(name.encode() + self.arrays[name].tobytes() for name in sorted(self.arrays))
        return [type(self).__qualname__, self.settings, hashlib.sha256(content).hexdigest()]

    @property
    def holds_for_any_object(self) -> bool:
        """Whether it can correct objects that it was not fitted for."""
        return False

    def for_objects(self, embed: Callable[[], Floats]) -> Remedy:
        """The remedy for other objects, where it holds for them. `embed` gives their text embeddings."""
        return self

    def load(self, device: torch.device) -> None:
        """Called before the first image is run."""

    def images(self, image: Image) -> list[Image]:
        """The images whose features are averaged."""
        return [image]

    def wordings(self, wording: Wording) -> list[Wording]:
        """The wordings whose features are averaged."""
        return [wording]

    def features(self, features: ImageFeatures) -> ImageFeatures:
        return features

    def rescored(self, found: Sequence[Arrays]) -> list[Arrays]:
        """Each image's result with new scores, given the model's own.

        It may add `shifts`: how far it moved each class's logit at the threshold to close gaps between groups. Without
        that, cross-fitting takes the whole change in `peak_logits` as fitted to the gaps.
        """
        return list(found)


class InsideTheModel(Remedy):
    """A remedy that acts before any object is scored, and so holds for all of them."""

    @property
    def holds_for_any_object(self) -> bool:
        return True


NO_REMEDY = Remedy({})
