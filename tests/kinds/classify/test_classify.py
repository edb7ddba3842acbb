import json
import re
import shutil
from pathlib import Path

import numpy as np
import open_clip
import pandas as pd
import pytest
import torch
from PIL import Image
from support import tiny

import unskew
from unskew import UnskewError
from unskew.kinds.classify.methods import METHODS


def test_audit_scores_are_open_clips(model, table, task):
    result = unskew.audit(task, table, model=model)
    clip, _, preprocess = open_clip.create_model_and_transforms(f"local-dir:{model}")
    rows = pd.read_csv(table).query("split == 'test'")
    pixels = torch.stack([preprocess(Image.open(table.parent / path)) for path in rows.path])
    prompts = open_clip.get_tokenizer(f"local-dir:{model}")(["a drawing of a circle.", "a drawing of a square."])
    with torch.no_grad():
        expected = clip.eval().get_logits(pixels, prompts)[0].softmax(dim=1).numpy()
    np.testing.assert_allclose(result.samples[["score_circle", "score_square"]], expected, atol=1e-4)
    right = np.array(["circle", "square"])[expected.argmax(axis=1)] == rows["shape"]
    assert result.scores.worst_group == pytest.approx(right.groupby([rows["shape"], rows.colour]).mean().min())
    assert "small group of 6 images" in result.verdict


def test_a_frame_of_pil_images_and_a_loaded_model_give_the_same(model, table, task):
    frame = pd.read_csv(table)
    frame = frame.assign(image=[Image.open(table.parent / path) for path in frame.pop("path")])
    live = open_clip.create_model(f"local-dir:{model}")
    in_memory, on_disk = unskew.fix(task, frame, model=live), unskew.fix(task, table, model=model, precision="float32")
    assert in_memory.baseline.model_dump(exclude={"fairness"}) == on_disk.baseline.model_dump(exclude={"fairness"})
    assert (
        unskew.predict(in_memory, frame.image[frame.split == "test"]).label.tolist()
        == in_memory.samples.prediction.tolist()
    )


@pytest.mark.parametrize(
    ("method", "level"),
    [(name, level) for name, method in METHODS.builtin.items() for level in ("text", "unlabelled", "labels")
     if level in (method.needs, *method.also_uses)],
)  # fmt: skip
def test_what_a_level_hides_never_affects_the_fit(model, table, task, tmp_path, monkeypatch, method, level):
    def fit(cache):
        monkeypatch.setenv("UNSKEW_CACHE", str(tmp_path / cache))
        return unskew.fix(task, table, model=model, method=method, uses=level, limit=14 if level == "labels" else None)

    monkeypatch.setattr("unskew.kinds.classify.methods.adapter_training._STEPS", 30)
    monkeypatch.setattr("unskew.kinds.classify.methods.fairerclip._FEATURES", 100)
    monkeypatch.setattr("unskew.kinds.classify.methods.mixture._IMAGES_PER_DIRECTION", 1)
    first, frame = fit("first"), pd.read_csv(table)
    hidden = {"text": ["train", "validation", "test"], "unlabelled": ["train", "test"], "labels": ["test"]}[level]
    for index, path in enumerate(frame.path[frame.split.isin(hidden)]):
        tiny.noise_image(1000 + index).save(table.parent / path)
    relabelled = frame.split == "test" if level == "labels" else frame.index >= 0
    for column, values in (("shape", ["circle", "square"]), ("colour", ["red", "blue"])):
        frame.loc[relabelled, column] = np.random.default_rng(len(column)).choice(values, relabelled.sum())
    frame.iloc[:-3].to_csv(table, index=False)
    second = fit("second")
    assert second.model_files() == first.model_files()
    assert second.fit == first.fit
    assert second.provenance.data_fingerprint != first.provenance.data_fingerprint
    assert second.provenance.level == level


