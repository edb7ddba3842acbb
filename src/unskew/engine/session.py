"""Running one model through the cache. What the cache lacks is computed by a worker, in this process or on Ray."""

from __future__ import annotations

import json
import os
import platform
import time
from collections.abc import Callable, Generator, Iterator, Sequence
from contextlib import closing
from dataclasses import astuple
from typing import TYPE_CHECKING, Any, Generic, Self

import numpy as np
from safetensors.numpy import load, save

from unskew.arrays import Arrays
from unskew.data.images import ImageSet, reading_order
from unskew.engine.cache import Cache, make_key
from unskew.engine.runtime import Runtime, library_versions
from unskew.engine.worker import Finished, Job, Model, Plan, Worker
from unskew.errors import UnskewError, require_extra
from unskew.models.base import ModelSource
from unskew.options import BEST_AT_HAND, Hardware

if TYPE_CHECKING:
    import torch

    from unskew.engine.cluster import Cluster

# Raise this with any change to what a model computes, so that old entries go unused. test_golden.py checks it.
_COMPUTATION_VERSION = 4
_SECONDS_BETWEEN_WRITES = 1.0
_ATTEMPTS = 3


class Session(Generic[Model]):
    _read_at_once = 500

    def __init__(self, source: ModelSource[Model], hardware: Hardware = BEST_AT_HAND) -> None:
        self.source, self._hardware = source, hardware
        self._users = 0
        self._cache = Cache(persistent=not source.in_memory)
        self._worker: Worker[Model] | Cluster[Model] | None = None
        # Looking at the hardware means importing torch, which would be most of a fully cached run. So the
        # last answer is used to look things up, and is checked before anything is computed.
        settings = [os.environ.get(name) for name in ("CUDA_VISIBLE_DEVICES", "ONEDNN_MAX_CPU_ISA")]
        self._runtime_key = make_key("runtime", astuple(hardware), platform.node(), settings, library_versions())
        remembered = self._cache.get_one(self._runtime_key)
        self.runtime = Runtime(*json.loads(remembered)) if remembered else self.worker.runtime

    @staticmethod
    def find(address: str) -> ModelSource[Model]:
        """Find the model from its address. Ray's workers call this on their own machines."""
        raise NotImplementedError

    def __enter__(self) -> Self:
        self._users += 1
        return self

    def __exit__(self, *_: object) -> None:
        """A session may be lent to another `with`. The outermost one closes it."""
        self._users -= 1
        if not self._users:
            self.close()

    def __getstate__(self) -> dict[str, Any]:
        """Drop the cache and the worker, since a plan takes its session along when it is sent to Ray."""
        return self.__dict__ | {"_cache": None, "_worker": None}

    def close(self) -> None:
        self._cache.close()
        if self._worker is not None:
            self._worker.close()

    @property
    def worker(self) -> Worker[Model] | Cluster[Model]:
        """The worker or cluster. It is started on first use, which also sets `runtime` to what it really has."""
        if self._worker is None:
            if self._hardware.ray:
                require_extra("ray", "ray", "--ray")
                from unskew.engine.cluster import Cluster

                self._worker = Cluster(self.source, self.find, self._hardware)
            else:
                self._worker = Worker(self.source, Runtime.choose(self._hardware))
            self.runtime = self._worker.runtime
            self._cache.put([(self._runtime_key, json.dumps(astuple(self.runtime)).encode())])
        return self._worker

    def remember(self, recipe: object, compute: Callable[[Model, torch.dtype], Arrays], *, exact: bool) -> Arrays:
        """Return what `compute` gives, cached under the model and `recipe`. `exact` asks for float32."""
        if (stored := self._cache.get_one(self._key(recipe, exact))) is None:
            stored = save(self.worker.call(compute, exact=exact))
            self._cache.put([(self._key(recipe, exact), stored)])
        return load(stored)

    def remember_json(self, recipe: object, compute: Callable[[Model], Any]) -> Any:
        def as_arrays(model: Model, _: torch.dtype) -> Arrays:
            return {"json": np.frombuffer(json.dumps(compute(model)).encode(), dtype=np.uint8)}

        return json.loads(self.remember(recipe, as_arrays, exact=True)["json"].tobytes())

    def map_images(
        self,
        images: ImageSet,
        recipe: object,
        plan: Plan[Model],
        *,
        exact: bool,
        label: str,
        salts: Sequence[bytes] | None = None,
        before: Callable[[list[Job]], list[Job]] = list,
    ) -> Iterator[Arrays]:
        """Yield what `plan` computes for each image, in order, cached under its content, its salt and `recipe`.

        `before` gets the jobs that the cache lacks, and may attach earlier work to them.
        """
        names = images.digests if salts is None else [d + salt for d, salt in zip(images.digests, salts, strict=True)]
        blocks = self._blocks(images, names, recipe, plan, exact, label, before)
        return (load(stored) for block in blocks for stored in block)

    def _blocks(
        self,
        images: ImageSet,
        names: list[bytes],
        recipe: object,
        plan: Plan[Model],
        exact: bool,
        label: str,
        before: Callable[[list[Job]], list[Job]] = list,
    ) -> Iterator[list[bytes]]:
        """Yield entries in blocks, always read back from the cache, so that a first and a resumed run cannot differ."""

        def compute_missing(start: int) -> None:
            assumed, worker = self.runtime, self.worker
            if start and self.runtime != assumed:
                raise UnskewError("The hardware is not what it was when some of these were cached. Run this again.")
            prefix = self._key(recipe, exact)
            first = {prefix + names[position]: position for position in reversed(range(start, len(names)))}
            for key in self._cache.present(list(first)):
                del first[key]
            if jobs := [
                Job(at, images.refs[at], images.digests[at]) for at in reading_order(images.refs, first.values())
            ]:
                self._store(worker.map(plan, before(jobs), exact=exact, label=label), prefix, names)

        for start in range(0, len(names), self._read_at_once):
            # Another run can clear the cache under this one.
            for _ in range(_ATTEMPTS):
                prefix = self._key(recipe, exact)
                keys = [prefix + name for name in names[start : start + self._read_at_once]]
                found = dict(self._cache.get(keys))
                if not (missing := {key for key in keys if key not in found}):
                    break
                self._cache.drop(missing)  # some may be there, but damaged
                compute_missing(start)
            else:
                raise self._cache.error("it does not keep what is written to it")
            yield [found[key] for key in keys]

    def _store(self, batches: Generator[Finished], prefix: bytes, names: list[bytes]) -> None:
        unsaved, last_write = list[tuple[bytes, bytes]](), time.monotonic()
        with closing(batches):
            try:
                for finished in batches:
                    unsaved += [(prefix + names[position], stored) for position, stored in finished]
                    if time.monotonic() - last_write > _SECONDS_BETWEEN_WRITES:
                        self._cache.put(unsaved)
                        unsaved, last_write = [], time.monotonic()
            finally:
                self._cache.put(unsaved)  # so that one bad image, or Ctrl-C, loses no finished work

    def _key(self, recipe: object, exact: bool) -> bytes:
        precision = "float32" if exact else self.runtime.precision
        hardware = self.runtime.device.partition(":")[0]
        return make_key(_COMPUTATION_VERSION, library_versions(), self.source.fingerprint, hardware, precision, recipe)
