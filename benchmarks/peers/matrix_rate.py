"""The machine's limit: the best rate of large matrix products, in GFLOP/s, over libraries and sizes."""

import json
import time
from functools import partial

import torch

from unskew.engine.runtime import Runtime
from unskew.models.towers.convolution import TokenLinear
from unskew.models.towers.kernels import Linear
from unskew.models.towers.onednn import is_usable


def rate(size, multiply):
    """Each core multiplies its own matrices."""

    def one_core(_):
        multiply()
        start, count = time.perf_counter(), 0
        while time.perf_counter() - start < 0.3:
            multiply()
            count += 1
        return count * 2e-9 * size**3 / (time.perf_counter() - start)

    return sum(Runtime("cpu", "float32").run(range(torch.get_num_threads()), lambda core: core, one_core))


best = {}
for name in ("float32", "bfloat16") if is_usable(torch.device("cpu"), torch.bfloat16) else ("float32",):
    for size in (512, 1024, 2048):
        matrix = torch.randn(size, size).to(getattr(torch, name))
        ways = [partial(kind(matrix, None, matrix.dtype), matrix) for kind in (Linear, TokenLinear)]
        ways.append(partial(torch.mm, matrix, matrix))
        best[name] = max(best.get(name, 0), *(rate(size, way) for way in ways))
print(json.dumps(best))
