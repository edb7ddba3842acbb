"""What a method of fixing a detector is given, and what it returns."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, ClassVar

import numpy as np

from unskew.arrays import Arrays, Floats, Ints
from unskew.kinds.detect.finder import Finder
from unskew.kinds.detect.remedy import Remedy
from unskew.kinds.detect.task import DetectTask
from unskew.stats.bias_vl import Truth
from unskew.stats.scores import logit, sigmoid, softmax
from unskew.workflow import method


@dataclass(frozen=True)
class Detections:
    """The unfixed detector's results on the images that a fit may see."""

    found: Sequence[Arrays]
    """For each image, the arrays that `Finder.detect` describes."""
    names: Sequence[str]
    """The classes that the detector was asked for."""
    scored: Ints
    """The indices of those that count for bias, and that `Truth` is about: all but the task's `mask`."""
    threshold: float
    text_embeddings: Callable[[], Floats | None] = lambda: None
    """Gives the detector's unit embedding of each name, or None if it has none."""

    def stacked(self, name: str) -> Floats:
        """One array for all images, such as `peak_logits` or `subject`."""
        return np.array([each[name] for each in self.found])

    @property
    def margins(self) -> Floats:
        """Images × scored objects: how far each object's best logit lies above the threshold."""
        return self.stacked("peak_logits")[:, self.scored] - logit(self.threshold)


class Shifts(Remedy):
    """A fix that adds `arrays["offsets"]` to each class's logits, and more by the group that an image seems to show.

    That part is optional: `slopes` (classes × groups) times the softmax of `reader_weight @ subject + reader_bias`.
    """

    changes_the_model = False

    def rescored(self, found: Sequence[Arrays]) -> list[Arrays]:
        return [
            each
            | {
                "scores": sigmoid(logit(each["scores"]) + shifts[each["labels"]]),
                "peak_logits": each["peak_logits"] + shifts,
            }
            for each, shifts in zip(found, map(self.shifts, found), strict=True)
        ]

    def shifts(self, found: Arrays) -> Floats:
        """What to add to each class's logits in one image, given the model's own result."""
        if "slopes" not in self.arrays:
            return self.arrays["offsets"]
        shares = softmax(self.arrays["reader_weight"] @ found["subject"] + self.arrays["reader_bias"])
        return np.asarray(self.arrays["slopes"] @ shares + self.arrays["offsets"])


Evidence = method.Evidence[Detections, Truth]
Fit = method.Fit[Remedy]


class DetectMethod(method.Method[DetectTask, Finder, Detections, Truth, Remedy]):
    """A way to fix a detector. `fit` gets `Detections` with the `Truth` about each image, and makes `Shifts`.

    A method that changes the model's insides makes another `Remedy`, and overrides `restore`.
    """

    needs_group_words: ClassVar[bool] = False
    """Whether it can change nothing unless the prompt has the groups' words."""

    @classmethod
    def restore(cls, arrays: Arrays, settings: Mapping[str, Any], model: Finder) -> Remedy:
        return Shifts(arrays, settings)
