import json
import shutil
from types import SimpleNamespace

import numpy as np
import pandas as pd
import pytest
import torch
import transformers
from PIL import Image
from pycocotools.coco import COCO
from support import detectors, tiny
from support.faces import save_backbone

import unskew
from unskew import UnskewError
from unskew.kinds.detect.average_precision import AveragePrecision
from unskew.kinds.detect.change import compare_detectors
from unskew.kinds.detect.methods import METHODS, faces
from unskew.kinds.detect.methods.base import Detections
from unskew.kinds.detect.methods.correct import Correct
from unskew.kinds.detect.methods.erase import Erase
from unskew.kinds.detect.methods.imagefair import EveryFace
from unskew.models.detectors.base import ImageFeatures
from unskew.stats.bias_vl import Peaks, Truth, bias_vl, overall_rate, shuffle_test
from unskew.stats.scores import sigmoid

BOXES = [(4, 4, 24, 28), (30, -6, 70, 12), (2, 40, 3, 41)]  # whole, cut off by the frame, and tiny
APART = np.array([(place, 0, place + 1, 6) for place in range(6)]) / 6


@pytest.fixture
def found_faces(monkeypatch):
    """MTCNN finds nothing in noise, so this stands in: wide images have three faces, and others none."""
    monkeypatch.setattr(faces.FaceFinder, "__call__", lambda _, image: BOXES if image.width > image.height else [])


@pytest.fixture
def face_options(model, found_faces):
    """Faces whose group is their colour, and a small encoder to see that with."""
    colours = [(200 + i, 0, i) if i % 2 else (i, 0, 200 + i) for i in range(20)]
    table = pd.DataFrame({"image": [Image.new("RGB", (30, 30), c) for c in colours], "gender": ["Man", "Woman"] * 10})
    return detectors.TASK | {"imagefair": {"encoder": str(model)}}, table


@pytest.mark.parametrize("family", ["owlvit", "dino", "glip"])
@pytest.mark.parametrize("method", METHODS.builtin)
def test_a_saved_fix_predicts_what_it_is_audited_on(
    detector, coco, tmp_path, small_glip_inputs, face_options, family, method
):
    task, table = face_options
    table = table if method.startswith("imagefair") else None
    fixed = unskew.fix(task, coco, model=detector(family), method=method, faces=table, limit=6, output=tmp_path / "fix")
    assert unskew.load(tmp_path / "fix").change == fixed.change
    assert fixed.scores.bias_vl_at_baseline_recall is not None and fixed.change.added_time.value >= 0

    audited = unskew.audit(task, coco, model=tmp_path / "fix", limit=6)
    unfixed = unskew.audit(
        task | {"group_words": "own" if method == "textfair" else "none"}, coco, model=detector(family), limit=6
    )
    assert unfixed.scores == fixed.baseline
    same = np.allclose(*(each.samples.filter(like="score_") for each in (audited, unfixed)), atol=1e-6, rtol=0)
    assert same == (method == "correct" and not any(fixed.model.arrays[name].any() for name in ("slopes", "offsets")))
    assert ("was fitted on 6" in audited.verdict) == (method in ("correct", "erase"))

    paths = [coco / path for path in audited.samples.path]
    found = unskew.predict(tmp_path / "fix", paths, threshold=0, output=tmp_path / "found.json")
    best = found.pivot_table("score", "image_id", "label", "max")[["dog", "car", "kite"]]
    np.testing.assert_allclose(best, audited.samples.filter(like="score_"), atol=1e-5)
    assert len(COCO(coco / "annotations" / "instances_val2017.json").loadRes(str(tmp_path / "found.json")).anns) == len(
        found
    )


def owl_logits(folder, images, texts):
    """With the features of the images averaged, and those of the texts."""
    model, processor = (
        transformers.OwlViTForObjectDetection.from_pretrained(folder),
        transformers.AutoProcessor.from_pretrained(folder),
    )
    with torch.no_grad():
        features = model.image_embedder(processor(images=images, return_tensors="pt").pixel_values)[0].flatten(1, 2)
        queries = [
            model.owlvit.get_text_features(**processor(text=[some], return_tensors="pt")).pooler_output
            for some in texts
        ]
        queries = torch.stack([torch.nn.functional.normalize(each) for each in queries]).mean(dim=0)
        return model.class_predictor(features.mean(dim=0, keepdim=True), queries[None])[0][0].amax(dim=0).sigmoid()


def peaks(fixed, image):
    found = unskew.predict(fixed, image, threshold=0, precision="float32")
    return found.groupby("label").score.max()[detectors.TASK["objects"]]


