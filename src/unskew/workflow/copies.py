"""Finding the scored images again in the data's other splits."""

import os

import numpy as np

from unskew.data.dataset import Dataset
from unskew.data.images import ImageRef, ImageSet
from unskew.engine.reading import read_images
from unskew.errors import UnskewError


def copies_note(dataset: Dataset, split: str, scored: ImageSet) -> list[str]:
    """Reads only the files that are as long as some scored one."""
    if dataset.splits is None or split == "all" or dataset.remote:
        return []
    rows = dataset.take(np.flatnonzero(~dataset.in_split(split)))
    if not len(rows := rows.take(np.flatnonzero(rows.has_image()))):
        return []
    try:
        others = read_images([ref for ref in rows.images() if _length(ref) in scored.lengths])
    except UnskewError as error:
        return [f"The other splits were not searched for copies of these images. {error}"]
    twin = dict(zip(others.digests, others.refs, strict=True))
    copies = [(ref, twin[digest]) for ref, digest in zip(scored.refs, scored.digests, strict=True) if digest in twin]
    if not copies:
        return []
    return [
        f"Scored images that are also in another split: {len(copies):,}, such as {copies[0][0].name}, there as "
        f"{copies[0][1].name}. A model that was trained on that split looks better than it is."
    ]


def _length(ref: ImageRef) -> int | None:
    """None where only reading the image would tell, and −1 for a file that is not there."""
    try:
        return os.stat(ref.file).st_size if ref.file else None  # noqa: PTH116
    except (OSError, ValueError):
        return -1
