"""Finding the annotated image that a detection or a table's row means by its id, stem or path."""

import os
import re
import unicodedata
from collections import defaultdict
from collections.abc import Iterable
from dataclasses import dataclass

from unskew.data.dataset import Dataset
from unskew.data.images import is_image
from unskew.data.path_cells import shared_folders
from unskew.data.split_names import split_of_folder
from unskew.errors import UnskewError

_NUMBER = re.compile(r"0*(\d+)(?:\.0+)?")
_VOC_STEM = re.compile(r"\d{4}_\d{6}")
# Label Studio puts a hash before an uploaded file's name, and Roboflow puts the old extension and a hash after it.
_RENAMED = re.compile(r"(?:[0-9a-f]{8}(?:-|__))?(.+?)(?:(?:_[a-zA-Z]{3,4})?\.rf\.[0-9a-zA-Z]+)?")


def id_key(value: object) -> str:
    """The form in which ids are compared: 12, 12.0 and "0012" are the same."""
    if isinstance(value, int):
        return str(value)
    text = str(value).strip()
    return number[1] if (number := _NUMBER.fullmatch(text)) else text


def path_parts(path: str) -> list[str]:
    """The folders and the name in a path that was written on any system."""
    return unicodedata.normalize("NFC", path.strip()).replace("\\", "/").split("/")


def stem_of(name: str) -> str:
    """A file's name without its extension, if that is an image's."""
    return name.rpartition(".")[0] if is_image(name) else name


def original_stem(stem: str) -> str:
    """The stem that a file had before an annotation tool renamed it."""
    return found[1] if (found := _RENAMED.fullmatch(stem)) else stem


def natural_order(path: str) -> tuple[list[str], str]:
    """A key that sorts 2.jpg before 10.jpg."""
    return [part.zfill(30) if part.isdecimal() else part for part in re.split(r"(\d+)", path)], path


def shared_ending(first: list[str], second: list[str]) -> int:
    """How many parts two paths have in common at their ends."""
    return shared_folders([first[::-1], second[::-1]])


@dataclass(frozen=True)
class Matches:
    rows: dict[str, list[int]]
    """For each id the positions of the images that it may mean: none, one, or several if they share it."""
    how: str


class ImageIndex:
    def __init__(self, dataset: Dataset) -> None:
        self.names = [image.name for image in dataset.images()]
        self._paths = [path_parts(os.path.abspath(dataset.root / name)) for name in self.names]  # noqa: PTH100
        self._rows: dict[tuple[str, str], list[int]] = defaultdict(list)
        scenes, stems = dataset.scenes or [], [stem_of(path[-1]) for path in self._paths]
        for row, (path, stem) in enumerate(zip(self._paths, stems, strict=True)):
            number = id_key(stem.replace("_", "") if _VOC_STEM.fullmatch(stem) else stem)
            keys = {"file": path[-1], "stem": stem, "loose": number.casefold(), "original": original_stem(stem)}
            for key in keys.items():
                self._rows[key].append(row)
        if any(str(scene.id) != stem for scene, stem in zip(scenes, stems, strict=True)):
            for row, scene in enumerate(scenes):
                self._rows["id", id_key(scene.id)].append(row)

    def by_id(self, cell: str) -> list[int]:
        return self._rows.get(("id", id_key(cell)), [])

    def by_name(self, cell: str) -> list[int]:
        """The images with this file name or stem, and among several those whose folders agree best."""
        *folders, name = path_parts(cell)
        stem = stem_of(name)
        keys = ("file", name), ("stem", stem), ("loose", id_key(stem).casefold()), ("original", stem)
        kind, rows = next(((key[0], self._rows[key]) for key in keys if key in self._rows), ("", []))
        # A file of the same name in another split's folder is another file, unless a tool renamed and moved it.
        if kind != "original" and (split := _split_holding(folders)) is not None:
            rows = [row for row in rows if _split_holding(self._paths[row][:-1]) in (None, split)]
        if len(rows) < 2:
            return rows
        shared = [shared_ending(folders, self._paths[row][:-1]) for row in rows]
        longest = max(shared)
        return [row for row, count in zip(rows, shared, strict=True) if count == longest]

    def are_renamed(self, rows: list[int], cell: str) -> bool:
        """Whether these images are all copies that a tool made of the one file that the cell names."""
        stem = stem_of(path_parts(cell)[-1])
        return all(".rf." in (own := stem_of(self._paths[row][-1])) and original_stem(own) == stem for row in rows)

    def match(self, cells: Iterable[str], chosen: str | None, origin: str) -> Matches:
        """Read cells as ids or as file names. Raises an error if both fit equally well and mean other images."""
        distinct = dict.fromkeys(cells)
        by_id = Matches({cell: self.by_id(cell) for cell in distinct}, "the images' ids")
        by_name = Matches({cell: self.by_name(cell) for cell in distinct}, "the images' file names or stems")
        ids, names = (sum(map(bool, each.rows.values())) for each in (by_id, by_name))
        if chosen == "stem" or not ids:
            return by_name
        if chosen == "id" or not names:
            return by_id
        both = ((cell, by_id.rows[cell], by_name.rows[cell]) for cell in distinct)
        clash = next((each for each in both if each[1] and each[2] and set(each[1]).isdisjoint(each[2])), None)
        if clash is None:
            return Matches({cell: by_id.rows[cell] or by_name.rows[cell] for cell in distinct}, by_id.how)
        if (ids == len(distinct)) != (names == len(distinct)):
            return by_id if ids > names else by_name
        cell, with_id, with_name = clash
        raise UnskewError(
            f"{origin}: {cell!r} is the id of the image {self.names[with_id[0]]} and also the stem of "
            f"{self.names[with_name[0]]}. Choose with --read image_ids=id or --read image_ids=stem."
        )


def _split_holding(folders: list[str]) -> int | None:
    named = [folder for folder in folders[-2:] if folder.lower() != "images"]
    return split_of_folder(named[-1]) if named else None
