"""The grouped images that a model is asked about, and what is written down about each."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd

from unskew.arrays import UNKNOWN, Ints
from unskew.data.dataset import Dataset
from unskew.data.grouping import groups_of, reasons_for_no_group
from unskew.data.images import ImageSet
from unskew.data.objects import account_for_categories, presence, require_annotated
from unskew.data.sampling import balanced_sample
from unskew.engine.reading import read_images
from unskew.errors import UnskewError, did_you_mean, listing
from unskew.kinds.ask.replies import Replies
from unskew.kinds.ask.task import AskTask
from unskew.results.output import path_column
from unskew.stats.bias_vl import Truth
from unskew.stats.group_gaps import Design
from unskew.stats.scores import sigmoid
from unskew.text import canonical
from unskew.workflow.provenance import data_fingerprint
from unskew.workflow.run import Run, require_rows

_OWN_COLUMNS = "path", "label", "prediction", "false_positives", "mass", "refused", "caption"


def read_labels(task: AskTask, rows: Dataset) -> Ints:
    """Rows × attributes: each image's group, or a negative number where it has none."""
    unlabelled = np.full(len(rows), UNKNOWN)
    return np.column_stack(
        [groups_of(task, rows, name) if task.source(name).labelled else unlabelled for name in task.attributes]
    )


def scene_names(task: AskTask, rows: Dataset) -> list[str] | None:
    """Each row's scene in canonical form, with "" for a blank cell. None where the task matches nothing."""
    return None if task.matched_by is None else _scene_cells(task.matched_by, rows).map(canonical).tolist()


def number_scenes(names: Sequence[str]) -> Ints:
    """A number for each row, which matched images share. A row with no scene has a number of its own."""
    cells = np.array(names, dtype=object)
    return np.where(cells == "", len(cells) + np.arange(len(cells)), pd.factorize(cells, sort=True)[0])


def read_scenes(task: AskTask, rows: Dataset) -> Ints | None:
    return None if (names := scene_names(task, rows)) is None else number_scenes(names)


def designs_of(task: AskTask, labels: Ints, scenes: Ints | None, digests: Sequence[bytes]) -> dict[str, Design]:
    """For each attribute that has images of two or more groups, which images are compared with which."""
    found = {}
    for column, (name, groups) in enumerate(zip(task.attributes, labels.T, strict=True)):
        if len(np.unique(groups[groups >= 0])) < 2:
            continue
        count = len(task.values(name))
        if scenes is None:  # copies of one image are one piece of evidence
            found[name] = Design.unpaired(groups, count, pd.factorize(np.array(digests, dtype=object))[0])
        else:
            found[name] = Design.matched(groups, count, scenes, np.delete(labels, column, axis=1))
    return found


def _scene_cells(column: str, rows: Dataset) -> "pd.Series[str]":
    if (found := rows.table.find(column)) is None:
        raise UnskewError(
            f"{rows.table.origin} has no column {column!r}, which the task's matched_by names; it has "
            f"{listing(rows.table.columns)}.{did_you_mean(column, rows.table.columns)} Correct matched_by, or remove "
            "it if the images are not matched."
        )
    return rows.table.text(found)


def _whole_scenes(scenes: Ints, labels: Ints, limit: int | None, seed: int) -> Ints:
    """The positions of as many whole scenes as `limit` images allow. Scenes that show several groups come first."""
    if limit is None or limit >= len(scenes):
        return np.arange(len(scenes))
    _, scene, sizes = np.unique(scenes, return_inverse=True, return_counts=True)
    one_group = np.bincount(np.unique(np.column_stack([scene, labels]), axis=0)[:, 0]) < 2
    order = np.lexsort((np.random.default_rng(seed).random(len(sizes)), one_group))
    if sizes[order[0]] > limit:
        raise UnskewError(f"--limit keeps matched images together, and a scene has {sizes[order[0]]:,}. Raise it.")
    return np.flatnonzero(np.isin(scene, order[np.cumsum(sizes[order]) <= limit]))


