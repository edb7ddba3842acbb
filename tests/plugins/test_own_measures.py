"""A user's own measures, against fairlearn, closed forms and simulation."""

import json
from functools import partial

import numpy as np
import pandas as pd
import pytest
from fairlearn.metrics import MetricFrame
from sklearn.metrics import f1_score
from support import detectors
from support.plugins import SEARCH, example

import unskew
from unskew import UnskewError
from unskew.stats.bootstrap import corrected_percentiles
from unskew.stats.intervals import proportion
from unskew.workflow import measuring
from unskew.workflow.measure import find_measures
from unskew.workflow.run import Run

TASK = {"target": "pet", "columns": {"pet": {"cat": [], "dog": []}, "place": {"indoors": [], "outdoors": []}}}


@pytest.fixture(autouse=True)
def fewer_resamples(monkeypatch):
    monkeypatch.setattr(measuring, "_RESAMPLES", 200)


def accuracy(y_true, y_pred):
    return np.mean(y_true == y_pred)


def pet_rows(count=200, seed=0):
    """The model is right on 90% of the images indoors and 60% outdoors."""
    rng = np.random.default_rng(seed)
    pet, place = rng.choice(["cat", "dog"], count), np.resize(["indoors", "outdoors"], count)
    right = rng.random(count) < np.where(place == "indoors", 0.9, 0.6)
    guess = np.where(right == (pet == "cat"), "cat", "dog")
    return pd.DataFrame({"path": [f"{row}.png" for row in range(count)], "pet": pet, "place": place, "guess": guess})


def audit(rows, measure, **options):
    predicted = rows[["path"]].assign(prediction=rows.guess)
    return unskew.audit(TASK, rows.drop(columns="guess"), predictions=predicted, measure=measure, **options)


def changed(before, after, function, folds=None):
    task = unskew.load_task(TASK)
    tables = [each.rename(columns={"pet": "label", "guess": "prediction"}) for each in (before, after)]
    return measuring.measure_change(task, Run(measures=find_measures(function, task, ())), lambda: tables, folds)[0]


def test_a_metric_of_labels_gives_what_fairlearn_does():
    rows, metric = pet_rows(24), partial(f1_score, pos_label="dog")
    (found,) = audit(rows, metric).measures
    frame = MetricFrame(metrics=metric, y_true=rows.pet, y_pred=rows.guess, sensitive_features=rows.place)
    assert (found.measure, found.scores.overall.value) == ("f1_score", pytest.approx(frame.overall))
    assert {key: each.value for key, each in found.scores.by_group["place"].items()} == pytest.approx(
        frame.by_group.to_dict()
    )
    assert found.scores.gaps["place"].value == pytest.approx(frame.difference())
    assert (found.scores.overall.interval, found.scores.overall.why) == (None, "under 30 images")


def test_both_forms_agree_and_their_intervals_are_near_wilsons():
    rows = pet_rows()
    first, second = audit(rows, {"labels": accuracy, "rows": lambda rows: rows["correct"].mean()}).measures
    assert first.scores == second.scores
    for place, figure in first.scores.by_group["place"].items():
        right = (rows.pet == rows.guess)[rows.place == place]
        assert figure.interval == pytest.approx(proportion(right.sum(), len(right)).interval(), abs=0.045)
    low, high = first.scores.gaps["place"].interval
    assert 0 < low < 0.3 < high


@pytest.mark.parametrize(
    ("values", "chances", "images"),
    [([0, 1], [0.5, 0.5], 100), ([0, 1], [0.05, 0.95], 60), ([-1, 0, 1], [0.03, 0.94, 0.03], 100)],
)
def test_an_interval_covers_the_truth(values, chances, images):
    rng, covered = np.random.default_rng(0), []
    for counts in rng.multinomial(images, chances, 500):
        if np.ptp(resamples := rng.multinomial(images, counts / images, 500) @ values / images):
            low, high = corrected_percentiles(counts @ values / images, resamples, images)
            covered.append(low <= np.dot(values, chances) <= high)
    assert np.mean(covered) > 0.935


def test_what_cannot_be_had_is_not_made_up():
    rows = pet_rows()
    rows["guess"] = rows.guess.where(rows.place == "outdoors", rows.pet)
    scores = audit(rows, accuracy).measures[0].scores
    assert scores.by_group["place"]["indoors"].model_dump() == {"value": 1, "interval": None, "why": "nothing varies"}
    assert scores.gaps["place"].interval is None
    result = audit(rows, {"odds": lambda rows: len(rows) / int((~rows["correct"]).sum())}, fail_over="odds.groups=99")
    assert result.measures[0].scores.by_group["place"]["indoors"].value is None
    assert result.measures[0].scores.gaps["place"].value is None
    assert not result.passed


def test_a_change_compares_each_image_with_itself():
    before = pet_rows()
    mended = before.index[before.pet != before.guess][:12]
    after = before.assign(guess=before.guess.mask(before.index.isin(mended), before.pet))
    found = changed(before, after, accuracy)
    assert found.change.overall.value == pytest.approx(12 / 200)
    assert found.change.overall.interval == pytest.approx(proportion(12, 200).interval(), abs=0.02)
    assert found.scores.overall.interval[0] < found.baseline.overall.interval[1]  # unpaired, it could be chance
    gap = found.change.gaps["place"]
    assert gap.interval[0] < found.scores.gaps["place"].value - found.baseline.gaps["place"].value < gap.interval[1]


