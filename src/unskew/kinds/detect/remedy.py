"""The places at which a fix can change what a detector does."""

from __future__ import annotations

import hashlib
from collections.abc import Mapping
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
    """False where only `shifts` does anything, so that the unfixed model's cached results serve."""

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

    def shifts(self, found: Arrays) -> Floats | None:
        """What to add to each class's logits in one image, given the model's own result."""
        return None


NO_REMEDY = Remedy({})
