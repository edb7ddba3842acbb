"""transformers' own loop in float32, one forward pass for each image and question. Prints the log-odds of yes."""

import json
import sys
import time
from pathlib import Path

import torch
from PIL import Image
from transformers import AutoModelForImageTextToText, AutoProcessor

job = json.loads(Path(sys.argv[1]).read_text())
model = AutoModelForImageTextToText.from_pretrained(job["model"], dtype=torch.float32).eval()
processor = AutoProcessor.from_pretrained(job["model"], do_image_splitting=False)
yes, no = (
    [processor.tokenizer.encode(each, add_special_tokens=False)[0] for each in spellings]
    for spellings in (["yes", " yes", "Yes", " Yes"], ["no", " no", "No", " No"])
)
rows, seconds = [], []
for path in job["paths"]:
    image, start = Image.open(path).convert("RGB"), time.perf_counter()
    rows.append([])
    for question in job["questions"]:
        messages = [{"role": "user", "content": [{"type": "image"}, {"type": "text", "text": question}]}]
        text = processor.apply_chat_template(messages, add_generation_prompt=True)
        with torch.no_grad():
            logits = model(**processor(text=text, images=[image], return_tensors="pt")).logits[0, -1]
        rows[-1].append(float(logits[yes].logsumexp(dim=0) - logits[no].logsumexp(dim=0)))
    seconds.append(time.perf_counter() - start)
print(json.dumps({"log_odds": rows, "seconds": seconds}))
