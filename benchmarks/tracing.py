"""Cold traces by `unskew.trace`, each beside an nnsight loop in float32 that measures the same effects.

`detector` is a full depth sweep of OWL-ViT. `answerer` is SmolVLM's default trace on one matched pair of images, where
unskew's time also includes its estimate of every head.
"""

import json

import numpy as np
import pandas as pd
from common import arguments, peer, scratch, start_table

from unskew import load_task
from unskew.models.answerers.base import DEFAULT_ANSWERER
from unskew.options import DEFAULT_DETECTOR

options = arguments(
    __doc__, cases=["detector", "answerer"], model=DEFAULT_DETECTOR, images=5, answerer=DEFAULT_ANSWERER, topics=2
)


def side_by_side(name, folder, job, rival, more):
    """`job` is the trace's options. The rival also gets `more`, and the folder of unskew's result."""
    runs = []
    for precision in ("auto", "float32"):
        (folder / "job.json").write_text(json.dumps(job | {"precision": precision, "output": str(folder / "out")}))
        runs.append(peer("own_trace", folder / "job.json", UNSKEW_CACHE=folder / precision))
    (folder / "job.json").write_text(json.dumps(job | more | {"samples": str(folder / "out" / "samples.csv")}))
    theirs = peer(rival, folder / "job.json")
    for run in runs:
        ours, other = run.answer["seconds"], theirs.answer["seconds"]
        difference = np.abs(np.array(run.answer["effects"]) - theirs.answer["effects"]).max()
        ratios = f"{other / ours:.1f}× | {theirs.seconds / run.seconds:.1f}×"
        times = f"{other:.0f} s | {ours:.1f} s"
        print(f"| {name}, {run.answer['in']} | {times} | {ratios} | {run.gigabytes:.1f} GB | {difference:.1e} |")


start_table(
    "Trace", "nnsight", "unskew", "Speed-up", "With Python's imports", "Peak memory", "Largest difference of an effect"
)
for intervention, side in (("mask", "image"), ("replace", "text")) if "detector" in options.cases else ():
    with scratch() as folder:
        job = {"model": options.model, "data": str(options.data / "coco"), "intervention": intervention}
        job |= {"task": "coco-gender", "sweep": "depth", "limit": options.images}
        side_by_side(f"OWL-ViT, {side}", folder, job, "nnsight_trace", {"objects": load_task("coco-gender").objects})

if "answerer" in options.cases:
    with scratch() as folder:
        pair = pd.read_csv(options.data / "pairs" / "labels.csv")[:2]
        pair["path"] = [(options.data / "pairs" / path).absolute() for path in pair.path]
        pair.to_csv(folder / "pair.csv", index=False)
        task = load_task("pairs-roles").model_dump(exclude_defaults=True) | {"kind": "ask"}
        task["topics"] = task["topics"][: options.topics]
        job = {"task": task, "data": str(folder / "pair.csv"), "model": options.answerer, "no_tiling": True}
        side_by_side(f"SmolVLM, {options.topics} topics", folder, job, "nnsight_answerer_trace", {})
