"""Detections made elsewhere, matched to the data's images and categories."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import pandas as pd

from unskew.arrays import UNKNOWN, Arrays, Bools, Floats, Ints
from unskew.data.account import Source
from unskew.data.dataset import Dataset
from unskew.data.scenes import Scene
from unskew.errors import UnskewError
from unskew.kinds.detect.detections.classes import match_classes
from unskew.kinds.detect.detections.hits import by_image, find_hits
from unskew.kinds.detect.detections.placing import NO_IMAGE, Placing, as_corners
from unskew.kinds.detect.detections.records import Records, read_records
from unskew.kinds.detect.task import DetectTask


@dataclass(frozen=True)
class Detections:
    scenes: list[Scene]
    """The scored images' annotations, in the frame that the detections are in."""
    found: list[Arrays]
    """For each scene its `boxes` (as shares of its size), `scores` and `labels`."""


def read_detections(
    source: Path | pd.DataFrame, dataset: Dataset, rows: Ints, task: DetectTask, asked: Sequence[str]
) -> Detections:
    """Read the detections of the classes with the keys `asked`, on these rows of the data."""
    records, account = read_records(source), dataset.account
    placing = Placing(records, dataset, rows, task)
    images, how = placing.images, placing.matches.how
    position_of = np.full(len(dataset) + 1, -1)
    position_of[rows] = np.arange(len(rows))
    positions = position_of[np.maximum(images, -1)]

    framed = [placing.framed(row) for row in rows]
    scenes, sizes = [scene for scene, _ in framed], np.array([size * 2 for _, size in framed])
    on_scored = positions >= 0
    shares = _corners(records, sizes[positions], on_scored, task) / sizes[positions]
    in_scene = shares * np.array([(scene.width, scene.height) * 2 for scene in scenes])[positions]
    numbers = records.cells.get("number")
    confident = np.where(placing.confident, positions, -1)
    hits = [(key, {numbers[at] for at in on}) for key, on in find_hits(scenes, confident, in_scene)] if numbers else []
    classes = match_classes(records, dataset, task, asked, hits)
    label_of = {key: label for label, key in enumerate(asked)}
    keys = [classes.keys.get(cell) for cell in records.cells[classes.role]]
    labels = np.array([UNKNOWN if key is None else label_of.get(key, len(asked)) for key in keys])

    columns = {"image": records.fields[placing.role], "class": records.fields[classes.role]}
    account.read(
        Source(
            origin=records.origin,
            read_as="detections",
            count=len(labels),
            unit="detection",
            columns=columns,
            matched_by=f"{how}, and {classes.how}",
        )
    )
    for reason, role, unused in (
        ("its image is not in the data", placing.role, images == NO_IMAGE),
        ("its image is not among those scored", placing.role, (images != NO_IMAGE) & ~on_scored),
        ("its class is not in the data", classes.role, on_scored & (labels == UNKNOWN)),
        ("its class is not among the task's objects", classes.role, on_scored & (labels == len(asked))),
    ):
        account.leave_out("detection", reason, records.named(np.flatnonzero(unused).tolist(), role))

    # Equal scores are ordered by their boxes, so that the order of the file changes nothing.
    order = np.lexsort((*shares.T, labels, -records.scores))
    groups = by_image(np.where((labels >= 0) & (labels < len(asked)), positions, -1)[order])
    each = [order[groups.get(position, np.zeros(0, dtype=np.int64))] for position in range(len(rows))]
    return Detections(
        scenes, [{"boxes": shares[at], "scores": records.scores[at], "labels": labels[at]} for at in each]
    )


def _corners(records: Records, sizes: Floats, judged: Bools, task: DetectTask) -> Floats:
    """The boxes as corners. Raises an error if those that are `judged` seem to be written in another form."""
    form, written, limits = task.read.detection_boxes, records.boxes[judged], sizes[judged]
    could_be_corners = (records.boxes[:, 2:] >= records.boxes[:, :2]).all()
    if form == "xyxy" and not could_be_corners:
        raise UnskewError(
            f"{records.origin} has boxes that end before they start, so they are not xyxy. Check the form."
        )
    if form is None and not records.made_here:
        if written.max() <= 1 and (written % 1).any():
            raise UnskewError(
                f"{records.origin} has no box larger than one pixel, so its boxes seem to be shares of the image's "
                "size. Write them in pixels, or add --read detection_boxes=xywh if they are."
            )
        overruns = [(as_corners(written, each) > 1.1 * limits).any(axis=1).mean() for each in ("xywh", "xyxy")]
        if could_be_corners and overruns[0] > 0.25 and not overruns[1]:
            raise UnskewError(
                f"{records.origin} has boxes that run past their images if they are x, y, width and height, and that "
                "all fit if they are two corners. Choose with --read detection_boxes=xywh or detection_boxes=xyxy."
            )
    return as_corners(records.boxes, form)
