"""Hiding part of an image, and hiding as much elsewhere as a control."""

import numpy as np
from PIL import Image, ImageFilter

_SHIFTS = 8


def hide(image: Image.Image, mask: Image.Image) -> Image.Image:
    """The image, blacked out where the mask is white."""
    return Image.composite(Image.new("RGB", image.size), image, mask)


def elsewhere(mask: Image.Image) -> Image.Image:
    """As many pixels as the mask has, none of them in it, in about its shape. All the rest if it covers over half.

    The shape moves, wrapping round the edges, to where it overlaps least, and grows by what overlap it loses.
    """
    inside = np.asarray(mask) > 0
    area = min(int(inside.sum()), int((~inside).sum()))
    if not area:
        return Image.new("L", mask.size)
    height, width = inside.shape
    shifts = [
        (height * row // _SHIFTS, width * column // _SHIFTS) for row in range(_SHIFTS) for column in range(_SHIFTS)
    ]
    moved = np.roll(
        inside, min(shifts, key=lambda shift: np.count_nonzero(np.roll(inside, shift, (0, 1)) & inside)), (0, 1)
    )
    halo = Image.fromarray(moved * np.uint8(255)).filter(ImageFilter.GaussianBlur(max(height, width) / 8))
    nearness = np.where(inside, -1, np.asarray(halo).astype(np.int16) + 256 * moved)
    chosen = np.zeros(inside.size, dtype=np.uint8)
    chosen[np.argsort(-nearness.ravel(), kind="stable")[:area]] = 255
    return Image.fromarray(chosen.reshape(inside.shape))
