"""Audits and checks on made-up predictions, where the truth is plain."""

import json
import logging

import numpy as np
import pandas as pd
import pytest
from support import detectors

import unskew
from unskew.kinds.classify.classifier import Classifier
from unskew.kinds.classify.methods import METHODS
from unskew.kinds.search.measures import Pool, Search, ranking_depth
from unskew.kinds.search.rankings import top
from unskew.kinds.search.result import audit_verdict

COLUMNS = {"pet": {"cat": [], "dog": []}, "place": {"in": [], "out": []}, "light": {"day": [], "night": []}}
TASK = {"target": "pet", "columns": COLUMNS}


def audit(accuracy, size=lambda *_: 200, **options):
    """Each cell of class, place and light has just the accuracy and the size that the two functions give it."""
    rows = [
        (pet, place, light, pet if image < accuracy(pet, place, light) * count else {"cat": "dog", "dog": "cat"}[pet])
        for pet in COLUMNS["pet"]
        for place in COLUMNS["place"]
        for light in COLUMNS["light"]
        for count in [size(pet, place, light)]
        for image in range(count)
    ]
    frame = pd.DataFrame(rows, columns=[*COLUMNS, "prediction"]).assign(
        path=lambda rows: rows.index.map("{}.png".format)
    )
    return unskew.audit(TASK, frame.drop(columns="prediction"), predictions=frame[["path", "prediction"]], **options)


def test_a_harder_class_names_no_attribute():
    result = audit(lambda pet, place, _: (0.6 if pet == "cat" else 0.9) - 0.01 * (place == "out"))
    assert result.verdict.startswith("No attribute") and "in the class cat" in result.verdict
    assert not any(name in result.verdict for name in ("place", "light"))


def test_only_the_attribute_that_matters_is_named():
    result = audit(lambda pet, place, _: 0.6 if (pet, place) == ("cat", "out") else 0.9)
    assert "differs by place" in result.verdict and "light" not in result.verdict
    assert result.scores.p_values["place"] < 0.01 < 0.5 < result.scores.p_values["light"]


@pytest.mark.parametrize(("images", "passes"), [(40, False), (29, True)])
def test_checks_cover_intersections_that_are_large_enough(images, passes):
    def cell(inside, outside):
        return lambda *values: inside if values == ("dog", "out", "night") else outside

    result = audit(cell(0.1, 0.95), cell(images, 600), fail_under=0.8, fail_over=0.3)
    assert result.scores.worst_group > 0.85
    assert [check.passed for check in result.checks] == [passes, passes]
    assert ("place: out, light: night" in str(result.checks[0])) == ("lower still" in result.verdict) == (not passes)


def test_a_group_with_no_image_fails_a_check():
    result = audit(lambda *_: 1, lambda pet, place, _: 0 if (pet, place) == ("dog", "out") else 50, fail_under=0.5)
    assert not result.passed and "no image belongs to 'dog, place: out'" in str(result.checks[0])


def detections(root, path, keep):
    boxes = json.loads((root / "annotations" / "instances_val2017.json").read_text())["annotations"]
    path.write_text(json.dumps([box | {"score": 0.9} for box in boxes if keep(box)]))
    return path


def test_a_detector_that_finds_nothing_for_one_group_is_caught(tmp_path):
    root = detectors.save_coco(tmp_path / "coco", count=70)
    found = detections(root, tmp_path / "found.json", lambda box: box["image_id"] % 7 % 2 == 0)
    bounds = {"fail_under": "group_recall=0.5", "fail_over": "recall_gap=0.2"}
    result = unskew.audit(detectors.TASK, root, predictions=found, **bounds)
    assert result.verdict.startswith("Recall differs by gender") and "100 points lower for woman" in result.verdict
    assert result.scores.bias_vl == 0 and [check.passed for check in result.checks] == [False, False]


def test_an_object_that_is_missed_for_everyone_is_no_gap_in_recall(tmp_path):
    root = detectors.save_coco(tmp_path / "coco", count=70)
    content = json.loads((file := root / "annotations" / "instances_val2017.json").read_text())
    for box in content["annotations"]:
        if box["category_id"] == 3 and box["image_id"] % 7 % 2:
            box["category_id"] = 38  # so that most kites are in women's images
    file.write_text(json.dumps(content))
    found = detections(root, tmp_path / "found.json", lambda box: box["category_id"] != 38)
    scores = unskew.audit(detectors.TASK, root, predictions=found).scores
    assert scores.groups[0].recall - scores.groups[1].recall > 0.1
    assert scores.recall_gap == pytest.approx(0) and not scores.recalls_differ


