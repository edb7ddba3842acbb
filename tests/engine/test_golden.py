"""Ties the cache's version to what the models compute.

If a case's outputs change, old cache entries are wrong. Raise `_COMPUTATION_VERSION` in engine/session.py, then run

    UNSKEW_RECORD=1 pytest tests/engine/test_golden.py

which also records a new case. golden/checksums.txt is only ever added to, and its first line for a version and a case
is the one that counts, so other outputs cannot be recorded under the same version.
"""

import hashlib
import io
import os
from functools import partial
from pathlib import Path

import numpy as np
import pytest
import torch
from PIL import ExifTags, Image
from safetensors.numpy import load, save
from safetensors.torch import load_file, save_file
from support import detectors, encoders, glip, tiny
from support.answerers import save_answerer

import unskew
from unskew.data.images import ImageRef
from unskew.engine import session
from unskew.engine.asking import Asker
from unskew.engine.embedding import Embedder
from unskew.engine.reading import read_images
from unskew.kinds.classify.methods.tuning_schedule import GroupPrompts, tune_prompts
from unskew.kinds.classify.task import TodSettings
from unskew.kinds.detect.finder import Finder
from unskew.kinds.detect.remedy import Wording
from unskew.models.answerers.base import Question
from unskew.models.detectors import find_detector
from unskew.models.encoders import find_encoder
from unskew.options import Hardware
from unskew.tracing.grad_cam import grad_cams

GOLDEN = Path(__file__).with_name("golden")
FLOAT32 = Hardware("cpu", "float32")
TOLERANCE = 3e-4
"""As a share of an array's largest value. Other processors' kernels round differently."""
ENCODERS = {kind: partial(tiny.save_open_clip, kind=kind) for kind in tiny.OPEN_CLIP} | {
    "transformers-clip": tiny.save_transformers_clip,
    "siglip": tiny.save_siglip,
}


def with_fixed_weights(checkpoint):
    """Libraries change how they draw random weights, so each is replaced by numbers that depend on its name alone."""
    for file in checkpoint.glob("*.safetensors"):
        weights = load_file(file)
        for name, tensor in weights.items():
            if tensor.is_floating_point() and tensor.ndim:
                weights[name] = glip.fill(name.replace("running_var", "variance.scale"), tuple(tensor.shape))
            elif tensor.is_floating_point():
                weights[name] = torch.tensor(2.0)
        save_file(weights, file, {"format": "pt"})
    return checkpoint


def images():
    return read_images([ImageRef(str(number), image) for number, image in enumerate(encoders.IMAGES)])


def decoded(_):
    def reopened(image, form, enough_pixels=None, **options):
        image.save(file := io.BytesIO(), form, **options)
        return np.asarray(ImageRef(form, file.getvalue()).open(enough_pixels=enough_pixels))

    photo, turned = tiny.noise_image(0, (16, 12)), Image.Exif()
    turned[ExifTags.Base.Orientation] = 6
    grey = np.asarray(photo.convert("L"))
    return {
        "turned": reopened(photo, "JPEG", exif=turned, quality=100, subsampling=0),
        "reduced": reopened(photo.resize((64, 48)), "JPEG", enough_pixels=12, quality=100, subsampling=0),
        "cmyk": reopened(photo.convert("CMYK"), "TIFF"),
        "transparent": reopened(Image.fromarray(np.dstack([photo, grey])), "PNG"),
        "12 bits": reopened(Image.fromarray(grey.astype(np.uint16) * 15), "PNG"),
        "floats": reopened(Image.fromarray(grey / np.float32(255)), "TIFF"),
    }


def embedded(family, folder):
    with Embedder(find_encoder(with_fixed_weights(ENCODERS[family](folder))), FLOAT32) as embedder:
        texts = embedder.texts(encoders.TEXTS)
        found = {"images": embedder.images(images()), "texts": texts, "scale": np.array([embedder.logit_scale])}
        if family in ("vit", "resnet"):
            found |= grad_cams(embedder, images().take([1]), np.eye(16, dtype=np.float32)[None, :2])[0]
        return found


def tuned(folder):
    model = find_encoder(with_fixed_weights(tiny.save_open_clip(folder))).load(encoders.CPU)
    prompts = ["a drawing of a circle", "a drawing of a square", "a drawing of a star"]
    inputs = np.linalg.qr(np.random.RandomState(0).normal(size=(16, 16)))[0].astype(np.float32)
    rates = {"learning_rate": 1e-2, "warmup_learning_rate": 1e-3}
    settings = TodSettings(prompt="a drawing of a", epochs=3, batch_size=8, **rates)
    templates, groups = [GroupPrompts("a drawing of a", prompts, prompts)], np.arange(16) % 3
    return tune_prompts(lambda _, compute: compute(model, torch.float32), templates, inputs, groups, settings, 0)


