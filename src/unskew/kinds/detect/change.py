"""What a fix changed in a detector, on the same images before and after."""

from collections.abc import Sequence

import numpy as np
from pydantic import ConfigDict

from unskew.arrays import Floats
from unskew.kinds.detect.average_precision import AveragePrecision, jackknife
from unskew.stats.bias_vl import Peaks, Truth
from unskew.stats.intervals import Change
from unskew.stats.object_change import ObjectChange, compare_objects


class DetectChange(ObjectChange):
    """What a fix changed in a detector's objects, boxes and time."""

    # Stored results can hold figures that are no longer computed.
    model_config = ConfigDict(extra="allow")

    ap: Change | None
    added_time: Change | None
    """As a share of the unfixed model's time."""


def compare_detectors(
    before: Peaks,
    after: Peaks,
    truth: Truth,
    thresholds: tuple[float, float],
    *,
    floor: float | None,
    aps: Sequence[AveragePrecision],
    seconds: Floats | None,
    seed: int,
) -> DetectChange:
    """`floor` is the baseline's noise floor, and `seconds` each image's time in the model and in the fix."""
    ap = None
    if aps[0].value is not None and aps[1].value is not None:
        moved = aps[1].value - aps[0].value
        ap = Change(value=moved, interval=jackknife(moved, aps[1].leaving_out - aps[0].leaving_out) or (-1, 1))
    return DetectChange(
        **dict(compare_objects(before, after, truth, thresholds, floor=floor, seed=seed)),
        ap=ap,
        added_time=None if seconds is None else _added_time(*seconds.T),
    )


def _added_time(in_model: Floats, in_fix: Floats) -> Change | None:
    if not (total := in_model.sum()):
        return None
    share = in_fix.sum() / total
    return Change.around(share, np.sqrt(((in_fix - share * in_model) ** 2).sum()) / total)
