"""Turning pixels of any depth and mode into the upright 8-bit RGB picture that they show."""

import sys
from collections.abc import Callable, Mapping
from typing import Any

import numpy as np
from numpy.typing import NDArray
from PIL import ExifTags, Image, ImageFile, ImageOps

# Cameras and scanners keep 10, 12 or 14 bits in a file of 16, and do not say so.
_USUAL_DEPTHS = 8, 10, 12, 14, 16
# Resampling and sharpening overshoot a range a little.
_OVERSHOOT = 0.1
# A picture whose brightest value is under this share of a range would be all but black in it.
_DARKEST = 1 / 16
_WHITE_IS_ZERO, _SIGNED = 0, 2
_OTHER_BYTE_ORDER = {"B": "L", "L": "B", "N": "B" if sys.byteorder == "little" else "L"}


class UnknownRangeError(Exception):
    """The values do not show which of them stand for black and white. The message completes "the image"."""


def eight_bit(values: NDArray[Any], depth: int | None = None) -> NDArray[np.uint8]:
    """Scale from the narrowest usual range that holds the values, or from `depth` bits where a file states them."""
    if values.dtype == np.uint8:
        return values
    if values.dtype == bool:
        return np.where(values, np.uint8(255), np.uint8(0))
    low, high = values.min().item(), values.max().item()
    if not np.isfinite([low, high]).all():
        raise UnknownRangeError("has values that are NaN or infinite. Replace them")
    if values.dtype.kind == "f":
        if high > 1 + _OVERSHOOT and 0 <= low <= high < 2**16 and (values == values.round()).all():
            return eight_bit(values.astype(np.uint16))
        white = 255 if high > _DARKEST * 255 else 1
        if -_OVERSHOOT * white <= low <= high <= (1 + _OVERSHOOT) * white:
            return np.asarray((values.astype(np.float32) * (255 / white)).round().clip(0, 255), dtype=np.uint8)
    elif low >= 0 and (depth := depth or _depth(values, high)):
        return np.asarray(values >> (depth - 8), dtype=np.uint8)
    raise UnknownRangeError(
        f"has values from {low:.6g} to {high:.6g}, which do not show what is black and what is white. Undo any "
        "normalisation, and scale it to the range 0 to 1 or 0 to 255"
    )


def _depth(values: NDArray[Any], high: int) -> int | None:
    if high >= 2**16:
        fullest = 32 if values.dtype.kind == "u" or high >= 2**31 else 31
        return next((depth for depth in (24, fullest) if _DARKEST * 2**depth <= high < 2**depth), None)
    # An 8-bit picture that was widened to 16 bits shows it in every value, however dark it is.
    if high > 255 and not ((values % 257).any() and (values % 256).any()):
        return 16
    return next(depth for depth in _USUAL_DEPTHS if high < 2**depth)


def upright_rgb(image: Image.Image, tags: Mapping[int, Any]) -> Image.Image:
    """The picture as a viewer shows it. `image` may be changed, and `tags` are those of a TIFF."""
    image.load()
    ImageOps.exif_transpose(image, in_place=True)
    if image.mode.startswith(("I", "F")):
        image = _grey(image, tags)
    if image.has_transparency_data:
        # The colour under a transparent pixel is arbitrary; viewers show white.
        straight = image.convert("LA") if image.mode == "La" else image
        image = Image.alpha_composite(Image.new("RGBA", image.size, "white"), straight.convert("RGBA"))
    return image if image.mode == "RGB" else image.convert("RGB")


def _grey(image: Image.Image, tags: Mapping[int, Any]) -> Image.Image:
    """Pillow's own conversion clips at 255, which turns 16-bit pictures white and floating-point ones black."""
    values, bits = np.asarray(image), tags.get(ExifTags.Base.BitsPerSample)
    if image.mode == "I" and bits == (32,) and tags.get(ExifTags.Base.SampleFormat) != (_SIGNED,):
        values = values.view(np.uint32)  # Pillow has no mode for these, and keeps them as signed
    grey = eight_bit(values, 12 if bits == (12,) else None)
    if tags.get(ExifTags.Base.PhotometricInterpretation) == _WHITE_IS_ZERO:
        grey = 255 - grey
    if (transparent := image.info.get("transparency")) is not None:
        grey = np.where(values == transparent, np.uint8(255), grey)
    return Image.fromarray(grey)


def with_deep_colour(image: ImageFile.ImageFile, reopen: Callable[[], ImageFile.ImageFile]) -> ImageFile.ImageFile:
    """An opened file, decoded again if it has 16-bit colour of which Pillow's upper 8 bits are too few.

    Those alone leave a 12-bit picture black. Decoding in the other byte order gives the lower 8.
    """
    layouts = {_layout(tile.args) for tile in image.tile}
    if not layouts or not all(layout[:-1] in ("RGB;16", "RGBA;16", "RGBX;16") for layout in layouts):
        return image
    upper = np.asarray(image)
    if upper[..., :3].max() >= 2 ** (_USUAL_DEPTHS[-2] - 8):
        return image
    other = reopen()
    other.tile = [tile._replace(args=_in_other_byte_order(tile.args)) for tile in other.tile]
    values = upper.astype(np.uint16) << 8 | np.asarray(other)
    channels = [eight_bit(values[..., :3]), *([eight_bit(values[..., 3:])] if image.mode == "RGBA" else [])]
    image.paste(Image.fromarray(np.concatenate(channels, axis=-1)))
    return image


def _layout(arguments: Any) -> str:
    """A decoder's arguments are Pillow's name for the layout of the bytes, or start with it."""
    return str(arguments[0] if isinstance(arguments, tuple) and arguments else arguments)


def _in_other_byte_order(arguments: Any) -> Any:
    layout = _layout(arguments)
    swapped = layout[:-1] + _OTHER_BYTE_ORDER[layout[-1]]
    return (swapped, *arguments[1:]) if isinstance(arguments, tuple) else swapped
