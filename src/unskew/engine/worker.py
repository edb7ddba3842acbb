"""A model loaded in this process, and the only loop over images in the package."""

from __future__ import annotations

import itertools
from collections.abc import Callable, Generator, Iterable, Iterator, Sequence
from contextlib import closing
from dataclasses import dataclass
from functools import cached_property, partial
from typing import TYPE_CHECKING, Any, Generic, NamedTuple, TypeVar

from PIL.Image import Image
from safetensors.numpy import load, save

from unskew.arrays import Arrays
from unskew.data.images import ImageRef
from unskew.engine import feeding
from unskew.engine.progress import progress
from unskew.engine.runtime import MAX_THREADS, Runtime, is_out_of_memory
from unskew.errors import UnskewError, first_line
from unskew.models.base import ModelSource

if TYPE_CHECKING:
    import torch

Model = TypeVar("Model")
Item = TypeVar("Item")

# With fewer images, starting processes costs more than it saves.
_FEWEST_FOR_PROCESSES = 4000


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
    like: torch.Tensor | None = None
    """Where every input is a tensor of one shape and type, an example. Other processes can then prepare them."""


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
        with progress(label, len(jobs), together) as advance, closing(loop(jobs, may_fork=True)) as batches:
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

    def __call__(self, jobs: Sequence[Job], *, may_fork: bool = False) -> Generator[Finished]:
        work, runtime, cores = self._work, self._runtime, self._runtime.threads(MAX_THREADS)
        run = partial(runtime.run, compute=self._compute, most_threads=work.most_threads)
        # A shard is read here, in order. Only the decoding is spread over the cores.
        unpacked = map(Job.unpacked, jobs)
        if runtime.on_cpu:
            yield from run(
                in_batches(unpacked, work.batch_size), lambda some: self._batch(some, map(self._input, some))
            )
        elif may_fork and work.like is not None and _gain_from_processes(jobs):
            rows = feeding.prepared_in_processes(in_batches(unpacked, feeding.CHUNK), self._input, work.like, cores)
            with closing(rows):
                yield from run(in_batches(rows, work.batch_size), lambda some: self._batch(*zip(*some, strict=True)))
        else:
            # An accelerator's batches are large, so all cores share each one.
            with runtime.pool(cores) as pool:
                batches = in_batches(unpacked, work.batch_size)
                yield from run(batches, lambda some: self._batch(some, pool.map(self._input, some)))

    def _input(self, job: Job) -> Any:
        work = self._work
        if work.resume and isinstance(job.earlier, bytes):
            return work.resume(load(job.earlier), job.position)
        return work.prepare(job.image.open(job.digest, work.enough_pixels), job.position)

    def _batch(self, jobs: Sequence[Job], prepared: Iterable[Any]) -> tuple[Sequence[Job], Any]:
        work, inputs = self._work, list(prepared)
        return jobs, work.collate(inputs + inputs[-1:] * (work.batch_size - len(jobs)) * work.fixed_size)

    def _compute(self, batch: tuple[Sequence[Job], Any]) -> Finished:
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


def _gain_from_processes(jobs: Sequence[Job]) -> bool:
    """An image in memory has been decoded already, and sending it would take as long as preparing it."""
    enough = len(jobs) >= _FEWEST_FOR_PROCESSES
    return enough and feeding.can_fork() and not any(isinstance(job.image.content, Image) for job in jobs)
