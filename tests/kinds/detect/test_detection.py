import contextlib
import io

import numpy as np
import pytest
from fairlearn.metrics import MetricFrame, false_positive_rate
from hypothesis import given
from hypothesis import strategies as st
from pycocotools.coco import COCO
from pycocotools.cocoeval import COCOeval

from unskew.kinds.detect.average_precision import AveragePrecision, TrueBoxes, average_precision
from unskew.kinds.detect.measures import score_detector
from unskew.stats.bias_vl import Peaks, Truth, bias_vl, shuffle_test, threshold_for_recall

NO_AP = AveragePrecision(None, np.zeros(0), np.zeros(0))


def random_case(seed, images=120, objects=4, groups=2):
    rng = np.random.default_rng(seed)
    present = rng.random((images, objects)) < 0.3
    absent = ~present & (rng.random((images, objects)) < 0.9)
    # Cluttered images draw many false detections at once, which a test must allow for.
    scores = rng.random((images, objects)) * rng.uniform(0.4, 1, (images, 1))
    return scores, Truth(present, absent, rng.permutation(np.arange(images) ** 2 // 7 % groups), groups)


def scored(scores, truth):
    names = {"objects": list(map(str, range(scores.shape[1]))), "groups": list("abcde"[: truth.group_count])}
    return score_detector(Peaks(scores), truth, 0.5, NO_AP, seed=0, **names)


@pytest.mark.parametrize("groups", [2, 3, 5])
def test_bias_vl_is_the_sum_of_fairlearns_differences(groups):
    scores, truth = random_case(groups, groups=groups)
    found, frames = scored(scores, truth), []
    for column in range(scores.shape[1]):
        known = truth.present[:, column] | truth.absent[:, column]
        pairs = {"y_true": truth.present[known, column], "y_pred": scores[known, column] > 0.5}
        frames.append(MetricFrame(metrics=false_positive_rate, sensitive_features=truth.groups[known], **pairs))
        assert [rate.rate for rate in found.objects[column].groups.values()] == pytest.approx(
            frames[-1].by_group.tolist()
        )
    assert found.bias_vl == pytest.approx(sum(frame.difference() for frame in frames))
    assert found.recall == pytest.approx((scores[truth.present] > 0.5).mean())
    assert found.groups[1].recall == pytest.approx((scores[truth.present & (truth.groups == 1)[:, None]] > 0.5).mean())
    assert [at.bias_vl for at in found.thresholds if at.threshold == 0.5] == [found.bias_vl]


@pytest.mark.parametrize("groups", [2, 3])
def test_a_fair_detector_is_flagged_in_one_trial_of_twenty(groups):
    cases = [(scores > 0.5, truth) for scores, truth in (random_case(i, 80, 8, groups) for i in range(600))]
    tests = [shuffle_test(detected, truth, 1, 199) for detected, truth in cases]
    p_values = [test.p_value(bias_vl(t.membership, d, t)) for test, (d, t) in zip(tests, cases, strict=True)]
    assert 0.025 < np.mean(np.array(p_values) <= 0.05) < 0.075
    assert 0.025 < np.mean([test.recall_p_value <= 0.05 for test in tests]) < 0.075
    assert 0.015 < np.mean([test.object_p_values.min() <= 0.05 for test in tests]) < 0.075


def test_a_planted_gap_is_found_and_the_controls_stay_low():
    scores, truth = random_case(0, images=600)
    scores[truth.groups == 1, 2] += 0.3
    found = scored(scores, truth)
    assert found.p_value < 0.001
    assert [each.object for each in found.objects if each.p_value < 0.05] == ["2"]
    assert found.bias_vl > 2 * max(found.noise_floor, *(g.same_group_split for g in found.groups))
    assert found.intervals["bias_vl"][0] > 0


def test_with_no_verified_negative_in_a_group_there_is_no_figure():
    scores, truth = random_case(0, objects=1)
    truth.absent[truth.groups == 0] = False
    found = scored(scores, truth)
    assert (found.bias_vl, found.objects[0].groups["a"].rate, found.p_value) == (None, None, None)


@given(st.integers(0, 1000), st.floats(0.05, 0.6))
def test_the_threshold_for_a_recall_gives_that_recall(seed, threshold):
    scores, truth = random_case(seed)
    recall = (scores[truth.present] > threshold).mean()
    assert (scores[truth.present] ** 3 > threshold_for_recall(scores**3, truth.present, recall)).mean() == recall


def random_boxes(seed, images=12, classes=3):
    rng, truths, detections = np.random.default_rng(seed), [], []
    for _ in range(images):
        corner = rng.uniform(0, 0.5, (4, 2))
        boxes, labels = np.hstack([corner, corner + rng.uniform(0.1, 0.5, (4, 2))]), rng.integers(0, classes, 4)
        truths.append(TrueBoxes((200, 100), boxes, labels, rng.random(4) < 0.15))
        guessed = np.where(rng.random(12) < 0.7, np.tile(labels, 3), rng.integers(0, classes, 12))
        near = np.tile(boxes, (3, 1)) + rng.normal(0, 0.015, (12, 4))
        detections.append({"boxes": near, "labels": guessed, "scores": rng.random(12)})
    return truths, detections


def pycocotools_ap(truths, detections, federated=False):
    def row(image, box, label, **more):
        left, top, right, bottom = box * [200, 100, 200, 100]
        size = right - left, bottom - top
        return {"image_id": image, "category_id": int(label), "bbox": [left, top, *size], "area": np.prod(size)} | more

    true = [
        row(i, b, c, iscrowd=int(x))
        for i, t in enumerate(truths)
        for b, c, x in zip(t.boxes, t.labels, t.ignored, strict=True)
    ]
    found = [
        row(i, b, c, score=s)
        for i, (d, t) in enumerate(zip(detections, truths, strict=True))
        for b, c, s in zip(d["boxes"], d["labels"], d["scores"], strict=True)
        if not federated or c in t.labels or c in t.verified_absent
    ]
    with contextlib.redirect_stdout(io.StringIO()):
        data = COCO()
        data.dataset = {"images": [{"id": i} for i in range(len(truths))], "categories": [{"id": c} for c in range(3)]}
        data.dataset["annotations"] = [each | {"id": number + 1} for number, each in enumerate(true)]
        data.createIndex()
        evaluation = COCOeval(data, data.loadRes(found), "bbox")
        evaluation.evaluate()
        for pair in filter(None, evaluation.evalImgs):
            if federated and pair["category_id"] in truths[pair["image_id"]].not_exhaustive:
                pair["dtIgnore"] |= pair["dtMatches"] == 0
        evaluation.accumulate()
        evaluation.summarize()
    return evaluation.stats[0]


@pytest.mark.parametrize("seed", range(4))
def test_ap_equals_pycocotools(seed):
    truths, detections = random_boxes(seed)
    found = average_precision(truths, detections, 3)
    assert found.value == pytest.approx(pycocotools_ap(truths, detections))
    without = [i for i in range(12) if i % 10 != 1]
    assert found.leaving_out[1] == pytest.approx(
        pycocotools_ap(*([part[i] for i in without] for part in (truths, detections)))
    )


def test_lvis_ap_judges_only_verified_categories():
    plain, detections = random_boxes(0)
    truths = [
        TrueBoxes(t.size, t.boxes, t.labels, t.ignored & False, [i % 3], t.labels[: i % 2].tolist())
        for i, t in enumerate(plain)
    ]
    expected = pycocotools_ap(truths, detections, federated=True)
    assert average_precision(truths, detections, 3).value == pytest.approx(expected)
    assert expected > pycocotools_ap(truths, detections) + 0.01
