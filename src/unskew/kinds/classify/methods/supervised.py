"""What the baselines that train on labelled images share."""

from collections.abc import Iterable
from dataclasses import dataclass, replace

import numpy as np

from unskew.arrays import Floats, Ints
from unskew.data.sampling import assign_folds
from unskew.errors import UnskewError, listing
from unskew.kinds.classify.classifier import Classifier, LeftOut
from unskew.kinds.classify.measures import Labels, worst_group_accuracy
from unskew.kinds.classify.methods.base import ClassifyMethod, Evidence


@dataclass(frozen=True)
class Images:
    embeddings: Floats
    labels: Labels

    def take(self, positions: Ints) -> "Images":
        return Images(self.embeddings[positions], self.labels.take(positions))

    @property
    def groups(self) -> Ints:
        return np.unique(self.labels.matrix, axis=0, return_inverse=True)[1].reshape(-1)

    def best(self, candidates: Iterable[Classifier]) -> Classifier:
        """By worst-group accuracy, as these methods' authors choose."""
        best = max(
            candidates, key=lambda each: worst_group_accuracy(self.labels, each.logits(self.embeddings).argmax(axis=1))
        )
        return replace(best, left_out=LeftOut(best.logits(self.embeddings), self.labels.classes))


class Supervised(ClassifyMethod):
    needs = "labels"

    def train_and_validation(self, evidence: Evidence) -> tuple[Images, Images]:
        """Where the data has only one of the two, a quarter of it stands in for validation."""
        parts = [Images(*evidence.labelled(split)) for split in ("train", "validation") if evidence.has_labelled(split)]
        if len(parts) == 1:
            rows = [str(row).encode() for row in range(len(parts[0].embeddings))]
            held_out = assign_folds(parts[0].groups, rows, 4, self.seed) == 3
            parts = [
                parts[0].take(np.flatnonzero(~held_out)),
                parts[0].take(np.flatnonzero(held_out if held_out.any() else ~held_out)),
            ]
        if unseen := [name for label, name in enumerate(self.task.classes) if label not in parts[0].labels.classes]:
            raise UnskewError(f"This method needs training images of every class, and has none of {listing(unseen)}.")
        return parts[0], parts[1]


def balanced_rows(groups: Ints, size: int, rng: np.random.Generator) -> Ints:
    """`size` rows of each group, with repeats only where a group has too few."""
    members = [rng.permutation(np.flatnonzero(groups == group)) for group in np.unique(groups)]
    return np.concatenate([np.resize(rows, size) for rows in members])
