"""Which images are most worth labelling."""

import numpy as np

from unskew.arrays import UNKNOWN, Bools, Ints
from unskew.data.images import ImageSet
from unskew.engine.embedding import Embeddings
from unskew.kinds.classify.methods.base import zero_shot
from unskew.kinds.classify.task import ClassifyTask


def choose(
    task: ClassifyTask,
    model: Embeddings,
    images: ImageSet,
    labels: Ints,
    picked: Bools,
    count: int,
    seed: int = 0,
    teacher: Embeddings | None = None,
) -> Ints:
    """The positions of up to `count` images that have no class and were not picked before, the most useful first.

    `labels` is images × columns, the class first, and `picked` marks the images of earlier rounds.
    """
    scores = np.sort(zero_shot(task, model).logits(model.images(images)), axis=1)
    free = np.flatnonzero((labels[:, 0] == UNKNOWN) & ~picked)
    return free[np.argsort(scores[free, -1] - scores[free, -2], kind="stable")[:count]]
