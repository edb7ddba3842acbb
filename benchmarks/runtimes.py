"""An image tower in unskew, torch.compile, ONNX Runtime and OpenVINO: start-up, then rates taken in turns.

Needs `pip install onnx onnxruntime` and `pip install --no-deps openvino`, which leaves out its telemetry.
"""

import statistics
import time
from contextlib import contextmanager

import onnxruntime
import open_clip
import openvino
import torch
from common import arguments, scratch
from PIL import Image
from torch._inductor import config

from unskew.engine.runtime import Runtime
from unskew.models.encoders import find_encoder
from unskew.options import DEFAULT_ENCODER

options = arguments(__doc__, model=DEFAULT_ENCODER, batches=16, rounds=5)
torch.set_grad_enabled(False)
photos = [Image.open(path).convert("RGB") for path in sorted((options.data / "birds").rglob("*.jpg"))[:4]]
seconds, runs, each = {}, {}, range(options.batches)


@contextmanager
def starting(name, *after):
    start = time.perf_counter()
    yield
    seconds[name] = time.perf_counter() - start + sum(seconds[step] for step in after)


with starting("unskew, bfloat16"):
    own = find_encoder(options.model).load(torch.device("cpu"))
    encode, prepared = own.image_encoder(torch.bfloat16), [own.prepare(photo) for photo in photos]
    encode(prepared)
runs["unskew, bfloat16"] = lambda: list(Runtime("cpu", "bfloat16").run(each, lambda _: prepared, encode))

with starting("open_clip"):
    model, preprocess = open_clip.create_model_from_pretrained(f"hf-hub:{options.model}")
    tower, pixels = model.visual.eval(), torch.stack([preprocess(photo) for photo in photos])

with scratch() as folder:
    with starting("export", "open_clip"):
        torch.backends.mha.set_fastpath_enabled(False)
        torch.onnx.export(tower, (pixels,), folder / "tower.onnx", dynamo=False, input_names=["x"])
    with starting("ONNX Runtime, float32", "export"):
        session = onnxruntime.InferenceSession(folder / "tower.onnx")
        session.run(None, {"x": pixels.numpy()})
    with starting("OpenVINO, bfloat16", "export"):
        hints = {"INFERENCE_PRECISION_HINT": "bf16", "PERFORMANCE_HINT": "THROUGHPUT"}
        compiled = openvino.Core().compile_model(folder / "tower.onnx", "CPU", hints)
        compiled(pixels.numpy())
queue = openvino.AsyncInferQueue(compiled)
runs["ONNX Runtime, float32"] = lambda: [session.run(None, {"x": pixels.numpy()}) for _ in each]
runs["OpenVINO, bfloat16"] = lambda: ([queue.start_async(pixels.numpy()) for _ in each], queue.wait_all())

with starting("torch.compile, autocast", "open_clip"):
    config.freezing, config.force_disable_caches = True, True
    fused = torch.autocast("cpu")(torch.compile(tower.to(memory_format=torch.channels_last)))
    fused(pixels)
runs["torch.compile, autocast"] = lambda: [fused(pixels) for _ in each]

rates = {name: [] for name in runs}
for _ in range(options.rounds):
    for name, run in runs.items():
        start = time.perf_counter()
        run()
        rates[name].append(len(photos) * options.batches / (time.perf_counter() - start))
print("| Runtime | Start-up, s | Images a second |\n|---|---|---|")
for name, values in rates.items():
    print(
        f"| {name} | {seconds[name]:.1f} | {statistics.median(values):.2f} ({min(values):.2f} to {max(values):.2f}) |"
    )
