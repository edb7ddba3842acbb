"""Opening the detector that a user names, and putting a task's objects to it."""

import hashlib
import time
from collections.abc import Sequence
from functools import cached_property
from typing import Any

import numpy as np

from unskew.arrays import Arrays, Floats, Ints
from unskew.data.images import ImageSet
from unskew.data.scenes import category_key
from unskew.errors import UnskewError, listing
from unskew.kinds.detect.embeddings import text_embeddings
from unskew.kinds.detect.finder import Finder
from unskew.kinds.detect.methods import METHODS
from unskew.kinds.detect.phrasing import Phrasing
from unskew.kinds.detect.queries import OtherObjects, Passes, merged
from unskew.kinds.detect.remedy import NO_REMEDY, Remedy, Wording
from unskew.kinds.detect.task import DetectTask, GroupWords
from unskew.models.detectors import find_detector
from unskew.models.detectors.base import Family
from unskew.options import DEFAULT_DETECTOR, Hardware
from unskew.workflow.model_labels import require_classes
from unskew.workflow.subject import Subject, signature_image


def word_for(task: DetectTask, family: Family, names: Sequence[str], people: Sequence[str] = ()) -> Wording:
    """The objects as this family takes them, with the words for `people` if there are any."""
    return Phrasing.of(task, family, people).word(names)


def people_by_group(task: DetectTask, group_words: GroupWords) -> list[tuple[str, ...]]:
    """The words that go into the prompt for each group's images."""
    first = tuple(words[0] for words in task.words)
    return [{"none": (), "own": (word,), "all": first}[group_words] for word in first]


class DetectSubject(Subject[Finder]):
    kind, default_model = "detect", DEFAULT_DETECTOR

    def start(self, model: Any, hardware: Hardware) -> Finder:
        return Finder(find_detector(model), hardware)

    def signature(self) -> Floats:
        if not self.session.family.reads_prompts:
            # It may find nothing at all in a made-up image, so only its fingerprint tells it from another.
            digest = hashlib.sha256(self.session.source.fingerprint.encode()).digest()
            return np.frombuffer(digest, dtype=np.uint8).astype(np.float32)[None]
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

    def phrasing_for_anyone(self, task: DetectTask, needs_group_words: bool) -> Phrasing:
        """For images whose group is unknown. TextFair makes all groups' wordings alike, so any one serves it."""
        reading = "all" if task.group_words == "own" and not needs_group_words else task.group_words
        return Phrasing.of(task, self.session.family, people_by_group(task, reading)[0])

    def stored_wording(self, names: Sequence[str]) -> Wording:
        """The objects in the words that the fix was made with."""
        assert self.fixed is not None
        classes, settings = self.fixed.manifest.classes, self.fixed.manifest.settings
        own, asked = list(map(category_key, classes)), list(map(category_key, names))
        if asked == own:
            stored = settings["wording"]
            return Wording(tuple(stored["phrases"]), tuple(stored["context"]), stored["subject"])
        if "phrasing" not in settings:
            raise UnskewError(
                f"This fix is from an earlier release, and holds only for the objects {listing(classes)}, in that "
                "order. To use --query or other objects, run `unskew fix` again."
            )
        new = [name for name, key in zip(names, asked, strict=True) if key not in own]
        if new and not self.remedy.holds_for_any_object:
            raise UnskewError(
                f"This fix cannot correct {listing(new)}: it holds only for the objects {listing(classes)}, since its "
                "method or its detector has no text embeddings to go by. Fix the detector with a task that lists "
                "every object that you need."
            )
        return OtherObjects(**vars(Phrasing(**settings["phrasing"]).word(names)), names=tuple(names))

    def wordings(self, task: DetectTask, names: Sequence[str]) -> list[Wording]:
        """One for each group."""
        if self.fixed is not None:
            return [self.stored_wording(names)] * len(task.groups)
        if not self.session.family.reads_prompts and task.group_words != "none":
            raise UnskewError(f"{self.name} reads no prompt, so it cannot be given group words. Leave out group_words.")
        if self.session.family.labels and (task.objects or not task.min_count):
            require_classes(task.model_labels, task.objects or names)
        return [
            word_for(task, self.session.family, names, people) for people in people_by_group(task, task.group_words)
        ]

    def detect(
        self, images: ImageSet, groups: Ints, wordings: Sequence[Wording], remedy: Remedy, threshold: float
    ) -> list[Arrays]:
        found: dict[int, Arrays] = {}
        for wording in dict.fromkeys(wordings):
            positions = np.flatnonzero(np.array([each == wording for each in wordings])[groups])
            some = self.detect_worded(images.take(positions), wording, remedy, threshold)
            found |= zip(positions.tolist(), some, strict=True)
        return [found[position] for position in range(len(images))]

    def detect_worded(self, images: ImageSet, wording: Wording, remedy: Remedy, threshold: float) -> list[Arrays]:
        def run(wording: Wording) -> list[Arrays]:
            return self.session.detect(images, wording, remedy, threshold)

        if not isinstance(wording, OtherObjects):
            return rescored(run(wording), remedy)
        plan, parts = self._plan(wording), []
        own = run(plan.own) if plan.own else None
        if own is not None:
            parts.append((rescored(own, remedy), plan.own_labels))
        if (other := plan.other) is not None:
            found = run(other)
            if own is not None:
                found = [each | {"subject": first["subject"]} for each, first in zip(found, own, strict=True)]
            corrected = rescored(found, remedy.for_objects(lambda: self._embed(other)))
            if other.subject is not None:
                # The subject's own class is never corrected.
                parts.append((found, np.where(np.arange(len(other.phrases)) == other.subject, plan.other_labels, -1)))
            parts.append((corrected, np.where(np.arange(len(other.phrases)) == other.subject, -1, plan.other_labels)))
        return merged(parts, len(wording.names))

    def prompts(self, wordings: Sequence[Wording]) -> list[str]:
        passes = [
            each
            for wording in dict.fromkeys(wordings)
            for each in (self._plan(wording).wordings if isinstance(wording, OtherObjects) else [wording])
        ]
        return [text for wording in passes for text in self.session.texts(wording)]

    def _plan(self, wording: OtherObjects) -> Passes:
        assert self.fixed is not None
        classes, phrasing = self.fixed.manifest.classes, Phrasing(**self.fixed.manifest.settings["phrasing"])
        reads_subject = type(self.remedy).rescored is not Remedy.rescored
        return Passes.plan(wording.names, classes, self.stored_wording(classes), phrasing, reads_subject=reads_subject)

    def _embed(self, wording: Wording) -> Floats:
        embeddings = text_embeddings(self.session, wording.phrases)
        assert embeddings is not None  # the fit had them
        return embeddings


def rescored(found: list[Arrays], remedy: Remedy) -> list[Arrays]:
    """The results as the remedy scores them, with the time that took added to the fix's."""
    if not found or type(remedy).rescored is Remedy.rescored:
        return found
    start = time.perf_counter()
    changed = remedy.rescored(found)
    seconds = np.array([each["seconds"] for each in found])
    seconds[:, 1] += (time.perf_counter() - start) / len(found)
    return [each | {"seconds": own} for each, own in zip(changed, seconds, strict=True)]
