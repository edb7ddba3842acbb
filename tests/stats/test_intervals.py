import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from statsmodels.stats.proportion import confint_proportions_2indep, proportion_confint

from unskew.stats import intervals

counts = st.integers(1, 500).flatmap(lambda total: st.tuples(st.integers(0, total), st.just(total)))


@given(counts)
def test_proportion_is_wilsons(count):
    expected = proportion_confint(*count, method="wilson")
    assert intervals.proportion(*count).interval() == pytest.approx(expected, abs=1e-9)


@given(counts, counts)
def test_difference_is_newcombes(first, second):
    expected = confint_proportions_2indep(*first, *second, method="newcomb")
    assert intervals.proportion(*first).minus(intervals.proportion(*second)).interval() == pytest.approx(
        expected, abs=1e-9
    )


def test_an_empty_group_is_nan_and_a_tiny_perfect_one_is_uncertain():
    assert np.isnan(intervals.proportion(0, 0).value)
    assert intervals.proportion(5, 5).interval()[0] < 0.6


def test_a_clearly_worst_group_keeps_its_own_interval():
    hits, total = np.array([300, 80, 290]), np.array([310, 300, 300])
    assert intervals.worst(hits, total) == pytest.approx(intervals.proportion(80, 300).interval())


@pytest.mark.parametrize(
    ("before", "after", "total"),
    [
        ([0.95, 0.7, 0.3, 0.9], [0.85, 0.85, 0.85, 0.85], [350, 350, 283, 272]),
        ([0.8, 0.8, 0.8, 0.8], [0.8, 0.8, 0.8, 0.8], [40, 40, 40, 40]),
        ([0.9, 0.6, 0.9, 0.9], [0.9, 0.9, 0.95, 0.7], [200, 8, 200, 12]),
        ([0.8] * 20, [0.85] * 20, [50] * 20),
    ],
)
def test_intervals_cover_the_truth(before, after, total):
    before, after, total = map(np.array, (before, after, total))
    rng, covered = np.random.default_rng(0), []
    both_right = (np.minimum(before, after) + before * after) / 2
    chances = np.stack([both_right, before - both_right, after - both_right, 1 - before - after + both_right], axis=1)
    truths = [after.min(), before @ total / total.sum() - before.min(), after.min() - before.min(), (after - before)[1]]
    for _ in range(400):
        both, only_old, only_new, _ = rng.multinomial(total, chances).T
        old, new = both + only_old, both + only_new
        found = [
            intervals.worst(new, total),
            intervals.gap(old, total, old.sum(), total.sum()),
            intervals.worst_change(old, new, both, total),
            intervals.paired_change(old, new, both, total)[1].interval(),
        ]
        covered.append([low - 1e-9 <= truth <= high for truth, (low, high) in zip(truths, found, strict=True)])
    assert np.mean(covered, axis=0).min() >= 0.925


def test_pairing_narrows_the_interval():
    paired = intervals.paired_change(700, 720, 695, 1000)
    apart = intervals.proportion(720, 1000).minus(intervals.proportion(700, 1000))
    assert paired.low > 0 > apart.low