def test_validation_labels_choose_tods_epoch(model, table, task):
    result = unskew.fix(task, table, model=model, method="tod")
    accuracy = result.fit.curves[-1].values
    assert (result.provenance.level, result.fit.images_seen) == ("labels", {"validation": 16})
    assert accuracy[result.fit.chosen_epoch] == max(accuracy)
    again = unskew.audit(task, table, model=result, split="validation")
    assert again.scores.worst_group == max(accuracy)
    assert "was fitted on 16 of these images" in again.verdict


def test_a_saved_fix_predicts_audits_and_reopens_alike(model, table, task, tmp_path):
    result = unskew.fix(task, table, model=model, output=tmp_path / "fix")
    stored = json.loads((tmp_path / "fix" / "result.json").read_text())
    assert stored["format"] == 1
    assert {"worst_group", "average", "gap"} <= stored["scores"].keys() & stored["baseline"].keys()
    assert unskew.load(tmp_path / "fix").model_dump() == result.model_dump()
    assert result.baseline == unskew.audit(task, table, model=model).scores
    assert result.scores == unskew.audit(task, table, model=tmp_path / "fix").scores
    unskew.predict(tmp_path / "fix", table.parent / "images", output=tmp_path / "labels.csv")
    for predictions in ("labels.csv", "fix/samples.csv"):
        again = unskew.audit(task, table, predictions=tmp_path / predictions).scores
        assert again.model_dump(exclude={"fairness"}) == result.scores.model_dump(exclude={"fairness"})
        for figure in ("equalised_odds", "auc", "calibration_error"):  # the files have six digits
            assert again.for_check(figure, [])[0] == pytest.approx(result.scores.for_check(figure, [])[0], abs=1e-5)


def test_a_fix_follows_the_tasks_order_of_classes(model, table, task):
    result, loaded = unskew.fix(task, model=model), unskew.load_task(task)
    flipped = loaded.model_copy(update={"columns": loaded.columns | {"shape": {"square": [], "circle": []}}})
    same, other = (unskew.audit(each, table, model=result).samples for each in (task, flipped))
    np.testing.assert_allclose(same.score_circle, other.score_circle, atol=1e-6)


def test_the_documented_five_lines_give_predicts_labels(model, table, task, tmp_path, monkeypatch):
    result = unskew.fix(task, model=model, output=tmp_path / "out" / "fix")
    assert result.scores is None
    assert "no image has tested it" in (tmp_path / "out" / "fix" / "report.html").read_text()
    manual = (Path(__file__).parents[3] / "docs" / "classifiers.md").read_text()
    code = next(block for block in re.findall(r"```python\n(.*?)```", manual, re.DOTALL) if "open_clip." in block)
    monkeypatch.chdir(tmp_path)
    for row in unskew.predict(result, table.parent / "images").head(4).itertuples():
        names = {}
        exec(
            code.replace("hf-hub:timm/resnet50_clip.openai", f"local-dir:{model}").replace("bird.jpg", row.path), names
        )
        assert names["label"] == row.label
        best = [names["scores"][names["head"]["row_class"] == label].max().item() for label in (0, 1)]
        assert 1 / (1 + np.exp(min(best) - max(best))) == pytest.approx(row.confidence, abs=1e-4)


def test_a_fix_refuses_other_weights_and_accepts_the_same_ones_moved(table, task, tmp_path):
    base = tiny.save_open_clip(tmp_path / "base")
    unskew.fix(task, model=base, output=tmp_path / "fix")
    expected = unskew.predict(tmp_path / "fix", table.parent / "images").label.tolist()
    live = open_clip.create_model(f"local-dir:{base}")
    tiny.save_open_clip(base, seed=1)
    with pytest.raises(UnskewError, match="other weights"):
        unskew.predict(tmp_path / "fix", table.parent / "images")
    assert unskew.predict(tmp_path / "fix", table.parent / "images", model=live).label.tolist() == expected


