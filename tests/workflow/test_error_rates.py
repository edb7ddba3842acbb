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
