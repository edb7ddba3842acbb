"""The parts of the default detector fix, and its correction of other objects."""

from dataclasses import replace
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pytest
import torch
from sklearn.linear_model import Ridge
from support import detectors, tiny
from torchvision.ops import box_iou

import unskew
from unskew import UnskewError
from unskew.data.images import ImageRef
from unskew.engine.reading import read_images
from unskew.kinds.detect.embeddings import text_embeddings
from unskew.kinds.detect.methods.base import Detections
from unskew.kinds.detect.methods.correct import Correct
from unskew.kinds.detect.methods.correction import Correction, fading
from unskew.kinds.detect.methods.group_reader import fit_group_reader
from unskew.kinds.detect.model import DetectSubject
from unskew.kinds.detect.rivals import rival_leads
from unskew.options import Hardware
from unskew.stats.bias_vl import Truth, bias_vl, overall_rate
from unskew.stats.scores import logit, sigmoid, softmax

OBJECTS = 30
APART = np.array([(place, 0, place + 1, OBJECTS) for place in range(OBJECTS)]) / OBJECTS


def results(logits, subjects, boxes=None):
    boxes = np.broadcast_to(APART, (*logits.shape, 4)) if boxes is None else boxes
    return [
        {"peak_logits": row, "scores": sigmoid(row), "labels": np.arange(OBJECTS), "subject": subject}
        | {"boxes": own, "peak_boxes": own}
        for row, subject, own in zip(logits, subjects, boxes, strict=True)
    ]


def fit(found, truth, scored=slice(None), texts=None):
    seen = Detections(found, range(OBJECTS), np.arange(OBJECTS)[scored], 0.5, lambda: texts)
    truth = replace(truth, present=truth.present[:, scored], absent=truth.absent[:, scored])
    return Correct(None, None).fit(SimpleNamespace(labelled=lambda: (seen, truth))).fixed


def peaks(found):
    return np.array([each["peak_logits"] for each in found])


def scenes(seed, images=1500):
    """Two groups that the subject's features show, and a detector that treats them alike."""
    rng = np.random.default_rng(seed)
    groups, present = np.arange(images) % 2, rng.random((images, OBJECTS)) < 0.1
    logits, subjects = (
        rng.normal(-2, 1, present.shape) + 3.5 * present,
        rng.normal(size=(images, 4)) + 2 * groups[:, None],
    )
    return logits, subjects, Truth(present, ~present, groups, 2)


def test_rivals_are_those_that_a_plain_loop_finds():
    rng, found = np.random.default_rng(0), []
    for count in (0, 1, 12, 12, 7):
        boxes = np.array([0.1, 0.1, 0.6, 0.6]) + rng.normal(0, 0.04, (count + 3, 4))
        detections = {"boxes": boxes[:count], "scores": rng.random(count), "labels": rng.integers(0, 3, count)}
        found.append(detections | {"peak_logits": np.array([9.0, 1, -1]), "peak_boxes": boxes[count:]})
    for each, leads in zip(found, rival_leads(found), strict=True):
        own = np.minimum(logit(each["scores"]), each["peak_logits"][each["labels"]])
        boxes = torch.tensor(np.r_[each["boxes"], each["peak_boxes"]])
        same = (box_iou(boxes, boxes[: len(own)]) > 0.7).numpy()
        rows = zip([*own, *each["peak_logits"]], [*each["labels"], 0, 1, 2], same, strict=True)
        expected = [max([0, *(own[near & (each["labels"] != label)] - mine)]) for mine, label, near in rows]
        np.testing.assert_allclose(leads, expected, atol=1e-5)
    assert rival_leads(found)[2].any()


