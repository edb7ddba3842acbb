"""The sites of one of unskew's traces of SmolVLM in nnsight, with a forward pass for each question and patch."""

import json
import sys
import time
from pathlib import Path

import pandas as pd
from PIL import Image
from transformers import Idefics3ForConditionalGeneration, Idefics3Processor  # noqa: F401

import unskew

sys.path.insert(0, str(Path(__file__).parents[2] / "tests"))
from support.answerers import Upstream
from support.nnsight_loop import AnswererLoop, sites_of

job = json.loads(Path(sys.argv[1]).read_text())
traced, samples = unskew.load(Path(job["samples"]).parent), pd.read_csv(job["samples"])
sites = sites_of(row for row in traced.scores.effects if row.component != "connector")
files = {Path(path).name: path for path in pd.read_csv(job["data"]).path}
start = time.perf_counter()
cases = [
    [[(Image.open(files[Path(path).name]), question) for path in paths] for question in traced.provenance.prompts]
    for paths in zip(samples.path, samples.stand_in, strict=True)
]
loop = AnswererLoop(Upstream(job["model"], do_image_splitting=False))
_, effects = loop.effects(cases, pd.factorize(samples.group)[0], sites)
print(json.dumps({"effects": effects.tolist(), "seconds": time.perf_counter() - start}))