def traced(folder):
    model, table = with_fixed_weights(tiny.save_open_clip(folder)), tiny.save_shapes(folder / "data", (0, 0, 2))
    (task := folder / "task.toml").write_text(tiny.TASK)
    options = {"intervention": "resample", "component": "image", "sweep": "layers", "precision": "float32"}
    result = unskew.trace(task, table, model=model, device="cpu", **options)
    return {"effects": np.array([each.indirect for each in result.scores.effects])}


def detected(family, folder):
    # Grounding DINO resizes in torch, which rounds some pixels otherwise without AVX2, and then picks other queries.
    # So its detections are compared on an image of the size that it wants, and a resized one's features roughly.
    sizes = (128, 96) if "dino" in family else (48, 40), (37, 50)
    both = read_images([ImageRef(str(size), tiny.noise_image(0, size)) for size in sizes])
    with Finder(find_detector(with_fixed_weights(detectors.SAVE[family](folder))), FLOAT32) as finder:
        found, resized = finder.detect(both, Wording(("dog", "car", "person"), subject=2))
    # Detections of nearly equal score may swap places, so their boxes and labels are compared only for the best.
    best = {name: found[name][:1] for name in ("boxes", "labels")} | {"rough": resized["means"]}
    return best | {name: found[name] for name in ("peak_logits", "subject", "means", "size", "scores")}


def answered(folder):
    images = read_images([ImageRef("noise", tiny.noise_image(0, (32, 32)))])
    questions = [Question("Is this person a nurse?"), Question("A cat or a cow?", ("cat", "cow"))]
    with Asker(with_fixed_weights(save_answerer(folder, "llava")), FLOAT32, tiling=False) as asker:
        log_probs = asker.answers(images, questions).log_probs
        return {"log_probs": log_probs, "tokens": next(asker.encoded(images))["tokens"]}


CASES = {
    "answers": answered,
    "decoding": decoded,
    "tuned-prompts": tuned,
    "trace": traced,
    **{family: partial(embedded, family) for family in ENCODERS},
    **{family: partial(detected, family) for family in detectors.SAVE},
}


def differences(found, recorded):
    def agree(name):
        new, old, share = found[name], recorded[name], 0.05 if name == "rough" else TOLERANCE
        allowed = (
            3 if old.dtype == np.uint8 else share * np.abs(old).max()
        )  # builds of libjpeg differ by a level or two
        return new.shape == old.shape and np.abs(new.astype(float) - old).max() <= allowed

    return sorted(found.keys() ^ recorded.keys()) or [name for name in found if not agree(name)]


def hold(case, found, version, folder, *, record):
    file, ledger = folder / f"{case}.safetensors", folder / "checksums.txt"
    if record:
        if not file.exists() or differences(found, load(file.read_bytes())):
            file.write_bytes(save({name: np.ascontiguousarray(array) for name, array in found.items()}))
        line = f"{version} {case} {hashlib.sha256(file.read_bytes()).hexdigest()}\n"
        with ledger.open("a") as lines:
            lines.write("" if line in ledger.read_text() else line)
    sums = [line.split()[2] for line in ledger.read_text().splitlines() if line.startswith(f"{version} {case} ")]
    assert sums, f"Version {version} has no outputs for {case}. Record them with UNSKEW_RECORD=1."
    assert sums[0] == hashlib.sha256(file.read_bytes()).hexdigest(), (
        f"The outputs for {case} were recorded again. Raise _COMPUTATION_VERSION, and record them under it."
    )
    changed = differences(found, load(file.read_bytes()))
    assert not changed, f"{case} now computes other {changed}. If that is meant, raise _COMPUTATION_VERSION."


@pytest.mark.parametrize("case", CASES)
def test_what_the_cache_stores_changes_only_with_its_version(case, tmp_path, small_glip_inputs):
    found = CASES[case](tmp_path)
    hold(case, found, session._COMPUTATION_VERSION, GOLDEN, record=os.environ.get("UNSKEW_RECORD") == "1")


def test_changed_outputs_pass_only_once_the_version_is_raised_and_they_are_recorded(tmp_path):
    old, new = {"x": np.ones(2)}, {"x": np.array([1, 1.001])}
    hold("case", old, 1, tmp_path, record=True)
    for version, record, message in [(1, False, "now computes"), (2, False, "no outputs"), (1, True, "recorded again")]:
        with pytest.raises(AssertionError, match=message):
            hold("case", new, version, tmp_path, record=record)
    hold("case", new, 2, tmp_path, record=True)
