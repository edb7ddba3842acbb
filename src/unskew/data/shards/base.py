"""What every kind of shard offers, and the file that it lies in."""

from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path
from typing import IO, Protocol

import pandas as pd

from unskew.data.images import Container
from unskew.errors import UnskewError, first_line
from unskew.text import require_data

SUFFIXES = (".parquet", ".tar", ".tar.gz", ".tgz")


class ShardFile(Protocol):
    """The file of a shard, on this machine or on the hub."""

    @property
    def name(self) -> str:
        """The file's path within the data set."""

    @property
    def root(self) -> Path:
        """The folder that any relative image paths in the file start from."""

    @property
    def path(self) -> Path:
        """The file's path on this machine. Asking for it fetches a remote file."""

    def peek(self, parts: int = 1) -> IO[bytes]:
        """Open the file to read about this many small parts, without fetching all of it where that saves time."""


@dataclass(frozen=True)
class LocalFile:
    root: Path
    name: str

    @property
    def path(self) -> Path:
        return self.root / self.name

    def peek(self, parts: int = 1) -> IO[bytes]:
        return self.path.open("rb")

    def __str__(self) -> str:
        return str(self.path)


class Shard(Container, Protocol):
    @property
    def name(self) -> str:
        """The shard's path within the data set, or the name of a loaded split."""

    @property
    def image_columns(self) -> Sequence[str]:
        """The columns that hold images. A tar file's are known only after `rows` is called."""

    @property
    def passed_over(self) -> Mapping[str, Sequence[str]]:
        """The files inside it that `rows` did not use, by a reason that completes "left out because"."""

    @property
    def code_names(self) -> Mapping[str, Sequence[str]]:
        """For each column of class numbers, the names of the classes."""

    def rows(self) -> pd.DataFrame:
        """Read the labels into a table, with a `Packed` in place of each image."""


@contextmanager
def explaining_damage(file: ShardFile, *errors: type[Exception]) -> Iterator[None]:
    damaged: tuple[type[Exception], ...] = OSError, ValueError, EOFError, *errors
    try:
        yield
    except damaged as error:
        raise UnskewError(f"{file} is damaged or not what its name says. {_cause(file, error)}") from error


def _cause(file: ShardFile, error: Exception) -> str:
    try:
        with suppress(OSError), file.peek() as opened:
            require_data(Path(file.name), opened.read(1000))
    except UnskewError as recognised:
        return str(recognised)
    return f"{first_line(error)}. Get it again."
