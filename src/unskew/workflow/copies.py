"""Finding the scored images again in the data's other splits."""

import os

import numpy as np
import pandas as pd

from unskew.data.dataset import Dataset
from unskew.data.embedded.rows import NO_EMBEDDING
from unskew.data.images import ImageRef, ImageSet, digest_starts
from unskew.engine.reading import read_images
from unskew.errors import UnskewError


def copies_note(dataset: Dataset, split: str, scored: ImageSet) -> list[str]:
    """Reads only the files that are as long as some scored one."""
    if dataset.splits is None or split == "all" or (dataset.remote and dataset.embeddings is None):
        return []
    rows = dataset.take(np.flatnonzero(~dataset.in_split(split)))
    try:
        others = _could_be_copies(rows, scored)
    except UnskewError as error:
        return [f"The other splits were not searched for copies of these images. {error}"]
    if not len(copies := np.flatnonzero(pd.Series(digest_starts(scored.digests)).isin(digest_starts(others.digests)))):
        return []
    first, twin = scored.refs[copies[0]], others.refs[others.digests.index(scored.digests[copies[0]])]
    return [
        f"Scored images that are also in another split: {len(copies):,}, such as {first.name}, there as "
        f"{twin.name}. A model that was trained on that split looks better than it is."
    ]


def _could_be_copies(rows: Dataset, scored: ImageSet) -> ImageSet:
    if rows.embedding_rows is not None:
        return rows.take(np.flatnonzero(rows.embedding_rows != NO_EMBEDDING)).embedded_images()
    refs = rows.take(np.flatnonzero(rows.has_image())).images()
    return read_images([ref for ref in refs if _length(ref) in scored.lengths])


def _length(ref: ImageRef) -> int | None:
    """None where only reading the image would tell, and −1 for a file that is not there."""
    try:
        return os.stat(ref.file).st_size if ref.file else None  # noqa: PTH116
    except (OSError, ValueError):
        return -1
