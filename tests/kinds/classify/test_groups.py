import numpy as np
import pandas as pd
import pytest
from fairlearn.metrics import MetricFrame
from hypothesis import given
from hypothesis import strategies as st
from sklearn.metrics import accuracy_score
from support import pets

import unskew
from unskew.kinds.classify.measures import Labels, compare, score
from unskew.kinds.classify.result import audit_verdict

NAMES = {"y": ["a", "b", "c"], "place": ["p", "q"], "age": ["r", "s", "t"]}


def random_case(seed, size):
    rng = np.random.default_rng(seed)
    columns = {name: rng.integers(0, len(values), size) for name, values in NAMES.items()}
    guess = lambda: np.where(rng.random(size) < 0.7, columns["y"], rng.integers(0, 3, size))  # noqa: E731
    return Labels("y", NAMES, columns), guess(), guess()


@given(st.integers(0, 10**6), st.integers(2, 300))
def test_scores_equal_fairlearns(seed, size):
    labels, predictions, _ = random_case(seed, size)
    scores = score(labels, predictions)
    frame = pd.DataFrame({name: np.array(NAMES[name])[values] for name, values in labels.columns.items()})

    def theirs(*attributes):
        features = frame[["y", *attributes]]
        return MetricFrame(
            metrics=accuracy_score, y_true=labels.classes, y_pred=predictions, sensitive_features=features
        )

    frames = {name: theirs(name) for name in ("place", "age")}
    assert scores.average == pytest.approx(frames["age"].overall)
    assert scores.worst_group == pytest.approx(min(each.group_min() for each in frames.values()))
    assert scores.gap == pytest.approx(scores.average - scores.worst_group)
    for ours, expected in [
        *((scores.by_attribute[n], frames[n]) for n in frames),
        (scores.intersections, theirs(*frames)),
    ]:
        found = {(g.label, *g.attributes.values()): g.accuracy for g in ours.groups if g.images}
        assert found == pytest.approx(expected.by_group.dropna().to_dict())


@given(st.integers(0, 10**6), st.integers(1, 300))
def test_every_interval_holds_its_figure_and_changes_are_differences(seed, size):
    labels, before, after = random_case(seed, size)
    old, new, change = (
        score(labels, before, labels),
        score(labels, after, labels),
        compare(labels, before, after, labels),
    )
    assert new.weighted_average == pytest.approx(new.average)  # the training shares are the test's own here
    for name, (low, high) in new.intervals.items():
        assert low - 1e-9 <= getattr(new, name) <= high + 1e-9
        moved = getattr(change, name)
        assert moved.value == pytest.approx(getattr(new, name) - getattr(old, name))
        assert moved.interval[0] - 1e-9 <= moved.value <= moved.interval[1] + 1e-9


def two_columns(classes, places):
    return Labels("y", {"y": ["a", "b"], "place": ["p", "q"]}, {"y": np.array(classes), "place": np.array(places)})


def test_empty_and_small_groups_are_shown_as_such():
    labels = two_columns([0] * 40 + [1] * 3, [0] * 40 + [1] * 3)
    scores = score(labels, np.array([0] * 42 + [1]))
    assert [(g.images, g.accuracy, g.small) for g in scores.groups] == [
        (40, 1, False), (0, None, True), (0, None, True), (3, pytest.approx(1 / 3), True),
    ]  # fmt: skip
    assert scores.worst.name == "b, place: q"


def test_weighted_average_uses_the_training_shares_and_needs_each_group():
    labels, predictions = two_columns([0, 0, 1, 1], [0, 1, 0, 1]), np.array([0, 1, 0, 1])
    train = two_columns([0] * 7 + [1] * 3, [0] * 6 + [1] + [0] + [1] * 2)
    assert score(labels, predictions, train).weighted_average == pytest.approx(0.8)
    assert score(labels.take(np.arange(3)), predictions[:3], train).weighted_average is None


def test_an_image_without_its_attribute_counts_in_the_average_only():
    scores = score(two_columns([0, 1, 1], [0, 1, -1]), np.array([0, 1, 0]))
    assert (scores.average, scores.worst_group) == (pytest.approx(2 / 3), 1)


def test_the_verdict_names_the_group_that_trails_its_class_and_not_a_hard_class():
    labels = two_columns(np.repeat([0, 1], 400), np.tile(np.repeat([0, 1], 200), 2))
    right = np.concatenate([np.arange(200) < count for count in (100, 98, 196, 150)])
    verdict = audit_verdict(score(labels, np.where(right, labels.classes, 1 - labels.classes)))
    assert "against one group (b, place: q): it is 75.0% there, and 98.0% in the rest" in verdict
    assert "49.0%" in verdict and "a, place" not in verdict


def test_a_check_that_a_balanced_sample_would_flatter_is_refused():
    with pytest.raises(unskew.UnskewError, match="--limit draws equally"):
        pets.audit(pets.labels(), limit=4, fail_over={"demographic_parity.cat": 0.1})
    assert pets.audit(pets.labels(), limit=4, fail_over={"equalised_odds": 1}).checks[0].value is not None
