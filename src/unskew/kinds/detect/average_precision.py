"""COCO and LVIS box AP, with a jackknife interval.

The matching is written here because pycocotools and faster-coco-eval match anew for each set of images, and the
jackknife needs eleven sets. The tests hold the answers equal to those of pycocotools.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import pairwise

import numpy as np

from unskew.arrays import Arrays, Bools, Floats, Ints
from unskew.stats.intervals import Interval

JACKKNIFE_BLOCKS = 10
_T_WITH_NINE_DEGREES = 2.262
_OVERLAPS = np.linspace(0.5, 0.95, 10)
_RECALLS = np.linspace(0, 1, 101)
# COCO counts the best detections of each class in an image, and LVIS the best of all classes together.
_MOST_IN_COCO, _MOST_IN_LVIS = 100, 300


@dataclass(frozen=True)
class TrueBoxes:
    """One image's annotations. Boxes are corners, as shares of the image's size."""

    size: tuple[int, int]
    boxes: Floats
    labels: Ints
    ignored: Bools
    """Crowds, which need not be found and which excuse every detection inside them."""
    verified_absent: list[int] | None = None
    not_exhaustive: Sequence[int] = ()
    difficult: Bools | None = None
    """VOC's difficult objects, which need not be found and which each excuse one detection that matches them."""


@dataclass(frozen=True)
class AveragePrecision:
    value: float | None
    by_class: Floats
    leaving_out: Floats
    """The value without each of several blocks of images."""

    @property
    def interval(self) -> Interval | None:
        return jackknife(self.value, self.leaving_out)


def jackknife(value: float | None, leaving_out: Floats) -> Interval | None:
    if value is None or len(leaving_out) < JACKKNIFE_BLOCKS or not np.isfinite(leaving_out).all():
        return None
    reach = _T_WITH_NINE_DEGREES * float(np.sqrt((len(leaving_out) - 1) * leaving_out.var()))
    return value - reach, value + reach


def mean_of_known(values: Floats) -> float | None:
    return float(np.nanmean(values)) if np.isfinite(values).any() else None


def average_precision(truths: Sequence[TrueBoxes], detections: Sequence[Arrays], classes: int) -> AveragePrecision:
    """Detections with equal scores are ranked in the order of their images, as pycocotools ranks them."""
    if not truths:
        return AveragePrecision(None, np.full(classes, np.nan), np.zeros(0))
    true, found = _true_boxes(truths, classes), _counted_detections(truths, detections, classes)
    right, wrong = _match(true, found)
    # Where a class is not boxed in full, a detection that matches nothing may well be right.
    unboxed = [image * classes + label for image, truth in enumerate(truths) for label in truth.not_exhaustive]
    wrong[np.isin(found["cell"], unboxed)] = False

    # The first set of images is all of them, and each of the others lacks one block.
    lacking = np.arange(-1, JACKKNIFE_BLOCKS if len(truths) >= JACKKNIFE_BLOCKS else 0)
    kept = np.arange(len(truths)) % JACKKNIFE_BLOCKS != lacking[:, None]
    true_images, true_labels = np.divmod(true["cell"][~true["optional"]], classes)
    required = np.stack([np.bincount(true_labels[images[true_images]], minlength=classes) for images in kept])
    images, labels = np.divmod(found["cell"], classes)
    order = np.lexsort((-found["scores"], labels))
    values = np.full(required.shape, np.nan)
    for label, (start, end) in enumerate(pairwise(np.searchsorted(labels[order], np.arange(classes + 1)))):
        if required[0, label]:
            rows = order[start:end]
            values[:, label] = _area_under_curve(right[rows], wrong[rows], kept[:, images[rows]], required[:, label])
    leaving_out = np.array([mean_of_known(each) for each in values[1:]], dtype=float)
    return AveragePrecision(mean_of_known(values[0]), values[0], leaving_out)


def _placed(truths: Sequence[TrueBoxes], boxes: list[Floats], labels: list[Ints], classes: int) -> Arrays:
    """All the images' boxes in pixels, each with its `cell`: a number that stands for its image and its class."""
    images = np.repeat(np.arange(len(truths)), [len(each) for each in labels])
    sizes = np.array([truth.size * 2 for truth in truths])[images]
    shares = np.concatenate([np.reshape(each, (-1, 4)) for each in boxes]).astype(np.float64)
    # Rounding undoes the division by the size, which could move an overlap of exactly a half below it.
    return {"boxes": (shares * sizes).round(8), "cell": images * classes + np.concatenate(labels).astype(np.int64)}


def _true_boxes(truths: Sequence[TrueBoxes], classes: int) -> Arrays:
    true = _placed(truths, [truth.boxes for truth in truths], [truth.labels for truth in truths], classes)
    true["crowd"] = np.concatenate([truth.ignored for truth in truths]).astype(bool)
    optional = [truth.ignored if truth.difficult is None else truth.ignored | truth.difficult for truth in truths]
    true["optional"] = np.concatenate(optional).astype(bool)
    return _take(true, np.argsort(true["cell"], kind="stable"))


