"""What `predict` takes, what it says, and what it may replace."""

import io
import json
import logging
import os
import shutil
from dataclasses import replace
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import torch
from PIL import Image
from support import tiny

import unskew
from unskew import UnskewError
from unskew.data.gathering import gather_images

STORED = Path(__file__).parent / "stored" / "0.1.0"
PICTURE = np.asarray(tiny.noise_image(0, (20, 12)))
TENSOR = torch.tensor(PICTURE).permute(2, 0, 1)


def saved(pixels):
    buffer = io.BytesIO()
    Image.fromarray(pixels).save(buffer, "PNG")
    return buffer


@pytest.fixture
def fix(tmp_path):
    return shutil.copytree(STORED / "classify-fix", tmp_path / "fix")


@pytest.fixture
def photos(tmp_path):
    (folder := tmp_path / "photos").mkdir()
    for seed in range(3):
        tiny.noise_image(seed).save(folder / f"{seed}.png")
    return folder


@pytest.fixture
def predictor(fix, model):
    with unskew.Predictor(fix, model=model, precision="float32") as predictor:
        yield predictor


@pytest.mark.parametrize(
    ("given", "count"),
    [
        (PICTURE, 1),
        (PICTURE / 255, 1),
        (PICTURE.astype(np.float32), 1),
        (PICTURE.astype(np.int64), 1),
        (PICTURE.transpose(2, 0, 1), 1),
        (np.dstack([PICTURE, np.full((12, 20), 255, np.uint8)]), 1),
        (np.stack([PICTURE] * 3), 3),
        (TENSOR, 1),
        ((TENSOR / 255).requires_grad_(), 1),
        (TENSOR.to(torch.bfloat16), 1),
        (torch.stack([TENSOR] * 4) / 255, 4),
        (saved(PICTURE), 1),
        (saved(PICTURE).getvalue(), 1),
        ([PICTURE, TENSOR[None], saved(PICTURE), saved(PICTURE).getbuffer()], 4),
        (pd.Series([saved(PICTURE).getvalue()] * 2), 2),
    ],
    ids=lambda value: type(value).__name__,
)
def test_pictures_in_memory_give_the_files_pixels(given, count):
    refs = gather_images(given).images
    assert [ref.name for ref in refs] == [f"image {at}" for at in range(count)]
    assert all((np.asarray(ref.open()) == PICTURE).all() for ref in refs)


def test_grey_arrays_and_arrays_of_paths(photos):
    grey = PICTURE[..., 0]
    for given in (grey, grey[None], grey[..., None], grey[:3]):
        (ref,) = gather_images(given).images
        assert (np.asarray(ref.open())[..., 1] == given.squeeze()).all()
    paths = sorted(map(str, photos.iterdir()))
    assert [ref.name for ref in gather_images(np.array(paths)).images] == paths


@pytest.mark.parametrize(
    ("given", "message"),
    [
        (np.zeros((3, 20, 3)), r"shape \(3, 20, 3\)"),
        (np.zeros((8, 20, 20)), "1, 3 or 4 channels"),
        (np.zeros((0, 20, 20, 3)), "no picture"),
        (np.zeros(512), "no picture"),
        (torch.stack([TENSOR / 255, TENSOR / 64 - 2]), "Picture 1 of the array .* Undo any normalisation"),
        (io.StringIO("a.png"), "'rb'"),
        (pd.DataFrame({"path": ["a.png"]}), "DataFrame is not an image"),
        ([PICTURE, None], "NoneType is not an image"),
        (7, "int is not an image"),
        ([], "No image"),
    ],
    ids=lambda value: type(value).__name__,
)
def test_what_is_no_clear_picture_is_refused(given, message):
    with pytest.raises(UnskewError, match=message):
        gather_images(given)


def test_every_form_of_an_image_gets_one_answer(predictor, photos):
    pixels = np.asarray(tiny.noise_image(0))
    with (photos / "0.png").open("rb") as file:
        answers = predictor([photos / "0.png", file, pixels, torch.tensor(pixels).permute(2, 0, 1) / 255])
    assert answers["confidence"].tolist() == pytest.approx([answers["confidence"][0]] * 4, abs=1e-6)


