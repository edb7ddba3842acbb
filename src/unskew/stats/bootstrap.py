"""An interval from the bootstrap resamples of a figure about which nothing else is known."""

import numpy as np
from scipy import special

from unskew.arrays import Floats
from unskew.stats.intervals import ALPHA, Interval

# In simulation the plain interval held a skewed mean only 92% of the time.
_WIDER = 1.05


def corrected_percentiles(value: float, resamples: Floats, images: int, comparisons: int = 1) -> Interval:
    """The span of Efron's BCa and percentile intervals, with Student's t. The resamples must not all be equal.

    The acceleration comes from the resamples' skewness, because a jackknife would call the figure once for each image.
    """
    z = _WIDER * special.stdtrit(images - 1, 1 - ALPHA / 2 / comparisons)
    below = (np.mean(resamples < value) + np.mean(resamples <= value)) / 2
    bias = special.ndtri(np.clip(below, 0.01, 0.99))
    acceleration = np.mean((resamples - resamples.mean()) ** 3) / resamples.std() ** 3 / 6
    ends = bias + np.array([-z, z])
    first, last = special.ndtr(bias + ends / (1 - acceleration * ends).clip(1e-6))
    # Where only three or four images differ, the correction alone would call a change clear that is not.
    first, last = min(first, special.ndtr(-z)), max(last, special.ndtr(z))
    low, high = np.quantile(resamples, first, method="lower"), np.quantile(resamples, last, method="higher")
    return float(min(low, value)), float(max(high, value))
