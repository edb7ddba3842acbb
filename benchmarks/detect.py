"""`unskew audit coco-gender` beside transformers' own loop, and its BiasVL in each precision."""

import json

import numpy as np
import pandas as pd
from common import arguments, peer, result, say, scratch, start_table, unskew

from unskew import load_task
from unskew.data import load_data
from unskew.kinds.detect.samples import Scenes
from unskew.options import DEFAULT_DETECTOR
from unskew.stats.bias_vl import Truth, bias_vl, shuffle_test
from unskew.workflow.run import Run

options = arguments(__doc__, model=DEFAULT_DETECTOR, peer_images=50, trials=1000, precisions=["auto", "float32"])
task, data = load_task("coco-gender"), options.data / "coco"
with scratch() as folder:
    runs, results, scores = {}, {}, {}
    for precision in options.precisions:
        command = ["audit", "coco-gender", "--data", data, "--model", options.model, "--precision", precision]
        runs[precision] = unskew(*command, "-o", folder / precision, UNSKEW_CACHE=folder / f"{precision}-cache")
        results[precision], samples = result(folder / precision), pd.read_csv(folder / precision / "samples.csv")
        scores[precision] = samples.filter(like="score_")
    warm = unskew(*command, "-o", folder / "again", UNSKEW_CACHE=folder / f"{precision}-cache")
    paths = [str(data / path) for path in samples.path[: options.peer_images]]
    job = {"model": options.model, "prompts": results["auto"]["provenance"]["prompts"], "paths": paths}
    (folder / "job.json").write_text(json.dumps(job))
    theirs = peer("transformers_owl", folder / "job.json")

their_rate = len(paths) / theirs.answer["seconds"]
start_table("Figure", "Value")
say(f"images/s, transformers' loop on {len(paths)}, without its start-up", f"{their_rate:.2f}")
for precision, run in runs.items():
    found, rate = results[precision]["scores"], len(samples) / run.seconds
    start_table(f"{len(samples)} images in {results[precision]['provenance']['precision']}", "Value")
    say("images/s of the whole command; speed-up; peak GB", f"{rate:.2f}; {rate / their_rate:.2f}; {run.gigabytes:.2f}")
    for key in ("bias_vl", "noise_floor", "recall", "ap"):
        say(key, "{:.3f} ({:.3f} to {:.3f})".format(found[key], *found["intervals"][key]))
    say("p", found["p_value"])

start_table("Check", "Value")
say("repeated audit, s", f"{warm.seconds:.1f}")
if "float32" in runs:
    auto, exact = (results[precision]["scores"]["bias_vl"] for precision in ("auto", "float32"))
    say("BiasVL under defaults against float32", f"{auto / exact - 1:+.2%}")
    expected = pd.DataFrame(theirs.answer["peaks"], columns=[f"score_{name}" for name in task.objects])
    say(
        "largest difference of a float32 score from transformers'",
        f"{(scores['float32'] - expected).abs().max().max():.1e}",
    )

truth, rng = Scenes.select(task, load_data(data, task), Run()).truth, np.random.default_rng(0)
detected = scores["auto"].to_numpy() > results["auto"]["scores"]["threshold"]
shuffled = (Truth(truth.present, truth.absent, rng.permutation(truth.groups), 2) for _ in range(options.trials))
p_values = [
    shuffle_test(detected, each, seed, 399).p_value(bias_vl(each.membership, detected, each))
    for seed, each in enumerate(shuffled)
]
flagged = np.mean(np.array(p_values) < 0.05)
say(f"share of {options.trials} trials with shuffled groups in which p < 0.05", f"{flagged:.1%}")
