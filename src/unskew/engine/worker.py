"""A model loaded in this process, and the only loop over images in the package."""

from __future__ import annotations

import itertools
from collections.abc import Callable, Generator, Iterable, Iterator, Sequence
from contextlib import closing
from dataclasses import dataclass
from functools import cached_property
from typing import TYPE_CHECKING, Any, Generic, NamedTuple, TypeVar

from safetensors.numpy import load, save

from unskew.arrays import Arrays
from unskew.data.images import ImageRef
from unskew.engine.progress import progress
from unskew.engine.runtime import MAX_THREADS, Runtime, is_out_of_memory
from unskew.errors import UnskewError, first_line
from unskew.models.base import ModelSource

if TYPE_CHECKING:
    import torch
    from PIL.Image import Image

Model = TypeVar("Model")
Item = TypeVar("Item")


@dataclass(frozen=True)
class ImageWork:
    prepare: Callable[[Image, int], Any]
    """Makes the model's input from an image and its position in the list."""
    compute: Callable[[Any], list[Arrays]]
    batch_size: int
    most_threads: int = MAX_THREADS
    collate: Callable[[list[Any]], Any] = list
    """Joins a batch's inputs into anything that can be sliced, while the device is busy with another batch."""
    fixed_size: bool = False
    """Fill up the last batch, because an accelerator picks its kernels, and so its rounding, by size."""
    enough_pixels: int | None = None
    """A photo may be decoded at a lower resolution, as long as its short side keeps this many."""
    resume: Callable[[Arrays, int], Any] | None = None
    """Takes the place of `prepare` for a job that brings what earlier work made of its image."""


Plan = Callable[[Model, "torch.dtype"], ImageWork]


class Job(NamedTuple):
    position: int
    image: ImageRef
    digest: bytes
    earlier: Callable[[], bytes | None] | bytes | None = None
    """What earlier work made of the image, in safetensors format, or a function that fetches it if it is there."""

    def unpacked(self) -> Job:
        earlier = self.earlier() if callable(self.earlier) else self.earlier
        return self._replace(
            image=ImageRef(self.image.name, b"") if earlier else self.image.unpacked(), earlier=earlier
        )


Finished = list[tuple[int, bytes]]
"""The position of each finished job, with its arrays in safetensors format."""


def in_batches(items: Iterable[Item], size: int) -> Iterator[list[Item]]:
    remaining = iter(items)
    return iter(lambda: list(itertools.islice(remaining, size)), [])


def _does_not_fit(runtime: Runtime) -> str:
    remedy = "Free some, or use a smaller model" + ("" if runtime.on_cpu else " or --device cpu")
    return f"does not fit in the memory of {runtime.device}. {remedy}"


class Worker(Generic[Model]):
    def __init__(self, source: ModelSource[Model], runtime: Runtime) -> None:
        self.source, self.runtime = source, runtime

    @cached_property
    def model(self) -> Model:
        import torch

        try:
            return self.source.load(torch.device(self.runtime.device))
        except UnskewError:
            raise
        except Exception as error:  # each loading library has its own exceptions for a damaged file
            if is_out_of_memory(error):
                raise UnskewError(f"The model {self.source.name} {_does_not_fit(self.runtime)}.") from error
            raise UnskewError(
                f"The model {self.source.name} cannot be loaded ({first_line(error)}). Check that its files "
                "are whole and belong together."
            ) from error

    def call(self, compute: Callable[[Model, torch.dtype], Item], *, exact: bool) -> Item:
        try:
            return compute(self.model, self.runtime.dtype(exact=exact))
        except RuntimeError as error:
            if not is_out_of_memory(error):
                raise
            raise UnskewError(f"The work of {self.source.name} {_does_not_fit(self.runtime)}.") from error

    def map(self, plan: Plan[Model], jobs: Sequence[Job], *, exact: bool, label: str) -> Generator[Finished]:
        loop = Loop(self.call(plan, exact=exact), self.runtime)
        together = loop.round_size if self.runtime.on_cpu else 1
        with progress(label, len(jobs), together) as advance, closing(loop(jobs)) as batches:
            for finished in batches:
                yield finished
                advance(len(finished))

    def close(self) -> None:
        """Do nothing: unlike a `Cluster`, a worker has no processes to stop."""


class Loop:
    def __init__(self, work: ImageWork, runtime: Runtime) -> None:
        self._work, self._runtime = work, runtime
        self._fitting_size = work.batch_size
        self.round_size = work.batch_size * runtime.threads(work.most_threads)
        """How many images it takes to give every thread one batch."""

    def __call__(self, jobs: Iterable[Job]) -> Generator[Finished]:
        # A shard is read here, in order. Only the decoding is spread over the threads.
        batches = in_batches(map(Job.unpacked, jobs), self._work.batch_size)
        return self._runtime.run(batches, self._prepare, self._compute, self._work.most_threads)

    def _prepare(self, jobs: list[Job]) -> tuple[list[Job], Any]:
        work = self._work
        inputs = [
            work.resume(load(job.earlier), job.position)
            if work.resume and isinstance(job.earlier, bytes)
            else work.prepare(job.image.open(job.digest, work.enough_pixels), job.position)
            for job in jobs
        ]
        return jobs, work.collate(inputs + inputs[-1:] * (work.batch_size - len(jobs)) * work.fixed_size)

    def _compute(self, batch: tuple[list[Job], Any]) -> Finished:
        jobs, inputs = batch
        outputs: list[Arrays] = []
        while len(outputs) < len(jobs):
            part = inputs[len(outputs) : len(outputs) + self._fitting_size]
            try:
                outputs += self._work.compute(part)
            except RuntimeError as error:
                if not is_out_of_memory(error):
                    raise
                if len(part) == 1:
                    raise jobs[len(outputs)].image.error(_does_not_fit(self._runtime)) from error
                self._fitting_size = len(part) // 2
        return [(job.position, save(arrays)) for job, arrays in zip(jobs, outputs, strict=False)]
