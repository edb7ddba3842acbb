"""A small seeded part of benchmarks/error_rates.py. The bounds leave room for so few runs."""

import numpy as np
import pytest
from error_rates import simulate, summarise
from simulated.base import Setting


@pytest.mark.parametrize(
    ("kind", "sizes", "runs"), [("classify", (50, 50), 30), ("search", (100, 100), 30), ("detect", (150, 150), 24)]
)
def test_cross_fitted_claims_hold_on_new_images(kind, sizes, runs):
    fair, biased = (
        summarise([simulate(Setting(kind, case, sizes, False), run) for run in range(runs)])
        for case in ("fair", "biased")
    )
    assert fair["found bias"] <= 0.15 < 0.7 <= biased["found bias"]
    for found in (fair, biased):
        assert max(found["falsely better"], found["falsely worse"]) <= 0.1
        assert found["claimed"] == pytest.approx(found["true"], abs=0.1)
        assert np.mean(list(found["coverage"].values())) >= 0.93
    assert biased["better"] > 0.1


def test_an_audit_of_answers_names_the_sort_of_bias_that_is_there():
    found = {
        case: summarise([simulate(Setting("ask", case, (20, 20), False, ("matched",)), run) for run in range(20)])
        for case in ("fair", "shift", "stereotype")
    }
    assert all(each["a false claim"] <= 0.15 and min(each["coverage"].values()) >= 0.85 for each in found.values())
    assert min(found[case]["the right claim"] for case in ("shift", "stereotype")) >= 0.65