def _counted_detections(truths: Sequence[TrueBoxes], detections: Sequence[Arrays], classes: int) -> Arrays:
    """The detections that the protocol scores, ordered by cell and then from the best down."""
    judged = [
        each if truth.verified_absent is None else _judged_by_lvis(truth, each)
        for truth, each in zip(truths, detections, strict=True)
    ]
    found = _placed(truths, [each["boxes"] for each in judged], [each["labels"] for each in judged], classes)
    found["scores"] = np.concatenate([each["scores"] for each in judged])
    found = _take(found, np.lexsort((-found["scores"], found["cell"])))
    most = np.array([_MOST_IN_COCO if truth.verified_absent is None else _MOST_IN_LVIS for truth in truths])
    return _take(found, np.flatnonzero(_ranks(found["cell"]) < most[found["cell"] // classes]))


def _judged_by_lvis(truth: TrueBoxes, found: Arrays) -> Arrays:
    """LVIS checks only some categories in each image, and a detection of another is neither right nor wrong."""
    best = np.argsort(-found["scores"], kind="stable")[:_MOST_IN_LVIS]
    judged = best[np.isin(found["labels"][best], [*(truth.verified_absent or ()), *truth.labels])]
    return {name: found[name][judged] for name in ("boxes", "labels", "scores")}


def _match(true: Arrays, found: Arrays) -> tuple[Bools, Bools]:
    """For each detection and overlap threshold, whether it is right and whether it is wrong. It may be neither."""
    first = np.searchsorted(true["cell"], found["cell"])
    detection = np.repeat(np.arange(len(first)), np.searchsorted(true["cell"], found["cell"], side="right") - first)
    box = first[detection] + _ranks(detection)
    overlap = _overlaps(found["boxes"][detection], true["boxes"][box], true["crowd"][box])
    close = overlap >= _OVERLAPS[0]
    detection, box, overlap = detection[close], box[close], overlap[close]

    # Detections choose in turn within their cell, and all cells go at once. Each takes the last free box in
    # this order: a required one before an optional one, and then the one that it overlaps most.
    choosing, position = np.unique(detection, return_inverse=True)
    turn = _ranks(found["cell"][choosing])[position]
    order = np.lexsort((overlap, ~true["optional"][box], detection, turn))
    taken = np.zeros((len(true["cell"]), len(_OVERLAPS)), dtype=bool)
    right = np.zeros((len(first), len(_OVERLAPS)), dtype=bool)
    wrong = ~right
    for pairs in np.split(order, np.flatnonzero(np.diff(turn[order])) + 1) if len(order) else ():
        free = (overlap[pairs, None] >= _OVERLAPS) & ~taken[box[pairs]]
        starts = np.flatnonzero(_ranks(detection[pairs]) == 0)
        last = np.maximum.reduceat(np.where(free, np.arange(len(pairs))[:, None], -1), starts)
        chosen, threshold = pairs[last[last >= 0]], np.nonzero(last >= 0)[1]
        taken[box[chosen], threshold] = ~true["crowd"][box[chosen]]
        right[detection[chosen], threshold] = ~true["optional"][box[chosen]]
        wrong[detection[chosen], threshold] = False
    return right, wrong


def _overlaps(found: Floats, true: Floats, crowd: Bools) -> Floats:
    """The intersection over the union of each pair, or over the detection's own area where the box is a crowd."""
    shared = (np.minimum(found[:, 2:], true[:, 2:]) - np.maximum(found[:, :2], true[:, :2])).clip(0).prod(axis=1)
    found_area, true_area = ((boxes[:, 2:] - boxes[:, :2]).prod(axis=1) for boxes in (found, true))
    whole = np.where(crowd, found_area, found_area + true_area - shared)
    overlaps: Floats = np.divide(shared, whole, out=np.zeros_like(shared), where=shared > 0)
    return overlaps


def _area_under_curve(right: Bools, wrong: Bools, kept: Bools, required: Ints) -> Floats:
    """One class's AP on each set of images, from its ranked detections and which of them each set keeps."""
    # Precision peaks only at right detections, so the curve is needed only there.
    steps = np.flatnonzero(right.any(axis=1))
    hits = (kept[:, steps, None] & right[steps]).cumsum(axis=1, dtype=np.int32)
    misses = (kept[:, :, None] & wrong).cumsum(axis=1, dtype=np.int32)[:, steps]
    precision = hits / np.maximum(hits + misses, 1)
    best_from_here = np.maximum.accumulate(precision[:, ::-1], axis=1)[:, ::-1]
    reached = np.searchsorted(_RECALLS, hits / np.maximum(required, 1)[:, None, None], side="right")
    areas = (np.diff(reached, axis=1, prepend=0) * best_from_here).sum(axis=1).mean(axis=1) / len(_RECALLS)
    return np.where(required > 0, areas, np.nan)


def _ranks(ascending: Ints) -> Ints:
    """Each number's position among those that equal it."""
    return np.arange(len(ascending)) - np.searchsorted(ascending, ascending)


def _take(arrays: Arrays, rows: Ints) -> Arrays:
    return {name: array[rows] for name, array in arrays.items()}
