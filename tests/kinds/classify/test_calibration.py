"""A fix that may see labels calibrates its confidence. The images here are rows of made-up embeddings."""

import numpy as np
import pandas as pd
import pytest
from scipy.special import expit, softmax
from sklearn.linear_model import LogisticRegression
from support.plugins import example

import unskew
from unskew import Classifier, Fit
from unskew.arrays import unit
from unskew.stats.calibration import fit_factor

TASK = {"target": "colour", "columns": {"colour": {"red": [], "blue": []}, "side": {"left": [], "right": []}}}
TRUE_SLOPE = 3


def rows(count, split=None, seed=0):
    """The chance of blue is the sigmoid of TRUE_SLOPE times the third coordinate."""
    rng = np.random.default_rng(seed)
    embeddings = unit(rng.normal(size=(count, 3))).astype(np.float32)
    blue = rng.random(count) < expit(TRUE_SLOPE * embeddings[:, 2])
    frame = pd.DataFrame({"path": [f"{at}.png" for at in range(count)], "colour": np.where(blue, "blue", "red")})
    frame["side"] = rng.choice(["left", "right"], count)
    return frame if split is None else frame.assign(split=np.resize(split, count)), embeddings


def fix(data, embeddings, **options):
    return unskew.fix(TASK, data, model=example("encoder", "Colours")(), embeddings=embeddings, **options)


class Overconfident(unskew.ClassifyMethod):
    def fit(self, evidence):
        return Fit(Classifier.linear(np.array([[0, 0, 0], [0, 0, 10 * TRUE_SLOPE]]), np.zeros(2)))


class Memorising(unskew.ClassifyMethod):
    """The nearest labelled image decides, so it is always right about those that it saw."""

    needs = "labels"

    def fit(self, evidence):
        embeddings, labels = evidence.labelled()
        order = np.argsort(labels.classes, kind="stable")
        return Fit(Classifier(2000 * embeddings[order], np.zeros(len(order), dtype=np.float32), labels.classes[order]))


def test_the_factor_is_logistic_regressions_slope():
    rng = np.random.default_rng(0)
    lead = rng.normal(0, 8, 20_000)
    classes = (rng.random(len(lead)) < expit(lead / 4)).astype(int)
    slope = LogisticRegression(C=1e6, fit_intercept=False).fit(lead[:, None], classes).coef_.item()
    assert fit_factor(np.c_[0 * lead, lead], classes) == pytest.approx(slope, rel=0.01)


def test_few_labels_leave_calibrated_scores_nearly_alone():
    rng, factors = np.random.default_rng(0), []
    for spread in [2, 12] * 25:  # at 12, most samples of 40 have no mistake to learn from
        logits = rng.normal(0, spread, (40, 4))
        factors.append(fit_factor(logits, rng.multinomial(1, softmax(logits, axis=1)).argmax(axis=1)))
    assert np.sqrt(np.mean(np.log(factors) ** 2)) < 0.25


def test_the_saved_fix_is_calibrated_and_decides_as_it_would_without(tmp_path):
    data, embeddings = rows(3000, ["validation", "test"])
    plain = fix(data, embeddings, method=Overconfident, uses="text")
    fixed = fix(data, embeddings, method=Overconfident, output=tmp_path)
    assert (plain.calibrated, unskew.load(tmp_path).calibrated) == (False, True)
    assert fixed.calibration.temperature == pytest.approx(10, rel=0.1)
    assert fixed.samples.prediction.equals(plain.samples.prediction)
    assert fixed.scores.fairness.overall.calibration_error.value < 0.04
    assert plain.scores.fairness.overall.calibration_error.value > 0.15
    predicted = unskew.predict(tmp_path, data, model=example("encoder", "Colours")(), embeddings=embeddings)
    np.testing.assert_allclose(predicted.confidence[1::2], fixed.samples.confidence, atol=1e-6)
    assert unskew.audit(TASK, data, model=fixed, embeddings=embeddings).calibration == fixed.calibration


@pytest.mark.parametrize("method", ["anchored", "dfr-up", Memorising])
def test_no_test_image_or_label_reaches_the_calibration(method):
    data, embeddings = rows(300, ["train", "validation", "test"])
    first, tested = fix(data, embeddings, method=method), data.split == "test"
    other, others = rows(300, seed=1)
    data.loc[tested, "colour"], embeddings[tested] = other.colour[tested], others[tested]
    second = fix(data, embeddings, method=method)
    assert first.calibrated and first.model_files() == second.model_files()


@pytest.mark.parametrize("split", [["validation", "test"], None])
def test_a_method_that_memorises_is_not_believed(split):
    fixed = fix(*rows(800, split), method=Memorising)
    assert 0.55 < fixed.samples.confidence.mean() < fixed.samples.correct.mean() + 0.03


def test_the_default_fix_needs_no_further_fit_unless_it_infers_labels(monkeypatch):
    from unskew.kinds.classify.methods.anchored import Anchored

    fits, fit = [], Anchored.fit
    monkeypatch.setattr(Anchored, "fit", lambda *given: fits.append(1) or fit(*given))
    data, embeddings = rows(400, ["validation", "test"])
    assert fix(data, embeddings).calibration.images == 200 and len(fits) == 1
    data.loc[(data.split == "validation") & (data.index >= 120), ["colour", "side"]] = ""
    assert fix(data, embeddings).calibration.images == 60 and len(fits) == 1 + 4


@pytest.mark.parametrize("method", ["anchored", "dfr-up"])
def test_too_few_labels_or_only_picked_ones_calibrate_nothing(method):
    assert not fix(*rows(58, ["validation", "test"]), method=method).calibrated
    data, embeddings = rows(400, ["validation", "test"])
    assert not fix(data.assign(picked=np.where(data.split == "test", "", "1")), embeddings, method=method).calibrated