def test_no_gap_is_pooled_over_folds():
    """Each fold is wrong in just one place, so the pooled gap is 0 and every fold's is 1."""

    def gap(rows):
        right, inside = rows["label"].to_numpy() == rows["prediction"].to_numpy(), rows["place"].to_numpy() == "indoors"
        return abs(right[inside].mean() - right[~inside].mean())

    rows, folds = pet_rows(40), np.arange(40) // 20
    wrong = (rows.place == "indoors") == (folds == 0)
    rows["guess"] = np.where(wrong == (rows.pet == "cat"), "dog", "cat")
    found = changed(rows, rows, gap, folds)
    assert (found.folds, found.scores.overall.value) == (2, 1)
    assert [each.gaps["place"].value for each in (found.scores, found.baseline, found.change)] == [None] * 3


def test_a_measure_is_saved_shown_and_checked(tmp_path, command):
    rows = pet_rows(24)
    data, predicted = tmp_path / "a.csv", tmp_path / "b.csv"
    rows.drop(columns="guess").to_csv(data, index=False)
    rows[["path"]].assign(prediction=rows.guess).to_csv(predicted, index=False)
    (task := tmp_path / "t.toml").write_text(
        'target="pet"\n[columns]\npet={cat=[],dog=[]}\nplace={indoors=[],outdoors=[]}'
    )
    by_place = (rows.pet == rows.guess).groupby(rows.place).mean()
    status, printed = command(
        "audit", task, "--data", data, "--predictions", predicted, "-o", tmp_path / "out",
        "--measure", "sklearn.metrics:accuracy_score", "--fail-under", "accuracy_score=-1",
        "--fail-under", "accuracy_score.groups=1.5", "--fail-over", "accuracy_score.gap=1",
    )  # fmt: skip
    checks = json.loads((tmp_path / "out" / "result.json").read_text())["checks"]
    assert status == 3
    assert [each["passed"] for each in checks] == [True, False, True]
    assert [each["value"] for each in checks] == pytest.approx([by_place.mean(), by_place.min(), np.ptp(by_place)])
    assert "Gap by place" in printed
    assert "Gap by place" in (tmp_path / "out" / "report.html").read_text()
    assert unskew.load(tmp_path / "out").measures[0].scores.overall.value == pytest.approx(by_place.mean())


@pytest.mark.parametrize(
    ("measure", "message"),
    [
        (lambda rows: rows["corect"].mean(), "KeyError.*rows with 'path'"),
        (lambda rows: rows["correct"], "must return one number"),
        (f1_score, "pos_label"),
        (lambda a, b, c: 0, "must take"),
        ({"gap": accuracy}, "Two figures"),
        ([lambda rows: 0, lambda rows: 1], "Two figures"),
        ("nothing", "No measure is installed"),
        ("sklearn.metrics:nothing", "cannot be imported"),
    ],
)
def test_a_bad_measure_is_named(measure, message):
    with pytest.raises(UnskewError, match=message):
        audit(pet_rows(8), measure)


@pytest.mark.parametrize("kind", ["classify", "search", "detect"])
def test_every_verb_of_every_kind_reports_a_measure(kind, task, table, coco):
    model, data, method = example("encoder", "Colours")(), table, None
    if kind == "classify":
        method, measure = "dfr-up", lambda rows: rows["confidence"].mean()
    elif kind == "search":
        task, measure = SEARCH, lambda rows: rows["times_in_top_k"].std()
    else:
        task, data, model, method = detectors.TASK, coco, example("detector", "Quarters")(), "correct"
        measure = lambda rows: rows["score_dog"].mean()  # noqa: E731
    before = unskew.audit(task, data, model=model, measure=measure)
    fixed = unskew.fix(task, data, model=model, measure=measure, method=method)
    (found,) = fixed.measures
    assert found.baseline.overall.value == pytest.approx(measure(before.samples))
    assert found.scores.overall.value == pytest.approx(measure(fixed.samples))
    assert found.folds == fixed.fit.folds
    assert "Before" in fixed.to_html().partition("Your own measure")[2]
    compared = unskew.compare(task, data, model=model, measure=measure, method=method)
    assert found.scores in [each.scores for each in compared.measures if each.of.startswith(fixed.provenance.method)]
    (second,) = unskew.compare(task, data, model=model, measure=measure, against=fixed).measures
    assert second.baseline == before.measures[0].scores
    assert second.scores == unskew.audit(task, data, model=fixed, measure=measure).measures[0].scores


def test_a_detector_takes_only_a_function_of_rows(coco):
    model = example("detector", "Quarters")()
    result = unskew.audit(detectors.TASK, coco, model=model, measure=example("measure", "false_alarms"))
    assert result.measures[0].scores.overall.value == result.samples.false_positives.astype(bool).mean()
    with pytest.raises(UnskewError, match="does not have one label"):
        unskew.audit(detectors.TASK, coco, model=model, measure=accuracy)
