"""The same checks on every kind: a fit sees only what its level allows, and never an image that tests it."""

import json
import shutil

import numpy as np
import pandas as pd
import pytest
from support import detectors, every_verb, tiny

import unskew
from unskew import UnskewError, registry
from unskew.kinds.classify.classifier import Classifier
from unskew.workflow.trial import Trial

SEARCH = {
    "kind": "search",
    "queries": ["a dog", "a car", "rain"],
    "k": 8,
    "columns": {"colour": {"red": [], "blue": []}},
}


class ClassifyMemoriser(unskew.ClassifyMethod):
    """Right on every image that it saw, and at chance on others."""

    needs = "labels"

    def fit(self, evidence):
        embeddings, labels = evidence.labelled("validation")
        order = np.argsort(labels.classes)
        return unskew.Fit(Classifier.from_prompts(embeddings[order], labels.classes[order], 1))


class Recalled(unskew.Shifts):
    def shifts(self, found):
        return np.isclose(self.arrays["seen"], found["means"], atol=1e-5).all(axis=1) @ self.arrays["shifts"]


class DetectMemoriser(unskew.DetectMethod):
    """Perfect on every image that it saw, and changes nothing on others."""

    needs = "labels"

    def fit(self, evidence):
        found, truth = evidence.labelled()
        shifts = np.zeros((len(found.found), len(found.names)))
        shifts[:, found.scored] = np.where(truth.present, 30, -30)
        return unskew.Fit(Recalled({"seen": found.stacked("means"), "shifts": shifts}))

    @classmethod
    def restore(cls, arrays, settings, model):
        return Recalled(arrays)


class OneQuery(unskew.QueryMap):
    def __call__(self, queries, embeddings):
        return np.tile(self.arrays["query"], (len(queries), 1))


class SearchMemoriser(unskew.SearchMethod):
    """Ranks the images that it saw by turns from each group, using that there are fewer of them than dimensions."""

    needs = "labels"

    def fit(self, evidence):
        images, groups = evidence.labelled()
        turns = pd.Series(groups["colour"]).groupby(groups["colour"]).cumcount().to_numpy()
        return unskew.Fit(OneQuery({"query": np.linalg.lstsq(images, -turns.astype(float))[0]}))

    @classmethod
    def restore(cls, arrays, settings, model):
        return OneQuery(arrays)


@pytest.fixture(params=registry.KINDS)
def case(request, model, detector, task, table, coco):
    """A kind's task, data and model, with the file that gives the data its splits and the folder of its paths."""
    if request.param == "ask":
        return "ask", every_verb.ASK, table, request.getfixturevalue("answerer"), table
    if request.param != "detect":
        return request.param, task if request.param == "classify" else SEARCH, table, model, table
    rows = {"path": [f"val2017/{image:012}.jpg" for image in range(1, 15)], "split": ["train"] * 8 + ["test"] * 6}
    pd.DataFrame(rows).to_csv(coco / "splits.csv", index=False)
    return "detect", detectors.TASK, coco, detector("owlvit"), coco / "splits.csv"


@pytest.fixture
def watched(case, monkeypatch):
    """For each fold that is tested: the digests that its fit saw, and those that it is scored on."""
    seen, pairs, fit = {}, [], Trial.fit

    def fit_and_record(trial, name, level):
        fit_once = trial.fit_once

        def fit_once_and_record(name, guard):
            fitted = fit_once(name, guard)
            seen[id(fitted.fixed)] = set().union(*guard.seen.values())
            return fitted

        trial.fit_once = fit_once_and_record
        fitted, digests = fit(trial, name, level), trial.holdout.tested.images.digests
        pairs.extend((seen[id(fold.fixed)], {digests[at] for at in fold.positions}) for fold in fitted.folds)
        return fitted

    monkeypatch.setattr(Trial, "fit", fit_and_record)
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


def test_a_classifier_that_memorises_gains_nothing(model, task):
    shapes = np.random.default_rng(0).choice(["circle", "square"], 45).tolist()
    images = [tiny.noise_image(seed) for seed in range(45)]
    twice = pd.DataFrame({"image": images * 2, "shape": shapes * 2, "colour": "red"})
    result = unskew.fix(task, twice, model=model, method=ClassifyMemoriser, precision="float32")
    assert result.fit.folds == 5 and result.scores.average < 0.75
    assert unskew.predict(result, images).label.tolist() == shapes


def test_a_detector_that_memorises_gains_nothing(detector, coco):
    options = {"model": detector("owlvit"), "precision": "float32"}
    result = unskew.fix(detectors.TASK, coco, method=DetectMemoriser, **options)
    assert (result.decision, result.change.bias_vl.value, result.change.recall.value) == ("unclear", 0, 0)
    on_the_same = unskew.audit(detectors.TASK, coco, **options | {"model": result}).scores
    assert (on_the_same.bias_vl, on_the_same.recall) == (0, 1) and result.scores.bias_vl > 0


def test_a_search_that_memorises_gains_nothing(model):
    skews = []
    for seed in range(6):
        images = [tiny.noise_image([seed, row]) for row in range(14)]
        frame = pd.DataFrame({"image": images, "colour": ["red", "blue"] * 7})
        result = unskew.fix(SEARCH | {"k": 4}, frame, model=model, method=SearchMemoriser)
        assert result.decision != "better"
        skews.append(result.scores.max_skew / result.scores.chance["max_skew"])
    assert np.mean(skews) > 0.7  # scored on the images that it saw, it would have none


def test_a_level_holds_for_a_method_that_asks_for_more(case):
    kind, task, data, model, _ = case
    given = []

    class Greedy(registry.kind(kind).methods.base):
        def fit(self, evidence):
            given.extend([evidence.has_labelled(), evidence.unlabelled() is not None])
            evidence.labelled()

    for level in ("text", "unlabelled"):
        with pytest.raises(UnskewError, match="needs labelled images"):
            unskew.fix(task, data, model=model, uses=level, method=Greedy)
    assert given == [False, False, False, True]


def test_a_detectors_method_that_understates_its_needs_gets_no_labels(detector, coco):
    with pytest.raises(UnskewError, match="--uses labels"):
        unskew.fix(
            detectors.TASK,
            coco,
            model=detector("owlvit"),
            method=type("Modest", (DetectMemoriser,), {"needs": "text"}),
            uses="unlabelled",
        )


@pytest.mark.parametrize("kind", ["classify", "search"])
def test_images_with_no_labels_and_no_splits_are_fitted_on_and_test_nothing(kind, model, task, table, tmp_path):
    pd.read_csv(table).drop(columns="split").assign(shape="", colour="").to_csv(table, index=False)
    result = unskew.fix(task if kind == "classify" else SEARCH, table, model=model, output=tmp_path / "out")
    assert (result.decision, result.provenance.level, result.scores) == ("untested", "unlabelled", None)
    assert result.fit.images_seen == {"validation": 48}
    assert json.loads((tmp_path / "out" / "result.json").read_text())["decision"] == "untested"
