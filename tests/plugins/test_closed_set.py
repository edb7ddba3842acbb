"""Ordinary classifiers and detectors, against transformers' own forward pass and post-processing."""

import numpy as np
import pandas as pd
import pytest
import torch
import transformers
from PIL import Image
from support import detectors, tiny
from support.plugins import SEARCH

import unskew
from unskew import UnskewError
from unskew.workflow.model_labels import match_labels

LABELS = ["ring, hoop", "square", "disc", "crane", "crane"]
TASK = {
    "target": "shape",
    "columns": {"shape": {"circle": [], "square": []}, "colour": {"red": [], "blue": []}},
    "model_labels": {"circle": ["hoop", 2]},
}
RESNET = {"embedding_size": 8, "hidden_sizes": [8, 16], "depths": [1, 1]}
VIT = tiny.TOWER | {"image_size": 32, "patch_size": 8, "initializer_range": 0.3}
SMALL = {"size": {"height": 32, "width": 32}}
CLASSIFIERS = {
    "ResNetForImageClassification": (RESNET, "ConvNextImageProcessor", {"size": {"shortest_edge": 32}}),
    "ViTForImageClassification": (VIT, "ViTImageProcessor", SMALL),
    # Its logits are the mean of two layers'.
    "DeiTForImageClassificationWithTeacher": (VIT, "ViTImageProcessor", SMALL),
}


def save_classifier(folder, name="ViTForImageClassification", **more):
    torch.manual_seed(0)
    (config, processor, sizes), family = CLASSIFIERS[name], getattr(transformers, name)
    model = tiny.scramble(family(family.config_class(**config, id2label=dict(enumerate(LABELS)), **more)))
    processor = getattr(transformers, processor)(**sizes)
    for each in (model, processor):
        each.save_pretrained(folder)
    return model, processor


@pytest.mark.parametrize("name", CLASSIFIERS)
def test_a_classifier_gives_its_own_logits(name, table, tmp_path):
    model, processor = save_classifier(tmp_path / "model", name)
    result = unskew.audit(TASK, table, model=tmp_path / "model")
    with torch.no_grad():
        images = [Image.open(table.parent / path) for path in result.samples.path]
        logits = model(**processor(images, return_tensors="pt")).logits
    circle = torch.sigmoid(logits[:, [0, 2]].amax(dim=1) - logits[:, 1])
    assert result.samples.score_circle.tolist() == pytest.approx(circle.tolist(), abs=1e-5)
    assert result.provenance.prompts == ["ring, hoop | disc", "square"]
    others = int((logits.argmax(dim=1) > 2).sum())
    assert any(f"For {others} image" in note for note in result.notes) == bool(others)
    live = unskew.audit(TASK, table, model=(model, processor)).samples
    pd.testing.assert_frame_equal(live, result.samples, rtol=0, atol=1e-6)


def test_a_classifier_is_fixed_from_labels_and_says_what_it_cannot_do(table, tmp_path):
    save_classifier(folder := tmp_path / "model")
    fixed = unskew.fix(TASK, table, model=folder, output=tmp_path / "fix")
    assert fixed.model.arrays["weight"].shape == (2, 32)
    paths = [table.parent / path for path in fixed.samples.path]
    assert unskew.predict(tmp_path / "fix", paths).label.tolist() == fixed.samples.prediction.tolist()
    compared = unskew.compare(TASK, table, model=folder, method=["orth-cali", "tod", "wise-ft", "dfr-up"])
    assert [each.method for each in compared.methods[1:]] == ["dfr-up"]
    assert compared.methods[0].scores == fixed.baseline
    for run, message in [
        (lambda: unskew.fix(TASK, model=folder), "only labelled images can fix it"),
        (lambda: unskew.audit(SEARCH, table, model=folder), "reads no text"),
        (lambda: unskew.trace(TASK, table, model=folder), "gives only its outputs"),
        (lambda: unskew.audit(TASK | {"model_labels": {"circel": [0]}}, table, model=folder), "mean 'circle'"),
    ]:
        with pytest.raises(UnskewError, match=message):
            run()


