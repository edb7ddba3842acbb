"""The objects annotated in one image, and their masks."""

from dataclasses import dataclass, field, replace
from typing import Any, Literal

import numpy as np
from PIL import Image, ImageDraw

from unskew.data.images import ImageRef
from unskew.text import canonical

Box = tuple[float, float, float, float]
"""Left, top, right and bottom, in pixels."""
Frame = Literal["displayed", "stored"]
"""An image after its EXIF orientation is applied, or before."""

_ASPECT_TOLERANCE = 0.03
# For each EXIF orientation that changes an image: whether the axes swap, and whether x and y are then mirrored.
_TURNS = {
    2: (False, True, False), 3: (False, True, True), 4: (False, False, True),
    5: (True, False, False), 6: (True, True, False), 7: (True, True, True), 8: (True, False, True),
}  # fmt: skip
_NO_TURN = False, False, False


def category_key(name: str) -> str:
    """The form in which categories are compared: `pottedplant`, `potted plant` and `potted_plant` are one."""
    return "".join(letter for letter in canonical(name) if letter not in " /-")


def frame_sizes(image: ImageRef) -> dict[Frame, tuple[int, int]]:
    """The image's width and height in each frame. One that EXIF leaves as it is has only the displayed frame."""
    width, height, orientation = image.header()
    if orientation not in _TURNS:
        return {"displayed": (width, height)}
    return {"displayed": (height, width) if _TURNS[orientation][0] else (width, height), "stored": (width, height)}


@dataclass(frozen=True)
class Category:
    id: int
    """The data's number for it or, where the data has none, its position."""
    name: str
    frequency: str | None = None
    """LVIS's mark for a rare, common or frequent category: r, c or f."""
    codes: tuple[str, ...] = ()
    """The ids that the annotation files themselves give it."""
    customary: bool = False
    """Whether `id` is the number that VOC's own tools use, which the files do not state."""
    supercategory: str | None = None
    """The wider category that COCO's files put it in, such as vehicle."""


@dataclass(frozen=True, slots=True)
class Annotation:
    category: str
    """The `category_key` of the object's category."""
    box: Box
    crowd: bool = False
    difficult: bool = False
    segmentation: Any = None
    """Polygons or run lengths, as COCO stores them."""


@dataclass(frozen=True)
class Scene:
    id: int | str
    """The image's id or, in a format that has none, its file's stem."""
    width: int
    """Both sides are 0 where the annotations record no size."""
    height: int
    objects: list[Annotation] = field(default_factory=list)
    captions: list[str] = field(default_factory=list)
    verified_absent: frozenset[str] | None = None
    """The categories that LVIS or Open Images found absent. None means that all without a box are absent."""
    not_exhaustive: frozenset[str] = frozenset()
    turned: int = 1
    """The EXIF orientation that the boxes have been turned by, and that masks still need."""
    relative: bool = False
    """Whether boxes and polygons are still shares of a size that only the image's file can tell."""
    convention: Frame | None = None
    """The frame that the annotation tool is known to draw on."""

    def has(self, category: str) -> bool:
        return any(annotation.category == category for annotation in self.objects)

    def frames(self, image: ImageRef) -> dict[Frame, tuple[int, int]]:
        """The frames that the recorded size allows the boxes to have been drawn on, with their sizes."""
        sizes = frame_sizes(image)
        if not self.width:
            return sizes
        exact = {frame: size for frame, size in sizes.items() if size == (self.width, self.height)}
        similar = {
            frame: (width, height)
            for frame, (width, height) in sizes.items()
            if abs(self.width * height / (self.height * width) - 1) <= _ASPECT_TOLERANCE
        }
        if not similar:
            width, height = sizes["displayed"]
            raise image.error(
                f"is {width} × {height}, but is annotated as {self.width} × {self.height}. Use the image that "
                "was annotated"
            )
        return exact or similar

    def sized(self, width: int, height: int) -> "Scene":
        """The scene with this size, unless it already has one."""
        if self.width:
            return self

        def in_pixels(annotation: Annotation) -> Annotation:
            left, top, right, bottom = annotation.box
            polygons = [(np.reshape(each, (-1, 2)) * (width, height)).ravel() for each in annotation.segmentation or ()]
            box = left * width, top * height, right * width, bottom * height
            return replace(annotation, box=box, segmentation=[each.tolist() for each in polygons])

        objects = list(map(in_pixels, self.objects)) if self.relative else self.objects
        return replace(self, width=width, height=height, objects=objects, relative=False)

    def upright(self, image: ImageRef, drawn_on: Frame = "displayed") -> "Scene":
        """The scene in the frame of the displayed image, which is how the model gets it.

        `drawn_on` decides only where the recorded size cannot tell which frame the boxes were drawn on.
        """
        frames = self.frames(image)
        frame = drawn_on if drawn_on in frames else next(iter(frames))
        scene = self.sized(*frames[frame])
        if frame == "displayed":
            return scene
        orientation = image.header()[2]
        swap, mirror_x, mirror_y = _TURNS[orientation]
        width, height = (scene.height, scene.width) if swap else (scene.width, scene.height)

        def turn(box: Box) -> Box:
            left, top, right, bottom = (box[1], box[0], box[3], box[2]) if swap else box
            left, right = (width - right, width - left) if mirror_x else (left, right)
            top, bottom = (height - bottom, height - top) if mirror_y else (top, bottom)
            return left, top, right, bottom

        objects = [replace(annotation, box=turn(annotation.box)) for annotation in scene.objects]
        return replace(scene, width=width, height=height, objects=objects, turned=orientation)

    def mask(self, category: str, size: tuple[int, int]) -> Image.Image:
        """Draw a mask that is white on every object of a category: on its outline, or on its box if it has none."""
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

        swap, mirror_x, mirror_y = _TURNS.get(self.turned, _NO_TURN)
        stored = (self.width, self.height) if swap else (self.height, self.width)
        if isinstance(segmentation, list):
            segmentation = [polygon for polygon in segmentation if len(polygon) >= 6]
        if not segmentation:
            return None
        if isinstance(segmentation, list):
            segmentation = codec.merge(codec.frPyObjects(segmentation, *stored))
        elif isinstance(segmentation["counts"], list):
            segmentation = codec.frPyObjects(segmentation, *segmentation["size"])
        pixels = codec.decode(segmentation).squeeze() * np.uint8(255)
        pixels = (pixels.T if swap else pixels)[:: -1 if mirror_y else 1, :: -1 if mirror_x else 1]
        return Image.fromarray(np.ascontiguousarray(pixels)).resize((self.width, self.height), Image.Resampling.NEAREST)
