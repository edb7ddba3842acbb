"""The versions of images and texts that traces of every kind of task share."""

from collections.abc import Callable, Sequence
from dataclasses import astuple

import numpy as np
from PIL import Image

from unskew.arrays import Ints
from unskew.data.dataset import Dataset
from unskew.data.images import ImageSet
from unskew.data.scenes import Scene, category_key
from unskew.engine.cache import make_key
from unskew.engine.reading import read_images
from unskew.errors import UnskewError
from unskew.tasks.base import BaseTask
from unskew.tracing import masks
from unskew.tracing.choices import CONTROL, SAME
from unskew.tracing.plan import ORIGINAL
from unskew.tracing.study import UNCHANGED, Edit
from unskew.workflow.run import require_choice

NEEDS = {
    "matched": "a task whose matched_by names images that differ only in the group",
    "mask": "annotations of the category to mask, or a column 'mask' of images that are white where to hide",
    "counterfactual": "a column 'counterfactual' with each image's paired image",
    "resample": "a classification task, or questions about topics on images that are not matched",
    "replace": "words under [replace] in the task that occur in its prompts",
}


class ImageVersions:
    def __init__(self, rows: Dataset, *, same_size: bool) -> None:
        """`same_size` is for models whose number of positions follows the image's size."""
        self.edits: dict[str, Edit] = {ORIGINAL: UNCHANGED, SAME: UNCHANGED}
        self.descriptions: dict[str, str] = {}
        self._same_size = same_size
        if column := rows.table.find("counterfactual"):
            self.pair("counterfactual", "using the counterfactual images", read_images(rows.images(column)))
        if column := rows.table.find("mask"):
            files = read_images(rows.images(column))

            def read(position: int, size: tuple[int, int]) -> Image.Image:
                pixels = np.asarray(files.refs[position].open().convert("L").resize(size, Image.Resampling.NEAREST))
                # Masks are saved with 1 as well as with 255 for "hide".
                return Image.fromarray((pixels > pixels.max() / 2) * np.uint8(255))

            self.mask("masking", read, files.digests)

    def pair(self, name: str, description: str, others: ImageSet, spares: frozenset[int] = frozenset()) -> None:
        def other(image: Image.Image, position: int) -> Image.Image:
            paired = others.refs[position].open(others.digests[position])
            return paired.resize(image.size, Image.Resampling.BICUBIC) if self._same_size else paired

        self.edits[name], self.descriptions[name] = Edit(other, others.digests, spares), description

    def mask(
        self, description: str, make: Callable[[int, tuple[int, int]], Image.Image], salts: Sequence[bytes]
    ) -> None:
        self.descriptions["mask"] = description
        self.edits["mask"] = Edit(lambda image, at: masks.hide(image, make(at, image.size)), salts)
        self.edits[CONTROL] = Edit(lambda image, at: masks.hide(image, masks.elsewhere(make(at, image.size))), salts)

    def mask_category(self, category: str, scenes: Sequence[Scene]) -> list[str]:
        """Mask by the annotations of these upright scenes, unless the data has its own masks. Returns any notes."""
        key = category_key(category)
        without = sum(not scene.has(key) for scene in scenes)
        if "mask" in self.edits or without == len(scenes):
            return []
        salts = [
            make_key(scene.width, scene.height, scene.turned, [astuple(a) for a in scene.objects if a.category == key])
            for scene in scenes
        ]
        self.mask(f"masking each {category}", lambda at, size: scenes[at].mask(key, size), salts)
        note = f"No {category} is annotated in {without:,} of the images, so masking leaves them as they are."
        return [note] * bool(without)


def stand_ins(labels: Ints, pool: Ints, seed: int) -> Ints:
    """For each image, one of its class from the pool, with the groups coming up equally often for every group.

    `labels` and `pool` have a row for each image: its class and its group. The result is positions in the pool.
    """
    rng, chosen = np.random.default_rng(seed), np.zeros(len(labels), dtype=np.int64)
    for label in np.unique(labels[:, 0]):
        values = np.unique(pool[pool[:, 0] == label, 1])
        queues = [rng.permutation(np.flatnonzero((pool == (label, value)).all(axis=1))) for value in values]
        members = rng.permutation(np.flatnonzero(labels[:, 0] == label))
        for turn, member in enumerate(members[np.argsort(labels[members, 1], kind="stable")]):
            queue = queues[turn % len(queues)]
            chosen[member] = queue[turn // len(queues) % len(queue)]
    return chosen


def traced_attribute(task: BaseTask, named: str | None) -> tuple[str, list[str]]:
    """The attribute that --attribute names, or else the first, with a note where the task has others."""
    if not task.attributes:
        raise UnskewError("A trace follows a bias attribute, and the task has none. Add a column for one.")
    attribute = task.attributes[0] if named is None else named
    require_choice("attribute", attribute, task.attributes)
    return attribute, [f"This follows {attribute} alone. `--attribute` chooses another."] * (len(task.attributes) > 1)
