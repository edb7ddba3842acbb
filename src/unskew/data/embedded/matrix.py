"""Rows of embeddings that may be larger than memory, read a block at a time."""

import mmap
from collections.abc import Iterator
from dataclasses import dataclass
from itertools import pairwise
from pathlib import Path
from typing import Any

import numpy as np

from unskew.arrays import Floats, Ints, unit
from unskew.data.table import Table

# A block this small is still in the processor's cache when it is next used.
_BLOCK_BYTES = 4_000_000
# The pages of a memory map count as resident once they are touched, so they are given back after this many bytes.
_MAPPED_BYTES = 64_000_000


@dataclass(frozen=True)
class Matrix:
    origin: str
    array: Floats
    """Rows × width, as the user gave them."""
    file: Path | None = None
    beside: Table | None = None
    """The other columns, where the embeddings came in a table."""

    def __len__(self) -> int:
        return len(self.array)

    @property
    def width(self) -> int:
        return int(self.array.shape[1])

    def is_in(self, path: Path) -> bool:
        return self.file is not None and path.is_file() and path.samefile(self.file)

    def name_of(self, row: int) -> str:
        """A table's rows are counted from 1, as in other messages, and an array's as NumPy counts them."""
        return f"row {row} (counting from 0)" if self.beside is None else f"row {row + 1}"

    def where(self, row: int) -> str:
        return f"{self.origin}, {self.name_of(row)}"

    def blocks(self, rows: Ints) -> Iterator[tuple[Ints, Floats]]:
        """These rows as float32, in the file's order, each block with its positions among them. Do not write to one."""
        order = np.argsort(rows, kind="stable")
        ascending, step = rows[order], max(1, _BLOCK_BYTES // (4 * self.width))
        windows = ascending // max(1, _MAPPED_BYTES // (self.array.itemsize * self.width))
        edges = np.flatnonzero(np.diff(windows, prepend=-1, append=-1))
        for first, last in pairwise(edges):
            for start in range(first, last, step):
                some = ascending[(part := slice(start, min(start + step, last)))]
                in_a_run = (np.diff(some) == 1).all()
                block = self.array[some[0] : some[-1] + 1] if in_a_run else self.array[some]
                with np.errstate(over="ignore"):  # a value that overflows is reported with its row
                    block = np.ascontiguousarray(block, dtype=np.float32)
                yield order[part], block
            _release(self.array)

    def take(self, rows: Ints) -> Floats:
        taken = np.empty((len(rows), self.width), dtype=np.float32)
        for positions, block in self.blocks(rows):
            taken[positions] = block
        return taken

    def distances(self, first: Ints, second: Ints) -> Floats:
        """Between the rows of each pair, once they have unit length."""
        found, step = np.zeros(len(first), dtype=np.float32), max(1, _MAPPED_BYTES // (16 * self.width))
        with np.errstate(all="ignore"):
            for part in (slice(start, start + step) for start in range(0, len(first), step)):
                found[part] = np.linalg.norm(unit(self.take(first[part])) - unit(self.take(second[part])), axis=1)
        return found


def _release(array: Any) -> None:
    """Give back the pages of the file that an array is a view of. They are read again if they are needed."""
    while isinstance(array, np.ndarray):
        # A copy-on-write map would lose the changes that its owner has made.
        if isinstance(array, np.memmap) and isinstance(array.base, mmap.mmap) and array.mode != "c":
            if hasattr(mmap, "MADV_DONTNEED"):  # Windows has no such call
                array.base.madvise(mmap.MADV_DONTNEED)
            return
        array = array.base
