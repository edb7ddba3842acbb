"""Keeping a report's examples beside a saved result, so that a loaded result shows them again.

The list holds no path and no pixel. It points at each picture of the saved page by a hash of its link or its content.
"""

import base64
import hashlib
import os
import re
from collections.abc import Mapping, Sequence
from pathlib import Path
from urllib.parse import unquote_to_bytes

import numpy as np
from pydantic import BaseModel, TypeAdapter

from unskew.data.images import ImageRef
from unskew.data.paths import valid_text
from unskew.report.html import Pictures, short_name
from unskew.report.parts import Example
from unskew.results.output import EXAMPLES, REPORT

_SOURCE = re.compile(r'<img src="([^"]+)"')


class _Kept(BaseModel):
    name: str
    picture: str | None = None
    """None where the page has no picture."""
    caption: str
    boxes: list[tuple[float, float, float, float]] = []
    heat: list[list[float]] | None = None
    region: tuple[float, ...] = (0, 0, 1, 1)


_GALLERIES = TypeAdapter(dict[str, list[_Kept]])


def example_files(galleries: Mapping[str, Sequence[Example]], pictures: Pictures) -> dict[str, bytes]:
    kept = {title: [_kept(example, pictures) for example in examples] for title, examples in galleries.items()}
    return {EXAMPLES: _GALLERIES.dump_json(kept, exclude_defaults=True)} if any(kept.values()) else {}


def read_examples(folder: Path) -> dict[str, list[Example]]:
    """Empty for a result that kept none. Its figures are whole without them."""
    try:
        galleries = _GALLERIES.validate_json((folder / EXAMPLES).read_bytes())
        sources = _SOURCE.findall((folder / REPORT).read_text(encoding="utf-8"))
        contents: dict[str | None, str | bytes] = {_key(source): _content(source, folder) for source in sources}
    except (OSError, ValueError):
        return {}
    return {
        title: [_example(each, contents.get(each.picture, b"")) for each in kept] for title, kept in galleries.items()
    }


def _key(source: str) -> str:
    return hashlib.sha256(source.encode()).hexdigest()[:16]


def _content(source: str, folder: Path) -> str | bytes:
    if source.startswith("data:"):
        return base64.b64decode(source.partition(",")[2])
    return os.path.normpath(folder.resolve() / os.fsdecode(unquote_to_bytes(source)))


def _kept(example: Example, pictures: Pictures) -> _Kept:
    source = pictures.source(example.image)
    return _Kept(
        name=valid_text(short_name(example.image)),
        picture=source and _key(source),
        caption=valid_text(example.caption),
        boxes=example.boxes,
        heat=None if example.heat is None else example.heat.astype(np.float64).round(2).tolist(),
        region=example.region,
    )


def _example(kept: _Kept, content: str | bytes) -> Example:
    heat = None if kept.heat is None else np.array(kept.heat)
    return Example(ImageRef(kept.name, content), kept.caption, kept.boxes, heat, kept.region)