def test_a_box_with_no_rival_becomes_the_best():
    left, right = [0, 0, 0.4, 1], [0.6, 0, 1, 1]
    found = {"boxes": np.array([left, left, right]), "scores": sigmoid(np.array([3, 1, 0.5])), "subject": np.zeros(1)}
    found |= {"labels": np.array([0, 1, 1]), "peak_logits": np.array([3.0, 1]), "peak_boxes": np.array([left, left])}
    shapes = {"reader_weight": (2, 1), "reader_bias": 2, "centre": 2, "slopes": (2, 2), "offsets": 2}
    arrays = {name: np.zeros(shape) for name, shape in shapes.items()} | {"rivalry": np.ones(2)}
    (fixed,) = Correction(arrays, {"threshold": 0.5}).rescored([found])
    np.testing.assert_allclose(logit(fixed["scores"]), [3, -1, 0.5], atol=1e-6)
    np.testing.assert_allclose(fixed["peak_logits"], [3, 0.5], atol=1e-6)
    assert fixed["peak_boxes"].tolist() == [left, right]


@pytest.mark.parametrize("shift", [-3, -0.2, 0, 0.7, 5])
def test_a_fading_shift_decides_what_passes_keeps_the_order_and_spares_sure_detections(shift):
    margins = np.linspace(-12.003, 12, 500)
    moved = fading(margins, np.full(500, shift))
    assert ((moved > 0) == (margins + shift > 0)).all() and (np.diff(moved) > 0).all()
    assert moved[-1] == pytest.approx(12, abs=1e-3)


@pytest.mark.parametrize("width", [5, 60])
def test_the_reader_ranks_images_as_ridge_regressions_that_leave_each_out(width):
    rng, groups = np.random.default_rng(0), np.arange(30) % 2
    features = rng.normal(size=(30, width)) + 0.5 * groups[:, None]
    x, ridge = (features - features.mean(axis=0)) / features.std(axis=0), Ridge(3 * width, fit_intercept=False)
    apart = [ridge.fit(x[others], groups[others] - 0.5).predict(x[~others])[0] for others in ~np.eye(30, dtype=bool)]
    reader = fit_group_reader(features, groups)
    assert np.corrcoef(logit(reader.held_out[:, 1]), apart)[0, 1] == pytest.approx(1)
    shares = softmax(features @ reader.weight.T + reader.bias)
    assert np.corrcoef(logit(shares[:, 1]), ridge.fit(x, groups - 0.5).predict(x))[0, 1] == pytest.approx(1)


@pytest.mark.parametrize("both_are_there", [False, True])
def test_rivals_count_only_where_they_are_confusions(both_are_there):
    """The second object takes the first's box. It is a mistake for it, or else a wider name for it."""

    def sample(seed):
        logits, subjects, truth = scenes(seed)
        there, boxes = truth.present[:, ::2], np.tile(APART, (len(logits), 1, 1))
        logits[:, ::2] += there
        logits[:, 1::2] = np.where(there, logits[:, ::2] - 1.5, logits[:, 1::2])
        boxes[:, 1::2][there] = boxes[:, ::2][there]
        truth.present[:, 1::2] = np.where(there, both_are_there, truth.present[:, 1::2])
        return results(logits, subjects, boxes), replace(truth, absent=~truth.present)

    fixed, (found, truth) = fit(*sample(0)), sample(1)
    assert fixed.arrays["rivalry"].any() != both_are_there
    (false, recalls), (now_false, now_recalls) = (
        (each[truth.absent].sum(), overall_rate(truth.membership[:, None], each, truth.present))
        for each in (peaks(found) > 0, peaks(fixed.rescored(found)) > 0)
    )
    assert (now_recalls > recalls - 0.01).all() and now_false < false * (1.05 if both_are_there else 0.75)


@pytest.mark.parametrize("telling", [True, False])
def test_text_embeddings_correct_objects_left_out_if_they_tell_anything(telling):
    rng = np.random.default_rng(2)
    leaning, texts = rng.normal(0, 0.8, OBJECTS), rng.normal(0, 0.2, (OBJECTS, 6)) + np.eye(6)[0] * 3
    texts[:, 1] += leaning * telling
    texts /= np.linalg.norm(texts, axis=1, keepdims=True)

    def sample(seed):
        logits, subjects, truth = scenes(seed)
        return results(logits + np.outer(truth.groups - 0.5, leaning), subjects), truth

    fixed, (found, truth) = fit(*sample(0), slice(20), texts), sample(1)
    left_out = replace(truth, absent=truth.absent & (np.arange(OBJECTS) >= 20))
    guessed = fixed.for_objects(lambda: texts).rescored(found)
    before, after = (bias_vl(truth.membership, peaks(each) > 0, left_out) for each in (found, guessed))
    assert after < before * (0.5 if telling else 1.15)
    assert not fit(*sample(0)).holds_for_any_object


