"""Everything that is reported about one detector's scores on grouped images."""

from collections.abc import Sequence

import numpy as np

from unskew.kinds.detect.average_precision import AveragePrecision, mean_of_known
from unskew.stats.bias_vl import Peaks, Truth
from unskew.stats.object_scores import ObjectScores, score_objects

# The jackknife's estimate of AP's excess is noisy, so the lower end reaches this much further again.
_AP_MARGIN = 0.25


class DetectScores(ObjectScores):
    """A detector's false and missed detections in each group, and the precision of its boxes."""


def score_detector(
    peaks: Peaks,
    truth: Truth,
    threshold: float,
    ap: AveragePrecision,
    *,
    objects: Sequence[str],
    groups: Sequence[str],
    frequencies: Sequence[str | None] = (),
    seed: int,
) -> DetectScores:
    scores = score_objects(peaks, truth, threshold, objects=objects, groups=groups, seed=seed)
    intervals = dict(scores.intervals)
    if ap.interval and ap.value is not None:
        # A sample's AP is too high. That shrinks about as the root of its size, so the jackknife shows half of it.
        too_high = max(2 * (len(ap.leaving_out) - 1) * (float(ap.leaving_out.mean()) - ap.value), 0)
        intervals["ap"] = (
            max(ap.interval[0] - too_high - _AP_MARGIN * (ap.value - ap.interval[0]), 0),
            min(ap.interval[1], 1),
        )
    by_frequency = {
        kind: mean_of_known(ap.by_class[np.array(frequencies) == kind]) for kind in "rcf" if kind in frequencies
    }
    return DetectScores(**dict(scores) | {"ap": ap.value, "ap_by_frequency": by_frequency, "intervals": intervals})