def test_every_file_that_is_skipped_is_named(command, fix, model, photos):
    skipped = [*(f"{number}.txt" for number in range(12)), ".hidden.png"]
    for name in skipped:
        (photos / name).touch()
    shutil.copytree(photos, photos / "@eaDir")
    for _ in range(2):
        status, printed = command("predict", fix, photos, "--model", model, "-o", photos / "labels.csv")
        assert status == 0 and all(str(photos / name) in printed for name in [*skipped, "@eaDir"])
        assert printed.count("labels.csv") == 1 and len(pd.read_csv(photos / "labels.csv")) == 3


@pytest.mark.parametrize("decision", ["worse", "better", None])
def test_a_worse_fix_is_announced(decision, command, fix, model, photos, tmp_path, capsys, monkeypatch):
    stored = unskew.load(fix).model
    changed = replace(stored, manifest=stored.manifest.model_copy(update={"decision": decision}))
    (fix / "model.json").write_bytes(changed.files()["model.json"])
    with monkeypatch.context() as patch:  # as in a program that has not set logging up
        for logger in (logging.getLogger(), logging.getLogger("unskew")):
            patch.setattr(logger, "handlers", [])
        unskew.predict(fix, photos, model=model)
    assert ("tested worse" in capsys.readouterr().err) == (decision == "worse")
    status, printed = command("predict", fix, photos, "--model", model, "-o", tmp_path / "labels.csv")
    assert status == 0 and ("tested worse" in printed) == (decision == "worse")


def test_only_untouched_predictions_are_replaced(predictor, photos, tmp_path, monkeypatch):
    output = tmp_path / "labels.csv"
    predictor(photos / "0.png", output=output)
    predictor(photos, output=output)
    assert len(pd.read_csv(output)) == 3
    output.write_bytes(edited := output.read_bytes().replace(b"0.png", b"9.png"))
    with monkeypatch.context() as patch, pytest.raises(UnskewError, match="has changed since"):
        patch.delattr("unskew.predictor.read_images")  # so the refusal comes before any work
        predictor(photos, output=output)
    assert output.read_bytes() == edited
    predictor(photos, output=output, overwrite=True)
    assert output.read_bytes() != edited


def test_predictions_with_no_record_are_replaced_only_by_the_same_bytes(predictor, photos, tmp_path):
    predictor(photos, output=tmp_path / "first.csv")
    predictor(photos, output=shutil.copy(tmp_path / "first.csv", tmp_path / "same.csv"))
    with pytest.raises(UnskewError, match="already exists"):
        predictor(photos / "0.png", output=shutil.copy(tmp_path / "first.csv", tmp_path / "other.csv"))
    assert (tmp_path / "other.csv").read_bytes() == (tmp_path / "first.csv").read_bytes()


@pytest.mark.parametrize("link", [None, os.symlink, os.link])
def test_an_input_is_never_replaced(link, predictor, fix, model, photos, tmp_path):
    for number, file in enumerate([photos / "1.png", fix / "weights.safetensors", *model.iterdir()]):
        before, output = file.read_bytes(), tmp_path / f"{number}.csv" if link else file
        if link:
            link(file, output)
        with pytest.raises(UnskewError, match="is an input"):
            predictor(photos, output=output, overwrite=True)
        assert file.read_bytes() == before


@pytest.mark.parametrize("kind", ["classify", "search", "detect"])
def test_home_and_names_that_are_not_utf8(kind, model, detector, photos, tmp_path, monkeypatch):
    monkeypatch.setenv("HOME", str(tmp_path))
    shutil.copytree(STORED / f"{kind}-fix", tmp_path / "fix")
    (tmp_path / "base").symlink_to(detector("owlvit") if kind == "detect" else model)
    odd = (photos / "0.png").rename(photos / os.fsdecode(b"caf\xe9.png"))
    asked = {"search": {"query": "a boat"}, "detect": {"threshold": 0}}.get(kind, {})
    found = unskew.predict("~/fix", "~/photos", model="~/base", output="~/out", **asked)
    assert str(odd) in set(found["path"])
    text = (tmp_path / "out").read_text(encoding="utf-8")
    written = pd.DataFrame(json.loads(text)) if kind == "detect" else pd.read_csv(io.StringIO(text))
    assert rf"{photos}/caf\xe9.png" in set(written["path"])
