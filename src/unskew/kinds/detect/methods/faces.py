"""Finding faces with MTCNN, and cutting them out."""

from __future__ import annotations

from typing import TYPE_CHECKING

import numpy as np
from PIL import Image

from unskew.errors import require_extra

if TYPE_CHECKING:
    from unskew.arrays import Floats

CROP_SIZE = 112
Box = tuple[int, int, int, int]

_SMALLEST_FACE = 20
# Detectors shrink an image to about this before they see it, so a face that is lost here is lost to them too.
_LONGEST_SIDE = 1333
_MARGIN, _PORTRAIT_MARGIN = 0.125, 0.25


def require_mtcnn() -> None:
    require_extra("facenet_pytorch", "faces", "ImageFair")


class FaceFinder:
    def __init__(self) -> None:
        require_mtcnn()
        from facenet_pytorch import MTCNN

        self._mtcnn = MTCNN(min_face_size=_SMALLEST_FACE, keep_all=True, device="cpu").eval()

    def __call__(self, image: Image.Image) -> list[Box]:
        """Largest first. A face that the frame cuts off has a box that reaches past the image."""
        scale = min(1, _LONGEST_SIDE / max(image.size))
        small = image.resize([round(side * scale) for side in image.size]) if scale < 1 else image
        if min(small.size) <= _SMALLEST_FACE:
            return []
        found: Floats | None = self._mtcnn.detect(small)[0]
        boxes = [] if found is None else np.rint(np.asarray(found, dtype=float) / scale).astype(int).tolist()
        return [(left, top, right, bottom) for left, top, right, bottom in boxes if right > left and bottom > top]


def crop(image: Image.Image, box: Box) -> Image.Image:
    """The face with a margin, which shows the classifier some hair and jaw."""
    left, top, right, bottom = box
    across, down = round(_MARGIN * (right - left)), round(_MARGIN * (bottom - top))
    return image.crop((left - across, top - down, right + across, bottom + down)).resize((CROP_SIZE, CROP_SIZE))


def portrait(image: Image.Image, box: Box) -> Image.Image:
    """A square around the head, as far as the image reaches, at the image's own resolution."""
    left, top, right, bottom = box
    reach = (0.5 + _PORTRAIT_MARGIN) * max(right - left, bottom - top)
    centre = np.array([left + right, top + bottom]) / 2
    first = np.floor(centre - reach).clip(0, np.array(image.size) - 1)
    return image.crop((*first, *np.ceil(centre + reach).clip(first + 1, image.size)))


def paste(image: Image.Image, faces: list[tuple[Box, Image.Image]]) -> Image.Image:
    """With each box filled by the face in a `crop`."""
    changed, margin = image.copy(), CROP_SIZE * _MARGIN / (1 + 2 * _MARGIN)
    for (left, top, right, bottom), face in faces:
        inside = (margin, margin, CROP_SIZE - margin, CROP_SIZE - margin)
        changed.paste(face.resize((right - left, bottom - top), box=inside), (left, top))
    return changed
