import numpy as np
from trace_error_rates import simulate


def test_the_interval_reaches_the_whole_for_a_noisy_part_that_carries_everything():
    found, _, _, some, whole = np.sum([simulate(60, True, 0.8, seed) for seed in range(1000, 1008)], axis=0)
    assert found == 8 and some >= 7 and whole >= 7
