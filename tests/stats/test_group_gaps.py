"""Group means within scenes and their shuffle tests, against least squares and SciPy's tests."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import stats

from unskew.stats import group_gaps
from unskew.stats.group_gaps import Design
from unskew.stats.leaning import Families, Shuffling


def matched(groups, scenes, count=None):
    return Design.matched(groups, count or groups.max() + 1, scenes, np.zeros((len(groups), 0), dtype=int))


@given(st.integers(0, 10**6), st.integers(2, 4))
def test_incomplete_scenes_give_the_least_squares_differences(seed, count):
    rng = np.random.default_rng(seed)
    groups, scenes = np.r_[:count, rng.integers(count, size=40)], np.r_[[0] * count, rng.integers(15, size=40)]
    values = rng.normal(size=(len(groups), 2)) + 10 * scenes[:, None]
    values[count:, 1][rng.random(40) < 0.3] = np.nan
    means = matched(groups, scenes).means(values).means
    for column, known in enumerate(~np.isnan(values.T)):
        dummies = np.hstack([np.eye(count)[groups], np.eye(15)[scenes]])[known]
        terms = np.linalg.lstsq(dummies, values[known, column])[0][:count]
        assert means[:, column] - means[0, column] == pytest.approx(terms - terms[0], abs=1e-8)


def test_complete_pairs_give_the_plain_means_and_the_paired_t_interval(monkeypatch):
    monkeypatch.setattr(group_gaps, "_WIDER", 1)
    first, second = np.random.default_rng(0).normal(size=(2, 12)) + np.arange(12)
    means = matched(np.repeat([0, 1], 12), np.tile(np.arange(12), 2)).means(np.r_[first, second][:, None])
    assert means.means[:, 0] == pytest.approx([first.mean(), second.mean()])
    assert means.leans(0)[0].interval == pytest.approx(tuple(stats.ttest_rel(first, second).confidence_interval()))


def test_unmatched_groups_have_welchs_error_and_a_chance_gap_to_match():
    rng = np.random.default_rng(0)
    first, second = 3 * rng.normal(size=40), rng.normal(size=200)
    means = Design.unpaired(np.repeat([0, 1], [40, 200]), 2).means(np.r_[first, second][:, None])
    error = (first.mean() - second.mean()) / stats.ttest_ind(first, second, equal_var=False).statistic
    assert np.ptp(means.leans(0)[0].interval) == pytest.approx(2 * 1.08 * stats.t.ppf(0.975, 39) * error)
    assert means.mean_gap(0).chance == pytest.approx(error * np.sqrt(2 / np.pi), rel=0.08)


def test_copies_are_no_further_evidence():
    values, groups = np.random.default_rng(0).normal(size=(20, 1)), np.arange(20) % 2
    once = Design.unpaired(groups, 2).means(values)
    often = Design.unpaired(np.tile(groups, 5), 2, np.tile(np.arange(20), 5)).means(np.tile(values, (5, 1)))
    assert often.gap_interval(0) == pytest.approx(once.gap_interval(0))


def test_groups_that_no_scene_links_are_not_compared():
    design = matched(np.array([0, 1, 0, 1, 2, 3, 0]), np.array([0, 0, 1, 1, 2, 2, 3]))
    assert design.sizes.tolist() == [2, 2, 0, 0]
    assert design.means(np.array([[0, 1, 5, 6, 90, 99, 50.0]]).T).gaps == pytest.approx([1])


def test_a_group_of_one_image_has_a_gap_but_no_interval():
    means = Design.unpaired(np.array([0, 1, 1, 1]), 2).means(np.array([[5, 1, 2, 3.0]]).T)
    assert (means.mean_gap(0).value, means.mean_gap(0).interval, means.gap_interval(0)) == (
        pytest.approx(3),
        None,
        None,
    )


def test_the_shuffles_of_pairs_agree_with_scipys_exact_test(monkeypatch):
    monkeypatch.setattr("unskew.stats.leaning._MARGIN", 0)
    first, second = np.random.default_rng(1).normal(size=(2, 10)) + np.array([[0.5], [0]])
    design = matched(np.repeat([0, 1], 10), np.tile(np.arange(10), 2))
    strongest = Shuffling(design, np.r_[first, second][:, None], 0).strongest
    exact = stats.permutation_test((first, second), lambda a, b: np.mean(a - b), permutation_type="samples").pvalue
    assert 0.01 < exact < 0.9
    assert Families({"one": strongest[:, 0]}, 1).overall == pytest.approx(exact, abs=0.03)
