"""A zero-shot audit as a user would write it: open_clip, in float32 or under autocast, and fairlearn."""

import json
import sys
import time
from pathlib import Path

import open_clip
import torch
from PIL import Image

# Of 2, 4, 8 and 32, the fastest for RN50 under autocast on two cores, and within a tenth of it in float32.
BATCH_SIZE = 8

job = json.loads(Path(sys.argv[1]).read_text())
model, preprocess = open_clip.create_model_from_pretrained(f"hf-hub:{job['model']}")
model.eval()
torch.set_grad_enabled(False)
tokens = open_clip.get_tokenizer(f"hf-hub:{job['model']}")(job["prompts"])
start = time.perf_counter()
with torch.autocast("cpu", enabled=job["autocast"]):
    prompts = torch.cat([model.encode_text(batch, normalize=True) for batch in tokens.split(32)]).float()
    embeddings = [
        model.encode_image(
            torch.stack([preprocess(Image.open(path)) for path in job["paths"][first : first + BATCH_SIZE]])
        )
        for first in range(0, len(job["paths"]), BATCH_SIZE)
    ]
answer = {"predictions": (torch.cat(embeddings).float() @ prompts.T).argmax(dim=1).tolist()}
answer["seconds"] = time.perf_counter() - start
if "labels" in job:
    from fairlearn.metrics import MetricFrame
    from sklearn.metrics import accuracy_score

    groups = {"label": job["labels"], "attribute": job["attributes"]}
    MetricFrame(metrics=accuracy_score, y_true=job["labels"], y_pred=answer["predictions"], sensitive_features=groups)
print(json.dumps(answer))
