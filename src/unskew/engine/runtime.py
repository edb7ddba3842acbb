"""The device and precision of a run, and how its work is spread over threads."""

from __future__ import annotations

import os
import threading
from collections import deque
from collections.abc import Callable, Generator, Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import contextmanager, nullcontext
from dataclasses import dataclass
from functools import cache
from importlib.metadata import version
from typing import TYPE_CHECKING, Literal, TypeVar

from unskew.errors import UnskewError, listing
from unskew.options import Hardware

if TYPE_CHECKING:
    import torch

Batch = TypeVar("Batch")
Prepared = TypeVar("Prepared")
Output = TypeVar("Output")

MAX_THREADS = 32
_LIBRARIES = ("unskew", "torch", "torchvision", "open-clip-torch", "transformers", "pillow")
# MPS and the CPU raise a plain RuntimeError, which only its words tell from any other.
_OUT_OF_MEMORY = ("out of memory", "Invalid buffer size", "DefaultCPUAllocator")


@cache
def library_versions() -> dict[str, str]:
    return {name: version(name) for name in _LIBRARIES}


@dataclass(frozen=True)
class Runtime:
    device: str
    precision: Literal["float32", "bfloat16", "float16"]

    @classmethod
    def choose(cls, hardware: Hardware) -> Runtime:
        import torch

        device, precision = hardware.device, hardware.precision
        gpus = [f"cuda:{index}" for index in range(torch.cuda.device_count() if torch.cuda.is_available() else 0)]
        present = [
            *(["cuda", *gpus] if gpus else []),
            *(["mps"] if torch.backends.mps.is_available() else []),
            "cpu",
        ]
        if device == "auto":
            device = present[0]
        if device not in present:
            raise UnskewError(f"The device {device!r} is not available here. Use one of {listing(present)}.")
        if precision != "auto":
            return cls(device, precision)
        if device != "cpu":
            return cls(device, "float16")
        return cls(device, "bfloat16" if _cpu_gains_from_bfloat16() else "float32")

    @property
    def on_cpu(self) -> bool:
        return self.device == "cpu"

    def dtype(self, *, exact: bool = False) -> torch.dtype:
        import torch

        dtype: torch.dtype = getattr(torch, "float32" if exact else self.precision)
        return dtype

    def threads(self, most: int) -> int:
        """How many threads to use. `most` bounds memory on a CPU; an accelerator runs one batch at a time anyway."""
        import torch

        return min(torch.get_num_threads(), most if self.on_cpu else MAX_THREADS)

    def run(
        self,
        batches: Iterable[Batch],
        prepare: Callable[[Batch], Prepared],
        compute: Callable[[Prepared], Output],
        most_threads: int = MAX_THREADS,
    ) -> Generator[Output]:
        """Prepare and compute each batch, in order, with only a few in memory at once.

        On a CPU each thread takes a batch from file to result on one core, so no core waits for another.
        On an accelerator the threads decode side by side and take turns on the device.
        """
        import torch

        turn = nullcontext() if self.on_cpu else threading.Lock()

        def work(batch: Batch) -> Output:
            prepared = prepare(batch)
            with turn, torch.no_grad():
                return compute(prepared)

        threads, pending = self.threads(most_threads), deque[Future[Output]]()
        with self.pool(threads) as pool, true_float32():
            for batch in batches:
                pending.append(pool.submit(work, batch))
                if len(pending) > 2 * threads:
                    yield pending.popleft().result()
            while pending:
                yield pending.popleft().result()

    @staticmethod
    @contextmanager
    def pool(threads: int) -> Iterator[ThreadPoolExecutor]:
        """Threads that share out torch's cores."""
        import torch

        cores = torch.get_num_threads()
        pool = ThreadPoolExecutor(threads, initializer=torch.set_num_threads, initargs=(cores // threads,))
        try:
            yield pool
        finally:
            pool.shutdown(cancel_futures=True)
            torch.set_num_threads(cores)


def is_out_of_memory(error: Exception) -> bool:
    import torch

    return isinstance(error, torch.OutOfMemoryError) or any(words in str(error) for words in _OUT_OF_MEMORY)


@contextmanager
def inference() -> Iterator[None]:
    """Run a model without gradients and in full float32 precision, as `Runtime.run` does."""
    import torch

    with true_float32(), torch.no_grad():
        yield


@contextmanager
def true_float32() -> Iterator[None]:
    """Turn off TF32, with which CUDA rounds float32 convolutions, and in some programs products, to ten bits."""
    import torch

    backends = torch.backends.cuda.matmul, torch.backends.cudnn.conv  # type: ignore[attr-defined]
    before = [backend.fp32_precision for backend in backends]
    for backend in backends:
        backend.fp32_precision = "ieee"
    try:
        yield
    finally:
        for backend, setting in zip(backends, before, strict=True):
            backend.fp32_precision = setting


def _cpu_gains_from_bfloat16() -> bool:
    import torch

    # Elsewhere bfloat16 is emulated, and slower than float32. oneDNN obeys a cap set in the environment.
    cap = os.environ.get("ONEDNN_MAX_CPU_ISA", os.environ.get("DNNL_MAX_CPU_ISA", "ALL")).upper()
    allowed = cap in ("ALL", "DEFAULT") or any(part in cap for part in ("BF16", "FP16", "AMX", "AVX10"))
    return allowed and bool(torch.cpu.get_capabilities().get("avx512_bf16"))
