"""A pool of workers on Ray. Each runs the same loop as a single process, on the batches that it is handed."""

from __future__ import annotations

import logging
import os
import socket
from collections.abc import Callable, Generator, Iterable, Sequence
from contextlib import closing, suppress
from dataclasses import replace
from functools import cached_property, partial
from itertools import count, islice
from pathlib import Path
from typing import TYPE_CHECKING, Any, Generic, cast
from unittest.mock import patch
from urllib.parse import urlsplit

import ray
from ray.exceptions import ActorDiedError, RayError, RayTaskError
from ray.util import ActorPool

from unskew.engine.progress import progress
from unskew.engine.runtime import Runtime, library_versions
from unskew.engine.worker import Finished, Item, Job, Loop, Model, Plan, Worker, in_batches
from unskew.errors import UnskewError, first_line
from unskew.models.base import ModelSource
from unskew.options import LOCAL_RAY, Hardware

if TYPE_CHECKING:
    import torch

_log = logging.getLogger("unskew")
_MOST_CORES_A_WORKER = {"CPU": 8, "GPU": 16}
_ROUNDS_A_TASK = 2
_DEATHS_IN_A_ROW = 3
_SECONDS_TO_CONNECT, _SECONDS_BEFORE_WARNING = 10, 60

_Task = Callable[["_Actor"], Any]
_Find = Callable[[str], ModelSource[Any]]


class _Actor:
    """One worker's process. It starts on its first task, since Ray takes an error in a constructor for a death."""

    def __init__(self, start: Callable[[], Worker[Any]]) -> None:
        self._start, self._loops = start, dict[Any, Loop]()

    @cached_property
    def worker(self) -> Worker[Any]:
        return self._start()

    def run(self, number: int, task: _Task | None, runtime: Runtime | None) -> tuple[int, Any]:
        self.worker.runtime = runtime or self.worker.runtime
        return number, task and task(self)

    def loop(self, plan: Any, exact: bool) -> Loop:
        """`plan` is a reference, so that it is sent and carried out only once."""
        if plan not in self._loops:
            self._loops = {plan: Loop(self.worker.call(ray.get(plan), exact=exact), self.worker.runtime)}
        return self._loops[plan]


