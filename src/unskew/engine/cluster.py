"""Workers on Ray. Each runs the same loop as a single process, on the batches that it is handed."""

from __future__ import annotations

import logging
import os
import socket
from collections import deque
from collections.abc import Callable, Generator, Iterable, Iterator, Sequence
from contextlib import closing, suppress
from dataclasses import replace
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, Any, Generic
from unittest.mock import patch
from urllib.parse import urlsplit

import ray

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
_SECONDS_TO_CONNECT, _SECONDS_BEFORE_SAYING_SO = 10, 60

_Task = Callable[["_Remote"], Any]


class _Remote:
    """The state of one Ray worker."""

    def __init__(self, source: ModelSource[Any], runtime: Runtime) -> None:
        self.worker, self._loops = Worker(source, runtime), dict[Any, Loop]()

    def loop(self, plan: Any, exact: bool) -> Loop:
        """`plan` is a reference, so that it travels and is carried out once."""
        if plan not in self._loops:
            self._loops = {plan: Loop(self.worker.call(ray.get(plan), exact=exact), self.worker.runtime)}
        return self._loops[plan]


class _Actor:
    def start(self, begin: Callable[[], _Remote]) -> None:
        self._remote = begin()

    def do(self, task: _Task) -> Any:
        return task(self._remote)


class Cluster(Generic[Model]):
    def __init__(
        self, source: ModelSource[Model], find: Callable[[str], ModelSource[Model]], hardware: Hardware
    ) -> None:
        assert hardware.ray
        self._owns_ray = not ray.is_initialized()
        if self._owns_ray:
            connect(hardware.ray)
        self._source, self._find, self._hardware = source, find, hardware
        self._idle: list[Any] = []
        self._busy: dict[Any, tuple[Any, _Task | None]] = {}
        """By the reference to its answer, each actor with its task, or with None while it starts."""

    @cached_property
    def runtime(self) -> Runtime:
        """The first worker's choice, which is then every worker's."""
        (runtime,) = self._each([lambda remote: remote.worker.runtime])
        assert isinstance(runtime, Runtime)
        return runtime

    def call(self, compute: Callable[[Model, torch.dtype], Item], *, exact: bool) -> Item:
        answers: list[Item] = list(self._on_runtime([lambda remote: remote.worker.call(compute, exact=exact)]))
        return answers[0]

    def map(self, plan: Plan[Model], jobs: Sequence[Job], *, exact: bool, label: str) -> Generator[Finished]:
        shared = ray.put(plan)
        (size,) = self._on_runtime([lambda remote: remote.loop(shared, exact).round_size])

        def task(some: list[Job]) -> _Task:
            some = [job.unpacked() for job in some]
            return lambda remote: [each for batch in remote.loop(shared, exact)(some) for each in batch]

        # Whole batches, so that each image has the company that it would have in one process.
        tasks = map(task, in_batches(jobs, _ROUNDS_A_TASK * size))
        with progress(label, len(jobs)) as advance, closing(self._on_runtime(tasks)) as answers:
            for finished in answers:
                yield finished
                advance(len(finished))

    def close(self) -> None:
        self._dismiss()
        if self._owns_ray:
            ray.shutdown()

    def _on_runtime(self, tasks: Iterable[_Task]) -> Generator[Any]:
        runtime = self.runtime

        def on_it(task: _Task) -> _Task:
            def run(remote: _Remote) -> Any:
                remote.worker.runtime = runtime
                return task(remote)

            return run

        return self._each(map(on_it, tasks))

    def _each(self, tasks: Iterable[_Task]) -> Generator[Any]:
        """Each task's answer, in any order. A dead worker's task goes to another, and a new worker is asked for."""
        remaining: Iterator[_Task] = iter(tasks)
        waiting, running, deaths = deque([next(remaining)]), 0, 0
        try:
            while waiting or running:
                self._hire()
                while waiting and self._idle:
                    actor, task = self._idle.pop(), waiting.popleft()
                    self._busy[actor.do.remote(task)] = actor, task
                    running += 1
                    if not waiting and (following := next(remaining, None)):
                        waiting.append(following)
                answer = self._next_answer(anyone_started=bool(running))
                actor, done = self._busy.pop(answer)
                running -= done is not None
                try:
                    value = ray.get(answer)
                except ray.exceptions.RayError as error:
                    ray.kill(actor)
                    deaths += 1
                    _raise_unless_lost(error, again=deaths < _DEATHS_IN_A_ROW * self._shape[0])
                    waiting.extendleft([done] if done else [])
                    continue
                self._idle.append(actor)
                if done is not None:
                    deaths = 0
                    yield value
        finally:
            if running:
                self._dismiss()

    def _next_answer(self, *, anyone_started: bool) -> Any:
        while not (ready := ray.wait(list(self._busy), timeout=_SECONDS_BEFORE_SAYING_SO)[0]):
            if not anyone_started:
                _log.warning("Waiting for Ray to find room for a worker. `ray status` shows what holds it.")
        return ready[0]

    def _hire(self) -> None:
        count, resources = self._shape
        source, find, hardware, folder = self._source, self._find, self._hardware, Path.cwd()
        versions = _releases()

        def begin() -> _Remote:
            if _releases() != versions:
                raise UnskewError(f"A Ray worker has {_releases()}, and this machine {versions}. Install the same.")
            with suppress(OSError):  # only relative paths need it, and they then give their own error
                os.chdir(folder)
            own = source if source.in_memory else find(source.address)
            if own.fingerprint != source.fingerprint:
                raise UnskewError(f"A Ray worker has other weights at {source.name}. Give every node the same.")
            return _Remote(own, Runtime.choose(replace(hardware, device=hardware.device.partition(":")[0])))

        for _ in range(count - len(self._idle) - len(self._busy)):
            actor: Any = ray.remote(_Actor).options(**resources).remote()
            self._busy[actor.start.remote(begin)] = actor, None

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

    def _dismiss(self) -> None:
        for actor in [*self._idle, *(actor for actor, _ in self._busy.values())]:
            ray.kill(actor)
        self._idle, self._busy = [], {}


def _releases() -> dict[str, str]:
    return {name: version.partition("+")[0] for name, version in library_versions().items()}


def _raise_unless_lost(error: Exception, *, again: bool) -> None:
    if isinstance(error, ray.exceptions.RayTaskError):
        raise error.cause if isinstance(error.cause, UnskewError) else error from None
    if not again:
        raise UnskewError(
            f"Ray's workers keep dying ({first_line(error)}). Check that every node has unskew and enough memory. "
            "Finished images are kept, and the same command resumes."
        ) from error
    _log.warning("A Ray worker was lost, and its images go to another.")


def connect(address: str) -> None:
    quiet: dict[str, Any] = {"logging_level": logging.ERROR, "log_to_driver": False}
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
    # Ray has no public switch for either. Left alone it listens on every interface, and its API server asks the
    # clouds' metadata addresses where it is, even with the dashboard and usage reports off.
    with (
        patch.dict(os.environ, RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER="0", RAY_USAGE_STATS_ENABLED="0"),
        patch("ray._private.ray_constants.ENABLE_RAY_CLUSTER", False),
        patch("ray._private.node.Node.start_api_server"),
    ):
        ray.init("local", include_dashboard=False, **quiet)
