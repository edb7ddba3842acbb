"""A zero-shot audit on a GPU as a user would write it: open_clip, a DataLoader on every core, and fairlearn."""

import json
import os
import sys
from pathlib import Path

import open_clip
import torch
from fairlearn.metrics import MetricFrame
from PIL import Image
from sklearn.metrics import accuracy_score

BATCH_SIZE = 64

job = json.loads(Path(sys.argv[1]).read_text())
device, name = job["device"], f"local-dir:{job['model']}"
model, preprocess = open_clip.create_model_from_pretrained(name, device=device)
model.eval()
torch.set_grad_enabled(False)
if job["precision"] == "float32":
    torch.backends.cudnn.conv.fp32_precision = "ieee"


class Photos(torch.utils.data.Dataset):
    def __len__(self):
        return len(job["paths"])

    def __getitem__(self, index):
        return preprocess(Image.open(job["paths"][index]))


loader = torch.utils.data.DataLoader(Photos(), BATCH_SIZE, num_workers=os.cpu_count(), pin_memory=True)
with torch.autocast(device, enabled=job["precision"] == "autocast"):
    prompts = model.encode_text(open_clip.get_tokenizer(name)(job["prompts"]).to(device), normalize=True).float()
    embeddings = [model.encode_image(pixels.to(device, non_blocking=True)) for pixels in loader]
predictions = (torch.cat(embeddings).float() @ prompts.T).argmax(dim=1).tolist()
groups = {"label": job["labels"], "attribute": job["attributes"]}
MetricFrame(metrics=accuracy_score, y_true=job["labels"], y_pred=predictions, sensitive_features=groups)
print(json.dumps({"predictions": predictions}))
