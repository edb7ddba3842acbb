"""Paths as people write them, and as file systems keep them."""

import os
import unicodedata
from pathlib import Path
from typing import Any

import pandas as pd

from unskew.errors import UnskewError


def user_path(path: str | os.PathLike[str]) -> Path:
    """The path with a leading `~` expanded, as a shell would have done."""
    # Path.expanduser raises an error for a name such as ~draft.png.
    return Path(os.path.expanduser(path))  # noqa: PTH111


def images_folder(root: Path, named: str) -> Path:
    """The folder that `--read images` names, looked for beside the data and then in the working folder."""
    for folder in (root / user_path(named), user_path(named)):
        if folder.is_dir():
            return folder
    raise UnskewError(f"--read images names {named!r}, which is no folder, in {root} or in the working folder.")


def on_disk(path: str | Path) -> Path:
    """The path as the disk spells it. An accent is one character or two, and files from a Mac often have it as two."""
    path = Path(path)
    if str(path).isascii() or os.path.lexists(path):
        return path
    folder = on_disk(path.parent)
    spellings = (path.name, unicodedata.normalize("NFD", path.name), unicodedata.normalize("NFC", path.name))
    return next((folder / name for name in spellings if os.path.lexists(folder / name)), path)


def path_column(paths: list[str]) -> "pd.Series[Any]":
    """A column of file names, which holds Python's strings if pandas' own type cannot hold one of them."""
    return pd.Series(paths, dtype=None if all(valid_text(path) == path for path in paths) else object)


def valid_text(name: str) -> str:
    """Text that can be saved as UTF-8. A byte of a file's name that is not UTF-8 is spelled out, as in `caf\\xe9`."""
    return name if name.isascii() else name.encode(errors="surrogateescape").decode(errors="backslashreplace")
