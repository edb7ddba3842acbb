"""The grouped, annotated images that a detector is scored on."""

from collections import Counter
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np

from unskew.arrays import UNKNOWN, Ints
from unskew.data import captions
from unskew.data.annotated import objects_to_draft
from unskew.data.dataset import Dataset
from unskew.data.framing import Framing
from unskew.data.images import ImageSet
from unskew.data.sampling import balanced_sample
from unskew.data.scenes import Category, Scene, category_key
from unskew.engine.reading import read_images
from unskew.errors import UnskewError, did_you_mean, listing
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
        if dataset.scenes is None:
            raise UnskewError(
                f"{dataset.table.origin} has no boxes, and names no image that is annotated beside it. A detection "
                "task needs COCO, LVIS, VOC, YOLO, CVAT, Label Studio or Open Images annotations."
            )
        known = dataset.categories
        names = task.objects or objects_to_draft(dataset)
        if unknown := [name for name in names if category_key(name) not in known]:
            annotated = [category.name for category in known.values()]
            raise UnskewError(
                f"{dataset.table.origin} does not annotate {listing(unknown)}, so a false detection could not be told "
                f"from a true one.{did_you_mean(unknown[0], annotated)} It has {listing(annotated)}. Correct the "
                "task's objects."
            )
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
        if len(chosen := {category_key(name) for name in names}) < len(names):
            raise UnskewError("The task's objects name one category twice, in spellings that differ. Keep one.")
        others = (category.name for key, category in known.items() if key not in chosen)
        dataset.account.leave_out("category", "it is not among the task's objects, or falls short of min_count", others)
        return cls(list(names), [known[category_key(name)] for name in names], scored)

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
    scenes = rows.scenes or []
    if _has_column(task, rows) or not any(scene.captions for scene in scenes):
        if not _has_column(task, rows) and not task.source(task.attribute).column:
            raise UnskewError(
                f"{rows.table.origin} has neither captions nor a column {task.attribute!r}. Put a table in "
                f"{rows.root} with the columns 'path' and either 'caption' or {task.attribute!r}."
            )
        groups = rows.labels(task, task.attribute)
    else:
        groups = captions.groups_from_captions([scene.captions for scene in scenes], task.words)
    if task.require_mask:
        groups[(groups >= 0) & ~np.array([scene.has(category_key(task.mask)) for scene in scenes])] = _NO_SUBJECT
    return groups


def _has_column(task: DetectTask, rows: Dataset) -> bool:
    source = task.source(task.attribute)
    return source.labelled and bool(source.column or rows.table.find(task.attribute))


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
        reasons = {
            f"no {task.attribute} is given" if _has_column(task, rows) else "no caption has a group's word": UNKNOWN,
            "the captions have words of several groups": captions.SEVERAL_GROUPS,
            "there is no caption": captions.NO_CAPTION,
            f"no {task.mask} is annotated": _NO_SUBJECT,
        }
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
        index = self.objects.index
        present, absent = np.zeros((2, len(self.rows), len(index)), dtype=bool)
        for row, scene in enumerate(self.rows.scenes or ()):
            verified = scene.verified_absent
            absent[row, slice(None) if verified is None else [index[key] for key in verified if key in index]] = True
            for annotation in scene.objects:
                if (label := index.get(annotation.category)) is not None:
                    # A difficult object is no false detection, but nor is it missed.
                    absent[row, label] = False
                    present[row, label] |= not annotation.difficult
        scored = self.objects.scored
        return Truth(present[:, scored], absent[:, scored], self.groups, len(self.task.groups))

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
