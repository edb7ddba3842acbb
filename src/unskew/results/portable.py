"""Keeping the paths of one machine out of results, which are passed on to other people."""

import os
import re
from collections import defaultdict
from collections.abc import Callable
from functools import cache
from pathlib import Path
from typing import Any, TypeVar

import pandas as pd
from pydantic import BaseModel

from unskew.data.paths import valid_text

Stored = TypeVar("Stored", bound=BaseModel)

# The root of a path, where a word begins or after a prefix, as in `RN50:/a`. The slashes of a URL do not match.
_ROOT = re.compile(r"""(?<![^\s'"(\[=:,_])(?:/(?!/)|[A-Za-z]:[\\/])""")
_NEXT_FOLDER = re.compile(r"[^\\/]+[\\/]")
_ELIDED = "\N{HORIZONTAL ELLIPSIS}/"


def portable(stored: Stored) -> Stored:
    """A copy whose texts hold no absolute path of this machine, and can be saved as UTF-8.

    Paths reach a result in names, verdicts, notes and the account alike, so all its texts are searched. A path below
    the working folder starts from there. The others lose the folders that they share, and so stay distinct.
    """
    is_folder = cache(os.path.isdir)
    affected: dict[str, list[str]] = {}

    def look_at(text: str) -> str:
        if _ROOT.search(text) or not text.isascii():
            affected[text] = _split_at_folders(text, is_folder)
        return text

    _with_texts(stored, look_at)
    short = _shortened({folder for pieces in affected.values() for folder in pieces[1::2]})
    rewritten = {
        text: valid_text("".join(short[piece] if at % 2 else piece for at, piece in enumerate(pieces)))
        for text, pieces in affected.items()
    }
    copy: Stored = _with_texts(stored, lambda text: rewritten.get(text, text)) if rewritten else stored
    return copy


def portable_argument(typed: str) -> str | None:
    """An argument of a command as another person may see it, or None if it would not work without its absolute path."""
    here = Path.cwd()
    below = typed if here == here.parent else re.sub(rf"(?<![^=:]){re.escape(f'{here}{os.sep}')}", f".{os.sep}", typed)
    return None if _ROOT.search(below) else below


def _split_at_folders(text: str, is_folder: Callable[[str], bool]) -> list[str]:
    """Every second piece is the folders of an absolute path. Only the disk tells one from a class such as /m/01g317."""
    pieces, done = [], 0
    for root in _ROOT.finditer(text):
        end = root.end()
        while (step := _NEXT_FOLDER.match(text, end)) and is_folder(text[root.start() : step.end()]):
            end = step.end()
        if end > root.end() and root.start() >= done:
            pieces += [text[done : root.start()], text[root.start() : end]]
            done = end
    return [*pieces, text[done:]]


def _shortened(folders: set[str]) -> dict[str, str]:
    here, short = Path.cwd(), {}
    by_top: defaultdict[tuple[str, ...], list[str]] = defaultdict(list)
    for folder in folders:
        if here != here.parent and Path(folder).is_relative_to(here):
            short[folder] = _below(here, folder)
        else:
            by_top[Path(folder).parts[:2]].append(folder)
    for some in by_top.values():
        shared = Path(os.path.commonpath(some))
        short |= {folder: _ELIDED + _below(shared, folder) for folder in some}
    return short


def _below(start: Path, folder: str) -> str:
    return "".join(f"{part}/" for part in Path(folder).relative_to(start).parts)


def _with_texts(value: Any, rewrite: Callable[[str], str]) -> Any:
    if isinstance(value, str):
        return rewrite(value)
    if isinstance(value, BaseModel):
        return value.model_copy(update={name: _with_texts(each, rewrite) for name, each in value})
    if isinstance(value, pd.DataFrame):
        # A column can be named after a model. The cells stay, since paths there are the data's own keys.
        renamed = value.copy(deep=False)
        renamed.columns = _with_texts(value.columns.tolist(), rewrite)
        return renamed
    if type(value) is dict:
        return {_with_texts(key, rewrite): _with_texts(each, rewrite) for key, each in value.items()}
    if type(value) in (list, tuple):
        return type(value)(_with_texts(each, rewrite) for each in value)
    return value
