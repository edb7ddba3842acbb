"""Finding the files that a table names, where they do not lie exactly as it spells them.

A table of ordinary paths costs a few looks at the disk. Folders are listed only for ids without an extension, for
names that may not be stored as UTF-8, and when the images are not where the paths lead.
"""

import os
import re
import unicodedata
from collections import defaultdict
from dataclasses import replace
from itertools import islice
from pathlib import Path, PurePath
from urllib.parse import unquote

import numpy as np
import pandas as pd

from unskew.data.dataset import Dataset
from unskew.data.images import is_image
from unskew.data.path_cells import spread
from unskew.data.split_names import SPLITS, split_of
from unskew.data.walking import contents
from unskew.errors import UnskewError, listing
from unskew.tasks.reading import RECOGNISE
from unskew.text import counted, legible

_ORDINARY = r"[^\x80-\xff]*\.[A-Za-z][A-Za-z0-9]{1,3}"
"""A path with an extension, and with no letter that the disk might hold as one byte of Latin-1."""
_LABEL_STUDIO = re.compile(r"/data/(?:upload/\d+/(?:[0-9a-f]{8}-)?|local-files/\?d=)(.+)")
_PROBES = 5
_MOST_FOLDERS = 100


class Finder:
    """Looks for files by name, and lists each folder at most once."""

    def __init__(self) -> None:
        self._listed: dict[Path, dict[str, list[str]]] = {}

    def find(self, folder: Path, name: str) -> str | None:
        """The path from `folder` as the disk spells it, or None if there is no such file."""
        name = name.replace("\\", "/")
        if name.startswith("~/"):
            name = f"{Path.home()}{name[1:]}"
        if os.path.isfile(folder / name):  # noqa: PTH113  Path.is_file raises for a name that is too long
            return name
        if served := _LABEL_STUDIO.fullmatch(name):
            return self.find(folder, name.rpartition("/")[2]) or self.find(folder, unquote(served[1]))
        if name.isascii() and is_image(name):
            return None
        found = PurePath()
        for part in PurePath(name).parts:
            is_last = len(found.parts) == len(PurePath(name).parts) - 1
            names = [part] if not is_last and part.isascii() else self._entries(folder / found).get(_key(part), [])
            if is_last:
                names = [each for each in names if not os.path.isdir(folder / found / each)]  # noqa: PTH112
            if len(names) > 1:
                raise UnskewError(
                    f"{name!r} could be any of {listing(names)} in {folder / found}. Give its whole name."
                )
            if not names:
                return None
            found /= names[0]
        return found.as_posix() if found.parts else None

    def holds_any(self, folder: Path, names: "pd.Series[str]") -> bool:
        return any(self.find(folder, name) for name in spread(names, _PROBES).tolist() if name)

    def _entries(self, folder: Path) -> dict[str, list[str]]:
        if folder not in self._listed:
            entries = self._listed[folder] = defaultdict(list)
            for name in sorted(_list(folder)):
                entries[_key(name)].append(name)
                if is_image(name):
                    entries[_key(name.rpartition(".")[0])].append(name)
        return self._listed[folder]


def locate(dataset: Dataset, *, search: bool) -> Dataset:
    """The data with its paths as the disk spells them. With `search`, images are also looked for in subfolders."""
    if (column := dataset.text_path_column) is None:
        return dataset
    finder, names = Finder(), dataset.table.text(column)
    if search:
        dataset, names = _in_subfolders(dataset, names, finder)
    unusual = np.flatnonzero(
        ~names.str.fullmatch(_ORDINARY).to_numpy(dtype=bool)
        | names.str.match("/data/(?:upload|local-files)/").to_numpy(dtype=bool)
    )
    # Predictions made elsewhere are audited without the images, and then there is nothing to find.
    if not len(unusual) or not (
        finder.holds_any(dataset.root, names) or finder.holds_any(dataset.root, names.iloc[unusual])
    ):
        return dataset.assign({column: names.array}) if dataset.table.frame[column].dtype == object else dataset
    spelled, on_disk, changed = names.tolist(), {}, []
    for position in unusual:
        if _may_differ(name := spelled[position]) and (found := finder.find(dataset.root, name)) not in (None, name):
            assert found is not None
            spelled[position] = legible(found)
            changed.append((name, legible(found)))
            if legible(found) != found:
                on_disk[legible(found)] = found
    if changed:
        dataset.account.remark(
            f"{counted(len(changed), 'path')} of {dataset.table.origin} had another extension, prefix or encoding on "
            f"disk, such as {changed[0][0]!r}, which is {changed[0][1]!r}."
        )
    return replace(dataset.assign({column: pd.array(spelled, dtype=str)}), on_disk=on_disk)


def _may_differ(name: str) -> bool:
    if not is_image(name) or _LABEL_STUDIO.fullmatch(name):
        return bool(name)
    return bool(re.search("[\x80-\xff]", name))


def _in_subfolders(dataset: Dataset, names: "pd.Series[str]", finder: Finder) -> tuple[Dataset, "pd.Series[str]"]:
    """Where a table gives bare names, its images often lie in one folder beside it, or in one for each split."""
    if finder.holds_any(dataset.root, names):
        return dataset, names
    tops = contents(dataset.root)[0]
    folders = [*tops[:_MOST_FOLDERS], *islice((each for top in tops for each in contents(top)[0]), _MOST_FOLDERS)]
    splits = np.zeros(len(names), dtype=int) if dataset.splits is None else dataset.splits
    chosen = {}
    for split in np.unique(splits).tolist():
        found = [each.relative_to(dataset.root) for each in folders if finder.holds_any(each, names[splits == split])]
        if dataset.splits is not None:
            found = [each for each in found if split_of(str(each), RECOGNISE) == split] or found
        if len(found) != 1:
            return dataset, names
        chosen[split] = found[0].as_posix()
    where = listing(dict.fromkeys(chosen.values()), len(SPLITS))
    dataset.account.remark(f"The images were found under {where}. --read images=FOLDER names another folder.")
    if len(set(chosen.values())) == 1:
        return replace(dataset, root=dataset.root / found[0]), names
    names = pd.Series(splits, names.index).map(chosen).astype(str) + "/" + names
    return dataset.assign({dataset.path_column: names.array}), names


def _list(folder: Path) -> list[str]:
    try:
        return os.listdir(folder)  # noqa: PTH208
    except (OSError, ValueError):
        return []


def _key(name: str) -> str:
    return unicodedata.normalize("NFC", legible(name))
