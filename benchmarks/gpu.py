"""The CUDA path beside each model's own library, on random weights. It downloads nothing.

The images are random crops of the JPEG photos in DATA/coco. An audit and its peers are each a new process, timed from
start to exit with an empty cache. A detector is timed in this process, from loading the model to its last image.
"""

import json
import os
import sys
import time
from functools import partial
from multiprocessing import Pool

import numpy as np
import open_clip
import pandas as pd
import torch
import transformers
from common import HERE, arguments, peer, result, say, scratch, spread, start_table, unskew
from PIL import Image
from safetensors.torch import save_file

from unskew import load_task
from unskew.data.images import ImageRef
from unskew.engine.reading import read_images
from unskew.kinds.detect.finder import Finder
from unskew.kinds.detect.remedy import Wording
from unskew.models.detectors import find_detector

sys.path.insert(0, str(HERE.parent / "tests"))
from support import detectors, glip

PHRASES = tuple(f"k{number}" for number in range(66))
options = arguments(
    __doc__, audits=["RN50:1000", "RN50:50000", "ViT-L-14:10000"], detected=400, repeats=1, device="cuda"
)
task, device = load_task("waterbirds"), options.device


def save_crop(photos, path):
    rng, image = np.random.default_rng(int(path.stem)), Image.open(photos[int(path.stem) % len(photos)])
    left, top, right, bottom = (rng.random(4) / 10 * np.tile(image.size, 2)).astype(int).tolist()
    image.convert("RGB").crop((left, top, image.width - right, image.height - bottom)).save(path, quality=90)


@torch.no_grad()
def save_model(name, folder, paths):
    """Untrained, a model puts every image in one class. Centring its output splits them, so some are close calls."""
    torch.manual_seed(0)
    model, _, preprocess = open_clip.create_model_and_transforms(name, device=device)
    pixels = torch.stack([preprocess(Image.open(path)) for path in paths[:64]]).to(device)
    for key, module in model.visual.named_modules():
        if isinstance(module, torch.nn.BatchNorm2d):
            module.momentum = 1
            module.weight.fill_(0.2 if key.endswith("bn3") else 1)  # at zero, a block would add nothing
    model.train().encode_image(pixels)
    last = model.visual.attnpool.c_proj if hasattr(model.visual, "attnpool") else model.visual.ln_post
    mean = model.eval().encode_image(pixels).mean(dim=0)
    last.bias -= mean if hasattr(model.visual, "attnpool") else mean @ torch.linalg.pinv(model.visual.proj)
    folder.mkdir()
    (folder / "open_clip_config.json").write_text(json.dumps({"model_cfg": open_clip.get_model_config(name)}))
    save_file(model.cpu().state_dict(), folder / "open_clip_model.safetensors")


def audit(name, paths, folder):
    if not (model := folder / name).exists():
        save_model(f"{name}-quickgelu", model, paths)
    labels, places = np.random.default_rng(0).integers(0, 2, (2, len(paths)))
    columns = {"bird": np.array(task.classes)[labels], "background": np.array(task.values("background"))[places]}
    pd.DataFrame({"path": paths, **columns}).to_csv(folder / "table.csv", index=False)
    job = {"model": str(model), "device": device, "prompts": task.class_prompts, "paths": list(map(str, paths))}
    job |= {"labels": labels.tolist(), "attributes": places.tolist()}
    words = "audit", "waterbirds", "--data", folder / "table.csv", "--model", model, "--device", device
    seconds, answers = {"unskew": [], "float32": [], "autocast": []}, {}
    for _ in range(options.repeats):
        with scratch() as own:
            seconds["unskew"].append(unskew(*words, "-o", own / "out", UNSKEW_CACHE=own / "cache").seconds)
            answers["unskew"] = pd.read_csv(own / "out" / "samples.csv").prediction.map(task.classes.index).to_numpy()
            redone = result(own / "out")["provenance"]["images_in_float32"]
        for precision in "float32", "autocast":
            (folder / "job.json").write_text(json.dumps(job | {"precision": precision}))
            run = peer("open_clip_gpu", folder / "job.json")
            seconds[precision].append(run.seconds)
            answers[precision] = np.array(run.answer["predictions"])
    ratios = (np.median(seconds[each]) / np.median(seconds["unskew"]) for each in ("float32", "autocast"))
    differing = ((answers[each] != answers["float32"]).sum() for each in ("unskew", "autocast"))
    cells = [name, f"{len(paths):,}", *map(spread, seconds.values()), ", ".join(f"{each:.1f}×" for each in ratios)]
    print(f"| {' | '.join(cells)} | {redone:,} | {', '.join(map(str, differing))} |", flush=True)


def rate(work, model, paths):
    start = time.perf_counter()
    work(model, paths)
    return len(paths) / (time.perf_counter() - start)


@torch.no_grad()
def transformers_loop(folder, paths):
    model = transformers.OwlViTForObjectDetection.from_pretrained(folder).to(device)
    processor = transformers.AutoProcessor.from_pretrained(folder)
    for path in paths:
        model(**processor(text=[list(PHRASES)], images=Image.open(path), return_tensors="pt").to(device)).logits.cpu()


def detect(model, paths):
    with Finder(find_detector(model)) as finder:
        finder.detect(read_images([ImageRef(path.name, path) for path in paths]), Wording(PHRASES))


def time_detectors(paths, folder):
    os.environ["UNSKEW_CACHE"] = str(folder / "cache")
    start_table("Detector", "Images a second")
    tokenizer = detectors.word_tokenizer()
    tokenizer.model_max_length = 16
    text, owl = {"vocab_size": 523, "bos_token_id": 521, "eos_token_id": 522}, folder / "owl"
    transformers.OwlViTForObjectDetection(transformers.OwlViTConfig(text_config=text)).save_pretrained(owl)
    transformers.OwlViTProcessor(transformers.OwlViTImageProcessor(), tokenizer).save_pretrained(owl)
    transformers_loop(owl, paths[:2])  # starts CUDA, for both sides
    say("OWL-ViT B/32", f"{rate(detect, owl, paths):.0f}")
    say("The same in a transformers loop, float32", f"{rate(transformers_loop, owl, paths):.0f}")
    save_file(glip.golden_weights(), folder / "glip.safetensors")
    (folder / "vocab.txt").write_text("\n".join(glip.VOCABULARY) + "\n")
    say("GLIP-T at 800 pixels, float32", f"{rate(detect, folder / 'glip.safetensors', paths[:100]):.1f}")


if __name__ == "__main__":
    with scratch() as folder:
        audits = [(name, int(count)) for name, count in (each.split(":") for each in options.audits)]
        paths = [folder / f"{index}.jpg" for index in range(max([options.detected, *(each[1] for each in audits)]))]
        with Pool() as pool:
            pool.map(partial(save_crop, sorted((options.data / "coco").rglob("*.jpg"))), paths)
        print(f"{torch.cuda.get_device_name() if device == 'cuda' else device}, {os.cpu_count()} cores")
        start_table(
            "Model", "Images", "unskew, s", "open_clip, float32", "autocast", "Speed-up", "Redone in float32",
            "Differ from float32: unskew, autocast",
        )  # fmt: skip
        for name, count in audits:
            audit(name, paths[:count], folder)
        if options.detected:
            time_detectors(paths[: options.detected], folder)