class Cluster(Generic[Model]):
    """Offers the methods of a `Worker`, and spreads their work over a Ray cluster."""

    def __init__(self, source: ModelSource[Model], find: _Find, hardware: Hardware) -> None:
        assert hardware.ray
        self._owns_ray = not ray.is_initialized()
        if self._owns_ray:
            connect(hardware.ray)
        self._start = partial(_start, source, find, hardware, Path.cwd(), _releases())
        self._hardware, self._numbers = hardware, count()
        self._pool, self._actors = ActorPool([]), list[Any]()

    @cached_property
    def runtime(self) -> Runtime:
        """The device and precision that the first worker chooses, which every worker then uses."""
        (runtime,) = self._answers([lambda actor: actor.worker.runtime], None)
        return cast(Runtime, runtime)

    def call(self, compute: Callable[[Model, torch.dtype], Item], *, exact: bool) -> Item:
        (answer,) = self._answers([lambda actor: actor.worker.call(compute, exact=exact)], self.runtime)
        return cast(Item, answer)

    def map(self, plan: Plan[Model], jobs: Sequence[Job], *, exact: bool, label: str) -> Generator[Finished]:
        shared = ray.put(plan)
        (size,) = self._answers([lambda actor: actor.loop(shared, exact).round_size], self.runtime)

        def task(some: list[Job]) -> _Task:
            some = [job.unpacked() for job in some]
            return lambda actor: [each for batch in actor.loop(shared, exact)(some) for each in batch]

        # Tasks hold whole batches, so that each image is batched, and so rounded, as in one process.
        tasks = map(task, in_batches(jobs, _ROUNDS_A_TASK * size))
        with progress(label, len(jobs)) as advance, closing(self._answers(tasks, self.runtime)) as answers:
            for finished in answers:
                yield finished
                advance(len(finished))

    def close(self) -> None:
        self._stop_workers()
        if self._owns_ray:
            ray.shutdown()

    def _answers(self, tasks: Iterable[_Task], runtime: Runtime | None) -> Generator[Any]:
        """Yield each task's answer, in any order. Only one task for each worker is held in memory."""
        workers, resources = self._shape
        waiting, unanswered, deaths = zip(self._numbers, tasks, strict=False), dict[int, _Task](), 0

        def submit(numbers: Iterable[int]) -> None:
            for number in numbers:
                self._pool.submit(lambda actor, n: actor.run.remote(n, unanswered.get(n), runtime), number)

        def add_worker() -> None:
            self._actors.append(ray.remote(_Actor).options(**resources).remote(self._start))
            self._pool.push(self._actors[-1])
            submit([-1])  # an empty task, so that no images wait for a worker that Ray has no room for

        while len(self._actors) < workers:
            add_worker()
        try:
            while (new := dict(islice(waiting, workers - len(unanswered)))) or unanswered:
                unanswered |= new
                submit(new)
                try:
                    number, answer = self._pool.get_next_unordered(_SECONDS_BEFORE_WARNING)
                except RayError as error:
                    deaths += 1
                    _raise_unless_lost(error, again=deaths < _DEATHS_IN_A_ROW * workers)
                    if isinstance(error, ActorDiedError):
                        add_worker()
                    submit(unanswered)  # The pool does not say which task was lost. A second answer is dropped.
                except TimeoutError:
                    if runtime is None or deaths:
                        _log.warning("Waiting for a Ray worker. If Ray has no room for one, `ray status` shows why.")
                else:
                    if unanswered.pop(number, None):
                        deaths = 0
                        yield answer
        finally:
            if unanswered:
                self._stop_workers()

    @cached_property
    def _shape(self) -> tuple[int, dict[str, Any]]:
        """How many workers, and what each takes: a GPU and its share of the cores, or else a few cores."""
        nodes = [node["Resources"] for node in ray.nodes() if node["Alive"] and node["Resources"].get("CPU", 0) >= 1]
        with_gpus = [node for node in nodes if node.get("GPU", 0) >= 1 and self._hardware.device != "cpu"]
        if with_gpus:
            cores = min(_MOST_CORES_A_WORKER["GPU"], *(node["CPU"] // node["GPU"] for node in with_gpus))
            return int(sum(node["GPU"] for node in with_gpus)), {"num_gpus": 1, "num_cpus": cores}
        if not nodes:
            raise UnskewError("The Ray cluster has no node with a free core. Start its workers first.")
        cores = max(1, min(_MOST_CORES_A_WORKER["CPU"], *(node["CPU"] // 2 for node in nodes)))
        return int(sum(node["CPU"] // cores for node in nodes)), {"num_cpus": cores}

    def _stop_workers(self) -> None:
        for actor in self._actors:
            ray.kill(actor)
        self._pool, self._actors = ActorPool([]), []


def _start(source: ModelSource[Any], find: _Find, hardware: Hardware, folder: Path, versions: object) -> Worker[Any]:
    if _releases() != versions:
        raise UnskewError(f"A Ray worker has {_releases()}, and this machine {versions}. Install the same.")
    with suppress(OSError):  # only relative paths need it, and they then give their own error
        os.chdir(folder)
    own = source if source.in_memory else find(source.address)
    if own.fingerprint != source.fingerprint:
        raise UnskewError(f"A Ray worker has other weights at {source.name}. Give every node the same.")
    return Worker(own, Runtime.choose(replace(hardware, device=hardware.device.partition(":")[0])))


def _releases() -> dict[str, str]:
    return {name: version.partition("+")[0] for name, version in library_versions().items()}


def _raise_unless_lost(error: Exception, *, again: bool) -> None:
    if isinstance(error, RayTaskError):
        raise error.cause if isinstance(error.cause, UnskewError) else error from None
    if not again:
        raise UnskewError(
            f"Ray's workers keep dying ({first_line(error)}). Check that every node has unskew and enough memory. "
            "Finished images are kept, and the same command resumes."
        ) from error
    _log.warning("A Ray worker was lost, and its images go to another.")


def connect(address: str) -> None:
    quiet: dict[str, Any] = {"logging_level": logging.CRITICAL, "log_to_driver": False}
    if address != LOCAL_RAY:
        try:
            # Ray would go on trying a mistyped address for many minutes.
            if (place := urlsplit(address if "://" in address else f"//{address}")).port:
                socket.create_connection((place.hostname, place.port), _SECONDS_TO_CONNECT).close()
            ray.init(address, **quiet)
        except Exception as error:  # its client and its driver share no base class for a failed connection
            raise UnskewError(
                f"No Ray cluster answers at {address} ({first_line(error)}). Check the address."
            ) from error
        return
    # Ray's API server asks the clouds' metadata addresses where it is, even with the dashboard off. Given an invalid
    # port, Ray runs without it. The variable keeps Ray on loopback, but this process read it when it imported Ray,
    # and no public call reads it again.
    with (
        patch.dict(os.environ, RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER="0", RAY_USAGE_STATS_ENABLED="0"),
        patch("ray._private.ray_constants.ENABLE_RAY_CLUSTER", False),
    ):
        ray.init("local", include_dashboard=False, dashboard_port=-1, **quiet)
