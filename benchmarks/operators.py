"""Each hand-written kernel of the towers against torch's public operator: one core's least CPU time over some turns."""

import argparse
import time
from functools import partial

import torch
import torch.nn.functional as F

from unskew.models.circuit import NO_TAP
from unskew.models.towers import onednn
from unskew.models.towers.attention import attend
from unskew.models.towers.convolution import Conv, TokenLinear
from unskew.models.towers.kernels import Linear


def cases(dtype):
    """A name, unskew's way and the other way, at the sizes of a batch of four images."""
    noise = partial(torch.randn, dtype=dtype)
    x, weight, bias = noise(4, 197, 768), noise(3072, 768) / 28, noise(3072)
    linear, token_linear = (partial(kind(weight, bias, dtype, "gelu"), x) for kind in (Linear, TokenLinear))
    yield "`Linear` against `F.linear`", linear, lambda: F.gelu(F.linear(x, weight, bias))
    yield "`TokenLinear` against `Linear`", token_linear, linear
    maps, conv = noise(4, 14, 14, 256).permute(0, 3, 1, 2), Conv(noise(256, 256, 3, 3) / 48, noise(256), dtype)
    yield "`Conv` against `F.conv2d`", partial(conv, maps), lambda: F.conv2d(maps, conv.weight, conv.bias, 1, 1).relu_()
    for tokens in (196, 577):
        inputs = noise(4, tokens, 3, 12, 64).permute(2, 0, 3, 1, 4).unbind()
        fused = partial(F.scaled_dot_product_attention, *inputs)
        yield f"`attend` against fused attention, {tokens} tokens", partial(attend, *inputs, NO_TAP), fused


def milliseconds(run):
    start = time.process_time()
    run()
    return 1000 * (time.process_time() - start)


parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("--turns", type=int, default=10)
turns = parser.parse_args().turns
torch.set_num_threads(1)
torch.set_grad_enabled(False)
print("| Kernel | Precision | unskew, ms | Other, ms | Speed-up |\n|---|---|---|---|---|")
for precision in ("float32", "bfloat16"):
    if onednn.is_usable(torch.device("cpu"), dtype := getattr(torch, precision)):
        for name, *ways in cases(dtype):
            ours, other = map(min, zip(*([milliseconds(way) for way in ways] for _ in range(turns)), strict=True))
            print(f"| {name} | {precision} | {ours:.1f} | {other:.1f} | {other / ours:.2f}× |")
