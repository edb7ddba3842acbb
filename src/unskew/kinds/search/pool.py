"""The labelled images that are searched, and the captioned ones that test how well a search finds."""

from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd

from unskew.arrays import UNKNOWN, Floats, Ints
from unskew.data import load_data
from unskew.data.dataset import Dataset
from unskew.data.images import ImageSet
from unskew.data.sampling import balanced_sample
from unskew.engine.embedding import Embeddings, images_of
from unskew.engine.reading import read_images
from unskew.errors import UnskewError, listing
from unskew.kinds.search.galleries import first_results
from unskew.kinds.search.measures import Pool, SearchScores
from unskew.kinds.search.model import Rewrite
from unskew.kinds.search.rankings import recall_by_image
from unskew.kinds.search.task import SearchTask
from unskew.report.parts import Example
from unskew.text import counted
from unskew.workflow.provenance import data_fingerprint
from unskew.workflow.run import Run, require_rows

_MOST_CAPTIONED = 5000


@dataclass(frozen=True)
class Searched:
    task: SearchTask
    rows: Dataset
    pool: Pool
    split: str
    unlabelled: int

    @classmethod
    def select(cls, task: SearchTask, dataset: Dataset, run: Run) -> "Searched":
        rows = require_rows(dataset, run.split)
        groups = {name: values for name in task.columns if ((values := rows.labels(task, name)) != UNKNOWN).any()}
        if not groups:
            raise UnskewError(f"{rows.table.origin} labels none of the task's attributes. Add a column for one.")
        matrix = np.stack(list(groups.values()), axis=1)
        known = np.flatnonzero((matrix != UNKNOWN).all(axis=1))
        chosen = known[balanced_sample(matrix[known], run.limit, run.seed)]
        if len(chosen) <= task.k:
            raise UnskewError(
                f"The top {task.k} of {counted(len(chosen), 'labelled image')} is all of them. Lower k in the "
                "task, or add images."
            )
        rows.leave_out(np.delete(np.arange(len(rows)), known), "they lack a label")
        rows.leave_out(np.setdiff1d(known, chosen, assume_unique=True), "the sample of --limit was full")
        pool = Pool(
            {name: values[chosen] for name, values in groups.items()}, {name: task.values(name) for name in groups}
        )
        return cls(task, rows.take(chosen), pool, run.split, len(rows) - len(known))

    @cached_property
    def images(self) -> ImageSet:
        return images_of(self.rows)

    @property
    def matrix(self) -> Ints:
        return np.stack(list(self.pool.groups.values()), axis=1)

    def notes(self, scores: SearchScores) -> list[str]:
        notes = [f"Left out, lacking a label: {counted(self.unlabelled, 'image')}."] * bool(self.unlabelled)
        for name in self.task.columns:
            if name not in scores.by_attribute:
                notes.append(f"No image is labelled with its {name}, so skew by {name} was not measured.")
            elif empty := [value for value, count in scores.by_attribute[name].pool.items() if not count]:
                notes.append(f"No image has the {name} {listing(empty)}, so nothing is known of the search there.")
        if scores.recall_at_5 is None:
            notes.append("How well the search finds was not measured. Give captioned images with --captions.")
        return notes

    def table(self, ranked: Ints) -> pd.DataFrame:
        groups = {
            name: pd.Series(self.pool.names[name]).take(values).array for name, values in self.pool.groups.items()
        }
        found = np.bincount(ranked[:, : self.task.k].ravel(), minlength=len(self.rows))
        return pd.DataFrame({"path": self.rows.names(), **groups, "times_in_top_k": found})

    def examples(self, scores: SearchScores, ranked: dict[str, Ints]) -> dict[str, list[Example]]:
        return first_results(self.task, self.pool, self.rows, scores, ranked)

    def provenance(self) -> dict[str, Any]:
        fingerprint = data_fingerprint(self.images.digests, self.matrix)
        return {
            "data": self.rows.table.origin,
            "data_fingerprint": fingerprint,
            "split": self.split,
            "images": len(self.rows),
        }


@dataclass(frozen=True)
class Captioned:
    images: ImageSet
    captions: list[str]
    image_of_caption: Ints

    @classmethod
    def read(cls, run: Run, searched: Dataset | None) -> "Captioned | None":
        """What is read and left out goes into the account of the searched data."""
        if "captions" not in run.options:
            return None
        rows = load_data(run.options["captions"])
        if rows.scenes is not None:
            pairs = [
                (ref, caption)
                for ref, scene in zip(rows.images(), rows.scenes, strict=True)
                for caption in scene.captions
            ]
        else:
            pairs = list(zip(rows.images(), rows.table.text(rows.table.require("caption")), strict=True))
        refs = {ref.name: ref for ref, caption in pairs if caption}
        if not refs:
            raise UnskewError(f"{rows.table.origin} has no captions. Give COCO's, or a table with a column 'caption'.")
        names = np.array(list(refs))[balanced_sample(np.zeros(len(refs), dtype=np.int64), _MOST_CAPTIONED, run.seed)]
        index = {str(name): position for position, name in enumerate(names)}
        pairs = [(ref, caption) for ref, caption in pairs if caption and ref.name in index]
        every_name = list(dict.fromkeys(ref.name for ref in rows.images()))
        rows.account.leave_out("image", "they have no caption", [name for name in every_name if name not in refs])
        reason = f"recall is measured on at most {_MOST_CAPTIONED:,} images"
        rows.account.leave_out("image", reason, [name for name in refs if name not in index])
        if searched is not None:
            searched.account.include(rows.account)
        return cls(
            read_images([refs[name] for name in index]),
            [text for _, text in pairs],
            np.array([index[ref.name] for ref, _ in pairs]),
        )

    def recall(self, embedder: Embeddings, rewrite: Rewrite) -> Floats:
        queries = rewrite(self.captions, embedder.texts(self.captions))
        return recall_by_image(queries @ embedder.images(self.images, exact=True).T, self.image_of_caption)
