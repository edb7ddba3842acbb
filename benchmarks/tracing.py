"""A cold, full depth sweep of OWL-ViT by `unskew.trace`, beside an nnsight loop."""

import json

import numpy as np
from common import arguments, peer, scratch, start_table

from unskew import load_task
from unskew.options import DEFAULT_DETECTOR

options = arguments(__doc__, model=DEFAULT_DETECTOR, images=5)
start_table(
    "Side", "nnsight", "unskew", "Speed-up", "With Python's imports", "Peak memory", "Largest difference of an effect"
)
for intervention, side in (("mask", "image"), ("replace", "text")):
    with scratch() as folder:
        job, runs = {"model": options.model, "data": str(options.data / "coco"), "intervention": intervention}, []
        for precision in ("auto", "float32"):
            own = {"limit": options.images, "precision": precision, "output": str(folder / "out")}
            (folder / "job.json").write_text(json.dumps(job | own))
            runs.append(peer("own_trace", folder / "job.json", UNSKEW_CACHE=folder / precision))
        other = {"samples": str(folder / "out" / "samples.csv"), "objects": load_task("coco-gender").objects}
        (folder / "job.json").write_text(json.dumps(job | other))
        theirs = peer("nnsight_trace", folder / "job.json")
    for run in runs:
        ours, other = run.answer["seconds"], theirs.answer["seconds"]
        difference = np.abs(np.array(run.answer["effects"]) - theirs.answer["effects"]).max()
        ratios = f"{other / ours:.1f}× | {theirs.seconds / run.seconds:.1f}×"
        times = f"{other:.0f} s | {ours:.1f} s"
        print(f"| {side}, {run.answer['in']} | {times} | {ratios} | {run.gigabytes:.1f} GB | {difference:.1e} |")
