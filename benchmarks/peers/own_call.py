"""unskew's Python side of speed.py: one call, with loading the model and without the imports."""

import json
import sys
import time
from pathlib import Path

import torch  # noqa: F401

import unskew

call = json.loads(Path(sys.argv[1]).read_text())
verb = getattr(unskew, call["verb"])
if "coco-gender" in call["arguments"]:
    from transformers import OwlViTForObjectDetection, OwlViTImageProcessor, OwlViTProcessor  # noqa: F401
start = time.perf_counter()
verb(*call["arguments"], **call["options"])
print(json.dumps({"seconds": time.perf_counter() - start}))
