import multiprocessing
import os

import numpy as np
import pytest
import torch
from safetensors.numpy import load
from support import tiny

from unskew import UnskewError
from unskew.data.images import ImageRef
from unskew.engine import feeding, worker
from unskew.engine.runtime import Runtime
from unskew.engine.worker import ImageWork, Job, Loop

# The loop only asks whether the device is a CPU, so the accelerator's paths run on any machine.
ACCELERATOR = Runtime("cuda", "float16")
needs_fork = pytest.mark.skipif(not feeding.can_fork(), reason="processes are forked only on Linux")


def prepare(image, position):
    return torch.tensor([position, int(np.asarray(image).sum()), os.getpid()])


def run(jobs, runtime, **how):
    def compute(rows):
        return [{"row": row.numpy()} for row in rows]

    work = ImageWork(prepare, compute, 24, collate=torch.stack, like=torch.zeros(3, dtype=torch.int64))
    finished = [each for batch in Loop(work, runtime)(jobs, **how) for each in batch]
    return np.array([[position, *load(stored)["row"]] for position, stored in finished])


@pytest.fixture
def jobs(tmp_path, monkeypatch):
    """Enough to go round the processes' slots several times, and to end in a short chunk."""
    monkeypatch.setattr(worker, "_FEWEST_FOR_PROCESSES", 100)
    monkeypatch.setattr(Runtime, "threads", lambda self, most: min(2, torch.get_num_threads()))
    refs = [ImageRef(str(index), tmp_path / f"{index}.png") for index in range(501)]
    for index, ref in enumerate(refs):
        tiny.noise_image(index, (8, 8)).save(ref.file)
    return [Job(index, ref, ref.digest()) for index, ref in enumerate(refs)]


@needs_fork
def test_processes_and_shared_batches_give_what_the_plain_loop_gives(jobs):
    state = torch.get_rng_state()
    plain = run(jobs, Runtime("cpu", "float32"))
    shared, forked = run(jobs, ACCELERATOR), run(jobs, ACCELERATOR, may_fork=True)
    assert (plain[:, 0] == np.arange(501)).all() and (shared == plain).all()
    assert (forked[:, :3] == plain[:, :3]).all() and os.getpid() not in forked[:, 3]
    assert torch.get_rng_state().equal(state)


def test_few_images_and_images_in_memory_stay_in_this_process(jobs):
    in_memory = [job._replace(image=ImageRef("", job.image.open())) for job in jobs]
    for some in jobs[:99], in_memory:
        assert set(run(some, ACCELERATOR, may_fork=True)[:, 3]) == {os.getpid()}


@needs_fork
def test_a_bad_image_gives_the_same_message_from_another_process_and_leaves_none_running(jobs):
    jobs[300].image.file.write_bytes(b"")
    before, messages = set(multiprocessing.active_children()), []
    for may_fork in False, True:
        with pytest.raises(UnskewError, match=r"300\.png changed while it was being read") as raised:
            run(jobs, ACCELERATOR, may_fork=may_fork)
        messages.append(str(raised.value))
    assert messages[0] == messages[1] and set(multiprocessing.active_children()) == before
