import json

import numpy as np
import pytest
import torch
import transformers
from PIL import Image
from support import detectors

import unskew
from unskew import UnskewError


@pytest.mark.parametrize("family", detectors.SAVE)
def test_every_family_is_audited_saved_and_reopened(detector, coco, tmp_path, family, small_glip_inputs):
    result = unskew.audit(detectors.TASK, coco, model=detector(family), output=tmp_path / "out")
    stored = json.loads((tmp_path / "out" / "result.json").read_text())
    assert {"bias_vl", "noise_floor", "p_value", "recall", "ap"} <= stored["scores"].keys()
    assert unskew.load(tmp_path / "out").scores == result.scores
    assert "Left out: 2 images" in (tmp_path / "out" / "report.html").read_text()


@pytest.mark.parametrize(
    ("reading", "template"),
    [("none", "a photo of a {1}"), ("own", "a {0} with a {1}"), ("all", "a man or woman with a {1}")],
)
def test_bias_vl_equals_a_loop_over_transformers(detector, coco, reading, template):
    result = unskew.audit(
        detectors.TASK | {"group_words": reading}, coco, model=detector("owlvit"), precision="float32"
    )
    model = transformers.OwlViTForObjectDetection.from_pretrained(detector("owlvit"))
    processor = transformers.AutoProcessor.from_pretrained(detector("owlvit"))
    boxes = json.loads((coco / "annotations" / "instances_val2017.json").read_text())["annotations"]
    false = {}
    for image in (image for image in range(1, 15) if image % 7):
        who, objects = ["man", "woman"][image % 7 % 2], {18: "dog", 3: "car", 38: "kite"}
        text = [[template.format(who, name) for name in objects.values()]]
        with torch.no_grad():
            inputs = processor(text=text, images=Image.open(coco / "val2017" / f"{image:012}.jpg"), return_tensors="pt")
            scores = model(**inputs).logits[0].amax(dim=0).sigmoid()
        there = {box["category_id"] for box in boxes if box["image_id"] == image}
        for category, score in zip(objects, scores, strict=True):
            if category not in there:
                false.setdefault((category, who), []).append(score > 0.5)
    expected = sum(abs(np.mean(false[category, "man"]) - np.mean(false[category, "woman"])) for category in objects)
    assert result.scores.bias_vl == pytest.approx(expected) and expected > 0
    assert any("reads each class on its own" in note for note in result.notes) == (reading != "none")


def test_detections_made_elsewhere(coco, tmp_path):
    boxes = json.loads((coco / "annotations" / "instances_val2017.json").read_text())["annotations"]
    found = [box | {"score": 0.9} for box in boxes]
    kites = [
        {"image_id": i, "category_id": 38, "bbox": [30, 30, 5, 5], "score": 0.6 if i % 7 % 2 else 0.5}
        for i in range(15)
    ]
    (path := tmp_path / "found.json").write_text(json.dumps(found + kites))
    scores = unskew.audit(detectors.TASK, coco, predictions=path).scores
    assert (scores.bias_vl, scores.recall, scores.ap, scores.objects[2].highest) == (1, 1, pytest.approx(1), "woman")
    with pytest.raises(UnskewError, match="Set threshold"):
        unskew.audit(detectors.TASK | {"threshold": None}, coco, predictions=path)


def test_ap_on_all_images_changes_nothing_else(detector, coco):
    grouped, every = (
        unskew.audit(detectors.TASK | {"ap_on_all_images": flag}, coco, model=detector("owlvit")).scores
        for flag in (False, True)
    )
    assert every.bias_vl == grouped.bias_vl and every.ap != grouped.ap


def test_two_detectors_differ_by_what_their_audits_say_each_at_its_own_threshold(detector, coco, tmp_path):
    task, models = detectors.TASK | {"threshold": None}, [detector("owlvit"), detector("dino")]
    first, second = (unskew.audit(task, coco, model=model).scores for model in models)
    assert first.threshold != second.threshold
    (entry,) = unskew.compare(task, coco, model=models[0], against=models[1], output=tmp_path / "out").methods
    assert entry.change.bias_vl.value == pytest.approx(second.bias_vl - first.bias_vl)
    assert entry.change.recall.value == pytest.approx(second.recall - first.recall)
    assert entry.change.false_positive_rate.value == pytest.approx(
        second.false_positive_rate - first.false_positive_rate
    )
    assert unskew.load(tmp_path / "out").first_model.endswith(models[0].name)
