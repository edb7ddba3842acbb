"""Telling image paths from other text, and writing them in one form. Whole columns are handled at once."""

from collections.abc import Iterable, Sequence
from itertools import takewhile
from pathlib import PurePosixPath
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from unskew.data.images import is_image

PATH_COLUMNS = (
    "path", "image_path", "file_path", "filepath", "img_path", "file_name", "filename", "img_filename",
    "file", "image", "img", "image_id",
)  # fmt: skip
OTHER_IMAGE_COLUMNS = ("mask", "counterfactual")
"""Columns of paths that a trace reads beside the image's own."""
NOT_ASCII = r"[^\x00-\x7f]"

_SAMPLE = 50


def spread(cells: "pd.Series[Any]", count: int = _SAMPLE) -> "pd.Series[Any]":
    """At most `count` cells, evenly spaced from the first to the last."""
    return cells.iloc[np.linspace(0, len(cells) - 1, min(count, len(cells)), dtype=int)]


def names_an_image(cell: object) -> bool:
    return isinstance(cell, str | PurePosixPath) and is_image(str(cell).strip())


def name_images(cells: Iterable[Any]) -> bool:
    """Whether most of the cells that hold anything end as an image file's name does."""
    filled = [cell for cell in cells if pd.isna(cell) is not True and str(cell).strip()]
    return sum(map(names_an_image, filled)) > len(filled) / 2


def plain_paths(paths: "pd.Series[str]") -> "pd.Series[str]":
    """Rewrite paths with forward slashes, composed accents and no `./` or `//`, so that equal paths are equal text."""
    unusual = paths.str.contains(rf"\\|\./|//|{NOT_ASCII}").to_numpy(dtype=bool)
    if not unusual.any():
        return paths
    changed = paths[unusual].str.replace(r"[\\/]+(\.[\\/]+)*", "/", regex=True).str.removeprefix("./")
    plain = paths.copy()
    plain[unusual] = changed.str.normalize("NFC").array
    return plain


def shared_folders(paths: Iterable[Sequence[str]]) -> int:
    """How many of their first parts all these paths have in common."""
    return sum(1 for _ in takewhile(lambda parts: len(set(parts)) == 1, zip(*paths, strict=False)))


def folders_and_names(paths: "pd.Series[str]") -> tuple["pd.Series[str]", "pd.Series[str]"]:
    """Each path up to and with its last slash, and the rest of it."""
    parts = pc.split_pattern(
        pc.binary_join_element_wise("/", pa.array(paths, pa.string()), ""), "/", max_splits=1, reverse=True
    )
    folders = pc.utf8_slice_codeunits(pc.binary_join_element_wise(pc.list_element(parts, 0), "/", ""), 1)
    return pd.Series(folders, dtype="string[pyarrow]"), pd.Series(pc.list_element(parts, 1), dtype="string[pyarrow]")
