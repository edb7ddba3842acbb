"""Asking a fixed detector for other objects than those of its fit."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from unskew.arrays import Arrays, Ints
from unskew.data.scenes import category_key
from unskew.kinds.detect.phrasing import Phrasing
from unskew.kinds.detect.remedy import Wording


@dataclass(frozen=True)
class OtherObjects(Wording):
    """Classes for a fixed detector that are not just those of its fit."""

    names: tuple[str, ...] = ()


@dataclass(frozen=True)
class Passes:
    """The fit's own wording and one for the other objects. Either is None where it need not run.

    They are kept apart, so that what else is asked for changes neither a fitted object's scores nor the group that is
    read. The labels give each class's place among those asked for, or -1.
    """

    own: Wording | None
    own_labels: Ints
    other: Wording | None
    other_labels: Ints

    @classmethod
    def plan(
        cls, asked: Sequence[str], classes: Sequence[str], stored: Wording, phrasing: Phrasing, *, reads_subject: bool
    ) -> "Passes":
        places, own = {category_key(name): i for i, name in enumerate(asked)}, set(map(category_key, classes))
        new = [name for name in asked if category_key(name) not in own]
        mask = [] if stored.subject is None else [classes[stored.subject]]
        # Where each class is read alone, the mask's own query finds the same subject in any list.
        alone = bool(mask) and phrasing.template is not None
        needed = own & places.keys()
        if new and alone and needed <= {category_key(mask[0])}:
            new, runs_own = new + mask, False
        else:
            runs_own = bool(needed) or reads_subject
        own_labels, other_labels = (
            np.array([places.get(category_key(name), -1) for name in names], dtype=np.int64) for names in (classes, new)
        )
        return cls(stored if runs_own else None, own_labels, phrasing.word(new) if new else None, other_labels)

    @property
    def wordings(self) -> list[Wording]:
        return [each for each in (self.own, self.other) if each is not None]


def merged(parts: Sequence[tuple[Sequence[Arrays], Ints]], classes: int) -> list[Arrays]:
    """Each image's results from several lists of them, each with its classes' new labels or -1."""
    images = []
    for results in zip(*(found for found, _ in parts), strict=True):
        peaks, peak_boxes, rows = np.empty(classes), np.empty((classes, 4)), []
        for found, (_, labels) in zip(results, parts, strict=True):
            wanted, kept = labels >= 0, labels[found["labels"]] >= 0
            peaks[labels[wanted]], peak_boxes[labels[wanted]] = (
                found["peak_logits"][wanted],
                found["peak_boxes"][wanted],
            )
            rows.append((found["boxes"][kept], found["scores"][kept], labels[found["labels"][kept]]))
        detections = dict(zip(("boxes", "scores", "labels"), map(np.concatenate, zip(*rows, strict=True)), strict=True))
        images.append(results[0] | detections | {"peak_logits": peaks, "peak_boxes": peak_boxes})
    return images