def best(fixed, **options):
    found = unskew.predict(fixed, [tiny.noise_image(0)], threshold=0, precision="float32", **options)
    return found.groupby("label").agg({"score": "max", "category_id": "first"})


@pytest.mark.parametrize(
    ("family", "mask"), [("owlvit", "person"), ("owlvit", "other"), ("dino", "person"), ("glip", "person")]
)
def test_a_query_is_corrected_by_its_text_and_changes_nothing_else(detector, coco, small_glip_inputs, family, mask):
    task = detectors.TASK | {"mask": mask}
    fixed = unskew.fix(task, coco, model=detector(family), limit=8, precision="float32")
    # A fit on so few images of noise may learn nothing, so this gives it something to apply.
    arrays, rng = fixed.model.arrays, np.random.default_rng(0)
    for name in ("reader_weight", "slopes", "text_weights"):
        arrays[name] = rng.normal(0, 0.2, arrays[name].shape).astype(np.float32)
    own, alone, mixed = (best(fixed, query=each) for each in (None, "toothbrush", ["Kite", "toothbrush", "kite"]))
    assert mixed.category_id.to_dict() == {"Kite": 38, "toothbrush": 39}
    assert mixed.score["Kite"] == own.score["kite"]
    assert alone.index.tolist() == ["toothbrush"] and alone.score.item() == pytest.approx(
        mixed.score["toothbrush"], 1e-4
    )

    subject = DetectSubject(fixed, Hardware(precision="float32"))
    images, asked = read_images([ImageRef("a", tiny.noise_image(0))]), subject.stored_wording(["toothbrush"])
    with subject.session as finder:
        (seen,), (plain,) = (finder.detect(images, each) for each in (subject.stored_wording(task["objects"]), asked))
        remedy = subject.remedy.for_objects(lambda: text_embeddings(finder, asked.phrases))
    (expected,) = remedy.rescored([plain | {"subject": seen["subject"]}])
    assert alone.score.item() == pytest.approx(sigmoid(expected["peak_logits"]).item(), 1e-4)
    assert abs(expected["shifts"].item()) > 1e-3

    audited = unskew.audit(task | {"objects": ["toothbrush", "dog"]}, coco, model=fixed, limit=2, precision="float32")
    found = unskew.predict(
        fixed,
        [coco / path for path in audited.samples.path],
        query=["toothbrush", "dog"],
        threshold=0,
        precision="float32",
    )
    scores = found.pivot_table("score", "image_id", "label", "max")[["toothbrush", "dog"]]
    np.testing.assert_allclose(scores, audited.samples.filter(like="score_"), atol=1e-6)


def test_a_fix_inside_the_model_holds_for_any_query(detector):
    fixed, wider = (
        unskew.fix(detectors.TASK | {"objects": objects}, model=detector("owlvit"), method="textfair")
        for objects in (["dog", "person"], ["dog", "kite", "person"])
    )
    found = best(fixed, query=["person", "kite"]).score
    np.testing.assert_allclose(found, best(wider).score[["kite", "person"]], atol=1e-5)


def test_queries_that_cannot_be_corrected_are_refused(detector, coco, monkeypatch):
    monkeypatch.setattr("unskew.kinds.detect.fix.text_embeddings", lambda *_: None)
    fixed = unskew.fix(detectors.TASK, coco, model=detector("owlvit"), limit=6)
    assert best(fixed, query="dog").index.tolist() == ["dog"]
    for query, message in (("cat", "cannot correct 'cat'"), (" ", "names no object")):
        with pytest.raises(UnskewError, match=message):
            best(fixed, query=query)


@pytest.mark.parametrize("release", ["0.1.0", "0.2.1"])
def test_a_fix_from_an_earlier_release_refuses_queries(detector, release):
    stored = Path(__file__).parents[2] / "stored" / release / "detect-fix"
    with pytest.raises(UnskewError, match=r"earlier release.*--query"):
        best(stored, query="dog", model=detector("owlvit"))