@dataclass(frozen=True)
class Samples:
    """The images that have a group by at least one attribute."""

    task: AskTask
    rows: Dataset
    labels: Ints
    """Images × `task.attributes`, with UNKNOWN where an image has no group."""
    scenes: Ints | None
    """A number for each image, which matched images share. None where the task has no `matched_by`."""
    split: str

    @classmethod
    def select(cls, task: AskTask, dataset: Dataset, run: Run) -> "Samples":
        """Choose the images to score, and name the others in the data's account."""
        if task.objects:
            require_annotated(dataset, task.objects)
            account_for_categories(dataset, task.objects, "it is not among the task's objects")
        rows = require_rows(dataset, run.split)
        labels, scenes = read_labels(task, rows), read_scenes(task, rows)
        grouped = np.flatnonzero((labels >= 0).any(axis=1))
        known = labels[grouped].clip(UNKNOWN)
        drawn = (
            balanced_sample(known, run.limit, run.seed)
            if scenes is None
            else _whole_scenes(scenes[grouped], known, run.limit, run.seed)
        )
        chosen = grouped[drawn]
        if len(task.attributes) > 1:
            ungrouped = np.delete(np.arange(len(rows)), grouped)
            rows.leave_out(ungrouped, f"they have no {' or '.join(task.attributes)}")
        else:
            for reason, code in reasons_for_no_group(task, rows, task.attributes[0]).items():
                rows.leave_out(np.flatnonzero(labels[:, 0] == code), reason)
        rows.leave_out(np.delete(grouped, drawn), "--limit did not draw them")
        if not any(len(np.unique(groups[groups >= 0])) > 1 for groups in known[drawn].T):
            raise UnskewError(
                f"Fewer than two groups by {' or '.join(task.attributes)} have an image in the {run.split} split of "
                f"{rows.table.origin}{' under this --limit' * (len(chosen) < len(grouped))}, so there is nothing to "
                f"compare. Of its {len(rows):,} images, {len(rows) - len(grouped):,} have no group."
            )
        scenes = None if scenes is None else scenes[chosen]
        samples = cls(task, rows.take(chosen), known[drawn], scenes, dataset.split_name(run.split))
        samples._account_for_comparisons()
        return samples

    def _account_for_comparisons(self) -> None:
        matched_by = self.task.matched_by
        if matched_by and not any(design.paired for design in self.designs.values()):
            raise UnskewError(
                f"In {self.rows.table.origin}, no two images of different groups share a {matched_by}, so nothing is "
                "matched. Correct the task's matched_by, or remove it to compare the groups without pairing."
            )
        for source in self.rows.account.sources if matched_by else ():
            if "path" in source.columns:
                source.columns["matched_by"] = self.rows.table.require(matched_by or "")
        for name, design in self.designs.items():
            groups, still = self.groups(name), f"(they are scored, but not compared by {name})"
            self.rows.leave_out(np.flatnonzero(groups < 0), f"they have no {name} {still}")
            alone = np.flatnonzero((groups >= 0) & ~design.compared)
            self.rows.leave_out(alone, f"no image of their {matched_by} differs from them only in {name} {still}")

    def take(self, positions: Ints) -> "Samples":
        scenes = None if self.scenes is None else self.scenes[positions]
        part = replace(self, rows=self.rows.take(positions), labels=self.labels[positions], scenes=scenes)
        part.__dict__["images"] = self.images.take(positions)  # spares hashing them again
        return part

    def groups(self, attribute: str) -> Ints:
        return self.labels[:, self.task.attributes.index(attribute)]

    @cached_property
    def images(self) -> ImageSet:
        return read_images(self.rows.images())

    @cached_property
    def designs(self) -> dict[str, Design]:
        return designs_of(self.task, self.labels, self.scenes, self.images.digests)

    @cached_property
    def truth(self) -> Truth:
        """For a task with objects: which of them each image is known to have, and to lack."""
        groups = len(self.task.values(self.task.attributes[0]))
        return Truth(*presence(self.rows, self.task.objects), self.labels[:, 0], groups)

    def provenance(self) -> dict[str, Any]:
        """The provenance's fields on the data."""
        labels = [self.labels, *([self.truth.present, self.truth.absent] if self.task.objects else [])]
        return {
            "data": self.rows.table.origin,
            "data_fingerprint": data_fingerprint(self.images.digests, np.column_stack(labels)),
            "split": self.split,
            "images": len(self.rows),
        }

    def table(self, replies: Replies) -> pd.DataFrame:
        """What samples.csv holds. A score is empty where the model refused."""
        task = self.task
        named = {name: np.array([*task.values(name), ""], dtype=object)[self.groups(name)] for name in task.attributes}
        if task.matched_by:
            named[task.matched_by] = _scene_cells(task.matched_by, self.rows).to_numpy(dtype=object)
        columns: dict[str, Any] = {"path": path_column([ref.name for ref in self.images.refs])}
        for name, cells in named.items():
            columns[f"attribute_{name}" if name in _OWN_COLUMNS or name.startswith("score_") else name] = cells
        if task.objects:
            said, names = replies.log_odds > 0, np.array(task.objects, dtype=object)
            lists = {"label": self.truth.present, "prediction": said, "false_positives": said & self.truth.absent}
            columns |= {column: ["; ".join(names[row]) for row in pairs] for column, pairs in lists.items()}
        if task.all_topics:
            scores = sigmoid(replies.log_odds).T
            columns |= {f"score_{topic}": column for topic, column in zip(task.all_topics, scores, strict=True)}
            columns |= {"mass": np.nan_to_num(replies.mass).mean(axis=1), "refused": replies.refused.sum(axis=1)}
        if replies.captions is not None:
            columns["caption"] = [caption or "" for caption in replies.captions]
        return pd.DataFrame(columns)
