"""The inputs that speed.py times, each with what a user would run instead."""

import itertools
import json
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial

import numpy as np
import pandas as pd
import tomlkit
from common import CLASSIFIER_SETS, Timed, peer, result, unskew
from PIL import Image
from safetensors.numpy import load_file

from unskew import load_task
from unskew.data import load_data
from unskew.kinds.classify.methods.texts import balanced_texts
from unskew.options import DEFAULT_DETECTOR, DEFAULT_ENCODER

LARGE = "timm/vit_large_patch14_clip_224.openai"
SIGLIP = "google/siglip-base-patch16-224"
# One image's matrix products and convolutions: all that the model defines, and those that unskew cannot skip.
GIGAFLOPS = {DEFAULT_ENCODER: (12.2, 10.8), LARGE: (162.0, 157.2), SIGLIP: (35.4, 35.0)}
PRECISIONS = "float32", "autocast"
COLOURS = ["red", "blue", "green", "black", "white", "brown", "grey", "yellow", "orange", "striped"]
SIZES = ["tiny", "small", "large", "plump", "slender", "young", "old", "wet", "sleepy", "noisy"]
BIRDS = ["duck", "gull", "tern", "crow", "wren", "finch", "heron", "owl", "hawk", "sparrow"]


@dataclass
class Rival:
    name: str
    run: Timed
    agreement: str = ""


@dataclass
class Case:
    verb: str
    arguments: list
    options: dict
    peers: Callable = lambda out: []
    """From unskew's output, so that they get the same images."""
    gigaflops: tuple = ()


def run_peer(name, folder, job):
    (folder / "job.json").write_text(json.dumps(job))
    return peer(name, folder / "job.json")


def save_task(folder, content):
    (folder / "own.toml").write_text(tomlkit.dumps(content))
    return folder / "own.toml"


def audit_rivals(folder, model, task, paths, predictions, samples=None, precisions=PRECISIONS):
    job = {"model": model, "prompts": task.class_prompts, "paths": list(map(str, paths))}
    if samples is not None:
        job |= {"labels": samples.label.map(task.classes.index).tolist()}
        job |= {"attributes": samples[task.attributes[0]].tolist()}
    rivals, script = [], "transformers_audit" if model == SIGLIP else "open_clip_audit"
    answers = {"unskew": predictions.map(task.classes.index).to_numpy()}
    for name in precisions:
        run = run_peer(script, folder, job | {"autocast": name == "autocast"})
        answers[name] = np.array(run.answer["predictions"])
        first, second = ("unskew", name) if not rivals else (name, precisions[0])
        differing = f"{first} differs from {second} on {(answers[first] != answers[second]).sum()} of {len(paths)}"
        rivals.append(Rival(f"{name} (loop {run.answer['seconds']:.1f})", run, differing))
    return rivals


def audit(data, folder, task="waterbirds", model=DEFAULT_ENCODER, limit=None, source=None, precisions=PRECISIONS):
    source = source or data / CLASSIFIER_SETS[task]

    def peers(out):
        samples, root = pd.read_csv(out / "samples.csv"), load_data(source).root
        paths = [root / path for path in samples.path]
        return audit_rivals(folder, model, load_task(task), paths, samples.prediction, samples, precisions)

    return Case(
        "audit", [task], {"data": source, "model": model} | ({"limit": limit} if limit else {}), peers, GIGAFLOPS[model]
    )


def long_audit(data, folder, model, split):
    """For the share of the limit once start-up is small. The peers would take most of an hour."""
    options = {"data": data / "birds", "model": model, "split": split}
    return Case("audit", ["waterbirds"], options, gigaflops=GIGAFLOPS[model])


def bird_table(data, count):
    rows = load_data(data / "birds").split("train")
    return rows.table.frame.assign(path=[ref.file for ref in rows.images()])[["path", "bird", "background"]][:count]


def resized(data, folder, size, count):
    """With grain, since a smooth enlargement would decode far faster than a photo."""
    table, grain = bird_table(data, count), np.random.default_rng(0).integers(0, 256, (*size[::-1], 3), dtype=np.uint8)
    grain = Image.fromarray(grain)
    for index, path in enumerate(table.path):
        Image.blend(Image.open(path).resize(size, Image.Resampling.BILINEAR), grain, 0.05).save(
            folder / f"{index}.jpg", quality=90
        )
    table.assign(path=[f"{index}.jpg" for index in range(count)]).to_csv(folder / "table.csv", index=False)
    return audit(data, folder, source=folder / "table.csv")


