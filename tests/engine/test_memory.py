"""Running out of memory, in the words that each of torch's allocators uses."""

import numpy as np
import pytest
import torch
from support import tiny

from unskew import UnskewError
from unskew.data.images import ImageRef
from unskew.engine.runtime import Runtime, is_out_of_memory
from unskew.engine.worker import ImageWork, Job, Loop, Worker
from unskew.models.base import ModelSource

MPS = "MPS backend out of memory (MPS allocated: 5.56 GB, other allocations: 1.10 GB, max allowed: 6.80 GB)."
CPU = Runtime("cpu", "float32")


def positions_found(message):
    def compute(batch):
        if len(batch) > 2:
            raise RuntimeError(message)
        return [{"position": np.array([position])} for position in batch]

    jobs = [Job(at, ImageRef(str(at), tiny.noise_image(0)), b"") for at in range(9)]
    batches = Loop(ImageWork(lambda _, position: position, compute, 8, most_threads=1), CPU)(jobs)
    return [at for batch in batches for at, _ in batch]


@pytest.mark.parametrize("message", [MPS, "Invalid buffer size: 19.38 GiB"])
def test_a_batch_that_mps_cannot_hold_is_halved(message):
    assert positions_found(message) == list(range(9))


def test_another_error_is_not_taken_for_lack_of_memory():
    with pytest.raises(RuntimeError, match="shapes"):
        positions_found("mat1 and mat2 shapes cannot be multiplied")


def test_the_cpus_own_error_is_recognised():
    with pytest.raises(RuntimeError) as caught:
        torch.empty(2**60, dtype=torch.uint8)  # past any address space, so nothing is allocated
    assert is_out_of_memory(caught.value)


@pytest.mark.parametrize("while_loading", [True, False])
def test_a_model_that_does_not_fit_is_not_called_damaged(while_loading):
    def fail(*_):
        raise RuntimeError(MPS)

    worker = Worker(ModelSource("big", fail if while_loading else str, ""), CPU)
    with pytest.raises(UnskewError, match="big does not fit in the memory"):
        worker.call(fail, exact=True)
