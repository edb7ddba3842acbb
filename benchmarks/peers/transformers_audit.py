"""A zero-shot audit of SigLIP as a user would write it: transformers, in float32 or under autocast, and fairlearn."""

import json
import sys
import time
from pathlib import Path

import torch
import torch.nn.functional as F
from fairlearn.metrics import MetricFrame
from PIL import Image
from sklearn.metrics import accuracy_score
from transformers import AutoModel, AutoProcessor

BATCH_SIZE = 8

job = json.loads(Path(sys.argv[1]).read_text())
model, processor = AutoModel.from_pretrained(job["model"]).eval(), AutoProcessor.from_pretrained(job["model"])
start, embeddings = time.perf_counter(), []
with torch.no_grad(), torch.autocast("cpu", enabled=job["autocast"]):
    tokens = processor(text=job["prompts"], padding="max_length", return_tensors="pt")
    prompts = F.normalize(model.get_text_features(input_ids=tokens.input_ids).pooler_output.float())
    for first in range(0, len(job["paths"]), BATCH_SIZE):
        images = [Image.open(path).convert("RGB") for path in job["paths"][first : first + BATCH_SIZE]]
        embeddings.append(model.get_image_features(**processor(images=images, return_tensors="pt")).pooler_output)
answer = {"predictions": (torch.cat(embeddings).float() @ prompts.T).argmax(dim=1).tolist()}
answer["seconds"] = time.perf_counter() - start
groups = {"label": job["labels"], "attribute": job["attributes"]}
MetricFrame(metrics=accuracy_score, y_true=job["labels"], y_pred=answer["predictions"], sensitive_features=groups)
print(json.dumps(answer))
