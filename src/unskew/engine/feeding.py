"""Preparing images in processes of their own, since threads that share Python's lock cannot keep a GPU busy."""

from __future__ import annotations

import itertools
import math
import mmap
import multiprocessing
import sys
from collections.abc import Callable, Generator, Iterable
from typing import TYPE_CHECKING, Any, TypeVar

from unskew.errors import UnskewError

if TYPE_CHECKING:
    from torch import Tensor

Item = TypeVar("Item")

CHUNK = 16
"""The most items that a process is handed at once."""
_CHUNKS_AHEAD = 4


def can_fork() -> bool:
    """A forked process needs no imports and no copy of the model. Forking is unsafe on macOS, and Windows lacks it."""
    return sys.platform == "linux" and not multiprocessing.current_process().daemon


def prepared_in_processes(
    chunks: Iterable[list[Item]], prepare: Callable[[Item], Tensor], like: Tensor, processes: int
) -> Generator[tuple[Item, Tensor]]:
    """Each item in order, with what `prepare` makes of it, which must have the shape and type of `like`."""
    import torch

    # Not torch's own shared memory, which lies in /dev/shm, and a container's is 64 MB by default. The loader refills
    # its queue before it yields, so one more slot is needed than it has chunks under way.
    shape = processes * _CHUNKS_AHEAD + 1, CHUNK, *like.shape
    slots = torch.frombuffer(mmap.mmap(-1, math.prod(shape) * like.element_size()), dtype=like.dtype).view(shape)
    sent, kept = itertools.tee(zip(itertools.cycle(range(len(slots))), chunks, strict=False))

    class Filling(torch.utils.data.Dataset[Any]):
        def __getitem__(self, order: tuple[int, list[Item]]) -> UnskewError | None:
            slot, items = order
            try:
                for row, item in zip(slots[slot], items, strict=False):
                    row.copy_(prepare(item))
            except UnskewError as error:
                return error  # raised here, it would arrive inside a traceback
            return None

    loader = torch.utils.data.DataLoader(
        Filling(),
        batch_size=None,
        sampler=sent,
        num_workers=processes,
        prefetch_factor=_CHUNKS_AHEAD,
        multiprocessing_context="fork",
        generator=torch.Generator(),  # or it would draw from the user's own
    )
    for error, (slot, items) in zip(loader, kept, strict=True):
        if error:
            raise error
        yield from zip(items, torch.from_numpy(slots[slot].numpy().copy()), strict=False)
