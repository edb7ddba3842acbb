"""Which files an output may replace: never an input, and otherwise only what is exactly as unskew wrote it."""

import hashlib
import os
from collections.abc import Iterable, Iterator, Mapping
from pathlib import Path

from unskew.data.dataset import Dataset
from unskew.data.images import ImageRef
from unskew.data.paths import on_disk, user_path
from unskew.errors import UnskewError


def require_not_inputs(outputs: Iterable[Path], inputs: Iterable[object]) -> None:
    """Refuse an output that is one of the inputs, under any name or link.

    An input is a path, an image or a Dataset, or a mapping of them. Anything else, such as a DataFrame, is no file.
    """
    existing = {_identity(output): output for output in outputs if output.is_file()}
    for file in _files(inputs) if existing else ():
        if output := existing.get(_identity(file)):
            alias = "" if Path(file) == output else f", as {file}"
            raise UnskewError(f"{output} is an input of this run{alias}, and is never replaced. Choose another output.")


def _files(inputs: Iterable[object]) -> Iterator[str | Path]:
    for each in inputs:
        if isinstance(each, str | os.PathLike):
            yield user_path(each)
        elif isinstance(each, ImageRef) and each.file:
            yield on_disk(each.file)
        elif isinstance(each, Mapping):
            yield from _files(each.values())
        elif isinstance(each, Dataset):
            yield from _files(source.origin for source in each.account.sources)
            yield from _files(each.take(each.has_image().nonzero()[0]).images())


def _identity(file: str | Path) -> tuple[int, int] | None:
    try:
        status = os.stat(file)  # noqa: PTH116
    except (OSError, ValueError):  # such as the name of a built-in task
        return None
    return status.st_dev, status.st_ino


def file_digest(path: Path) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()


def record_of(path: Path) -> Path:
    """The hidden file that holds the hash of an output, which can therefore stay a plain CSV, JSON or TOML file."""
    real = path.resolve()
    return real.with_name(f".{real.name}.unskew")


def is_replaceable(path: Path) -> bool:
    """Whether nothing would be lost: there is no file, or it is empty, or it is as its record says it was written."""
    if not path.is_file() or not path.stat().st_size:
        return True
    return record_of(path).is_file() and record_of(path).read_bytes().strip() == file_digest(path).encode()
