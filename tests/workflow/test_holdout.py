"""The same checks on every kind: a fit sees only what its level allows, and never an image that tests it."""

import json
import shutil

import numpy as np
import pandas as pd
import pytest
from support import detectors, tiny

import unskew
from unskew import UnskewError
from unskew.jobs.classify.fix import ClassifyTrial
from unskew.jobs.detect.fix import DetectTrial
from unskew.jobs.search import fix as search_fix
from unskew.methods.classify import CLASSIFY_METHODS
from unskew.methods.classify import base as classify
from unskew.methods.detect import DETECT_METHODS
from unskew.methods.detect import base as detect
from unskew.models.classifier import Classifier

SEARCH = {
    "kind": "search",
    "queries": ["a dog", "a car", "rain"],
    "k": 8,
    "columns": {"colour": {"red": [], "blue": []}},
}
TRIALS = {"classify": ClassifyTrial, "search": search_fix.SearchTrial, "detect": DetectTrial}


class ClassifyMemoriser(classify.Method):
    """Right on every image that it saw, and at chance on others."""

    needs = "labels"

    def fit(self, evidence):
        embeddings, labels = evidence.labelled("validation")
        order = np.argsort(labels.classes)
        return classify.Fit(Classifier.from_prompts(embeddings[order], labels.classes[order], 1), [])


class DetectMemoriser(detect.Method):
    """Perfect on every image that it saw, and changes nothing on others."""

    needs = "labels"

    @classmethod
    def fit(cls, setup, evidence):
        found, truth = evidence()
        shifts = np.zeros((len(found), len(found[0]["peak_logits"])))
        shifts[:, setup.scored] = np.where(truth.present, 30, -30)
        return detect.Fit({"seen": np.stack([each["means"] for each in found]), "shifts": shifts})

    def shifts(self, found):
        return np.isclose(self.arrays["seen"], found["means"], atol=1e-5).all(axis=1) @ self.arrays["shifts"]


class SearchMemoriser:
    """Ranks the images that it saw by turns from each group, using that there are fewer of them than dimensions."""

    def __init__(self, task, embedder, images, groups):
        turns = pd.Series(groups["colour"]).groupby(groups["colour"]).cumcount().to_numpy()
        self.arrays, self.settings = {"query": np.linalg.lstsq(images, -turns.astype(float))[0]}, {}

    def __call__(self, queries, embeddings):
        return np.tile(self.arrays["query"], (len(queries), 1))

    def left_alone(self, queries, _):
        return np.zeros((len(queries), 1), dtype=bool)


@pytest.fixture(params=TRIALS)
def case(request, model, detector, task, table, coco):
    """A kind's task, data and model, with the file that gives the data its splits and the folder of its paths."""
    if request.param != "detect":
        return request.param, task if request.param == "classify" else SEARCH, table, model, table
    rows = {"path": [f"val2017/{image:012}.jpg" for image in range(1, 15)], "split": ["train"] * 8 + ["test"] * 6}
    pd.DataFrame(rows).to_csv(coco / "splits.csv", index=False)
    return "detect", detectors.TASK, coco, detector("owlvit"), coco / "splits.csv"


@pytest.fixture
def watched(case, monkeypatch):
    """For each fold that is tested: the digests that its fit saw, and those that it is scored on."""
    kind, seen, pairs = TRIALS[case[0]], {}, []
    fit, test = kind.fit, kind.test

    def fit_and_record(trial, method, evidence):
        fitted = fit(trial, method, evidence)
        seen[id(fitted)] = set().union(*evidence.seen.values())
        return fitted

    def test_and_record(trial, method, saved, folds):
        digests = trial.holdout.tested.images.digests
        pairs.extend((seen[id(fold.fit)], {digests[at] for at in fold.positions}) for fold in folds)
        return test(trial, method, saved, folds)

    monkeypatch.setattr(kind, "fit", fit_and_record)
    monkeypatch.setattr(kind, "test", test_and_record)
    return pairs


