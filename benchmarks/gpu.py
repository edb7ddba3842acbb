"""The CUDA path beside each model's own library, on random weights and made-up photos. It downloads nothing."""

import json
import os
import sys
import time

import numpy as np
import open_clip
import pandas as pd
import torch
import transformers
from common import HERE, say, scratch, start_table
from PIL import Image
from safetensors.torch import save_file

import unskew
from unskew.data.images import ImageRef
from unskew.engine.reading import read_images
from unskew.kinds.detect.finder import Finder
from unskew.kinds.detect.remedy import Wording
from unskew.models.detectors import find_detector

sys.path.insert(0, str(HERE.parent / "tests"))
from support import detectors, glip, tiny

IMAGES, DETECTED = 8000, 400
PHRASES = tuple(f"k{number}" for number in range(66))


def rate(count, work):
    start = time.perf_counter()
    work()
    torch.cuda.synchronize()
    return count / (time.perf_counter() - start)


class Photos(torch.utils.data.Dataset):
    def __init__(self, paths, preprocess):
        self.paths, self.preprocess = paths, preprocess

    def __len__(self):
        return len(self.paths)

    def __getitem__(self, index):
        return self.preprocess(Image.open(self.paths[index]))


@torch.no_grad()
def open_clip_loop(folder, paths):
    model, preprocess = open_clip.create_model_from_pretrained(f"local-dir:{folder}", device="cuda")
    for pixels in torch.utils.data.DataLoader(
        Photos(paths, preprocess), 128, num_workers=os.cpu_count(), pin_memory=True
    ):
        model.eval().encode_image(pixels.cuda())


@torch.no_grad()
def transformers_loop(folder, paths):
    model, processor = (
        transformers.OwlViTForObjectDetection.from_pretrained(folder).cuda(),
        transformers.AutoProcessor.from_pretrained(folder),
    )
    for path in paths:
        model(**processor(text=[list(PHRASES)], images=Image.open(path), return_tensors="pt").to("cuda")).logits.cpu()


def detect(model, paths):
    with Finder(find_detector(model)) as finder:
        finder.detect(read_images([ImageRef(path.name, path) for path in paths]), Wording(PHRASES))


with scratch() as folder:
    os.environ["UNSKEW_CACHE"] = str(folder / "cache")
    paths = [folder / f"{index}.jpg" for index in range(IMAGES)]
    for index, path in enumerate(paths):
        tiny.noise_image(index, (500, 375)).save(path)
    labels = np.random.default_rng(0).choice(["landbird", "waterbird"], IMAGES)
    table = pd.DataFrame({"path": paths, "bird": labels, "background": "landscape"})
    start_table(f"{torch.cuda.get_device_name()} with {os.cpu_count()} cores", "Images a second, loading counted")

    for name in ("RN50-quickgelu", "ViT-L-14-quickgelu"):
        (model := folder / name).mkdir()
        (model / "open_clip_config.json").write_text(json.dumps({"model_cfg": open_clip.get_model_config(name)}))
        save_file(open_clip.create_model(name).state_dict(), model / "open_clip_model.safetensors")
        open_clip_loop(model, paths[:128])  # starts CUDA, for both sides
        ours = rate(IMAGES, lambda model=model: unskew.audit("waterbirds", table, model=model))
        theirs = rate(IMAGES, lambda model=model: open_clip_loop(model, paths))
        say(f"{name}: audit; open_clip in float32 with a DataLoader", f"{ours:.0f}; {theirs:.0f}")

    tokenizer = detectors.word_tokenizer()
    tokenizer.model_max_length = 16
    text = {"vocab_size": 523, "bos_token_id": 521, "eos_token_id": 522}
    transformers.OwlViTForObjectDetection(transformers.OwlViTConfig(text_config=text)).save_pretrained(folder / "owl")
    transformers.OwlViTProcessor(transformers.OwlViTImageProcessor(), tokenizer).save_pretrained(folder / "owl")
    ours, theirs = (
        rate(DETECTED, lambda run=run: run(folder / "owl", paths[:DETECTED])) for run in (detect, transformers_loop)
    )
    say("OWL-ViT B/32: detection; transformers' loop in float32", f"{ours:.0f}; {theirs:.0f}")

    save_file(glip.golden_weights(), folder / "glip.safetensors")
    (folder / "vocab.txt").write_text("\n".join(glip.VOCABULARY) + "\n")
    say("GLIP-T at 800 pixels, float32", f"{rate(100, lambda: detect(folder / 'glip.safetensors', paths[:100])):.1f}")
