"""GLIP-T at 800 pixels with 66 classes, part by part, beside a plain PyTorch version. The weights are seeded noise."""

import sys
import time

import torch
from common import HERE, arguments, say, start_table
from PIL import Image

from unskew.models.detectors.base import Prompt
from unskew.models.detectors.glip import dyconv, fusion, model
from unskew.models.weights import Weights

sys.path.insert(0, str(HERE.parent / "tests"))
from support.glip import golden_weights
from support.plain_glip import PlainGlip

options = arguments(__doc__, images=2)
torch.set_grad_enabled(False)
state, spent = golden_weights(), {}
detector = model.Glip(Weights(state, torch.device("cpu")), None)
images = [
    detector.prepare(Image.open(path).convert("RGB"))
    for path in sorted(options.data.glob("coco/val2017/*"))[: options.images]
]
# COCO's names come to about 150 tokens; which tokens they are does not affect the time.
prompt = Prompt(("",), (tuple(range(1000, 1150)),), tuple((2 * index + 1, 2 * index + 2) for index in range(66)))


def clocked(name, function):
    def run(*inputs):
        start = time.perf_counter()
        output = function(*inputs)
        spent[name] = spent.get(name, 0) + (time.perf_counter() - start) / len(images)
        return output

    return run


fusion.Fusion.__call__ = clocked("fusion", fusion.Fusion.__call__)
dyconv.DyConv.__call__ = clocked("DyConv", dyconv.DyConv.__call__)
plain = clocked("plain", PlainGlip(state))
expected = [plain(pixels, torch.tensor(prompt.tokens[0]))[0] for pixels in images][-1]
start_table("Figure", "Value")
say(f"s/image, plain PyTorch in float32, at {tuple(images[0].shape[:2])}", f"{(theirs := spent['plain']):.2f}")
for dtype in (torch.float32, torch.bfloat16):
    circuit = detector.circuit(dtype)
    text = circuit.text(prompt)
    spent.clear()
    for pixels in images:
        dense = clocked("tower and heads", circuit.joint)(clocked("Swin and pyramid", circuit.image)([pixels]), text)
        clocked("selection", detector.select)(dense, 0, 100)
    total = spent["Swin and pyramid"] + spent["tower and heads"] + spent["selection"]
    say(f"s/image in {dtype}; speed-up", f"{total:.2f}; {theirs / total:.2f}")
    say("  of which", ", ".join(f"{name} {seconds:.2f}" for name, seconds in spent.items()))
    say(
        "  largest difference of a token logit from plain", f"{(dense.details.token_logits - expected).abs().max():.1e}"
    )
