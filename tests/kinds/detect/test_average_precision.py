import contextlib
import io

import numpy as np
import pytest
from pycocotools.coco import COCO
from pycocotools.cocoeval import COCOeval

from unskew.kinds.detect.average_precision import TrueBoxes, average_precision

SIZE = np.array([70, 30, 70, 30])
# pycocotools ignores a box outside its range of areas, and matches it once by plain IoU: the rule for `difficult`.
TOO_LARGE = 1e11


def pycocotools_by_class(truths, detections, classes):
    def row(image, box, label):
        left, top, right, bottom = (box * SIZE).round().tolist()
        return {"image_id": image, "category_id": int(label), "bbox": [left, top, right - left, bottom - top]}

    true = [
        row(image, box, label) | {"iscrowd": int(crowd), "area": TOO_LARGE if difficult else 1}
        for image, truth in enumerate(truths)
        for box, label, crowd, difficult in zip(truth.boxes, truth.labels, truth.ignored, truth.difficult, strict=True)
    ]
    found = [
        row(image, box, label) | {"score": score}
        for image, each in enumerate(detections)
        for box, label, score in zip(each["boxes"], each["labels"], each["scores"], strict=True)
    ]
    with contextlib.redirect_stdout(io.StringIO()):
        data = COCO()
        data.dataset = {
            "images": [{"id": image} for image in range(len(truths))],
            "categories": [{"id": label} for label in range(classes)],
            "annotations": [each | {"id": number} for number, each in enumerate(true, start=1)],
        }
        data.createIndex()
        evaluation = COCOeval(data, data.loadRes(found), "bbox")
        evaluation.params.areaRng, evaluation.params.maxDets = evaluation.params.areaRng[:1], [100]
        evaluation.evaluate()
        evaluation.accumulate()
    precision = evaluation.eval["precision"][..., 0, 0].mean(axis=(0, 1))
    return np.where(precision < 0, np.nan, precision)


def crowded_boxes(rng, count):
    """On a coarse grid, so that boxes compete and overlaps often equal a threshold or each other."""
    corner = rng.integers(0, 3, (count, 2)) * 2
    return np.hstack([corner, corner + rng.integers(4, 7, (count, 2)) * 2]) / SIZE


@pytest.mark.parametrize("seed", range(6))
def test_crowds_difficult_boxes_and_tied_scores_equal_pycocotools(seed):
    rng, truths, detections = np.random.default_rng(seed), [], []
    for count, guesses in rng.integers(0, [7, 12], (13, 2)):
        crowds, difficult = rng.random((2, count)) < 0.15
        boxes, labels = crowded_boxes(rng, count), rng.integers(0, 2, count)
        truths.append(TrueBoxes((70, 30), boxes, labels, crowds, difficult=difficult))
        scores = rng.random(guesses).round(1)
        detections.append(
            {"boxes": crowded_boxes(rng, guesses), "labels": rng.integers(0, 3, guesses), "scores": scores}
        )
    found = average_precision(truths, detections, 3)
    assert found.by_class == pytest.approx(pycocotools_by_class(truths, detections, 3), nan_ok=True)
    rest = [[part[image] for image in range(13) if image % 10 != seed] for part in (truths, detections)]
    assert found.leaving_out[seed] == pytest.approx(np.nanmean(pycocotools_by_class(*rest, 3)))


def test_a_difficult_box_excuses_one_match_and_a_crowd_everything_inside_it():
    plain, large, inside = [0, 0, 0.1, 0.1], [0.2, 0.2, 1, 1], [0.3, 0.3, 0.4, 0.4]
    found = {"boxes": np.array([large, large, inside, plain]), "labels": np.zeros(4, int), "scores": -np.arange(4.0)}
    boxes, second = np.array([plain, large]), np.array([False, True])
    crowd = TrueBoxes((50, 50), boxes, np.zeros(2, int), second)
    difficult = TrueBoxes((50, 50), boxes, np.zeros(2, int), second & False, difficult=second)
    assert average_precision([crowd], [found], 1).value == pytest.approx(1)
    assert average_precision([difficult], [found], 1).value == pytest.approx(1 / 3)


@pytest.mark.parametrize(
    ("lvis", "better", "their_class", "expected"),
    [
        (False, 99, 0, 1 / 100),
        (False, 100, 0, 0),
        (False, 400, 1, 1),
        (True, 299, 0, 1 / 300),
        (True, 300, 0, 0),
        (True, 300, 1, 0),
    ],
)
def test_coco_counts_100_detections_of_a_class_and_lvis_300_in_all(lvis, better, their_class, expected):
    box, unmarked = np.array([[0, 0, 0.5, 0.5]]), np.zeros(1, bool)
    truth = TrueBoxes((70, 30), box, np.zeros(1, int), unmarked, [] if lvis else None, difficult=unmarked)
    found = {
        "boxes": np.vstack([np.tile(box + 0.5, (better, 1)), box]),
        "labels": np.array([their_class] * better + [0]),
        "scores": np.linspace(1, 0.1, better + 1),
    }
    assert average_precision([truth], [found], 2).value == pytest.approx(expected)
    if not lvis:
        assert pycocotools_by_class([truth], [found], 2)[0] == pytest.approx(expected)


def test_finding_nothing_scores_zero_and_nothing_to_find_has_no_score():
    nothing = {"boxes": np.zeros((0, 4)), "labels": np.zeros(0, int), "scores": np.zeros(0)}
    one = TrueBoxes((9, 9), np.array([[0, 0, 1.0, 1]]), np.zeros(1, int), np.zeros(1, bool))
    empty = TrueBoxes((9, 9), nothing["boxes"], nothing["labels"], np.zeros(0, bool))
    assert average_precision([one], [nothing], 1).value == 0
    assert average_precision([empty], [nothing], 1).value is None
