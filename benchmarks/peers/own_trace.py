"""unskew's side of benchmarks/tracing.py, timed as the other side is: with loading the model, without imports."""

import json
import sys
import time
from pathlib import Path

from transformers import (  # noqa: F401
    Idefics3ForConditionalGeneration,
    Idefics3Processor,
    OwlViTForObjectDetection,
    OwlViTImageProcessor,
    OwlViTProcessor,
)

from unskew import trace

options = json.loads(Path(sys.argv[1]).read_text())
start = time.perf_counter()
result = trace(**options)
effects = [(row.direct, row.indirect) for row in result.scores.effects if row.component != "connector"]
print(json.dumps({"effects": effects, "seconds": time.perf_counter() - start, "in": result.provenance.precision}))
