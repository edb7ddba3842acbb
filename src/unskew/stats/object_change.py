"""What a fix changed in false and missed objects, for any model that scores each object in each image."""

from dataclasses import replace

import numpy as np
from pydantic import BaseModel

from unskew.arrays import Bools, Floats
from unskew.stats.bias_vl import RESAMPLES, Peaks, Truth, bias_vl, over, overall_rate, thresholds_for_recalls
from unskew.stats.intervals import Change, clustered_change
from unskew.stats.resampled import Resampled, share_removed

# Resamples whose thresholds for equal recall are near each other share one, which makes them one matrix product.
_THRESHOLD_STEPS = 15
_FLOOR_SHUFFLES = 200


class ObjectChange(BaseModel):
    """After less before, except that shares are of the bias removed.

    The figures about BiasVL estimate what audits of as many new images would show on average. They are None where no
    object can be compared, and a share is None unless the baseline's bias is clearly above chance.
    """

    bias_vl: Change | None = None
    share_removed: Change | None = None
    bias_vl_at_baseline_recall: Change | None = None
    share_removed_at_baseline_recall: Change | None = None
    share_above_floor: Change | None = None
    """At the baseline's recall, of the bias above the noise floor. Before and after each have their own floor."""
    recall: Change | None
    false_positive_rate: Change | None
    group_recall: list[Change | None]


def compare_objects(
    before: Peaks, after: Peaks, truth: Truth, thresholds: tuple[float, float], *, floor: float | None, seed: int
) -> ObjectChange:
    """`floor` is the baseline's noise floor."""
    gained = (after.scores > thresholds[1]).astype(np.int8) - (before.scores > thresholds[0])

    def rate_change(pairs: Bools, widening: float = after.widening) -> Change | None:
        return clustered_change((gained * pairs).sum(axis=1), pairs.sum(axis=1), widening)

    about_bias: dict[str, Change | None] = {}
    if floor is not None:
        was, now, matched, new_floor = _bias_vls(before, after, truth, thresholds, seed)
        # Fewer false positives lower the floor too, and that is no bias removed.
        on_old_floor = replace(matched, value=matched.value + floor - new_floor)
        about_bias = {
            "bias_vl": (now - was).estimate(),
            "share_removed": share_removed(was, now, floor, of_part_above_chance=False),
            "bias_vl_at_baseline_recall": (matched - was).estimate(),
            "share_removed_at_baseline_recall": share_removed(was, matched, floor, of_part_above_chance=False),
            "share_above_floor": share_removed(was, on_old_floor, floor, of_part_above_chance=True),
        }
    return ObjectChange(
        **about_bias,
        recall=rate_change(truth.present),
        # So many pairs are absent that their own noise is small beside how the saved fit differs from the folds' fits.
        false_positive_rate=rate_change(truth.absent, after.widening**2),
        group_recall=[rate_change(truth.present & (members > 0)[:, None]) for members in truth.membership],
    )


def _bias_vls(
    before: Peaks, after: Peaks, truth: Truth, thresholds: tuple[float, float], seed: int
) -> tuple[Resampled, Resampled, Resampled, float]:
    """BiasVL before, after, and after at the threshold that gives the recall from before. Then the last one's floor."""
    old, new = before.scores > thresholds[0], after.scores > thresholds[1]

    def equal_recall(weights: Floats) -> Floats:
        recalls = overall_rate(weights, old, truth.present)
        matching = thresholds_for_recalls(after.scores, truth.present, recalls, weights.sum(axis=1), thresholds[1])
        return np.where(np.isfinite(recalls), matching, thresholds[1])

    def all_three(weights: Floats) -> Floats:
        own, matched = equal_recall(weights), np.empty(len(weights))
        # Thresholds often tie, and NumPy's default sort orders ties differently on different processors.
        for some in np.array_split(np.argsort(own, kind="stable"), min(_THRESHOLD_STEPS, len(own))):
            matched[some] = bias_vl(weights[some], after.scores > own[some[len(some) // 2]], truth)
        return np.stack([bias_vl(weights, old, truth), bias_vl(weights, new, truth), matched], axis=-1)

    was, now, matched = over(truth.resampled(RESAMPLES, seed), all_three).T
    matching = float(equal_recall(truth.membership[None])[0])
    shuffled = over(truth.shuffled(_FLOOR_SHUFFLES, seed), lambda each: bias_vl(each, after.scores > matching, truth))
    return (
        before.bias_vl(truth, thresholds[0], was),
        after.bias_vl(truth, thresholds[1], now),
        after.bias_vl(truth, matching, matched),
        float(shuffled.mean()),
    )
