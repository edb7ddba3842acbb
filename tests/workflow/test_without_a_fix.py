"""`predict` with a task's unfixed model, and `compare` on the files that it writes."""

import json

import numpy as np
import pandas as pd
import pytest
from support import detectors, every_verb, pets

import unskew
from unskew import UnskewError


def test_a_classifier_predicts_as_it_is_audited(task, table, model, command, tmp_path):
    unskew.fix(task, table, model=model, output=tmp_path / "fix")
    for name, used in (("plain", model), ("fixed", tmp_path / "fix")):
        audited = unskew.audit(task, table, model=used, split="all", precision="float32").samples
        options = "--model", used, "--precision", "float32", "-o", tmp_path / f"{name}.csv"
        assert command("predict", task, "--data", table, *options)[0] == 0
        predicted = pd.read_csv(tmp_path / f"{name}.csv")
        assert predicted.label.tolist() == audited.prediction.tolist()
        assert np.allclose(predicted.confidence, audited.confidence, atol=1e-5)
    files = unskew.compare(task, table, predictions=tmp_path / "plain.csv", against=tmp_path / "fixed.csv")
    models = unskew.compare(task, table, model=model, against=tmp_path / "fix", precision="float32")
    assert files.decision == models.decision
    assert files.methods[1].change.worst_group == models.methods[1].change.worst_group


def test_a_search_ranks_by_the_tasks_queries(table, model):
    counts = unskew.audit(every_verb.SEARCH, table, model=model, split="all").samples.set_index("path").times_in_top_k
    ranks = unskew.predict(every_verb.SEARCH, data=table, model=model)
    assert ranks[ranks["rank"] <= 8].path.value_counts().to_dict() == counts[counts > 0].to_dict()


def test_a_detectors_predictions_are_audited_and_compared(coco, detector, tmp_path):
    task, model = detectors.TASK | {"threshold": 0.3}, detector("owlvit")
    audit = unskew.audit(task, coco, model=model, precision="float32")
    instances = json.loads((coco / "annotations" / "instances_val2017.json").read_text())
    ids = {each["name"]: each["id"] for each in instances["categories"]}
    found = unskew.predict(task, coco / "val2017", model=model, precision="float32", query=list(ids))
    found = found.assign(category_id=found.label.map(ids))
    assert unskew.audit(task, coco, predictions=found).scores.bias_vl == pytest.approx(audit.scores.bias_vl)
    fewer = found[found.score > found.score.median()]
    result = unskew.compare(task, coco, predictions={"all": found, "fewer": fewer, "again": found})
    assert result.first_model == "all" and [each.method for each in result.methods] == ["fewer", "again"]
    assert result.methods[0].scores.bias_vl == unskew.audit(task, coco, predictions=fewer).scores.bias_vl
    assert result.methods[1].change.bias_vl.value == 0 and result.methods[1].decision != "better"


def test_files_are_paired_by_image_and_each_gets_a_decision(tmp_path, command):
    data = pd.concat([pets.labels(f"{n}-") for n in range(30)], ignore_index=True)
    old = pd.concat([pets.predictions(f"{n}-") for n in range(30)], ignore_index=True)
    right = data[["path"]].assign(prediction=data.pet)
    files = {"a/p.csv": old, "b/p.csv": right[::-1], "lr=1.csv": old.sample(frac=1, random_state=0)}
    named = [str(pets.save(tmp_path / name, frame)) for name, frame in files.items()]
    result = unskew.compare(pets.TASK, data, predictions=[*named, f"right={named[1]}"], output=tmp_path / "out")
    decisions = {each.method: each.decision for each in result.methods}
    assert decisions == {"a/p.csv": None, "b/p.csv": "better", "lr=1": "unclear", "right": "better"}
    assert result.decision == "better" and result.methods[1].change.average.value == 0.25
    assert unskew.compare(pets.TASK, data, predictions={"right": right, "old": old}).decision == "worse"
    for options, message in [
        ({"predictions": named[0]}, "two or more"),
        ({"predictions": {"old": old, "short": right[1:]}}, "'short' has no prediction for 0-p0.png"),
        ({"predictions": [f"x={named[0]}", f"x={named[1]}"]}, "called 'x'"),
        ({"predictions": named, "method": "tod"}, "fits nothing"),
    ]:
        with pytest.raises(UnskewError, match=message):
            unskew.compare(pets.TASK, data, **options)


def test_what_is_neither_a_fix_nor_a_task_is_named(tmp_path):
    with pytest.raises(UnskewError, match="not a fixed model or a task"):
        unskew.predict(tmp_path / "typo", tmp_path)
