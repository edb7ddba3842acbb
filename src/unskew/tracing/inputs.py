"""The versions of images and texts that traces of every kind of task share."""

from collections.abc import Callable, Mapping, Sequence

import numpy as np
import pandas as pd
from PIL import Image

from unskew.data.dataset import Dataset
from unskew.data.images import ImageRef, ImageSet
from unskew.engine.reading import read_images
from unskew.report.parts import Example
from unskew.tracing import masks
from unskew.tracing.analysis import Analysis
from unskew.tracing.choices import CONTROL, ORIGINAL, SAME
from unskew.tracing.plan import Probe
from unskew.tracing.study import UNCHANGED, Edit

NEEDS = {
    "mask": "annotations of the task's mask category, or a column 'mask' of images that are white where to hide",
    "counterfactual": "a column 'counterfactual' with each image's paired image",
    "resample": "a classification task",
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

    def pair(self, name: str, description: str, others: ImageSet) -> None:
        def other(image: Image.Image, position: int) -> Image.Image:
            paired = others.refs[position].open(others.digests[position])
            return paired.resize(image.size, Image.Resampling.BICUBIC) if self._same_size else paired

        self.edits[name], self.descriptions[name] = Edit(other, others.digests), description

    def mask(
        self, description: str, make: Callable[[int, tuple[int, int]], Image.Image], salts: Sequence[bytes]
    ) -> None:
        self.descriptions["mask"] = description
        self.edits["mask"] = Edit(lambda image, at: masks.hide(image, make(at, image.size)), salts)
        self.edits[CONTROL] = Edit(lambda image, at: masks.hide(image, masks.elsewhere(make(at, image.size))), salts)


def trace_table(analysis: Analysis, columns: Mapping[str, Sequence[str]]) -> pd.DataFrame:
    """Each image's mean value, over the classes that it counts for, before and after each intervention."""
    counted = analysis.outcome.truth.absent
    scores = {
        f"{when}_{experiment.intervention.replace(' ', '_')}": np.where(counted, analysis.values[Probe(side)], 0).sum(
            axis=1
        )
        / np.maximum(counted.sum(axis=1), 1)
        for experiment in analysis.experiments
        for when, side in (("before", experiment.base), ("after", experiment.changed))
    }
    return pd.DataFrame({"path": [ref.name for ref in analysis.study.images.refs], **columns, **scores})


def trace_examples(analysis: Analysis) -> dict[str, list[Example]]:
    """The first image's versions, so that the user can check that an intervention does what they meant."""
    study = analysis.study
    names = dict.fromkeys(side.image for each in analysis.experiments for side in (each.base, each.changed))
    image = study.images.refs[0].open()
    edited = [
        Example(ImageRef(f"{name}: shown with --embed-images", study.edits[name].apply(image, 0)), name)
        for name in names
        if name not in (ORIGINAL, SAME)
    ]
    return {study.images.refs[0].name: [Example(study.images.refs[0], ORIGINAL), *edited]} if edited else {}
