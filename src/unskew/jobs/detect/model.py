"""Opening the detector that a user names, and putting a task's objects to it."""

import re
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np

from unskew.arrays import Arrays, Floats, Ints
from unskew.data.images import ImageSet
from unskew.data.scenes import category_key
from unskew.engine.detection import Finder
from unskew.engine.remedy import NO_REMEDY, Remedy, Wording
from unskew.errors import UnskewError, listing
from unskew.jobs.fixes import fix_and_base, model_name, require_same_base, signature_image
from unskew.jobs.run import Run, require_choice
from unskew.methods.detect import DETECT_METHODS
from unskew.methods.detect.base import Method
from unskew.models.detectors import find_detector
from unskew.models.detectors.base import Family
from unskew.options import DEFAULT_DETECTOR
from unskew.results.fixed import FixedModel
from unskew.tasks.detect import DetectTask, GroupWords
from unskew.text import spoken


def word_for(task: DetectTask, family: Family, names: Sequence[str], people: Sequence[str] = ()) -> Wording:
    """The objects as this family takes them, with the words for `people` if there are any."""
    subject = next((index for index, name in enumerate(names) if category_key(name) == category_key(task.mask)), None)
    if not family.separate_queries:
        # LVIS's glosses, as in "bat (animal)", are dropped as GLIP's own evaluation drops them.
        return Wording(tuple(spoken(re.sub(r"\(.*\)", "", name)) or name for name in names), tuple(people), subject)
    # A word that was a query of its own could not touch the other classes, so it goes into each one's text.
    template = task.group_prompt.replace("{person}", " or ".join(people)) if people else task.prompt
    return Wording(tuple(template.replace("{object}", spoken(name)) for name in names), (), subject)


def signature(finder: Finder) -> Floats:
    """What the model makes of one image and a few words. Stored fixes hold it, so these inputs never change."""
    (found,) = finder.detect(signature_image(), Wording(("sky", "dog", "red wall", "shadow")))
    return np.concatenate([found["peak_logits"], found["means"]]).astype(np.float32)[None]


def people_by_group(task: DetectTask, group_words: GroupWords) -> list[tuple[str, ...]]:
    """The words that go into the prompt for each group's images."""
    first = tuple(words[0] for words in task.words)
    return [{"none": (), "own": (word,), "all": first}[group_words] for word in first]


@dataclass(frozen=True)
class Subject:
    """The detector under study."""

    finder: Finder
    fixed: FixedModel | None
    live_base: Any

    @classmethod
    def open(cls, run: Run, base: Any = None) -> "Subject":
        fixed, base = fix_and_base(run.model, "detect", DEFAULT_DETECTOR, base)
        finder = Finder(find_detector(base), run.hardware)
        if fixed is not None:
            require_same_base(fixed, finder.source, lambda: signature(finder))
        return cls(finder, fixed, base if finder.source.in_memory else None)

    @property
    def name(self) -> str:
        return model_name(self.finder.source, self.fixed)

    @cached_property
    def remedy(self) -> Remedy:
        if self.fixed is None:
            return NO_REMEDY
        manifest = self.fixed.manifest
        require_choice("method", manifest.method, DETECT_METHODS)
        return DETECT_METHODS[manifest.method](self.fixed.arrays, manifest.settings["method"])

    def threshold(self, task: DetectTask) -> float:
        stored = self.fixed.manifest.settings["threshold"] if self.fixed else None
        return float(task.threshold or stored or self.finder.family.threshold)

    def wording_for_anyone(self, task: DetectTask, names: Sequence[str], method: type[Method]) -> Wording:
        """For images whose group is unknown. TextFair makes all groups' wordings alike, so any one serves it."""
        reading = "all" if task.group_words == "own" and not method.needs_group_words else task.group_words
        return word_for(task, self.finder.family, names, people_by_group(task, reading)[0])

    def stored_wording(self, names: Sequence[str]) -> Wording:
        """A fix holds only for the objects and words that it was made with."""
        assert self.fixed is not None
        classes, stored = self.fixed.manifest.classes, self.fixed.manifest.settings["wording"]
        if list(map(category_key, names)) != list(map(category_key, classes)):
            raise UnskewError(
                f"The fix was made for the objects {listing(classes)}. Use a task that lists those, in that order."
            )
        return Wording(tuple(stored["phrases"]), tuple(stored["context"]), stored["subject"])

    def wordings(self, task: DetectTask, names: Sequence[str]) -> list[Wording]:
        """One for each group."""
        if self.fixed is not None:
            return [self.stored_wording(names)] * len(task.groups)
        return [word_for(task, self.finder.family, names, people) for people in people_by_group(task, task.group_words)]

    def detect(
        self, images: ImageSet, groups: Ints, wordings: Sequence[Wording], remedy: Remedy, threshold: float
    ) -> list[Arrays]:
        found: dict[int, Arrays] = {}
        for wording in dict.fromkeys(wordings):
            positions = np.flatnonzero(np.array([each == wording for each in wordings])[groups])
            found |= zip(
                positions.tolist(), self.finder.detect(images.take(positions), wording, remedy, threshold), strict=True
            )
        return [found[position] for position in range(len(images))]

    def prompts(self, wordings: Sequence[Wording]) -> list[str]:
        return [text for wording in dict.fromkeys(wordings) for text in self.finder.texts(wording)]