@pytest.mark.parametrize("splits", [True, False])
def test_no_image_tests_a_fit_that_saw_it_or_its_copy(case, watched, splits):
    _, task, data, model, table = case
    frame = pd.read_csv(table)
    original, copy = (table.parent / frame.path.iloc[row] for row in (-2, 0))
    shutil.copy(original, copy)
    if not splits:
        frame.drop(columns="split").to_csv(table, index=False)
    result = unskew.fix(task, data, model=model)
    assert len(watched) == (1 if splits else 5) and result.fit.folds == (None if splits else 5)
    assert all(seen and scored and not seen & scored for seen, scored in watched)
    assert any("copies of test images: 1 image" in note for note in result.notes) == splits
    named = [name for entry in result.account.left_out if "copies" in entry.reason for name in entry.names]
    assert named == [frame.path.iloc[0]] * splits


def test_a_classifier_that_memorises_gains_nothing(model, task, monkeypatch):
    monkeypatch.setitem(CLASSIFY_METHODS, "memoriser", ClassifyMemoriser)
    shapes = np.random.default_rng(0).choice(["circle", "square"], 45).tolist()
    images = [tiny.noise_image(seed) for seed in range(45)]
    twice = pd.DataFrame({"image": images * 2, "shape": shapes * 2, "colour": "red"})
    result = unskew.fix(task, twice, model=model, method="memoriser", precision="float32")
    assert result.fit.folds == 5 and result.scores.average < 0.75
    assert unskew.predict(result, images).label.tolist() == shapes


def test_a_detector_that_memorises_gains_nothing(detector, coco, monkeypatch):
    monkeypatch.setitem(DETECT_METHODS, "memoriser", DetectMemoriser)
    options = {"model": detector("owlvit"), "precision": "float32"}
    result = unskew.fix(detectors.TASK, coco, method="memoriser", **options)
    assert (result.decision, result.change.bias_vl.value, result.change.recall.value) == ("unclear", 0, 0)
    on_the_same = unskew.audit(detectors.TASK, coco, **options | {"model": result}).scores
    assert (on_the_same.bias_vl, on_the_same.recall) == (0, 1) and result.scores.bias_vl > 0


def test_a_search_that_memorises_gains_nothing(model, monkeypatch):
    monkeypatch.setattr(search_fix, "fit_query_fix", SearchMemoriser)
    skews = []
    for seed in range(6):
        images = [tiny.noise_image([seed, row]) for row in range(14)]
        frame = pd.DataFrame({"image": images, "colour": ["red", "blue"] * 7})
        result = unskew.fix(SEARCH | {"k": 4}, frame, model=model)
        assert result.decision != "better"
        skews.append(result.scores.max_skew / result.scores.chance["max_skew"])
    assert np.mean(skews) > 0.7  # scored on the images that it saw, it would have none


def test_a_level_holds_for_a_method_that_asks_for_more(case, monkeypatch):
    kind, task, data, model, _ = case
    given = []

    def greedy(trial, method, evidence):
        given.extend([evidence.all_labelled(), evidence.unlabelled()])
        evidence.labelled("train")

    monkeypatch.setattr(TRIALS[kind], "fit", greedy)
    for level in ("text", "unlabelled"):
        with pytest.raises(UnskewError, match="needs labelled images"):
            unskew.fix(task, data, model=model, uses=level, method="textfair" if kind == "detect" else None)
    assert given[:3] == [[], None, []] and not hasattr(given[3], "labels") and len(given[3])


def test_a_detectors_method_that_understates_its_needs_gets_no_labels(detector, coco, monkeypatch):
    monkeypatch.setitem(DETECT_METHODS, "modest", type("Modest", (DetectMemoriser,), {"needs": "text"}))
    with pytest.raises(UnskewError, match="--uses labels"):
        unskew.fix(detectors.TASK, coco, model=detector("owlvit"), method="modest", uses="unlabelled")


@pytest.mark.parametrize("kind", ["classify", "search"])
def test_images_with_no_labels_and_no_splits_are_fitted_on_and_test_nothing(kind, model, task, table, tmp_path):
    pd.read_csv(table).drop(columns="split").assign(shape="", colour="").to_csv(table, index=False)
    result = unskew.fix(task if kind == "classify" else SEARCH, table, model=model, output=tmp_path / "out")
    assert (result.decision, result.provenance.level, result.scores) == ("untested", "unlabelled", None)
    assert result.fit.images_seen == {"validation": 48}
    assert json.loads((tmp_path / "out" / "result.json").read_text())["decision"] == "untested"
