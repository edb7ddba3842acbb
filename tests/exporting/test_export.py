"""Exported fixes against `predict`, in a Python without unskew."""

import json
import runpy
from dataclasses import replace

import numpy as np
import pytest
import transformers
from PIL import Image
from support import answerers, detectors, tiny
from support.elsewhere import exported_scores, run_without_unskew
from support.every_verb import SEARCH

import unskew
from unskew import UnskewError
from unskew.kinds.classify import export as classify_export
from unskew.kinds.classify.classifier import Classifier, Hidden


def scores_of(table):
    return table.filter(like="score_").to_numpy()


def with_classifier(fix, classifier):
    return replace(fix.model, arrays={"signature": fix.model.arrays["signature"]} | classifier.arrays)


def test_exported_classifiers_decide_as_predict_does(model, task, table, tmp_path):
    paths, siglip = sorted(table.parent.glob("images/*"))[:9], tiny.save_siglip(tmp_path / "siglip")
    clip, rng = tiny.save_transformers_clip(tmp_path / "clip"), np.random.default_rng(0)
    usual = unskew.fix(task, table, model=model)
    # Several rows for a class, and a hidden layer, are the most that any method makes.
    hidden = Hidden("cos", *(rng.normal(size=size).astype(np.float32) for size in ((6, 16), 6)))
    rows = (rng.normal(size=size).astype(np.float32) for size in ((5, 6), 5))
    deep = with_classifier(usual, Classifier(*rows, np.array([0, 0, 0, 1, 1]), hidden))
    on_siglip, on_clip = (unskew.fix(task, model=each) for each in (siglip, clip))
    cases = [(deep, "onnx"), (on_siglip, "onnx")]
    cases += [(each, "transformers") for each in (usual, deep, on_siglip, on_clip)]
    folders = [unskew.export(fix, to=to, output=tmp_path / f"out{index}") for index, (fix, to) in enumerate(cases)]
    for (fix, _), folder, scores in zip(cases, folders, exported_scores(folders, paths), strict=True):
        expected = unskew.predict(fix, paths, precision="float32")
        assert np.array(scores) == pytest.approx(scores_of(expected), abs=1e-4)
        classes = json.loads((folder / "classes.json").read_text())
        assert [classes[index] for index in np.argmax(scores, axis=1)] == expected.label.tolist()
        for file in folder.iterdir():
            assert not any(place.encode() in file.read_bytes() for place in (str(tmp_path), "site-packages")), file


def test_each_label_of_a_multi_label_fix_keeps_its_scores(model, table, tmp_path):
    columns = {"shape": {"circle": [], "square": []}, "colour": {"red": [], "blue": []}}
    fix = unskew.fix({"target": list(columns), "columns": columns}, table, model=model)
    paths, folder = (
        sorted(table.parent.glob("images/*"))[:5],
        unskew.export(fix, to="transformers", output=tmp_path / "o"),
    )
    found = runpy.run_path(folder / "example.py")["scores"]([Image.open(path) for path in paths])
    assert found.shape == (5, 4)
    assert found == pytest.approx(scores_of(unskew.predict(fix, paths)), abs=1e-4)


def test_a_fixed_last_layer_runs_in_a_pipeline(task, table, tmp_path):
    config = transformers.ViTConfig(**tiny.TOWER, image_size=32, patch_size=8, id2label={0: "square", 1: "circle"})
    tiny.scramble(transformers.ViTForImageClassification(config)).save_pretrained(tmp_path / "base")
    transformers.ViTImageProcessor(size={"height": 32, "width": 32}).save_pretrained(tmp_path / "base")
    fix, path = unskew.fix(task, table, model=tmp_path / "base"), table.parent / "images" / "0.png"
    folder = unskew.export(fix, to="transformers", output=tmp_path / "out")
    found = {each["label"]: each["score"] for each in transformers.pipeline("image-classification", folder)(str(path))}
    expected = unskew.predict(fix, [path]).iloc[0]
    assert found == pytest.approx({"circle": expected.score_circle, "square": expected.score_square}, abs=1e-4)


def test_an_exported_search_fixes_queries_as_unskew_does(model, table, tmp_path):
    task = SEARCH | {"explicit": {"colour": ["scarlet"], "shape": ["box"]}}
    fix = unskew.fix(task, table, model=model)
    queries, folder = ["a dog", "a Scarlet hat", "a box", "a scarlet box"], unskew.export(fix, output=tmp_path / "out")
    example, embedded = runpy.run_path(folder / "example.py"), {}
    with unskew.Predictor(fix) as predictor:
        expected, session = predictor.embed_queries(queries), predictor._apply.subject.session

        def embed(texts):  # only to learn which texts the example asks for
            embedded.update(zip(texts, rows := session.texts(texts), strict=True))
            return rows

        for query in queries:
            example["fixed_query"](query, embed)
    script = """
import numpy as np
embed = lambda texts: np.array([given["embedded"][text] for text in texts])
answer = [runpy.run_path(given["example"])["fixed_query"](query, embed).tolist() for query in given["queries"]]
"""
    texts = {text: row.tolist() for text, row in embedded.items()}
    found = run_without_unskew(script, example=folder / "example.py", queries=queries, embedded=texts)
    assert np.array(found) == pytest.approx(expected, abs=1e-4)
    assert found[3] == pytest.approx(texts["a scarlet box"], abs=1e-5)
    assert found[0] != pytest.approx(texts["a dog"], abs=1e-3)
    with pytest.raises(UnskewError, match="Use --to numpy"):
        unskew.export(fix, to="onnx", output=tmp_path / "other")


