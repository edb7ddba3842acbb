"""A small seeded part of benchmarks/measure_rates.py. The bound leaves room for so few runs."""

import pytest
from measure_rates import CASES, coverage


@pytest.mark.parametrize(
    ("case", "classes", "sizes"),
    [
        ("fair and calibrated", 10, (300, 300, 60)),
        ("biased and overconfident", 2, (50, 500)),
        ("nearly perfect", 3, (90, 90)),
    ],
)
def test_intervals_hold_the_truth(case, classes, sizes):
    assert min(coverage(CASES[case], classes, sizes, runs=60).values()) >= 0.9