def test_textfair_averages_the_prompt_and_its_twin_and_needs_no_data(detector):
    fixed, image = unskew.fix(detectors.TASK, model=detector("owlvit"), method="textfair"), tiny.noise_image(0)
    texts = [[f"a {who} with a {name}" for name in detectors.TASK["objects"]] for who in ("man", "woman")]
    np.testing.assert_allclose(peaks(fixed, image), owl_logits(detector("owlvit"), [image], texts), atol=1e-5)
    assert "no image has tested it" in fixed.verdict


@pytest.mark.parametrize(("method", "tuned"), [("imagefair", False), ("imagefair", True), ("imagefair-blind", False)])
def test_imagefair_averages_over_the_right_faces(detector, face_options, tmp_path, method, tuned):
    task, table = face_options
    if tuned:
        task |= {"imagefair": {"backbone": str(save_backbone(tmp_path / "backbone")), "epochs": 25}}
    fixed = unskew.fix(task, model=detector("owlvit"), method=method, faces=table)
    blue, red = (Image.fromarray(face) for face in fixed.model.arrays["references"])
    image, texts = Image.new("RGB", (64, 48), (5, 0, 205)), [[f"a photo of a {name}" for name in task["objects"]]]
    pasted = [faces.paste(image, [(box, face) for box in BOXES]) for face in (red, blue)]
    assert pasted[0].getpixel((10, 10))[0] > 200 and pasted[0].getpixel((60, 2))[0] > 200
    if method == "imagefair":
        assert fixed.fit.settings["face_accuracy"] == 1
        remedy = METHODS.builtin[method].restore(fixed.model.arrays, fixed.model.manifest.settings["method"], None)
        remedy.load(torch.device("cpu"))
        pasted = remedy.images(image)
        assert pasted[0] is image and pasted[1].getpixel((10, 10))[0] > 200  # the man's face became the woman's
        assert remedy.images(tall := image.rotate(90, expand=True)) == [tall]  # no face, so no second pass
    np.testing.assert_allclose(peaks(fixed, image), owl_logits(detector("owlvit"), pasted, texts), atol=1e-5)


def test_a_portrait_stays_inside_the_image():
    image = Image.new("RGB", (64, 48))
    assert [faces.portrait(image, box).size for box in [(20, 10, 36, 30), *BOXES[1:]]] == [(30, 30), (44, 33), (3, 3)]


def test_imagefair_refuses_an_encoder_whose_weights_changed(detector, face_options):
    task, table = face_options
    fixed = unskew.fix(task, model=detector("owlvit"), method="imagefair", faces=table).model
    settings = fixed.manifest.settings["method"] | {"fingerprint": "other"}
    with pytest.raises(UnskewError, match="face classifier was made for other weights"):
        METHODS.builtin["imagefair"].restore(fixed.arrays, settings, None).load(torch.device("cpu"))


def test_references_of_the_users_own_and_missing_inputs(detector, tmp_path):
    for name, colour in (("man", "green"), ("woman", "yellow")):
        Image.new("RGB", (40, 40), colour).save(tmp_path / f"{name}.png")
    references = {"Woman": tmp_path / "woman.png", "man": tmp_path / "man.png"}
    fixed = unskew.fix(detectors.TASK, model=detector("owlvit"), method="imagefair-blind", reference=references)
    assert fixed.model.arrays["references"][:, 0, 0].tolist() == [[0, 128, 0], [255, 255, 0]]
    remedy = EveryFace(fixed.model.arrays, {})
    remedy.load(torch.device("cpu"))
    assert [len(remedy.images(tiny.noise_image(0, size))) for size in ((3, 3), (21, 300), (2000, 90))] == [1, 1, 1]
    for method, message in (("imagefair", "needs --faces"), ("correct", "needs --uses labels")):
        with pytest.raises(UnskewError, match=message):
            unskew.fix(detectors.TASK, model=detector("owlvit"), method=method)


@pytest.mark.parametrize("method", ["correct", "erase"])
def test_test_images_never_affect_a_detectors_fit(detector, coco, method):
    pd.DataFrame({"image_id": range(1, 15), "split": ["train"] * 8 + ["test"] * 6}).to_csv(
        coco / "splits.csv", index=False
    )
    first = unskew.fix(detectors.TASK, coco, model=detector("owlvit"), method=method)
    shutil.copy(coco / "val2017" / f"{10:012}.jpg", coco / "val2017" / f"{11:012}.jpg")
    content = json.loads((path := coco / "annotations" / "instances_val2017.json").read_text())
    path.write_text(json.dumps(content | {"annotations": [a for a in content["annotations"] if a["image_id"] < 13]}))
    second = unskew.fix(detectors.TASK, coco, model=detector("owlvit"), method=method)
    assert (second.model_files(), second.fit.folds) == (first.model_files(), None)
    assert second.baseline != first.baseline


