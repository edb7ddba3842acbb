"""Writing output whole or not at all, and never over a user's other files."""

import json
import re
import tempfile
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from math import isnan
from pathlib import Path
from typing import Any

import pandas as pd

from unskew.errors import UnskewError

RESULT, SAMPLES, REPORT = "result.json", "samples.csv", "report.html"
MODEL, WEIGHTS = "model.json", "weights.safetensors"

_STAGING_PREFIX = ".unskew-"
_FORMULA = re.compile(r"(?![+-]?\d+(\.\d+)?$)\s*[=+\-@]|[\t\r]")


def check_folder(folder: Path, verb: str) -> None:
    """Refuse a folder before any work is done, if saving there would fail or destroy something."""
    if folder.exists() and not folder.is_dir():
        raise UnskewError(f"{folder} is a file. Give a folder for the output.")
    present = [name for name in (RESULT, SAMPLES, REPORT, MODEL, WEIGHTS) if (folder / name).exists()]
    earlier = _earlier_verb(folder)
    if present and earlier is None:
        raise UnskewError(f"{folder / present[0]} was not written by unskew. Choose another output folder.")
    if earlier == "fix" and verb != "fix":
        raise UnskewError(f"{folder} holds a fixed model, which this would overwrite. Choose another folder.")
    if earlier != "fix" and verb == "fix" and (theirs := {MODEL, WEIGHTS} & set(present)):
        raise UnskewError(f"{folder / min(theirs)} was not written by unskew. Choose another output folder.")
    with _explained(folder):
        tempfile.TemporaryFile(dir=next(path for path in (folder, *folder.absolute().parents) if path.exists())).close()


def write_folder(folder: Path, verb: str, files: Mapping[str, bytes]) -> None:
    check_folder(folder, verb)
    _write_together(folder, files)


def check_file(path: Path, is_ours: Callable[[bytes], bool], *, overwrite: bool) -> None:
    if path.is_dir():
        raise UnskewError(f"{path} is a folder. Give a file name for the output.")
    if path.exists() and not overwrite:
        with path.open("rb") as file:
            start = file.read(4096)
        if start and not is_ours(start):
            raise UnskewError(f"{path} already exists. Choose another name, or add --overwrite.")


def write_file(path: Path, content: bytes) -> None:
    if path.exists() and not path.is_file():  # a device or a pipe, such as /dev/stdout, must not be replaced
        with _explained(path):
            path.write_bytes(content)
    else:
        _write_together(path.resolve().parent, {path.resolve().name: content})


def csv_bytes(frame: pd.DataFrame) -> bytes:
    """CSV in which no cell is a formula to a spreadsheet."""

    safe = frame.rename(columns=dict(zip(frame.columns, _as_text(pd.Series(frame.columns), "'"), strict=True)))
    for column in safe.columns:
        if pd.api.types.is_float_dtype(safe[column]):  # pandas' own formatting is far slower
            safe[column] = ["" if isnan(value) else f"{value:.6g}" for value in safe[column].tolist()]
        elif not pd.api.types.is_numeric_dtype(safe[column]):
            safe[column] = _as_text(safe[column], "./" if column == "path" else "'")  # a path stays a path
    return safe.to_csv(index=False, lineterminator="\n").encode(errors="surrogateescape")


def _as_text(cells: "pd.Series[Any]", mark: str) -> "pd.Series[Any]":
    formulas = [cell for cell in cells.unique().tolist() if isinstance(cell, str) and _FORMULA.match(cell)]
    return cells.mask(cells.isin(formulas), mark + cells.astype(str)) if formulas else cells


def _earlier_verb(folder: Path) -> str | None:
    try:
        earlier = json.loads((folder / RESULT).read_bytes())
        return str(earlier["verb"]) if "unskew" in earlier["provenance"]["versions"] else None
    except (OSError, ValueError, KeyError, TypeError):
        return None


def _write_together(folder: Path, files: Mapping[str, bytes]) -> None:
    """A full disk stops this before any earlier file is touched."""
    with _explained(folder):
        folder.mkdir(parents=True, exist_ok=True)
        with tempfile.TemporaryDirectory(prefix=_STAGING_PREFIX, dir=folder) as staging:
            for name, content in files.items():
                Path(staging, name).write_bytes(content)
            for name in files:
                Path(staging, name).replace(folder / name)


@contextmanager
def _explained(path: Path) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        raise UnskewError(f"{path} cannot be written to ({error.strerror}). Choose another place.") from error