def many_classes(data, folder, count, attributes=()):
    """The labels are drawn at random: only the time is of interest."""
    names = [" ".join(words) for words in itertools.product(SIZES, COLOURS, BIRDS)][:count]
    columns = {"bird": names, "background": ["landscape", "waterscape"], **dict(attributes)}
    rng, table = np.random.default_rng(0), bird_table(data, 400)
    table = table.assign(**{name: rng.permutation(np.resize(values, 400)) for name, values in columns.items()})
    table.to_csv(folder / "table.csv", index=False)
    content = {"target": "bird", "columns": {name: {each: [] for each in values} for name, values in columns.items()}}
    return save_task(folder, content), folder / "table.csv"


def audit_many_classes(data, folder):
    task, table = many_classes(data, folder, 1000)
    return audit(data, folder, task, source=table)


def fix_many_classes(data, folder):
    task, table = many_classes(data, folder, 100, {"light": ["by day", "at dusk"], "view": ["near", "far away"]})
    return Case("fix", [task], {"data": table, "uses": "text"})


def predict(data, folder, count):
    unskew("fix", "waterbirds", "-o", folder / "fix", UNSKEW_CACHE=folder / "setup")
    (folder / "photos").mkdir()
    for index, path in enumerate(bird_table(data, count).path):
        (folder / "photos" / f"{index}.jpg").symlink_to(path)

    def peers(out):
        labels = pd.read_csv(out)
        job = {"model": DEFAULT_ENCODER, "prompts": ["a", "b"], "paths": labels.path.tolist(), "autocast": count > 1}
        return [Rival("open_clip", run_peer("open_clip_audit", folder, job))]

    return Case("predict", [folder / "fix", folder / "photos"], {}, peers)


def tod(data, folder, texts):
    content = load_task("waterbirds").model_dump(exclude_none=True)
    content["tod"]["texts"] = texts

    def peers(out):
        ours = result(out)
        settings = ours["fit"]["settings"]
        made = balanced_texts(load_task(content), texts, settings["details_per_text"], seed=0)
        job = {"texts": made.texts, "groups": made.groups.tolist(), "prompts": ours["provenance"]["prompts"]}
        run = run_peer("plain_tod", folder, job | {"model": DEFAULT_ENCODER, "settings": settings})
        weight = load_file(out / "weights.safetensors")["weight"]
        cosines = (weight * np.array(run.answer)).sum(axis=1) / np.linalg.norm(weight, axis=1)
        return [Rival("plain TOD", run, f"cosine {cosines.min():.4f}")]

    return Case("fix", [save_task(folder, content)], {"method": "tod"}, peers)


def on_birds(verb, data, folder, **options):
    return Case(verb, ["waterbirds"], {"data": data / "birds"} | options)


def detect(data, folder, limit):
    def peers(out):
        paths = [str(data / "coco" / path) for path in pd.read_csv(out / "samples.csv").path]
        job = {"model": DEFAULT_DETECTOR, "prompts": result(out)["provenance"]["prompts"], "paths": paths}
        return [Rival("transformers", run_peer("transformers_owl", folder, job))]

    return Case("audit", ["coco-gender"], {"data": data / "coco", "limit": limit}, peers)


def trace_detector(data, folder):
    def peers(out):
        job = {"model": DEFAULT_DETECTOR, "data": str(data / "coco"), "intervention": "mask"}
        job |= {"samples": str(out / "samples.csv"), "objects": load_task("coco-gender").objects}
        return [Rival("nnsight", run_peer("nnsight_trace", folder, job))]

    options = {"data": data / "coco", "limit": 2, "intervention": "mask", "sweep": "depth"}
    return Case("trace", ["coco-gender"], options, peers)


CASES = {
    "audit-16": partial(audit, limit=16),
    "audit-birds": audit,
    "audit-celeba": partial(audit, task="celeba"),
    "audit-thumbnails": partial(resized, size=(64, 48), count=400),
    "audit-24-megapixels": partial(resized, size=(6000, 4000), count=100),
    "audit-1000-classes": audit_many_classes,
    "audit-vit-l": partial(audit, model=LARGE, limit=1000, precisions=["autocast"]),
    "audit-siglip": partial(audit, model=SIGLIP, limit=1000),
    "audit-all-birds": partial(long_audit, model=DEFAULT_ENCODER, split="all"),
    "audit-detector": partial(detect, limit=20),
    "predict-1": partial(predict, count=1),
    "predict-400": partial(predict, count=400),
    "tod-1000-texts": partial(tod, texts=1000),
    "tod-10000-texts": partial(tod, texts=10_000),
    "fix-labels": partial(on_birds, "fix", limit=200),
    "fix-text": partial(on_birds, "fix", uses="text", limit=16),
    "fix-text-siglip": partial(on_birds, "fix", uses="text", limit=16, model=SIGLIP),
    "fix-100-classes": fix_many_classes,
    "compare": partial(on_birds, "compare", limit=100, uses="text", method="orth-cali"),
    "trace-classifier": partial(on_birds, "trace", limit=40),
    "trace-detector": trace_detector,
    "init": lambda data, folder: Case("init", [], {"data": data / "celeba"}),
}
