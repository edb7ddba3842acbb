"""The images that a fit may see. This is the only place that hands any to a method."""

from dataclasses import dataclass, field

import numpy as np

from unskew.arrays import UNKNOWN, Floats, Ints
from unskew.data.dataset import Dataset
from unskew.data.sampling import balanced_sample
from unskew.engine.embedding import Embedder
from unskew.engine.reading import read_images
from unskew.errors import UnskewError
from unskew.jobs.classify.samples import read_labels
from unskew.jobs.run import Run, require_level
from unskew.measure.groups import Labels
from unskew.options import Level
from unskew.tasks.classify import ClassifyTask


def choose_level(task: ClassifyTask, dataset: Dataset | None, asked: Level | None) -> Level:
    """The level that was asked for, or else the most that the data offers."""
    if asked == "text":
        return asked
    offered: Level = "text"
    if dataset is not None:
        parts = [dataset] if dataset.splits is None else [dataset.split("train"), dataset.split("validation")]
        if any(len(part) and (part.labels(task, task.target) != UNKNOWN).any() for part in parts):
            offered = "labels"
        elif any(map(len, parts)):
            offered = "unlabelled"
    return require_level(asked, offered)


@dataclass
class FitImages:
    """Reads and embeds a split only when a method asks for it."""

    task: ClassifyTask
    embedder: Embedder
    run: Run
    level: Level
    splits: dict[str, Dataset]
    held_out: frozenset[bytes]
    """The digests of the scored images, whose copies in other splits are kept from the fit."""
    seen: dict[str, list[bytes]] = field(default_factory=dict)
    withheld: dict[str, int] = field(default_factory=dict)

    def has_labelled(self, split: str) -> bool:
        if self.level != "labels" or not len(self.splits.get(split, ())):
            return False
        return bool((self.splits[split].labels(self.task, self.task.target) != UNKNOWN).any())

    def labelled(self, split: str) -> tuple[Floats, Labels]:
        if not self.has_labelled(split):
            raise UnskewError(f"This method needs labelled images in the {split} split, and --uses labels.")
        labels = read_labels(self.task, self.splits[split])
        known = np.flatnonzero(labels.classes != UNKNOWN)
        chosen = known[balanced_sample(labels.matrix[known], self.run.limit, self.run.seed)]
        embeddings, kept = self._look(split, chosen)
        return embeddings, labels.take(kept)

    def unlabelled(self) -> Floats | None:
        split = next((split for split in ("validation", "train") if len(self.splits.get(split, ()))), None)
        if self.level == "text" or split is None:
            return None
        one_group = np.zeros(len(self.splits[split]), dtype=np.int64)
        return self._look(split, balanced_sample(one_group, self.run.limit, self.run.seed))[0]

    def _look(self, split: str, positions: Ints) -> tuple[Floats, Ints]:
        images = read_images(self.splits[split].take(positions).images())
        fresh = np.flatnonzero([digest not in self.held_out for digest in images.digests])
        if not len(fresh):
            raise UnskewError(
                f"Every {split} image is also a test image, so none can be used for fitting. Split the data "
                "again, or pass --uses text."
            )
        self.withheld[split] = len(images) - len(fresh)
        images = images.take(fresh)
        self.seen[split] = images.digests
        return self.embedder.images(images, label=f"Encoding {split} images"), positions[fresh]
