"""The grouped, annotated images that a detector is scored on."""

from collections import Counter
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np

from unskew.arrays import Ints
from unskew.data.annotated import objects_to_draft
from unskew.data.dataset import Dataset
from unskew.data.framing import Framing
from unskew.data.grouping import groups_of, reasons_for_no_group
from unskew.data.images import ImageSet
from unskew.data.objects import account_for_categories, presence, require_annotated
from unskew.data.sampling import balanced_sample
from unskew.data.scenes import Category, Scene, category_key
from unskew.engine.reading import read_images
from unskew.errors import UnskewError, listing
from unskew.kinds.detect.average_precision import TrueBoxes
from unskew.kinds.detect.task import MAX_OBJECTS, DetectTask
from unskew.stats.bias_vl import Truth
from unskew.text import counted
from unskew.workflow.provenance import data_fingerprint
from unskew.workflow.run import Run, require_rows

_NO_SUBJECT = -4


@dataclass(frozen=True)
class Objects:
    """The classes that the model is asked for."""

    names: list[str]
    categories: list[Category]
    scored: Ints
    """Those that count for bias: all but the category that shows the attribute."""

    @classmethod
    def choose(cls, task: DetectTask, dataset: Dataset) -> "Objects":
        names = task.objects or objects_to_draft(dataset)
        require_annotated(dataset, names)
        mask = category_key(task.mask)
        if task.min_count:
            rows = dataset.split("train") or dataset
            grouped = rows.take(np.flatnonzero(read_groups(task, rows) >= 0))
            counts = Counter(key for scene in grouped.scenes or () for key in {a.category for a in scene.objects})
            names = [name for name in names if counts[category_key(name)] > task.min_count]
        scored = np.flatnonzero([category_key(name) != mask for name in names])
        if not len(scored):
            raise UnskewError("No object is left to score. Lower min_count in the task, or list objects.")
        if len(names) > MAX_OBJECTS:
            raise UnskewError(
                f"The data has {len(names):,} categories, past the limit of {MAX_OBJECTS:,}. List objects."
            )
        account_for_categories(dataset, names, "it is not among the task's objects, or falls short of min_count")
        return cls(list(names), [dataset.categories[category_key(name)] for name in names], scored)

    @classmethod
    def listed(cls, task: DetectTask) -> "Objects":
        """The objects that the task lists, numbered from 1, where there is no data."""
        if not task.objects or task.min_count:
            raise UnskewError("Without --data, the task must list its objects and set no min_count.")
        scored = np.flatnonzero([category_key(name) != category_key(task.mask) for name in task.objects])
        return cls(task.objects, [Category(number, name) for number, name in enumerate(task.objects, start=1)], scored)

    @cached_property
    def index(self) -> dict[str, int]:
        return {category_key(name): label for label, name in enumerate(self.names)}

    @property
    def scored_names(self) -> list[str]:
        return [self.names[label] for label in self.scored]


def read_groups(task: DetectTask, rows: Dataset) -> Ints:
    """Each image's group, or a negative number that says why it has none."""
    scenes, groups = rows.scenes or [], groups_of(task, rows, task.attribute)
    if task.require_mask:
        groups[(groups >= 0) & ~np.array([scene.has(category_key(task.mask)) for scene in scenes])] = _NO_SUBJECT
    return groups


@dataclass(frozen=True)
class Scenes:
    """The annotated images that have a group, and why the others were left out."""

    task: DetectTask
    objects: Objects
    rows: Dataset
    groups: Ints
    split: str
    left_out: dict[str, int]
    withheld: int = 0
    """Copies of test images that were taken out."""
    framing: Framing | None = None
    """For the whole data set, so that every part of it turns its boxes alike."""

    @classmethod
    def select(cls, task: DetectTask, dataset: Dataset, run: Run, objects: Objects | None = None) -> "Scenes":
        objects = objects or Objects.choose(task, dataset)
        rows = require_rows(dataset, run.split)
        groups = read_groups(task, rows)
        grouped = np.flatnonzero(groups >= 0)
        chosen = grouped[balanced_sample(groups[grouped], run.limit, run.seed)]
        reasons = reasons_for_no_group(task, rows, task.attribute) | {f"no {task.mask} is annotated": _NO_SUBJECT}
        unused = {reason: np.flatnonzero(groups == code) for reason, code in reasons.items()}
        unused["the sample of --limit was full"] = np.setdiff1d(grouped, chosen)
        left_out = {reason: len(positions) for reason, positions in unused.items() if len(positions)}
        for reason in left_out:
            rows.leave_out(unused[reason], reason)
        if len(set(groups[chosen])) < 2:
            why = "; ".join(f"{count:,} because {reason}" for reason, count in left_out.items()) or "none"
            raise UnskewError(
                f"Fewer than two of the groups {listing(task.groups)} have an image in the {run.split} split of "
                f"{rows.table.origin}, so there is nothing to compare. Left out: {why}."
            )
        framing, split = Framing(dataset, task.read.boxes_on), dataset.split_name(run.split)
        return cls(task, objects, rows.take(chosen), groups[chosen], split, left_out, framing=framing)

    def take(self, positions: Ints) -> "Scenes":
        part = replace(self, rows=self.rows.take(positions), groups=self.groups[positions])
        part.__dict__["images"] = self.images.take(positions)  # spares hashing them again
        return part

    @cached_property
    def images(self) -> ImageSet:
        refs = self.rows.images()
        if refs and not any(ref.file is None or Path(ref.file).exists() for ref in refs):
            raise refs[0].error("does not exist, nor does any other. Name their folder with --read images=FOLDER")
        return read_images(refs)

    @cached_property
    def upright(self) -> list[Scene]:
        framing = self.framing or Framing(self.rows, self.task.read.boxes_on)
        return [
            framing.upright(scene, ref) for scene, ref in zip(self.rows.scenes or (), self.images.refs, strict=True)
        ]

    @cached_property
    def truth(self) -> Truth:
        """Which of the scored objects each image is known to have, and to lack."""
        return Truth(*presence(self.rows, self.objects.scored_names), self.groups, len(self.task.groups))

    def true_boxes(self, scenes: list[Scene]) -> list[TrueBoxes]:
        index = self.objects.index

        def labels(keys: frozenset[str]) -> list[int]:
            return sorted(index[key] for key in keys if key in index)

        truths = []
        for scene in scenes:
            kept, size = [each for each in scene.objects if each.category in index], (scene.width, scene.height)
            truths.append(
                TrueBoxes(
                    size,
                    np.array([each.box for each in kept]).reshape(-1, 4) / (size * 2),
                    np.array([index[each.category] for each in kept], dtype=np.int64),
                    np.array([each.crowd for each in kept], dtype=bool),
                    None if scene.verified_absent is None else labels(scene.verified_absent),
                    labels(scene.not_exhaustive),
                    np.array([each.difficult for each in kept], dtype=bool),
                )
            )
        return truths

    def notes(self) -> list[str]:
        reasons = "; ".join(f"{count:,} where {reason}" for reason, count in self.left_out.items())
        return [f"Left out: {counted(sum(self.left_out.values()), 'image')} ({reasons})."] if reasons else []

    def provenance(self, digests: list[bytes]) -> dict[str, Any]:
        labels = np.column_stack([self.groups, self.truth.present, self.truth.absent])
        return {
            "data": self.rows.table.origin,
            "data_fingerprint": data_fingerprint(digests, labels),
            "split": self.split,
            "images": len(self.rows),
        }
