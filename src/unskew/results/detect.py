"""The results for a detector, and their verdicts in words."""

from collections.abc import Sequence
from typing import Literal

from pydantic import BaseModel

from unskew.measure.detection import DetectScores
from unskew.measure.detection_change import DetectChange
from unskew.measure.intervals import ALPHA
from unskew.options import Level
from unskew.results.base import AuditResult, FixResult, Result
from unskew.results.wording import number, p_value, percent, percent_span, points, small_group_caution


class DetectAudit(AuditResult):
    kind: Literal["detect"] = "detect"
    scores: DetectScores
    left_out: dict[str, int]
    """How many images were left out, by reason."""


class DetectFix(FixResult):
    """`scores`, `baseline` and `change` are None where no image has tested the fix."""

    kind: Literal["detect"] = "detect"
    scores: DetectScores | None = None
    baseline: DetectScores | None = None
    change: DetectChange | None = None
    left_out: dict[str, int] = {}


class DetectEntry(BaseModel):
    method: str
    needs: Level
    group_words: bool
    baseline: DetectScores
    scores: DetectScores
    change: DetectChange


class DetectComparison(Result):
    verb: Literal["compare"] = "compare"
    kind: Literal["detect"] = "detect"
    methods: list[DetectEntry]
    first_model: str | None = None
    """Set where the one entry is a second model, and not a fix of this one."""


def audit_verdict(scores: DetectScores, attribute: str) -> str:
    figures = f"BiasVL is {number(scores.bias_vl)} where chance alone gives {number(scores.noise_floor)}"
    figures += f" ({p_value(scores.p_value)})"
    if scores.p_value >= ALPHA:
        return f"No difference in false detections by {attribute} stands out from chance: {figures}{caution(scores)}."
    clear = sorted((each for each in scores.objects if each.p_value < ALPHA), key=lambda each: -each.gap)[:3]
    most = ", ".join(f"{each.object} (more for {each.highest})" for each in clear)
    return f"False detections differ by {attribute}: {figures}{f', most for {most}' if most else ''}{caution(scores)}."


def caution(scores: DetectScores) -> str:
    return small_group_caution(min(group.images for group in scores.groups if group.images))


UNTESTED = "The detector is ready to use, but no image has tested it, so whether it is fairer is unknown."


def fix_verdict(before: DetectScores, change: DetectChange) -> str:
    matched, share = change.bias_vl_at_baseline_recall, change.share_removed_at_baseline_recall
    verb = "lowered" if matched.interval[1] < 0 else "raised" if matched.interval[0] > 0 else "made no clear change to"
    size = f"{percent(share.value)} removed, 95% interval {percent_span(share.interval)}; " if share else ""
    cost = f", and box AP changed by {points(change.ap.value)} points" if change.ap else ""
    if (within := change.within_folds) is not None:
        cost += (
            f"; scored fold by fold, which is stricter, it goes from {number(within.before)} to "
            f"{number(within.after)} against {number(within.noise_floor)} by chance"
        )
    return (
        f"At equal recall the fix {verb} BiasVL, from {number(before.bias_vl)} to "
        f"{number(before.bias_vl + matched.value)} ({size}chance alone gives {number(before.noise_floor)})"
        f"{cost}{caution(before)}."
    )


def pooling_note(change: DetectChange) -> list[str]:
    if (within := change.within_folds) is None:
        return []
    share = within.share_above_floor
    removed = (
        f": {percent(share.value)} of the bias above chance is removed ({percent_span(share.interval)})"
        if share
        else ""
    )
    return [
        "Pooling cross-fitted folds flatters a fix, because one fold's chance gaps train the others' fits and "
        f"cancel in the sum. Scored fold by fold, BiasVL goes from {number(within.before)} to {number(within.after)} "
        f"where chance gives {number(within.noise_floor)}{removed}. For a figure to publish, give the data a test "
        "split."
    ]


def comparison_verdict(entries: Sequence[DetectEntry]) -> str:
    def share(entry: DetectEntry) -> float:
        found = entry.change.share_removed_at_baseline_recall
        return found.value if found else 0

    best = max(entries, key=share)
    found = best.change.share_removed_at_baseline_recall
    if found is None or found.interval[0] <= 0:
        return f"No method clearly lowers BiasVL at equal recall{caution(best.baseline)}."
    cost = f", with a change of {points(best.change.ap.value)} points in box AP" if best.change.ap else ""
    return (
        f"{best.method} removes the most bias: {percent(found.value)} of BiasVL at equal recall (95% interval "
        f"{percent_span(found.interval)}){cost}{caution(best.baseline)}."
    )
