"""Opening the detector that a user names, and putting a task's objects to it."""

import re
from collections.abc import Sequence
from functools import cached_property
from typing import Any

import numpy as np

from unskew.arrays import Arrays, Floats, Ints
from unskew.data.images import ImageSet
from unskew.data.scenes import category_key
from unskew.errors import UnskewError, listing
from unskew.kinds.detect.finder import Finder
from unskew.kinds.detect.methods import METHODS
from unskew.kinds.detect.remedy import NO_REMEDY, Remedy, Wording
from unskew.kinds.detect.task import DetectTask, GroupWords
from unskew.models.detectors import find_detector
from unskew.models.detectors.base import Family
from unskew.options import DEFAULT_DETECTOR, Hardware
from unskew.text import spoken
from unskew.workflow.subject import Subject, signature_image


def word_for(task: DetectTask, family: Family, names: Sequence[str], people: Sequence[str] = ()) -> Wording:
    """The objects as this family takes them, with the words for `people` if there are any."""
    subject = next((index for index, name in enumerate(names) if category_key(name) == category_key(task.mask)), None)
    if not family.separate_queries:
        # LVIS's glosses, as in "bat (animal)", are dropped as GLIP's own evaluation drops them.
        return Wording(tuple(spoken(re.sub(r"\(.*\)", "", name)) or name for name in names), tuple(people), subject)
    # A word that was a query of its own could not touch the other classes, so it goes into each one's text.
    template = task.group_prompt.replace("{person}", " or ".join(people)) if people else task.prompt
    return Wording(tuple(template.replace("{object}", spoken(name)) for name in names), (), subject)


def people_by_group(task: DetectTask, group_words: GroupWords) -> list[tuple[str, ...]]:
    """The words that go into the prompt for each group's images."""
    first = tuple(words[0] for words in task.words)
    return [{"none": (), "own": (word,), "all": first}[group_words] for word in first]


class DetectSubject(Subject[Finder]):
    kind, default_model = "detect", DEFAULT_DETECTOR

    def start(self, model: Any, hardware: Hardware) -> Finder:
        return Finder(find_detector(model), hardware)

    def signature(self) -> Floats:
        (found,) = self.session.detect(signature_image(), Wording(("sky", "dog", "red wall", "shadow")))
        return np.concatenate([found["peak_logits"], found["means"]]).astype(np.float32)[None]

    @cached_property
    def remedy(self) -> Remedy:
        if (fixed := self.fixed) is None:
            return NO_REMEDY
        remedy: Remedy = METHODS.of_fix(fixed).restore(fixed.arrays, fixed.manifest.settings["method"], self.session)
        return remedy

    def threshold(self, task: DetectTask) -> float:
        stored = self.fixed.manifest.settings["threshold"] if self.fixed else None
        return float(task.threshold or stored or self.session.family.threshold)

    def wording_for_anyone(self, task: DetectTask, names: Sequence[str], needs_group_words: bool) -> Wording:
        """For images whose group is unknown. TextFair makes all groups' wordings alike, so any one serves it."""
        reading = "all" if task.group_words == "own" and not needs_group_words else task.group_words
        return word_for(task, self.session.family, names, people_by_group(task, reading)[0])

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
        return [
            word_for(task, self.session.family, names, people) for people in people_by_group(task, task.group_words)
        ]

    def detect(
        self, images: ImageSet, groups: Ints, wordings: Sequence[Wording], remedy: Remedy, threshold: float
    ) -> list[Arrays]:
        found: dict[int, Arrays] = {}
        for wording in dict.fromkeys(wordings):
            positions = np.flatnonzero(np.array([each == wording for each in wordings])[groups])
            found |= zip(
                positions.tolist(), self.session.detect(images.take(positions), wording, remedy, threshold), strict=True
            )
        return [found[position] for position in range(len(images))]

    def prompts(self, wordings: Sequence[Wording]) -> list[str]:
        return [text for wording in dict.fromkeys(wordings) for text in self.session.texts(wording)]
