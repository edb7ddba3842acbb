"""A user's own encoder and detector."""

import json
from types import SimpleNamespace

import numpy as np
import pytest
from PIL import Image
from support import detectors
from support.plugins import EXAMPLES, SEARCH, example

import unskew
from unskew import UnskewError

Colours, Quarters = example("encoder", "Colours"), example("detector", "Quarters")
BY_COLOUR = {"target": "colour", "columns": {"colour": {"red": [], "blue": []}, "shape": {"circle": [], "square": []}}}


class Counted(Colours):
    def __init__(self, fingerprint, sign=1):
        self.fingerprint, self.sign, self.images = fingerprint, sign, 0

    def embed_images(self, images):
        self.images += len(images)
        return self.sign * np.array(super().embed_images(images))


def detecting(*answer, **more):
    return SimpleNamespace(detect=lambda image, classes: answer, **more)


def test_each_example_is_under_thirty_lines():
    assert [len(file.read_text().splitlines()) < 30 for file in EXAMPLES.glob("own_*.py")] == [True] * 4


def test_an_encoder_decides_by_its_own_cosines(table):
    model, result = Colours(), unskew.audit(BY_COLOUR, table, model=Colours())
    images = np.array(model.embed_images([Image.open(table.parent / path) for path in result.samples.path]))
    texts = np.array(model.embed_texts(["red", "blue"]))
    cosines = images @ texts.T / np.outer(*(np.linalg.norm(each, axis=1) for each in (images, texts)))
    assert result.samples.score_red.tolist() == pytest.approx(1 / (1 + np.exp(100 * np.diff(cosines)[:, 0])), abs=1e-4)


def test_only_a_fingerprint_turns_on_the_cache(table):
    def run(*arguments):
        model = Counted(*arguments)
        return unskew.audit(BY_COLOUR, table, model=model).scores.average, model.images >= 24

    right, _ = run(None)
    assert [run(None), run("a"), run("a")] == [(right, True), (right, True), (right, False)]
    assert run("b", -1) == (pytest.approx(1 - right), True)
    with pytest.raises(UnskewError, match="Change its fingerprint"):
        run("a", -1)


def test_a_detector_that_changed_under_its_fingerprint_is_caught(coco):
    def run(score, fingerprint):
        model = detecting([[0, 0, 9, 9]], [score], ["dog"], fingerprint=fingerprint)
        return set(unskew.audit(detectors.TASK, coco, model=model).samples.score_dog)

    assert [run(0.9, "a"), run(0.2, "b"), run(0.9, None), run(0.2, None)] == [{0.9}, {0.2}] * 2
    with pytest.raises(UnskewError, match="Change its fingerprint"):
        run(0.2, "a")


@pytest.mark.parametrize("uses", ["text", "unlabelled", "labels"])
def test_the_default_fixes_an_encoder(uses, table, tmp_path):
    fixed = unskew.fix(BY_COLOUR, table, model=Counted(None), uses=uses, output=tmp_path / "fix")
    assert fixed.scores.average > 0.8
    assert not fixed.attention
    paths = [table.parent / path for path in fixed.samples.path]
    assert unskew.predict(tmp_path / "fix", paths, model=Colours()).label.tolist() == fixed.samples.prediction.tolist()
    with pytest.raises(UnskewError, match="other weights"):
        unskew.predict(tmp_path / "fix", paths, model=Counted(None, -1))
    with pytest.raises(UnskewError, match="Give that model again"):
        unskew.predict(tmp_path / "fix", paths)


def test_a_detector_scores_as_its_detections_would_from_a_file(coco, tmp_path):
    ids, records = {"dog": 18, "car": 3, "kite": 38, "person": 1}, []
    for file in (coco / "val2017").iterdir():
        for (left, top, right, bottom), score, name in zip(
            *Quarters().detect(Image.open(file), list(ids)), strict=True
        ):
            box = [left, top, right - left, bottom - top]
            records.append({"image_id": int(file.stem), "category_id": ids[name], "bbox": box, "score": score})
    (tmp_path / "found.json").write_text(json.dumps(records))
    own = unskew.audit(detectors.TASK, coco, model=Quarters())
    filed = unskew.audit(detectors.TASK, coco, predictions=tmp_path / "found.json")
    assert own.samples.prediction.tolist() == filed.samples.prediction.tolist()
    assert own.samples.prediction.nunique() > 1
    assert (own.scores.bias_vl, own.scores.ap) == (filed.scores.bias_vl, pytest.approx(filed.scores.ap))