def test_compare_has_a_row_for_each_method_that_can_run(detector, coco, tmp_path):
    result = unskew.compare(detectors.TASK, coco, model=detector("owlvit"), output=tmp_path / "out")
    assert [entry.method for entry in result.methods] == ["textfair", "erase", "correct"]
    assert result.methods[-1].scores == unskew.fix(detectors.TASK, coco, model=detector("owlvit")).scores
    assert unskew.load(tmp_path / "out").methods == result.methods
    page = (tmp_path / "out" / "report.html").read_text()
    assert f"about {result.methods[-1].baseline.noise_floor:.2f} with the neutral prompt" in page


def evidence(found, truth):
    return SimpleNamespace(labelled=lambda: (Detections(found, "abcdef", np.arange(6), 0.5), truth))


def biased_detector(seed, groups, images=3000):
    """Each of the first objects scores higher for one group, which the subject's features reveal."""
    rng = np.random.default_rng(seed)
    group, present = rng.integers(0, groups, images), rng.random((images, 6)) < 0.1
    logits = rng.normal(size=present.shape) - 2 + 4 * present + (group[:, None] == np.arange(6))
    subjects = rng.normal(size=(images, 8)) + 3 * (group[:, None] == np.arange(8))
    boxes = {"boxes": APART, "peak_boxes": APART, "labels": np.arange(6)}
    found = [
        {"peak_logits": a, "subject": b, "means": b, "widths": np.array([5, 3]), "scores": sigmoid(a)} | boxes
        for a, b in zip(logits, subjects, strict=True)
    ]
    return found, logits, Truth(present, ~present, group, groups)


@pytest.mark.parametrize("groups", [2, 4])
def test_correct_removes_a_planted_bias_on_new_images_and_keeps_recall(groups):
    found, _, truth = biased_detector(0, groups)
    fit = Correct(None, None).fit(evidence(found, truth))
    found, logits, truth = biased_detector(1, groups)
    fixed = np.array([each["peak_logits"] for each in fit.fixed.rescored(found)])
    before, after = (bias_vl(truth.membership, each > 0, truth) for each in (logits, fixed))
    assert after < before / 2
    was, now = (overall_rate(truth.membership[:, None], each > 0, truth.present) for each in (logits, fixed))
    assert (now > was - 0.015).all()


def test_erase_makes_the_groups_means_equal():
    found, _, truth = biased_detector(0, 3)
    remedy = Erase(None, None).fit(evidence(found, truth)).fixed
    remedy.load(torch.device("cpu"))
    features = torch.tensor(np.stack([each["means"] for each in found])).float()[:, None]
    erased = torch.cat(remedy.features(ImageFeatures(features.split([5, 3], dim=-1))).maps, dim=-1)
    means = torch.stack([erased[truth.groups == group].mean(dim=0) for group in range(3)])
    assert (means - means[0]).abs().max() < 1e-4 < erased.std()


def test_lowering_every_score_is_no_fix():
    _, logits, truth = biased_detector(0, 2, images=600)
    unknown = AveragePrecision(None, np.zeros(0), np.zeros(0))
    options = {"floor": 0.05, "aps": (unknown, unknown), "seconds": None, "seed": 0}
    change = compare_detectors(Peaks(sigmoid(logits)), Peaks(sigmoid(logits - 1.5)), truth, (0.5, 0.5), **options)
    assert change.share_removed.interval[0] > 0.5
    assert change.bias_vl_at_baseline_recall.value == pytest.approx(0, abs=0.03)
    assert change.bias_vl_at_baseline_recall.interval[0] <= 0 <= change.bias_vl_at_baseline_recall.interval[1]


def test_fewer_false_positives_on_fair_objects_are_no_bias_removed():
    rng, groups = np.random.default_rng(0), np.arange(1000) % 2
    present = rng.random((1000, 40)) < 0.1
    rates = np.where(np.arange(40) < 10, 0.1 + 0.4 * groups[:, None], 0.3)
    before = np.where(present | (rng.random(present.shape) < rates), 0.9, 0.1)
    after = np.where(~present & (np.arange(40) >= 10), 0.1, before)
    truth, unknown = Truth(present, ~present, groups, 2), AveragePrecision(None, np.zeros(0), np.zeros(0))
    floor = shuffle_test(before > 0.5, truth, seed=0, count=200).bias_vl.mean()
    options = {"floor": floor, "aps": (unknown, unknown), "seconds": None, "seed": 0}
    change = compare_detectors(Peaks(before), Peaks(after), truth, (0.5, 0.5), **options)
    assert change.share_removed.interval[0] > 0.05
    assert change.share_above_floor.value == pytest.approx(0, abs=0.05)
