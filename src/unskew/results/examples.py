"""Keeping a report's example images beside a saved result, as names and ways to the files, and never as pixels."""

import os
from collections.abc import Mapping, Sequence
from pathlib import Path

import numpy as np
from pydantic import BaseModel, TypeAdapter, ValidationError

from unskew.data.images import ImageRef
from unskew.data.paths import on_disk, user_path, valid_text
from unskew.report.html import short_name
from unskew.report.parts import Example
from unskew.results.output import EXAMPLES
from unskew.results.whereabouts import route


class _Kept(BaseModel):
    name: str
    way: str | None = None
    """From the result's folder to the file. None if there is no file, or no way without an absolute path."""
    caption: str
    boxes: list[tuple[float, float, float, float]] = []
    heat: list[list[float]] | None = None
    region: tuple[float, float, float, float] = (0, 0, 1, 1)


_GALLERIES = TypeAdapter(dict[str, list[_Kept]])


def example_files(galleries: Mapping[str, Sequence[Example]], folder: Path) -> dict[str, bytes]:
    kept = {title: [_kept(example, folder) for example in examples] for title, examples in galleries.items()}
    return {EXAMPLES: _GALLERIES.dump_json(kept, exclude_defaults=True)} if any(kept.values()) else {}


def read_examples(folder: Path) -> dict[str, list[Example]]:
    """Empty for a result that kept none. Its figures are whole without them."""
    try:
        galleries = _GALLERIES.validate_json((folder / EXAMPLES).read_bytes())
    except (OSError, ValidationError):
        return {}
    return {title: [_example(each, folder) for each in kept] for title, kept in galleries.items()}


def _kept(example: Example, folder: Path) -> _Kept:
    way = route(folder, on_disk(example.image.file)) if example.image.file else None
    return _Kept(
        name=valid_text(short_name(example.image)),
        way=way and valid_text(way),
        caption=valid_text(example.caption),
        boxes=example.boxes,
        heat=None if example.heat is None else example.heat.astype(np.float64).round(2).tolist(),
        region=example.region,
    )


def _example(kept: _Kept, folder: Path) -> Example:
    file = os.path.normpath(folder.resolve() / user_path(kept.way)) if kept.way else b""
    heat = None if kept.heat is None else np.array(kept.heat)
    return Example(ImageRef(kept.name, file), kept.caption, kept.boxes, heat, kept.region)
