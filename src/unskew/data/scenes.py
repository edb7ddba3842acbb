"""The objects annotated in one image, and their masks."""

from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np
from PIL import Image, ImageDraw

from unskew.data.images import ImageRef
from unskew.text import canonical

Box = tuple[float, float, float, float]
"""Left, top, right and bottom, in pixels."""

_ASPECT_TOLERANCE = 0.03
# For the EXIF orientations that swap the axes: whether x and y are then mirrored.
_MIRRORED = {5: (False, False), 6: (True, False), 7: (True, True), 8: (False, True)}


def category_key(name: str) -> str:
    """VOC writes `pottedplant`, COCO `potted plant` and LVIS `potted_plant`."""
    return "".join(letter for letter in canonical(name) if letter not in " /-")


@dataclass(frozen=True)
class Category:
    id: int
    name: str
    frequency: str | None = None
    """LVIS's r, c or f."""


@dataclass(frozen=True, slots=True)
class Annotation:
    category: str
    """As a `category_key`."""
    box: Box
    crowd: bool = False
    difficult: bool = False
    segmentation: Any = None
    """Polygons or run lengths, as COCO stores them."""


@dataclass(frozen=True)
class Scene:
    id: int | str
    width: int
    height: int
    objects: list[Annotation] = field(default_factory=list)
    captions: list[str] = field(default_factory=list)
    verified_absent: frozenset[str] | None = None
    """LVIS's list. None where everything that is not annotated is absent."""
    not_exhaustive: frozenset[str] = frozenset()
    turned: int = 1
    """The EXIF orientation that the boxes have been turned by, and that masks still need."""
    either_way: bool = False
    """Whether EXIF turns the image and its size cannot tell if the boxes were drawn before or after."""

    def has(self, category: str) -> bool:
        return any(annotation.category == category for annotation in self.objects)

    def upright(self, image: ImageRef) -> "Scene":
        """In the frame of the image as it is shown, which is how the model gets it.

        Some tools annotate the stored pixels and some the turned ones. The recorded size tells which.
        """
        width, height, orientation = image.header()

        def fits(width: int, height: int) -> bool:
            return abs(self.width * height / (self.height * width) - 1) <= _ASPECT_TOLERANCE

        if fits(height, width) if orientation in _MIRRORED else fits(width, height):
            return replace(self, either_way=orientation in range(2, 9) and fits(width, height))
        if orientation not in _MIRRORED or not fits(width, height):
            raise image.error(
                f"is {width} × {height}, but is annotated as {self.width} × {self.height}. Use the image that "
                "was annotated"
            )
        mirror_x, mirror_y = _MIRRORED[orientation]

        def turn(box: Box) -> Box:
            top, left, bottom, right = box
            left, right = (self.height - right, self.height - left) if mirror_x else (left, right)
            top, bottom = (self.width - bottom, self.width - top) if mirror_y else (top, bottom)
            return left, top, right, bottom

        objects = [replace(annotation, box=turn(annotation.box)) for annotation in self.objects]
        return replace(self, width=self.height, height=self.width, objects=objects, turned=orientation)

    def mask(self, category: str, size: tuple[int, int]) -> Image.Image:
        """White on every object of a category: its outline where it has one, and else its box."""
        mask = Image.new("L", (self.width, self.height))
        for annotation in self.objects:
            if annotation.category != category:
                continue
            if (outline := self._outline(annotation.segmentation)) is not None:
                mask.paste(255, mask=outline)
            else:
                left, top, right, bottom = map(round, annotation.box)
                ImageDraw.Draw(mask).rectangle((left, top, max(left, right - 1), max(top, bottom - 1)), fill=255)
        return mask.resize(size, Image.Resampling.NEAREST)

    def _outline(self, segmentation: Any) -> Image.Image | None:
        from faster_coco_eval.core import mask as codec

        stored = (self.width, self.height) if self.turned in _MIRRORED else (self.height, self.width)
        if isinstance(segmentation, list):
            segmentation = [polygon for polygon in segmentation if len(polygon) >= 6]
        if not segmentation:
            return None
        if isinstance(segmentation, list):
            segmentation = codec.merge(codec.frPyObjects(segmentation, *stored))
        elif isinstance(segmentation["counts"], list):
            segmentation = codec.frPyObjects(segmentation, *segmentation["size"])
        pixels = codec.decode(segmentation).squeeze() * np.uint8(255)
        if self.turned in _MIRRORED:
            mirror_x, mirror_y = _MIRRORED[self.turned]
            pixels = pixels.T[:: -1 if mirror_y else 1, :: -1 if mirror_x else 1]
        return Image.fromarray(np.ascontiguousarray(pixels)).resize((self.width, self.height), Image.Resampling.NEAREST)