def test_a_model_of_several_labels_at_once_is_refused(table, tmp_path):
    save_classifier(tmp_path / "model", problem_type="multi_label_classification")
    with pytest.raises(UnskewError, match="--predictions"):
        unskew.audit(TASK, table, model=tmp_path / "model")


@pytest.mark.parametrize(
    ("mapped", "message"),
    [
        ({}, "no label 'circle', a class of the task"),
        ({"circle": ["hoops"]}, "nearest are 'ring, hoop'"),
        ({"circle": ["crane"]}, "3 for 'crane', 4 for 'crane'"),
        ({"circle": [5]}, "0 to 4"),
        ({"circle": ["Square"]}, "stands for both"),
    ],
)
def test_a_label_that_does_not_match_is_refused(mapped, message):
    with pytest.raises(UnskewError, match=message):
        match_labels(["circle", "square"], mapped, LABELS)


def test_a_detector_gives_its_own_detections(coco, tmp_path):
    torch.manual_seed(0)
    labels = ["N/A", "person", "puppy", "hound", "Car", "kite", "sofa"]
    config = transformers.DetrConfig(
        backbone_config=transformers.ResNetConfig(**RESNET, out_features=["stage2"]), id2label=dict(enumerate(labels)),
        d_model=16, encoder_layers=1, decoder_layers=1, encoder_ffn_dim=16, decoder_ffn_dim=16, num_queries=20,
        encoder_attention_heads=2, decoder_attention_heads=2, init_std=0.7,
    )  # fmt: skip
    model = tiny.scramble(transformers.DetrForObjectDetection(config))
    with torch.no_grad():  # so that the queries differ in their labels
        states = model.model(torch.randn(1, 3, 48, 64)).last_hidden_state[0]
        model.class_labels_classifier.bias.copy_(-model.class_labels_classifier.weight @ states.mean(dim=0))
    processor = transformers.DetrImageProcessor(size={"shortest_edge": 48, "longest_edge": 80})
    for each in (model, processor):
        each.save_pretrained(tmp_path / "model")
    task = detectors.TASK | {"model_labels": {"dog": ["puppy", "hound"]}}

    class Unchanged(unskew.DetectMethod):
        def fit(self, evidence):
            return unskew.Fit(unskew.Shifts({"offsets": np.zeros(4)}))

    unskew.fix(task, coco, model=tmp_path / "model", method=Unchanged, output=tmp_path / "fix")
    classes, seen = {1: "person", 2: "dog", 3: "dog", 4: "car", 5: "kite"}, set()
    with unskew.Predictor(tmp_path / "fix") as predictor, torch.no_grad():
        for file in sorted(coco.glob("*/*.jpg"))[:4]:
            image, found = Image.open(file), predictor(file, threshold=0)
            outputs = model(**processor(image, return_tensors="pt"))
            (theirs,) = processor.post_process_object_detection(outputs, 0, [image.size[::-1]])
            rows = zip(*(theirs[key].tolist() for key in ("scores", "labels", "boxes")), strict=True)
            scores, numbers, boxes = zip(*sorted((row for row in rows if row[1] in classes), reverse=True), strict=True)
            assert found.score.tolist() == pytest.approx(scores, abs=1e-5)
            assert found.label.tolist() == [classes[number] for number in numbers]
            sized = [[left, top, right - left, bottom - top] for left, top, right, bottom in boxes]
            assert np.array(found.bbox.tolist()) == pytest.approx(np.array(sized), abs=0.011)
            seen |= {*found.label}
    assert len(seen) > 1
    assert unskew.fix(task, coco, model=(model, processor)).provenance.prompts[0] == "puppy | hound"
    with pytest.raises(UnskewError, match="no label 'dog'"):
        unskew.audit(detectors.TASK, coco, model=tmp_path / "model")