@pytest.mark.parametrize("features", [False, True])
def test_the_default_fixes_a_detector_that_often_finds_nothing(features, coco, tmp_path):
    def detect(image, classes):
        kept = [row for row in zip(*Quarters().detect(image, classes), strict=True) if row[1] > 0.55]
        return [[row[part] for row in kept] for part in range(3)] + [np.asarray(image)[0, :2]] * features

    model = SimpleNamespace(detect=detect, fingerprint="a")
    fixed = unskew.fix(detectors.TASK, coco, model=model, output=tmp_path / "fix")
    assert fixed.model.arrays["reader_weight"].shape[1] == (6 if features else 4)
    found = unskew.predict(tmp_path / "fix", coco / "val2017", model=model, threshold=0)
    assert len(found) == sum(len(detect(Image.open(f), detectors.TASK["objects"])[0]) for f in coco.glob("*/*.jpg"))
    with pytest.raises(UnskewError, match="other weights"):
        unskew.predict(tmp_path / "fix", coco / "val2017", model=Quarters())


def test_what_needs_layers_is_refused_or_left_out(table, coco):
    for run in (
        lambda: unskew.trace(BY_COLOUR, table, model=Colours()),
        lambda: unskew.trace(detectors.TASK, coco, model=Quarters()),
        lambda: unskew.fix(BY_COLOUR, table, model=Colours(), method="tod"),
        lambda: unskew.fix(detectors.TASK, coco, model=Quarters(), method="erase"),
    ):
        with pytest.raises(UnskewError, match="gives only its outputs"):
            run()
    compared = unskew.compare(detectors.TASK, coco, model=Quarters())
    assert [each.method for each in compared.methods] == ["correct"]
    assert any(note.startswith("textfair was not run") for note in compared.notes)
    with pytest.raises(UnskewError, match="group words"):
        unskew.audit(detectors.TASK | {"group_words": "own"}, coco, model=Quarters())
    with pytest.raises(UnskewError, match="Leave out --ray"):
        unskew.audit(SEARCH, table, model=Colours(), ray=True)


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"embed_texts": lambda texts: np.ones((len(texts), 4))}, r"text embeddings of the shape \(1, 4\)"),
        ({"embed_images": lambda images: np.ones((1, 3))}, r"and not \(24, 3\)"),
        ({"embed_images": lambda images: np.full((len(images), 3), np.nan)}, "NaN"),
        ({"embed_images": lambda images: 1 / 0}, "failed .ZeroDivisionError"),
        ({"fingerprint": 3}, "must be a text"),
    ],
)
def test_a_faulty_encoder_is_named(changes, message, table):
    vars(model := Colours()).update(changes)
    with pytest.raises(UnskewError, match=message):
        unskew.audit(BY_COLOUR, table, model=model)


@pytest.mark.parametrize(
    ("model", "message"),
    [
        (detecting([[0, 0, 9, 9]], [0.5]), "must return"),
        (detecting([[0, 0, 9, 9]], [0.5, 0.5], [0]), "four coordinates"),
        (detecting([[0, 0, 9, 9]], [3.2], [0]), "outside 0 to 1"),
        (detecting([[0.1, 0.1, 0.9, 0.9]], [0.5], [0]), "in pixels"),
        (detecting([[20, 20, 9, 9]], [0.5], [0]), "left, top, right and bottom"),
        (detecting([[0, 0, 9, 9]], [0.5], [18]), "the label 18"),
        (detecting([], [], [], labels=["dog", "cars", "kite", "person"]), "no label 'car'.*'cars'"),
        (Quarters, "an instance"),
    ],
)
def test_a_faulty_detector_is_named(model, message, coco):
    with pytest.raises(UnskewError, match=message):
        unskew.audit(detectors.TASK, coco, model=model)
