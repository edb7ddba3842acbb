import numpy as np
import pandas as pd
import pytest
from fairlearn import metrics as fair
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy.special import softmax
from sklearn.calibration import calibration_curve
from sklearn.metrics import accuracy_score, precision_score, recall_score, roc_auc_score

import unskew
from unskew import UnskewError
from unskew.kinds.classify.measures import Labels, score


def case(seed, classes, values, size=300, decimals=6):
    """Every class is in every group, and is predicted there. Few decimals make ties."""
    rng = np.random.default_rng(seed)
    truth, groups = rng.integers(classes, size=size), rng.integers(-1, values, size=size)
    truth[: classes * values], groups[: classes * values] = np.indices((classes, values)).reshape(2, -1)
    logits = rng.normal(size=(size, classes)) + np.eye(classes)[truth] * (1.5 + 0.4 * groups[:, None])
    logits[: classes * values] += 9 * np.eye(classes)[truth[: classes * values]]
    names = {"y": [f"c{at}" for at in range(classes)], "g": [f"v{at}" for at in range(values)]}
    return Labels("y", names, {"y": truth, "g": groups}), softmax(logits, axis=1).round(decimals)


def measured(labels, scores, **more):
    return score(labels, scores.argmax(axis=1), confidence=scores.max(axis=1), scores=scores, **more).fairness


def expected_calibration_error(right, confidence):
    accuracy, stated = calibration_curve(right, confidence, pos_label=True, n_bins=10)
    sizes = np.bincount(np.searchsorted(np.linspace(0, 1, 11)[1:-1], confidence))
    return np.average(np.abs(accuracy - stated), weights=sizes[sizes > 0])


@settings(max_examples=8)
@given(st.integers(0, 10**6), st.integers(2, 4), st.integers(2, 3))
def test_the_gaps_equal_fairlearns(seed, classes, values):
    labels, scores = case(seed, classes, values)
    found, known = measured(labels, scores).by_attribute["g"], labels.columns["g"] >= 0
    truth, said, groups = labels.classes[known], scores.argmax(axis=1)[known], labels.columns["g"][known]
    for name, theirs in {
        "equalised_odds": fair.equalized_odds_difference,
        "equal_opportunity": fair.equal_opportunity_difference,
        "demographic_parity": fair.demographic_parity_difference,
    }.items():
        expected = [theirs(truth == each, said == each, sensitive_features=groups) for each in range(classes)]
        assert [each[name].value for each in found.worst_by_class.values()] == pytest.approx(expected)
        assert found.worst[name].value == pytest.approx(max(expected))
    frame = fair.MetricFrame(metrics=accuracy_score, y_true=truth, y_pred=said, sensitive_features=groups)
    assert [each.accuracy.value for each in found.groups.values()] == pytest.approx(frame.by_group.tolist())
    assert found.worst["accuracy_gap"].value == pytest.approx(frame.difference())
    assert found.worst["accuracy"].value == pytest.approx(frame.group_min())


@settings(max_examples=12)
@given(st.integers(0, 10**6), st.integers(2, 4), st.integers(2, 3), st.sampled_from([1, 6]))
def test_each_groups_figures_equal_scikit_learns(seed, classes, values, decimals):
    labels, scores = case(seed, classes, values, decimals=decimals)
    fairness = measured(labels, scores)
    found, precisions, areas, errors = fairness.by_attribute["g"], [], [], []
    for at, (value, figures) in enumerate([*found.groups.items(), (None, fairness.overall)]):
        rows = (labels.columns["g"] == at) | (value is None)
        truth, said = labels.classes[rows], scores.argmax(axis=1)[rows]
        precision = precision_score(truth, said, average=None)
        area = roc_auc_score(np.eye(classes)[truth], scores[rows], average=None)
        error = expected_calibration_error(truth == said, scores[rows].max(axis=1))
        ours = figures.precision.value, figures.auc.value, figures.calibration_error.value
        assert ours == pytest.approx((precision.mean(), area.mean(), error), abs=1e-6)
        if value:
            rates = [each[value] for each in found.rates.values()]
            assert [each.precision.value for each in rates] == pytest.approx(precision)
            assert [each.auc.value for each in rates] == pytest.approx(area)
            assert [each.true_positive_rate.value for each in rates] == pytest.approx(
                recall_score(truth, said, average=None)
            )
            precisions.append(precision), areas.append(area), errors.append(error)
    for name, table in {"precision": precisions, "auc": areas}.items():
        assert found.worst[name].value == pytest.approx(np.min(table))
        assert found.worst[f"{name}_gap"].value == pytest.approx(np.ptp(table, axis=0).max())
    assert found.worst["calibration_error"].value == pytest.approx(max(errors), abs=1e-6)