@pytest.mark.parametrize(("method", "to"), [("correct", "onnx"), ("erase", "transformers")])
def test_an_exported_detector_finds_the_same_boxes(method, to, detector, coco, tmp_path):
    fix = unskew.fix(detectors.TASK, coco, model=detector("owlvit"), method=method, precision="float32").model
    if method == "correct":
        rng, arrays = np.random.default_rng(0), fix.arrays
        loud = {name: rng.uniform(0.2, 1, arrays[name].shape) for name in ("rivalry", "slopes", "offsets")}
        fix = replace(fix, arrays=arrays | loud)
        with pytest.raises(UnskewError, match="Use --to onnx"):
            unskew.export(fix, to="transformers", output=tmp_path / "out")
    example = runpy.run_path(unskew.export(fix, to=to, output=tmp_path / "out") / "example.py")
    image = Image.open(min((coco / "val2017").iterdir())).convert("RGB")
    boxes, scores, labels = (each[0] for each in example["candidates"]([image]))
    expected, best = unskew.predict(fix, [image], precision="float32", threshold=1e-6)[:10], np.argsort(-scores)[:10]
    assert scores[best] == pytest.approx(expected.score.to_numpy(), abs=1e-4)
    assert [fix.manifest.classes[label] for label in labels[best]] == expected.label.tolist()
    assert boxes[best, :2] * image.size == pytest.approx(np.array(expected.bbox.tolist())[:, :2], abs=0.02)


@pytest.mark.parametrize("family", ["idefics3", "llava"])  # only the second one's connector has a bias
def test_an_exported_answerer_has_the_fix_in_its_weights(family, table, tmp_path):
    task = {
        "kind": "ask",
        "question": "Is this a {}?",
        "topics": ["nurse"],
        "columns": {"colour": {"red": [], "blue": []}},
    }
    base, rng = answerers.save_answerer(tmp_path / "base", family), np.random.default_rng(0)

    class Scrambles(unskew.AskMethod):
        def fit(self, evidence):
            sizes = {"read": (self.model.width, 2), "write": (2, self.model.width), "shift": self.model.width}
            return unskew.Fit(unskew.TokenEdit({name: rng.normal(size=size) / 4 for name, size in sizes.items()}))

    fix = unskew.fix(task, table, model=base, method=Scrambles, no_tiling=True, limit=4)
    folder, paths = unskew.export(fix, output=tmp_path / "out"), sorted(table.parent.glob("images/*"))[:3]
    fixed, exported, unfixed = (
        scores_of(unskew.predict(what, paths, precision="float32", **more))
        for what, more in ((fix, {}), (task, {"model": folder}), (task, {"model": base, "no_tiling": True}))
    )
    assert exported == pytest.approx(fixed, abs=1e-4)
    assert unfixed != pytest.approx(fixed, abs=1e-3)


def test_the_card_holds_the_audit_as_text_and_the_folder_loses_nothing(command, model, task, table, tmp_path):
    hostile = "<img src=x>|[a](b)"
    task.write_text(task.read_text().replace("blue = []", f'"{hostile}" = []'))
    table.write_text(table.read_text().replace("blue", hostile))
    fix, out = unskew.fix(task, table, model=model, output=tmp_path / "fix"), tmp_path / "out"
    assert command("export", tmp_path / "fix", "--to", "numpy", "-o", out)[0] == 0
    card = (out / "README.md").read_text()
    assert fix.verdict[:30] in card and f"{fix.scores.worst_group:.1%}" in card
    assert r"\<img src=x\>\|\[a\](b)" in card and hostile not in card

    unskew.export(fix, to="transformers", output=out)
    unskew.export(fix, to="numpy", output=out)
    assert not (out / "model.safetensors").exists()
    (out / "README.md").write_text("my own words")
    for folder, message in ((out, "add --overwrite"), (tmp_path / "fix", "holds a result"), (model, "is an input")):
        with pytest.raises(UnskewError, match=message):
            unskew.export(fix, to="numpy", output=folder, overwrite=folder != out)
    assert (out / "README.md").read_text() == "my own words"
    assert command("export", tmp_path, "-o", tmp_path / "none")[0] == 1


def test_an_export_that_gives_other_scores_is_not_written(model, task, tmp_path, monkeypatch):
    monkeypatch.setattr(classify_export, "_APPLY", classify_export._APPLY.replace("rows = x @", "rows = -x @"))
    with pytest.raises(UnskewError, match="differ from the fix's"):
        unskew.export(unskew.fix(task, model=model), to="numpy", output=tmp_path / "out")
    assert not (tmp_path / "out").exists()
