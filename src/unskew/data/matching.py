"""Matching a table's paths to images, when the two were written in different folders or on different machines.

A row belongs to the image whose path shares the longest ending with its own, if only one does. Python's loops run
over folders only, so a million rows are matched as arrays.
"""

import os
import unicodedata
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import pandas as pd

from unskew.arrays import Bools, Ints
from unskew.data.path_cells import folders_and_names, name_images, shared_folders, spread
from unskew.data.split_names import split_of
from unskew.tasks.reading import RECOGNISE
from unskew.text import legible

NO_IMAGE = -1
Parts = tuple[str, ...]


@dataclass(frozen=True)
class Matches:
    image: Ints
    """For each row, the position of its image or NO_IMAGE."""
    depth: Ints
    """For each row, how many folders of its path are its image's too."""
    elsewhere: Bools
    """For each row, whether it shares the file's name with that image but lies in another folder."""

    def best(self, allowed: Bools) -> Ints:
        """The positions of the allowed rows that share the most folders with their image."""
        rows = np.flatnonzero(allowed & (self.image != NO_IMAGE))
        longest = np.zeros(self.image.max(initial=0) + 1, dtype=self.depth.dtype)
        np.maximum.at(longest, self.image[rows], self.depth[rows])
        return np.compress(self.depth[rows] == longest[self.image[rows]], rows)


def match_paths(rows: "pd.Series[str]", images: "pd.Series[str]", root: Path) -> Matches:
    """Find each row's image. Both come from `plain_paths`; `images` are distinct, and relative ones start at `root`."""
    image = pd.Index(images).get_indexer(pd.Index(rows))
    if (image != NO_IMAGE).all():
        return Matches(image, np.zeros(len(rows), dtype=int), np.zeros(len(rows), dtype=bool))
    row_folder, row_parts, row_names = _taken_apart(rows)
    image_folder, written, image_names = _taken_apart(images)
    row_name, image_name, names = _numbered_names(row_names, image_names)
    whole = [_parts(legible(os.path.abspath(root / os.path.expanduser(Path(*parts))))) for parts in written]  # noqa: PTH100, PTH111

    depth = np.array([len(parts) for parts in row_parts])[row_folder]
    as_written, open_rows = image != NO_IMAGE, np.flatnonzero(image == NO_IMAGE)
    for length in range(min(max(map(len, whole)), depth[open_rows].max()), -1, -1):
        endings: dict[Parts | None, int] = {}
        of_images = np.array([endings.setdefault(end, len(endings)) for end in _endings(whole, length)])
        endings.pop(None, None)
        of_rows = np.array([endings.get(end, -1) for end in _endings(row_parts, length)])
        if (of_rows < 0).all():
            continue
        keys, first, sharing = np.unique(
            of_images[image_folder] * names + image_name, return_index=True, return_counts=True
        )
        found = pd.Index(keys).get_indexer(pd.Index(of_rows[row_folder[open_rows]] * names + row_name[open_rows]))
        image[open_rows] = np.where((found >= 0) & (sharing[found] == 1), first[found], NO_IMAGE)
        depth[open_rows], open_rows = length, open_rows[found < 0]

    by_ending = np.flatnonzero((image != NO_IMAGE) & ~as_written)
    pair, pairs = pd.factorize(row_folder[by_ending] * len(written) + image_folder[image[by_ending]])
    own = _own_folders(written)
    differ = [
        _differ(row_parts[row], own[folder], whole[folder])
        for row, folder in zip(*np.divmod(pairs, len(written)), strict=True)
    ]
    elsewhere = np.zeros(len(rows), dtype=bool)
    elsewhere[by_ending] = np.array(differ, dtype=bool)[pair]
    return Matches(image, depth, elsewhere)


def _endings(folders: list[Parts], length: int) -> list[Parts | None]:
    """The last `length` parts of each folder, or None if it has fewer."""
    return [parts[len(parts) - length :] if len(parts) >= length else None for parts in folders]


def _taken_apart(paths: "pd.Series[str]") -> tuple[Ints, list[Parts], "pd.Series[str]"]:
    """Each path's index among the different folders, those folders, and each path's file name."""
    folders, names = folders_and_names(paths)
    ids, distinct = pd.factorize(folders)
    return ids, [_parts(folder) for folder in distinct.tolist()], names


def _parts(folder: str) -> Parts:
    parts = [part for part in unicodedata.normalize("NFC", folder.replace("\\", "/")).split("/") if part]
    return ("/", *parts) if folder.startswith("/") else tuple(parts)


def _numbered_names(rows: "pd.Series[str]", images: "pd.Series[str]") -> tuple[Ints, Ints, int]:
    """A number for each file name, and how many there are. Where one side has ids, the other loses its extensions."""
    sides = [rows, images]
    have_extensions = [name_images(spread(side)) for side in sides]
    if not all(have_extensions):
        sides = [
            side.str.replace(r"\.\w+$", "", regex=True) if has else side
            for side, has in zip(sides, have_extensions, strict=True)
        ]
    ids, distinct = pd.factorize(pd.concat(sides))
    return ids[: len(rows)], ids[len(rows) :], len(distinct)


def _own_folders(written: list[Parts]) -> list[Parts]:
    """The part of each folder that moves with the data: not the way up to it, nor its place on this machine."""
    absolute = {parts for parts in written if parts and (parts[0] in ("/", "~") or parts[0].endswith(":"))}
    shared = shared_folders(absolute) - (len(absolute) == 1)
    return [
        parts[max(shared, 1) :] if parts in absolute else tuple(part for part in parts if part != "..")
        for parts in written
    ]


def _differ(row: Parts, own: Parts, whole: Parts) -> bool:
    """Whether a row's folder contradicts an image's: within the data's own folders, or by naming another split."""
    row = tuple(part for part in row if part != "..")
    if any(theirs != ours for theirs, ours in zip(reversed(row), reversed(own), strict=False)):
        return True
    above = (pair for pair in zip(reversed(row), reversed(whole), strict=False) if pair[0] != pair[1])
    splits = {split_of(part, RECOGNISE) for part in next(above, ())}
    return len(splits) == 2 and None not in splits