def test_predictions_need_no_images_and_must_cover_them(table, task):
    shutil.rmtree(table.parent / "images")
    frame = pd.read_csv(table)
    predictions = pd.DataFrame({"path": "/elsewhere/" + frame.path, "label": "Circle"}).sample(frac=1, random_state=0)
    scores = unskew.audit(task, table, predictions=predictions).scores
    assert (scores.average, scores.worst_group) == (0.5, 0)
    with pytest.raises(UnskewError, match=r"no prediction for images/47\.png"):
        unskew.audit(task, table, predictions=predictions.drop(47))
    with pytest.raises(UnskewError, match="contradicts"):
        unskew.audit(task, table, predictions=pd.concat([predictions, predictions.assign(label="square")]))


def test_a_shared_file_name_matches_no_prediction(task):
    data = pd.DataFrame({"path": ["a/1.png", "b/1.png"], "shape": ["circle", "square"], "colour": "red"})
    with pytest.raises(UnskewError, match="no prediction"):
        unskew.audit(task, data, predictions=pd.DataFrame({"path": ["1.png"], "label": ["circle"]}))


def test_compare_groups_every_method_by_what_it_sees(model, table, task, tmp_path):
    names = ["orth-cali", "dfr-up", "tod", "anchored"]
    result = unskew.compare(task, table, model=model, method=names, output=tmp_path / "out")
    found = [(entry.method, entry.level) for entry in result.methods]
    assert found == [
        ("zero-shot", None), ("orth-cali", "text"), ("tod", "text"), ("anchored", "text"), ("anchored", "unlabelled"),
        ("dfr-up", "labels"), ("tod", "labels"), ("anchored", "labels"),
    ]  # fmt: skip
    tod, default = result.methods[-2:]
    assert default.scores == unskew.fix(task, table, model=model).scores
    assert default.against_tod.value == pytest.approx(default.scores.worst_group - tod.scores.worst_group)
    assert unskew.load(tmp_path / "out").methods == result.methods


def test_two_models_are_compared_as_pairs(model, table, task):
    fixed = unskew.fix(task, table, model=model)
    assert unskew.compare(task, table, model=model, against=fixed).methods[1].change == fixed.change


@pytest.mark.parametrize("kind", ["vit", "resnet"])
def test_grad_cam_equals_hooks_on_open_clip(table, task, tmp_path, kind):
    model = tiny.save_open_clip(tmp_path / "model", kind)
    result = unskew.fix(task, table, model=model, method="tod", uses="text", output=tmp_path / "out")
    name, examples = next(iter(result.attention.items()))
    shape, colour = (example.caption.partition(",")[0] for example in examples[::2])
    clip, preprocess = open_clip.create_model_from_pretrained(f"local-dir:{model}")
    kept, last = {}, clip.visual.attnpool if kind == "resnet" else clip.visual.transformer.resblocks[-1]
    last.register_forward_pre_hook(lambda _, inputs: kept.update(image=inputs[0]))
    clip.ln_final.register_forward_hook(lambda _, __, output: kept.update(text=output))
    tokens = open_clip.get_tokenizer(f"local-dir:{model}")([f"a drawing of a {shape}, {colour}."])
    clip.eval().encode_text(tokens)
    image = clip.encode_image(preprocess(Image.open(table.parent / name))[None], normalize=True)[0]
    for example, position in zip(examples[::2], (5, 7), strict=True):
        (slopes,) = torch.autograd.grad(
            image @ (kept["text"][0, position] @ clip.text_projection), kept["image"], retain_graph=True
        )
        values, slopes = (x[0].flatten(1).T if kind == "resnet" else x[0, 1:] for x in (kept["image"].detach(), slopes))
        expected = (values @ slopes.mean(dim=0)).relu()
        np.testing.assert_allclose(example.heat.ravel(), expected / expected.max().clamp(1e-30), atol=1e-3)
    assert "<rect" in (tmp_path / "out" / "report.html").read_text()
