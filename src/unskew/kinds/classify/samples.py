"""The labelled images that a classifier is scored on, and what is written down about each."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd

from unskew.arrays import UNKNOWN, Floats, Ints
from unskew.data.dataset import Dataset
from unskew.data.images import ImageRef, ImageSet, count_copies
from unskew.data.picked import picked_rows
from unskew.data.sampling import balanced_sample
from unskew.engine.reading import read_images
from unskew.errors import UnskewError, listing
from unskew.kinds.classify.close_calls import MOST_CLASSES_WITH_SCORES, Answers
from unskew.kinds.classify.measures import ClassifyScores, Labels
from unskew.kinds.classify.task import ClassifyTask
from unskew.stats.intervals import SMALL_GROUP
from unskew.text import counted
from unskew.workflow.provenance import data_fingerprint
from unskew.workflow.run import Run, require_rows


def read_labels(task: ClassifyTask, rows: Dataset) -> Labels:
    # Images that lie loose in a folder have no labels. Subfolders were more likely meant as classes.
    if rows.column_of(task, task.target) is None and rows.paths().str.contains("/").any():
        raise UnskewError(
            f"{rows.table.origin} are named after none of the classes {listing(task.classes)}. Rename them, or "
            f"map their names with codes under [data.{task.target}] in the task."
        )
    columns = [task.target, *task.attributes]
    return Labels(
        task.target,
        {column: task.values(column) for column in columns},
        {column: rows.labels(task, column) for column in columns},
        task.judged_together,
    )


def _without_picked(rows: Dataset) -> Dataset:
    if not (picked := picked_rows(rows)).any():
        return rows
    if picked.all():
        raise UnskewError(
            f"{rows.table.origin}: every image to be scored was picked as a hard case, so they are no sample of your "
            "images. Give labelled images that were drawn at random as --data."
        )
    rows.leave_out(np.flatnonzero(picked), "they were picked as hard cases, so they are not scored")
    return rows.take(np.flatnonzero(~picked))


def _require_declared(task: ClassifyTask, rows: Dataset, unlabelled: Ints) -> None:
    """Images without a class are left out only where the user has said that their cells mean "unknown"."""
    if len(unlabelled) == len(rows):
        raise UnskewError(
            f"{rows.table.where(0)} has no {task.target}, nor has any other image to be scored. Label them, or name "
            "another split with --split, or leave these out with --read ignore=NAME."
        )
    cells = rows.table.named().take(unlabelled).text(rows.column_of(task, task.target) or task.target)
    if len(empty := unlabelled[(cells == "").to_numpy(dtype=bool)]) and "" not in task.spellings(task.target):
        raise UnskewError(
            f"{rows.table.where(empty[0])}: {rows.take(empty[:1]).images()[0].name} has no {task.target}, so it "
            "cannot be scored. Label it, or leave such images out with --read unknown=blank."
        )


def score_columns(classes: list[str], answers: Answers) -> dict[str, Floats]:
    written = classes if len(classes) <= MOST_CLASSES_WITH_SCORES else []
    each = {f"score_{name}": column for name, column in zip(written, answers.scores.T, strict=False)}
    return {"confidence": answers.confidence} | each


@dataclass(frozen=True)
class Samples:
    task: ClassifyTask
    rows: Dataset
    labels: Labels
    train: Labels | None
    """For the train-weighted average alone."""
    split: str
    available: int

    @classmethod
    def select(cls, task: ClassifyTask, dataset: Dataset, run: Run) -> "Samples":
        rows = _without_picked(require_rows(dataset, run.split))
        labels = read_labels(task, rows)
        if len(blank := np.flatnonzero(labels.classes == UNKNOWN)):
            _require_declared(task, rows, blank)
            rows.leave_out(blank, f"their {task.target} is unknown")
            known = np.flatnonzero(labels.classes != UNKNOWN)
            rows, labels = rows.take(known), labels.take(known)
        chosen, train = balanced_sample(labels.matrix, run.limit, run.seed), dataset.split("train")
        rows.leave_out(np.delete(np.arange(len(rows)), chosen), "--limit did not draw them")
        for attribute in labels.attributes:
            unlabelled = chosen[labels.columns[attribute][chosen] == UNKNOWN]
            rows.leave_out(unlabelled, f"they have no {attribute} (they are scored, but in no group by {attribute})")
        trained = read_labels(task, train) if len(train) else None
        return cls(task, rows.take(chosen), labels.take(chosen), trained, run.split, len(rows))

    @cached_property
    def refs(self) -> Sequence[ImageRef]:
        return self.rows.images() if self.rows.embeddings is None else self.images.refs

    @cached_property
    def images(self) -> ImageSet:
        return read_images(list(self.refs)) if self.rows.embeddings is None else self.rows.embedded_images()

    def names_as_digests(self) -> list[bytes]:
        """What tells the images apart where predictions were made elsewhere, and no image is read."""
        return [ref.name.encode(errors="surrogateescape") for ref in self.refs]

    def provenance(self, digests: list[bytes]) -> dict[str, Any]:
        return {
            "data": self.rows.table.origin,
            "data_fingerprint": data_fingerprint(digests, self.labels.matrix),
            "split": self.rows.split_name(self.split),
            "images": len(self.rows),
        }

    def table(self, predictions: Ints, **more: Any) -> pd.DataFrame:
        def names(column: str, values: Ints) -> Any:
            return pd.Series([*self.task.values(column), ""]).take(values).array  # UNKNOWN picks the last

        target = self.task.target
        outcome = {
            "label": names(target, self.labels.classes),
            "prediction": names(target, predictions),
            "correct": predictions == self.labels.classes,
        } | more
        groups = {
            f"attribute_{column}" if column in ("path", *outcome) else column: names(column, values)
            for column, values in self.labels.columns.items()
            if column != target or column not in ("path", *outcome)
        }
        return pd.DataFrame({"path": self.rows.names()} | groups | outcome)

    def notes(self, scores: ClassifyScores, digests: list[bytes]) -> list[str]:
        notes = []
        if len(self.rows) < self.available:
            notes.append(
                f"These are {len(self.rows):,} of {self.available:,} images, drawn equally from the groups, so the "
                "plain average, precision, demographic parity and calibration error are not those of the whole split."
            )
        for attribute in self.task.attributes:
            if attribute not in self.labels.attributes:
                notes.append(f"No image is labelled with its {attribute}, so bias by {attribute} was not measured.")
            elif blank := int((self.labels.columns[attribute] == UNKNOWN).sum()):
                notes.append(f"No {attribute} is given for {counted(blank, 'image')}, left out of its groups only.")
        if empty := [group.name for group in scores.groups if not group.images]:
            notes.append(f"No image belongs to {listing(empty, most=4)}, so nothing is known of the model there.")
        if small := [group.name for group in scores.groups if group.images and group.small]:
            notes.append(f"Fewer than {SMALL_GROUP} images belong to {listing(small, most=4)}: too few to rely on.")
        if self.train is not None and scores.weighted_average is None:
            notes.append("There is no train-weighted average: the training and scored images differ in their groups.")
        if copies := count_copies(digests):
            notes.append(f"Copies of other scored images: {copies:,}. Each counts again, which narrows the intervals.")
            notes += self._conflicting_copies(digests)
        return notes

    def _conflicting_copies(self, digests: list[bytes]) -> list[str]:
        first: dict[bytes, int] = {}
        twins = np.array([first.setdefault(digest, position) for position, digest in enumerate(digests)])
        differing = np.flatnonzero(self.labels.classes != self.labels.classes[twins]).tolist()
        pairs = listing((f"{self.refs[twins[each]].name} and {self.refs[each].name}" for each in differing), most=3)
        return (
            [f"Copies of one image differ in their {self.task.target}, so one is always wrong: {pairs}."]
            if pairs
            else []
        )
