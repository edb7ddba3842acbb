"""The images that a caller gives to `predict`: files and folders, and pictures that are already in memory."""

import io
import os
from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from PIL import Image

from unskew.arrays import as_array
from unskew.data.images import MAX_FILE_BYTES, ImageRef
from unskew.data.paths import on_disk, user_path
from unskew.data.pixels import UnknownRangeError, eight_bit
from unskew.data.walking import walk
from unskew.errors import UnskewError, listing

_CHANNELS = 1, 3, 4


@dataclass(frozen=True)
class Gathered:
    images: list[ImageRef] = field(default_factory=list)
    left_out: defaultdict[tuple[str, str], list[Path]] = field(default_factory=lambda: defaultdict(list))
    """What the folders hold besides images, by unit and reason."""
    opened: list[str] = field(default_factory=list)
    """The paths of the files that the caller had opened itself."""


def gather_images(given: object) -> Gathered:
    """Collect the images in one input or many. One without a path is named after its position, as in `image 0`."""
    gathered = Gathered()
    for item in [given] if _is_one_input(given) else _many(given):
        if isinstance(item, str | os.PathLike):
            _add_path(on_disk(user_path(item)), gathered)
            continue
        for content in _contents(item, f"image {len(gathered.images)}"):
            gathered.images.append(ImageRef(f"image {len(gathered.images)}", content))
        if isinstance(path := getattr(item, "filename", None) or getattr(item, "name", None), str):
            gathered.opened.append(path)
    if not gathered.images:
        raise UnskewError("No image was given.")
    return gathered


def _is_one_input(given: object) -> bool:
    if isinstance(given, str | os.PathLike | Image.Image | bytes | bytearray | memoryview):
        return True
    return hasattr(given, "read") or _is_pixels(given)


def _is_pixels(given: object) -> bool:
    """Whether it is an array of numbers or a tensor, and so not an array of paths."""
    if isinstance(given, np.ndarray):
        return given.dtype.kind in "buif"
    return hasattr(given, "__array__") and hasattr(given, "__dlpack__")


def _many(given: object) -> Iterable[object]:
    # Going through a table or a mapping would give its keys, which would then be looked for as files.
    if not isinstance(given, Iterable) or isinstance(given, pd.DataFrame | Mapping):
        raise _not_an_image(given)
    return given


def _add_path(path: Path, gathered: Gathered) -> None:
    if path.is_dir():
        found = walk(path)
        if not found.images:
            only = [each.relative_to(path) for paths in found.left_out().values() for each in paths]
            raise UnskewError(f"The folder {path} holds no image{f', only {listing(only, 3)}' if only else ''}.")
        gathered.images.extend(ImageRef(str(file), file) for file in found.images)
        for why, paths in found.left_out().items():
            gathered.left_out[why] += paths
    elif path.is_file():
        gathered.images.append(ImageRef(str(path), path))
    else:
        raise UnskewError(f"There is no image or folder at {path}.")


def _contents(item: Any, name: str) -> Iterable[bytes | Image.Image]:
    if isinstance(item, Image.Image):
        return [item]
    if isinstance(item, bytes | bytearray | memoryview):
        return [bytes(item)]
    if hasattr(item, "read"):
        return [_read(item, name)]
    if _is_pixels(item):
        return _pictures(as_array(item), name)
    raise _not_an_image(item)


def _read(file: Any, name: str) -> bytes:
    if isinstance(file, io.TextIOBase) or getattr(file, "closed", False):
        raise UnskewError(f"The file given as {name} is closed or was opened as text. Open it with the mode 'rb'.")
    if hasattr(file, "seekable") and file.seekable():
        file.seek(0)  # as Pillow does, since a buffer that was just saved to stands at its end
    content = bytes(file.read(MAX_FILE_BYTES + 1))
    if len(content) > MAX_FILE_BYTES:
        raise UnskewError(f"The file given as {name} is past the limit of {MAX_FILE_BYTES // 10**6} MB.")
    return content


def _pictures(array: np.ndarray[Any, Any], name: str) -> Iterator[Image.Image]:
    batch = array[None, ..., None] if array.ndim == 2 else array[None] if array.ndim == 3 else array
    # Channels come first in torch and last in NumPy, but either is often converted to the other as it is.
    axes = [axis for axis in (1, 3) if batch.ndim == 4 and batch.shape[axis] in _CHANNELS]
    if not array.size or array.dtype.kind not in "buif" or (array.ndim != 2 and len(axes) != 1):
        raise UnskewError(
            f"The array given as {name} has the shape {array.shape} and the type {array.dtype}, from which no "
            "picture can be told. Give height × width for grey, or 1, 3 or 4 channels either first or last, and "
            "for a batch a fourth axis in front."
        )
    for position, picture in enumerate(np.moveaxis(batch, axes[-1], 3)):
        try:
            pixels = eight_bit(picture)
        except UnknownRangeError as error:
            which = f"Picture {position} of the" if array.ndim == 4 else "The"
            raise UnskewError(f"{which} array given as {name} {error}.") from error
        yield Image.fromarray(np.ascontiguousarray(pixels[..., 0] if pixels.shape[2] == 1 else pixels))


def _not_an_image(item: object) -> UnskewError:
    return UnskewError(
        f"A value of type {type(item).__name__} is not an image. Give a path, a PIL image, a NumPy array, a torch "
        "tensor, an image file's bytes or an open file, or a list of these."
    )