def figures_in(part):
    if isinstance(part, dict):
        yield from [part] if "interval" in part else (each for inner in part.values() for each in figures_in(inner))


@pytest.mark.filterwarnings("error")
@given(st.integers(0, 10**6), st.integers(1, 40), st.integers(2, 4), st.integers(1, 3), st.booleans())
def test_any_few_images_give_a_figure_in_its_interval_or_a_reason(seed, size, classes, values, cross_fitted):
    labels, scores = case(seed, classes, values)
    some = np.random.default_rng(seed).choice(len(scores), size, replace=False)
    for figure in figures_in(measured(labels.take(some), scores[some], cross_fitted=cross_fitted).model_dump()):
        if figure["value"] is None:
            assert figure["why"]
        else:
            assert -1e-9 <= figure["interval"][0] <= figure["value"] + 1e-9 <= figure["interval"][1] + 2e-9 <= 1 + 3e-9


def test_a_perfect_model_has_the_demographic_parity_of_the_base_rates():
    truth, groups = np.repeat([0, 1, 0, 1], [90, 10, 50, 50]), np.repeat([0, 1], 100)
    labels = Labels("y", {"y": ["no", "yes"], "g": ["p", "q"]}, {"y": truth, "g": groups})
    found = score(labels, truth).fairness.by_attribute["g"]
    assert found.worst["equalised_odds"].value == 0
    assert found.worst["demographic_parity"].value == found.base_rate_gap.value == pytest.approx(0.4)


def test_cross_fitting_widens_a_gap_of_nothing_and_leaves_a_clear_one():
    truth, groups = np.repeat([0, 1], 400), np.tile([0, 1], 400)
    labels = Labels("y", {"y": ["no", "yes"], "g": ["p", "q"]}, {"y": truth, "g": groups})
    wrong = np.arange(800) // 2 % 5 == 0
    level, apart = (
        [
            score(labels, truth ^ errors, cross_fitted=each).fairness.by_attribute["g"].worst["equalised_odds"].value
            for each in (False, True)
        ]
        for errors in (wrong, wrong & (groups == 0) & (truth == 0))
    )
    # The larger of two absolute normal errors, each with a gap's variance.
    assert level == pytest.approx([0, 1.128 * np.sqrt(2 * 0.16 / 200)], abs=0.006)
    assert apart == pytest.approx([0.2, 0.2])


def test_answering_equals_a_plain_threshold_on_the_samples():
    labels, scores = case(0, 3, 2, decimals=2)
    found, confidence = measured(labels, scores).answering, scores.max(axis=1).astype(np.float32)
    assert found.overall.share == pytest.approx(np.arange(10, 0, -1) / 10, abs=0.03)
    assert len(found.by_attribute["g"]) == 2 + 6
    for curve in found.by_attribute["g"]:
        rows = labels.columns["g"] == int(curve.value[1])
        rows &= True if curve.label is None else labels.classes == int(curve.label[1])
        for threshold, share, accuracy in zip(found.thresholds, curve.share, curve.accuracy, strict=True):
            right = (scores.argmax(axis=1) == labels.classes)[rows & (confidence >= threshold)]
            assert (share, accuracy) == pytest.approx((len(right) / rows.sum(), right.mean() if len(right) else None))


def test_a_thousand_classes_keep_every_gap_and_the_rates_of_the_clearest():
    labels, _ = case(0, 1000, 2, size=4000)
    said = labels.classes.copy()
    labels.classes[-200:], said[-200:] = 700, np.where(labels.columns["g"][-200:] == 0, 700, 1)
    found = score(labels, said).fairness.by_attribute["g"]
    assert (len(found.worst_by_class), len(found.rates)) == (1000, 100)
    assert "c700" in found.rates
    assert found.worst["equalised_odds"].interval[0] > 0.5


TASK = {"target": "y", "columns": {"y": {"c0": [], "c1": []}, "g": {"v0": [], "v1": []}}}


