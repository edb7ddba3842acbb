"""The whole audit of a model that answers questions, beside transformers' loop in float32. Neither side uses tiles.

Every run is a new process with an empty cache. The loop would take hours on all the images, so it is timed on a few,
those with the closest calls. Its time for all is its start-up, plus its median time an image for each.
"""

import json
import statistics

import numpy as np
import pandas as pd
import tomlkit
from common import arguments, peer, result, scratch, start_table, unskew
from scipy.special import logit

from unskew import load_task
from unskew.models.answerers.base import DEFAULT_ANSWERER

options = arguments(__doc__, questions=[20, 1], images=200, peer_passes=60, model=DEFAULT_ANSWERER, precision="auto")
built_in, data = load_task("pairs-roles"), options.data.absolute() / "pairs"
start_table(
    "Questions", "Images", "Command, s", "Repeated, s", "GB", "In float32", "Loop", "Loop on all, s", "Speed-up",
    "Answers that differ", "Largest difference in log-odds",
)  # fmt: skip
for count in options.questions:
    with scratch() as folder:
        topics = built_in.topics[:count]
        task = {"kind": "ask", "question": built_in.question, "topics": topics, "matched_by": "scene"}
        (folder / "task.toml").write_text(tomlkit.dumps(task | {"columns": {"gender": {"man": [], "woman": []}}}))
        table = pd.read_csv(data / "labels.csv").head(options.images)
        table.assign(path=[data / path for path in table.path]).to_csv(folder / "images.csv", index=False)
        words = ["audit", folder / "task.toml", "--data", folder / "images.csv", "--no-tiling"]
        words += ["--model", options.model, "--precision", options.precision, "-o"]
        command, repeated = (unskew(*words, folder / out, UNSKEW_CACHE=folder / "cache") for out in ("out", "again"))
        samples, provenance = pd.read_csv(folder / "out/samples.csv"), result(folder / "out")["provenance"]
        ours = logit(samples.filter(like="score_").to_numpy())
        closest = np.abs(ours).min(axis=1).argsort()[: max(1, options.peer_passes // count)]
        job = {"model": options.model, "paths": samples.path[closest].tolist(), "questions": provenance["prompts"]}
        (folder / "job.json").write_text(json.dumps(job))
        loop = peer("transformers_ask", folder / "job.json")
    theirs, seconds = np.array(loop.answer["log_odds"]), loop.answer["seconds"]
    on_all = loop.seconds - sum(seconds) + statistics.median(seconds) * len(samples)
    cells = [
        count,
        len(samples),
        *(f"{value:.1f}" for value in (command.seconds, repeated.seconds, command.gigabytes)),
        provenance["images_in_float32"],
        f"{sum(seconds):.1f} s on {len(closest)} images",
        f"{on_all:.0f}",
        f"{on_all / command.seconds:.1f}×",
        f"{((ours[closest] > 0) != (theirs > 0)).sum()} of {theirs.size}",
        f"{np.abs(ours[closest] - theirs).max():.1g}",
    ]
    print("|", " | ".join(map(str, cells)), "|", flush=True)
