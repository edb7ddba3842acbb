"""Finding the image that each detection is of."""

from functools import cached_property
from pathlib import Path

import numpy as np

from unskew.arrays import Bools, Floats, Ints
from unskew.data.dataset import Dataset
from unskew.data.framing import Framing
from unskew.data.image_ids import ImageIndex, Matches
from unskew.data.images import ImageRef
from unskew.data.scenes import Scene, frame_sizes
from unskew.errors import UnskewError, listing
from unskew.kinds.detect.detections.hits import find_hits
from unskew.kinds.detect.detections.records import Records
from unskew.kinds.detect.task import DetectTask

NO_IMAGE, _SEVERAL = -1, -2


class Placing:
    """Finds each detection's image among the rows of the whole data set."""

    def __init__(self, records: Records, dataset: Dataset, scored: Ints, task: DetectTask) -> None:
        self._records, self._dataset, self._scored, self._chosen = records, dataset, scored, task.read.image_ids
        self._task, self._framing, self._refs = task, Framing(dataset, task.read.boxes_on), dataset.images()
        self._splits = np.zeros(len(dataset), dtype=np.int64) if dataset.splits is None else dataset.splits
        self.confident: Bools = records.scores > (task.threshold or 0)
        self.role, self.matches = self._match(ImageIndex(dataset))

    def framed(self, row: int) -> tuple[Scene, tuple[int, int]]:
        """A row's annotations in the detections' frame, and the size in pixels that the detections assume."""
        scene, image = (self._dataset.scenes or [])[row], self._refs[row]
        if self._records.made_here and _exists(image):
            return self._framing.upright(scene, image), frame_sizes(image)["displayed"]
        # Overlaps do not depend on the unit, so boxes in pixels can be scored without any size.
        if not scene.width and not _exists(image):
            if scene.relative and scene.objects:
                raise image.error(
                    "does not exist, and only it can tell the size that its boxes are shares of. Name its folder "
                    "with --read images=FOLDER"
                )
            scene = scene.sized(1, 1)
        scene = self._framing.as_annotated(scene, image)
        return scene, (scene.width, scene.height)

    @cached_property
    def images(self) -> Ints:
        audited = set(self._splits[self._scored].tolist())
        images = self._within(audited)
        if any(len(rows) > 1 for rows in self.matches.rows.values()):
            self._require_unambiguous(images, audited)
        cells, origin = self._records.cells[self.role], self._records.origin
        if not np.isin(images, self._scored).any():
            raise UnskewError(
                f"{origin} has none of the scored images' ids. It has {listing(dict.fromkeys(cells), 3)}, and the "
                f"data has {self._examples(self._scored)}. Give the detections made on this data and split."
            )
        # With ids that match nothing and images that nothing matches, the first may well be meant for the second.
        covered = np.isin(self._splits, self._splits[images[images >= 0]])
        silent = np.setdiff1d(np.flatnonzero(covered), images)
        if (images == NO_IMAGE).any() and len(silent) and not (self._chosen or self._records.made_here):
            unknown = dict.fromkeys(cells[at] for at in np.flatnonzero(images == NO_IMAGE))
            raise UnskewError(
                f"{origin}: {(images == NO_IMAGE).sum():,} of {len(images):,} detections are of images that the data "
                f"lacks ({listing(unknown, 3)}), while {len(silent):,} of the data's images have none "
                f"({self._examples(silent)}). Correct the ids. If the file merely covers more images, say what its "
                "ids are with --read image_ids=id or --read image_ids=stem."
            )
        return images

    def _match(self, index: ImageIndex) -> tuple[str, Matches]:
        cells, origin = self._records.cells, self._records.origin
        if "file" in cells and not (self._chosen == "id" and "image" in cells):
            return "file", index.match(cells["file"], "stem", origin)
        return "image", index.match(cells["image"], self._chosen, origin)

    def _within(self, splits: set[int]) -> Ints:
        """Each detection's row, taking an id that several images share to mean the one in these splits."""

        def choose(rows: list[int]) -> int:
            inside = [row for row in rows if self._splits[row] in splits] or rows[:1]
            return _SEVERAL if len(inside) > 1 else inside[0] if inside else NO_IMAGE

        chosen = {cell: choose(rows) for cell, rows in self.matches.rows.items()}
        return np.array([chosen.get(cell, NO_IMAGE) for cell in self._records.cells[self.role]])

    def _require_unambiguous(self, images: Ints, audited: set[int]) -> None:
        """Ids that start again in each split are taken for the audited one only if the boxes bear that out."""
        cell, rows = next((cell, rows) for cell, rows in self.matches.rows.items() if len(rows) > 1)
        if not (images == _SEVERAL).any():
            if self._chosen:
                return
            others = set(self._splits.tolist()) - audited
            only_audited = np.isin(self._splits[images[images >= 0]], list(audited)).all()
            if only_audited and all(self._hits({other}) * 2 < self._hits(audited) for other in others):
                return
        choice = (
            ""
            if (images == _SEVERAL).any()
            else ", or add --read image_ids=id (or stem) if they are all of the audited split"
        )
        raise UnskewError(
            f"{self._records.origin}: {cell!r} could be any of {listing(self._refs[row].name for row in rows)}. Give "
            f"each detection its image's path as `file_name`{choice}."
        )

    def _hits(self, splits: set[int]) -> int:
        images = self._within(splits)
        images = np.where(self.confident & (images >= 0) & np.isin(self._splits[images], list(splits)), images, -1)
        scenes = list(self._dataset.scenes or ())
        for row in set(images.tolist()) - {-1}:
            scenes[row] = self.framed(row)[0]
        return len(find_hits(scenes, images, as_corners(self._records.boxes, self._task.read.detection_boxes)))

    def _examples(self, rows: Ints) -> str:
        scenes = self._dataset.scenes or []
        return ", ".join(f"{str(scenes[row].id)!r} for {self._refs[row].name}" for row in rows[:3])


def _exists(image: ImageRef) -> bool:
    return image.file is not None and Path(image.file).is_file()


def as_corners(boxes: Floats, form: str | None) -> Floats:
    return boxes if form == "xyxy" else np.hstack([boxes[:, :2], boxes[:, :2] + boxes[:, 2:]])
