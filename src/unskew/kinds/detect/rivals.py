"""Boxes that the detector gives to several classes at once, such as a pair of skis that also scores as a snowboard.

Groups are pictured with different things, so such confusions make up much of a gap in false positives.
"""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from unskew.arrays import Arrays, Floats, Ints
from unskew.stats.scores import logit

SAME_BOX = 0.7
_PAIRS_AT_ONCE = 200_000


@dataclass(frozen=True)
class Candidates:
    """The boxes of many images in one list: each image's detections, and then its best box for each class."""

    logits: Floats
    cells: Ints
    """Each box's place in a flattened table of images × classes."""
    shape: tuple[int, int]

    @classmethod
    def of(cls, found: Sequence[Arrays]) -> "Candidates":
        peaks = np.array([each["peak_logits"] for each in found], dtype=np.float64)
        images = np.repeat(np.arange(len(found)), [len(each["labels"]) for each in found])
        cells = images * peaks.shape[1] + np.concatenate([each["labels"] for each in found]).astype(np.int64)
        # A score that was rounded to 1 has no logit of its own.
        logits = np.minimum(logit(np.concatenate([each["scores"] for each in found])), peaks.ravel()[cells])
        return cls(np.r_[logits, peaks.ravel()], np.r_[cells, np.arange(peaks.size)], (len(found), peaks.shape[1]))

    def peaks(self, logits: Floats) -> Floats:
        """Images × classes: the highest of these logits, of which there is one for each box."""
        best = np.full(self.shape[0] * self.shape[1], -np.inf)
        np.maximum.at(best, self.cells, logits)
        return best.reshape(self.shape)


def rival_leads(found: Sequence[Arrays]) -> list[Floats]:
    """For each image's detections and then its peaks: how far another class's logit for that box is ahead, or 0."""
    leads: dict[int, Floats] = {}
    counts = np.array([len(each["labels"]) for each in found])
    for count in np.unique(counts):
        alike = np.flatnonzero(counts == count)
        step = max(1, _PAIRS_AT_ONCE // ((count + len(found[0]["peak_logits"])) * max(count, 1)))
        for rows in np.split(alike, range(step, len(alike), step)):
            leads |= zip(rows.tolist(), _leads([found[row] for row in rows], count), strict=True)
    return [leads[row] for row in range(len(found))]


def in_order(leads: Sequence[Floats], classes: int) -> Floats:
    """The images' `rival_leads` in the order of `Candidates`."""
    joined, ends = np.concatenate(leads), np.cumsum([len(each) for each in leads])
    peaks = (ends[:, None] - np.arange(classes, 0, -1)).ravel()
    return np.asarray(np.r_[np.delete(joined, peaks), joined[peaks]])


def _leads(found: Sequence[Arrays], count: int) -> Floats:
    """For images that all have `count` detections."""
    scores, labels, boxes, peaks, peak_boxes = (
        np.array([each[name] for each in found]) for name in ("scores", "labels", "boxes", "peak_logits", "peak_boxes")
    )
    labels = labels.astype(np.int32)
    logits = np.hstack([np.minimum(logit(scores), np.take_along_axis(peaks, labels, axis=1)), peaks]).astype(np.float32)
    labels = np.hstack([labels, np.broadcast_to(np.arange(peaks.shape[1], dtype=np.int32), peaks.shape)])
    corners = np.hstack([boxes.reshape(len(found), count, 4), peak_boxes]).astype(np.float32)
    left, top, right, bottom = np.ascontiguousarray(corners.transpose(2, 0, 1))

    def shared(low: Floats, high: Floats) -> Floats:
        """Images × detections × all boxes."""
        ends = np.minimum(high[:, :count, None], high[:, None])
        return np.asarray(np.maximum(ends - np.maximum(low[:, :count, None], low[:, None]), 0))

    both, areas = shared(left, right) * shared(top, bottom), (right - left) * (bottom - top)
    same = both * (1 + 1 / SAME_BOX) > areas[:, :count, None] + areas[:, None]
    rivals = np.where(same & (labels[:, :count, None] != labels[:, None]), logits[:, :count, None], -np.inf)
    return np.asarray(np.maximum(rivals.max(axis=1, initial=-np.inf) - logits, 0))
