"""The folder of an export: the files in it, and the image that each annotation means."""

import json
import os
import re
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from functools import cached_property
from pathlib import Path, PurePosixPath
from typing import Any
from urllib.parse import unquote

from unskew.data.image_ids import original_stem, path_parts, shared_ending, stem_of
from unskew.data.images import is_image
from unskew.data.paths import images_folder
from unskew.data.split_names import split_in_path
from unskew.data.walking import contents
from unskew.errors import UnskewError, first_line, listing

# Deep enough for VOCdevkit/VOC2012/ImageSets/Main, without searching a whole disk from a file that lies near its top.
_DEPTH = 5
_START_BYTES = 65_536
_IMAGE_FOLDERS = ("images", "jpegimages", "data", "img", "imgs")
_MASK_FOLDERS = ("mask", "segmentation", "panoptic")


def start_of(file: Path) -> str:
    """Enough of a file to tell its format by its ASCII, whatever its encoding."""
    try:
        with file.open("rb") as stream:
            return stream.read(_START_BYTES).decode("ascii", errors="ignore").replace("\0", "").lstrip()
    except OSError:
        return ""


def load_json(file: Path) -> Any:
    try:
        return json.loads(file.read_bytes())
    except OSError as error:
        raise UnskewError(f"{file} cannot be read ({error.strerror}). Check its path.") from error
    except (ValueError, RecursionError) as error:
        page = " It is a web page or XML." * start_of(file).startswith("<")
        raise UnskewError(f"{file} is not valid JSON ({first_line(error)}).{page} Export it again.") from error


class Folder:
    """The files of one export. Its methods take and return paths as text, relative to `root`, with forward slashes."""

    def __init__(self, path: Path, images: str | None) -> None:
        self.named = path if path.is_file() else None
        """The one annotation file to read, if the user named it."""
        folder = path.parent if self.named else path
        for_annotations = re.fullmatch(r"ann(s|os?|ots?|otations?)?", folder.absolute().name, re.IGNORECASE)
        self.root = self.above(folder) if for_annotations else folder
        self._images_folder = None if images is None else images_folder(self.root, images)

    @staticmethod
    def above(folder: Path) -> Path:
        return folder.parent if folder.name not in ("", "..") else folder / ".."

    def relative(self, file: Path) -> str:
        """The path from the root, or the whole path of a file that lies outside it."""
        whole, root = Path(os.path.abspath(file)), os.path.abspath(self.root)  # noqa: PTH100
        return (whole.relative_to(root) if whole.is_relative_to(root) else whole).as_posix()

    def candidates(self, *suffixes: str) -> list[Path]:
        """The files that may hold annotations: the named one, or else all that have these endings."""
        if self.named:
            return [self.named] if self.named.name.lower().endswith(suffixes) else []
        return [self.root / name for name in self.files(*suffixes)]

    def files(self, *suffixes: str) -> list[str]:
        return [name for name in self._files if name.lower().endswith(suffixes)]

    def has_image_beside(self, file: Path) -> bool:
        """Whether the file shares its stem with an image in its folder, as a note on that one image does."""
        return self.relative(file).rpartition(".")[0] in self._stems_with_folders

    @cached_property
    def images(self) -> list[str]:
        files = self._files if self._images_folder is None else self._walk(self._images_folder)
        return [name for name in files if is_image(name)]

    def images_in(self, places: Iterable[str]) -> Iterator[str]:
        """The images that lie directly in these folders."""
        for place in sorted(places):
            yield from (str(PurePosixPath(place, name)) for name in contents(self.root / place)[1] if is_image(name))

    def exists(self, path: str) -> bool:
        return os.path.isfile(self.root / path)  # noqa: PTH113

    def place(self, names: Sequence[str], file: Path) -> list[str]:
        """The paths of the images that one annotation file lists. A missing image gets the likeliest path."""
        names = [name.replace("\\", "/") for name in names]
        source = self.relative(file)
        beside, part = str(PurePosixPath(source).parent), file.stem.rpartition("_")[2]
        usual = [part, f"images/{part}", beside, f"{beside}/images", f"{beside}/data", "", "images", "data"]
        folders = usual if self._images_folder is None else [self.relative(self._images_folder)]
        sample = sorted(names)[:: len(names) // 20 + 1]
        found = [sum(self.exists(str(PurePosixPath(folder, name))) for name in sample) for folder in folders]
        best = folders[found.index(max(found))] if any(found) or self._images_folder else beside
        paths = [str(PurePosixPath(best, name)) for name in names]
        located = [
            path if self.exists(path) else self.locate(name, source) for name, path in zip(names, paths, strict=True)
        ]
        # A split may be drawn from another's folder, but one missing image is not replaced by its namesake there.
        if not any(located):
            located = [self.locate(name, source, other_splits=True) for name in names]
        return [found or path for found, path in zip(located, paths, strict=True)]

    def locate(self, name: str, source: str, *, other_splits: bool = False) -> str | None:
        """The image that the annotation file `source` most likely means by a name, stem, stale path or address."""
        *folders, last = path_parts(name)
        if stem_of(last) not in self._by_stem:
            *folders, last = path_parts(unquote(name.partition("?d=")[2] or name.partition("?")[0]))
        stem = stem_of(last)
        candidates = self._by_stem.get(stem) or self._by_stem.get(original_stem(stem), [])
        source_folders = source.split("/")[:-1]
        # A file that is named after its one image says nothing of splits by its own name.
        split = split_in_path("/".join(source_folders) if PurePosixPath(source).stem == stem else source)

        def fit(path: str) -> tuple[int, ...]:
            *own, file = path_parts(path)
            own_split = split_in_path("/".join(own))
            return (
                split is None or own_split in (None, split),
                own == source_folders,
                shared_ending(folders, own),
                len(set(own) & set(source_folders)),
                split is not None and own_split == split,
                file == last,
                any(folder.lower() in _IMAGE_FOLDERS for folder in own),
                -len(own),
            )

        ranked = sorted(((fit(path), path) for path in candidates), reverse=True)
        if not ranked or not (other_splits or ranked[0][0][0]):
            return None
        if len(tied := [path for rank, path in ranked if rank == ranked[0][0]]) > 1:
            raise UnskewError(
                f"{self.root / source} annotates {name!r}, which could be any of {listing(sorted(tied))}. Name the "
                "right folder with --read images=FOLDER, or remove the others."
            )
        return tied[0]

    @cached_property
    def _files(self) -> list[str]:
        return list(self._walk(self.root))

    @cached_property
    def _stems_with_folders(self) -> set[str]:
        return {path.rpartition(".")[0] for path in self.images}

    @cached_property
    def _by_stem(self) -> dict[str, list[str]]:
        exact, renamed = defaultdict(list), defaultdict(list)
        for path in self.images:
            *folders, name = path_parts(path)
            if self._images_folder or not any(folder.lower().startswith(_MASK_FOLDERS) for folder in folders):
                exact[stem_of(name)].append(path)
                renamed[original_stem(stem_of(name))].append(path)
        return {**renamed, **exact}

    def _walk(self, folder: Path, depth: int = _DEPTH) -> Iterator[str]:
        subfolders, names = contents(folder)
        prefix = f"{self.relative(folder)}/".removeprefix("./")
        yield from (prefix + name for name in names)
        for each in subfolders if depth else ():
            if not (each.is_symlink() and folder.resolve().is_relative_to(each.resolve())):  # a link back up
                yield from self._walk(each, depth - 1)
