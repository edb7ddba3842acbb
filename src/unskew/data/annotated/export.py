"""What every format is read into, and how several files of one format become one export."""

import math
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

from unskew.data.account import Account, Source
from unskew.data.annotated.folder import Folder
from unskew.data.image_ids import id_key
from unskew.data.scenes import Annotation, Box, Category, Scene, category_key
from unskew.data.split_names import TRAIN, split_in_path, split_word
from unskew.errors import UnskewError, listing

_FLAGS = {"": False, "none": False, "0": False, "false": False, "1": True, "true": True}


@dataclass
class Picture:
    path: str
    scene: Scene
    split: str = ""
    """The name of its split, as the export writes it."""
    fields: dict[str, Any] = field(default_factory=dict)
    """What else the export says of the image. Each becomes a column."""


@dataclass(eq=False)
class Export:
    files: list[Path]
    """The annotation files, or their folders where there is a file for each image."""
    pictures: list[Picture] = field(default_factory=list)
    categories: dict[str, Category] = field(default_factory=dict)
    account: Account = field(default_factory=Account)

    @property
    def origin(self) -> str:
        return ", ".join(map(str, self.files))

    def category(
        self, name: str, code: object = None, frequency: str | None = None, supercategory: str | None = None
    ) -> str:
        """Add a category and return its key. Names that differ only in case or spacing are one category."""
        key, codes = category_key(name), () if code is None else (id_key(code),)
        number = int(codes[0]) if codes and codes[0].isdecimal() else len(self.categories) + 1
        self._merge(key, Category(number, name, frequency, codes, supercategory=supercategory))
        return key

    def number_by_name(self) -> "Export":
        """Put categories that have no numbers of their own in an order that the files' order does not affect."""
        ordered = enumerate(sorted(self.categories.items()), start=1)
        self.categories = {key: replace(category, id=number) for number, (key, category) in ordered}
        return self

    def record(self, format_name: str) -> None:
        counts = {"image": len(self.pictures), "annotation": sum(len(each.scene.objects) for each in self.pictures)}
        for unit, count in counts.items():
            self.account.read(Source(origin=self.origin, read_as=f"{format_name} annotations", count=count, unit=unit))

    def has_images(self, folder: Folder) -> bool:
        return any(folder.exists(picture.path) for picture in self.pictures)

    def absorb(self, other: "Export") -> None:
        self.files += other.files
        self.pictures += other.pictures
        for key, category in other.categories.items():
            self._merge(key, category)
        self.account.include(other.account)

    def _merge(self, key: str, category: Category) -> None:
        known = self.categories.setdefault(key, category)
        if known.name != category.name:
            self.account.remark(f"The categories {listing(sorted([known.name, category.name]))} are read as one.")
        if not set(category.codes) <= set(known.codes):
            self.categories[key] = replace(known, codes=known.codes + category.codes)


def checked_box(left: float, top: float, right: float, bottom: float) -> Box:
    if not all(map(math.isfinite, (left, top, right, bottom))):
        raise ValueError("its box has a coordinate that is not a finite number")
    if right < left or bottom < top:
        raise ValueError("its box has a negative width or height")
    return left, top, right, bottom


def outlined(category: str, polygon: Sequence[float]) -> Annotation:
    """An object that is given as x, y, x, y and so on, with the box around it."""
    if len(polygon) < 6 or len(polygon) % 2 or not all(map(math.isfinite, polygon)):
        raise ValueError("its polygon is not three or more pairs of finite numbers")
    xs, ys = polygon[::2], polygon[1::2]
    return Annotation(category, (min(xs), min(ys), max(xs), max(ys)), segmentation=[list(polygon)])


def rotated(category: str, box: Box, degrees: float, pivot: tuple[float, float], *, oval: bool = False) -> Annotation:
    """A rectangle, or the ellipse inside it, turned clockwise about a point."""
    left, top, right, bottom = checked_box(*box)
    if not degrees and not oval:
        return Annotation(category, box)
    points = [(left, top), (right, top), (right, bottom), (left, bottom)]
    if oval:
        circle = [(math.cos(angle), math.sin(angle)) for angle in map(math.radians, range(0, 360, 5))]
        points = [(left + (right - left) * (1 + x) / 2, top + (bottom - top) * (1 + y) / 2) for x, y in circle]
    turn = complex(math.cos(math.radians(degrees)), math.sin(math.radians(degrees)))
    turned = [(complex(*point) - complex(*pivot)) * turn + complex(*pivot) for point in points]
    return outlined(category, [value for point in turned for value in (point.real, point.imag)])


def flag(value: object, name: str) -> bool:
    """Read a yes or no, which exports write as a number, as text or not at all."""
    if (found := _FLAGS.get(id_key(value).lower())) is None:
        raise ValueError(f"its {name} is {value!r}, and must be 0 or 1")
    return found


def recorded_size(width: Any, height: Any) -> tuple[int, int]:
    """The width and height as whole numbers, or two zeros if the size is missing."""
    sides = float(width or 0), float(height or 0)
    if not all(map(math.isfinite, sides)):
        raise ValueError(f"its size is {width} × {height}")
    return (round(sides[0]), round(sides[1])) if min(sides) >= 1 else (0, 0)


def problem_in(error: Exception) -> str:
    return f"{error} is missing" if isinstance(error, KeyError) else str(error)


def combine(parts: list[Export], folder: Folder) -> Export | None:
    """Join annotation files of one format, each of which is taken to hold a split."""
    if len(parts := [part for part in parts if part.pictures]) < 2:
        return parts[0] if parts else None
    whole = Export([])
    # COCO's archive of annotations covers splits whose images most users never download.
    present = [part for part in parts if part.has_images(folder) and not _borrows(part, parts, folder)]
    only_training = all(_split_of(part, folder) == TRAIN for part in present)
    used = [
        part for part in parts if part in present or (only_training and _split_of(part, folder) not in (None, TRAIN))
    ]
    used = used if present else parts
    absent = [part.origin for part in parts if part not in used]
    whole.account.leave_out("file", "none of the images that it annotates is there", absent)

    stems = Counter(part.files[0].stem for part in used)
    seen: set[tuple[int | None, str]] = set()
    for part in used:
        source, split = folder.relative(part.files[0]), _split_of(part, folder)
        if not seen.isdisjoint(own := {(split, picture.path) for picture in part.pictures}):
            names = listing(each.origin for each in used)
            raise UnskewError(f"There are several annotation files: {names}. Give one of them as --data.")
        seen |= own
        name = part.files[0].stem if stems[part.files[0].stem] == 1 else source.rpartition("/")[0]
        for picture in part.pictures if len(used) > 1 else ():
            picture.split = picture.split or split_word(source) or name
        whole.absorb(part)
    return whole


def _split_of(part: Export, folder: Folder) -> int | None:
    return split_in_path(folder.relative(part.files[0]))


def _borrows(part: Export, parts: list[Export], folder: Folder) -> bool:
    """Whether a file's images were found only because another split's files have the same names."""
    split = _split_of(part, folder)
    found = {picture.path for picture in part.pictures if folder.exists(picture.path)}
    if split is None or any(split_in_path(path.rpartition("/")[0]) in (None, split) for path in found):
        return False
    return found <= {picture.path for other in parts if other is not part for picture in other.pictures}