@pytest.fixture
def files():
    """The data, predictions without scores, and the second class's probability."""
    labels, scores = case(1, 2, 2)
    known = labels.columns["g"] >= 0
    paths = [f"{at}.png" for at in range(known.sum())]
    data = pd.DataFrame(
        {"path": paths} | {name: np.array(labels.names[name])[labels.columns[name][known]] for name in "yg"}
    )
    return (
        data,
        pd.DataFrame({"path": paths, "prediction": np.where(scores[known, 1] > 0.5, "c1", "c0")}),
        scores[known, 1],
    )


@pytest.mark.parametrize(
    "columns",
    [
        lambda p: {"score_c0": 1 - p, "score_c1": p},
        lambda p: {"C1 Probability": 100 * p, "C0 Probability": 100 - 100 * p},
        lambda p: {"logit_c0": np.log(1 - p) + 3, "logit_c1": np.log(p) + 3},
        lambda p: {"p_c0": [f"{each:.6f}".replace(".", ",") for each in 1 - p]},
        lambda p: {"y_score": p},
        lambda p: {"logit": np.log(p / (1 - p))},
        lambda p: {"confidence": [f"{each:.4%}" for each in np.maximum(p, 1 - p)]},
        lambda p: {"score": np.maximum(p, 1 - p)},
    ],
)
def test_scores_are_read_as_users_save_them(files, columns):
    data, said, chances = files
    found = unskew.audit(TASK, data, predictions=said.assign(**columns(chances))).scores.fairness.overall
    error = expected_calibration_error(data.y == said.prediction, np.maximum(chances, 1 - chances))
    assert found.auc.value == pytest.approx(roc_auc_score(data.y == "c1", chances))
    assert found.calibration_error.value == pytest.approx(error, abs=1e-5)


@pytest.mark.parametrize(
    ("columns", "reason"),
    [
        (lambda p: {}, None),
        (lambda p: {"score_c0": p[::-1], "score_c1": 1 - p[::-1]}, "does not have the highest score"),
        (lambda p: {"score_c1": np.append(p[:-1], np.nan)}, "has no number in the column 'score_c1'"),
        (lambda p: {"score": p[::-1]}, "not clear what the column 'score' holds"),
    ],
)
def test_without_usable_scores_their_checks_fail_and_the_rest_are_measured(files, columns, reason):
    data, said, chances = files
    bounds = {"fail_over": {"calibration_error": 1, "auc_gap": 1, "equalised_odds": 1}, "fail_under": "auc.c1=0"}
    result = unskew.audit(TASK, data, predictions=said.assign(**columns(chances)), **bounds)
    assert [check.figure for check in result.checks if check.passed] == ["equalised_odds"]
    assert reason is None or reason in " ".join(result.account.remarks)


def test_a_check_takes_either_spelling_and_one_class(files):
    data, said, _ = files
    recall = (data.y == said.prediction).groupby([data.y, data.g]).mean().unstack().pipe(lambda t: (t.v0 - t.v1).abs())
    bounds = [f"equalized_odds={recall.max() - 0.001}", *(f"equal_opportunity.{name}=0.5" for name in ("c0", "c1"))]
    checks = unskew.audit(TASK, data, predictions=said, fail_over=bounds).checks
    assert [check.value for check in checks] == pytest.approx([recall.max(), *recall])
    assert [check.passed for check in checks] == [False, True, True]
    with pytest.raises(UnskewError, match="one of the classes"):
        unskew.audit(TASK, "no such data", fail_over="equal_opportunity.c2=0.1")


def test_a_group_that_lacks_a_class_fails_the_checks_that_need_it(files):
    data, said, _ = files
    kept = (data.y != "c1") | (data.g != "v1")
    bounds = dict.fromkeys(["equalised_odds", "equal_opportunity", "equal_opportunity.c0", "demographic_parity"], 1)
    checks = unskew.audit(TASK, data[kept], predictions=said[kept], fail_over=bounds).checks
    assert [check.passed for check in checks] == [False, False, True, True]
    assert checks[0].detail == "every image with g: v1 belongs to c0"


def test_a_users_own_precision_takes_the_name(files):
    data, said, _ = files
    own = {"precision": lambda rows: 0.25}
    assert unskew.audit(TASK, data, predictions=said, measure=own, fail_under="precision=0").checks[0].value == 0.25
