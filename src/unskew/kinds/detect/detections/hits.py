"""Which detections lie on which annotated objects. It shows whether ids have been read as they were meant."""

from collections.abc import Sequence

import numpy as np
import pandas as pd

from unskew.arrays import Floats, Ints
from unskew.data.scenes import Scene

_LEAST_OVERLAP = 0.5


def by_image(images: Ints) -> dict[int, Ints]:
    """The positions of each image's detections. A negative number stands for no image."""
    groups = pd.Series(images).groupby(images).indices
    return {int(str(image)): np.asarray(positions) for image, positions in groups.items() if int(str(image)) >= 0}


def find_hits(scenes: Sequence[Scene], images: Ints, boxes: Floats) -> list[tuple[str, Ints]]:
    """For each object that some detection lies on, its category and the positions of those detections."""
    hits = []
    for image, positions in by_image(images).items():
        objects = scenes[image].objects
        true, found = np.array([each.box for each in objects]).reshape(-1, 1, 4), boxes[positions]
        sides = np.minimum(true[..., 2:], found[:, 2:]) - np.maximum(true[..., :2], found[:, :2])
        shared = sides.clip(0).prod(axis=-1)
        whole = sum((each[..., 2:] - each[..., :2]).prod(axis=-1) for each in (true, found)) - shared
        close = (shared > 0) & (shared >= _LEAST_OVERLAP * whole)
        hits += [(each.category, positions[row]) for each, row in zip(objects, close, strict=True) if row.any()]
    return hits