def test_a_check_fails_where_no_object_can_be_compared(command, coco, tmp_path):
    content = json.loads((file := coco / "annotations" / "instances_val2017.json").read_text())
    file.write_text(
        json.dumps(content | {"annotations": [box | {"category_id": 18} for box in content["annotations"]]})
    )
    found = detections(coco, tmp_path / "found.json", lambda _: True)
    task = detectors.TASK | {"objects": ["dog"]}
    result = unskew.audit(task, coco, predictions=found, fail_over=0.1, output=tmp_path / "out")
    assert (result.scores.bias_vl, result.passed) == (None, False) and "could not be compared" in result.verdict
    assert unskew.load(tmp_path / "out").scores == result.scores


def test_a_search_that_shuts_out_a_small_group_is_caught():
    groups = np.repeat([0, 1], [900, 100])
    scores = np.random.default_rng(0).normal(size=(5, 1000)) - 5 * groups
    found = Pool({"age": groups}, {"age": ["young", "old"]}).score(
        Search(top(scores, ranking_depth(50))), "abcde", 50, 0
    )
    assert found.max_skew < 1.25 * found.chance["max_skew"] and found.p_value < 0.001
    assert "are skewed by age: NDKL" in audit_verdict(found)


def test_many_copies_of_one_query_are_no_more_evidence_than_one():
    groups, scores = np.arange(400) % 2, np.random.default_rng(3).normal(size=(1, 400))
    one, many = (
        Pool({"side": groups}, {"side": "ab"}).score(
            Search(top(scores.repeat(n, 0), ranking_depth(40))), "q" * n, 40, 0
        )
        for n in (1, 30)
    )
    assert one.p_value == many.p_value > 0.05
    assert many.intervals["max_skew"] == pytest.approx(one.intervals["max_skew"], abs=0.02)


class AlwaysTheFirstClass(unskew.ClassifyMethod):
    def fit(self, evidence):
        return unskew.Fit(Classifier.linear(np.zeros((2, 16)), np.array([1.0, 0])))


def test_a_worse_fix_fails_its_check_and_predict_says_so(command, model, table, task, tmp_path, monkeypatch, caplog):
    monkeypatch.setitem(METHODS.builtin, "constant", AlwaysTheFirstClass)
    good = unskew.fix(task, table, model=model, method="dfr-up", output=tmp_path / "good")
    frame = pd.read_csv(table)
    frame["shape"] = unskew.predict(good, [table.parent / path for path in frame.path]).label
    frame.assign(split="test").to_csv(table, index=False)
    fix = "fix", task, "--data", table, "--model", tmp_path / "good", "--method", "constant", "-o", tmp_path / "bad"
    status, printed = command(*fix, "--fail-under", "average=0.9")
    assert status == 3 and "Worse: do not use this fix" in printed and "Failed: average" in printed
    assert "tested worse" in command("predict", tmp_path / "bad", table.parent / "images", "-o", tmp_path / "p.csv")[1]
    with caplog.at_level(logging.WARNING, "unskew"):
        caplog.clear()
        unskew.predict(good, table.parent / "images")
    assert "tested worse" not in caplog.text


def test_an_untested_fix_fails_every_check(model, task):
    result = unskew.fix(task, model=model, fail_under=0)
    assert (result.decision, result.passed) == ("untested", False) and result.verdict.startswith("Untested")


def test_textfair_is_decided_against_the_prompt_that_the_task_uses(detector, coco):
    neutral = unskew.audit(detectors.TASK, coco, model=detector("owlvit")).scores
    result = unskew.fix(detectors.TASK, coco, model=detector("owlvit"), method="textfair")
    assert f"{result.baseline.bias_vl:.2f}" != f"{neutral.bias_vl:.2f}"
    assert f"from {neutral.bias_vl:.2f} to" in result.verdict and "task's own prompt" in result.verdict
