"""The results for a detector, and their verdicts in words."""

from typing import Literal

from pydantic import BaseModel

from unskew.measure.detection import DetectScores
from unskew.measure.detection_change import DetectChange
from unskew.measure.intervals import ALPHA
from unskew.options import Decision, Level
from unskew.results.base import AuditResult, FixResult, Result
from unskew.results.wording import number, p_value, small_group_caution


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
    decision: Decision | None = None
    """Against the unfixed model with the task's own prompt, even where `baseline` has group words and that has none."""
    baseline: DetectScores
    scores: DetectScores
    change: DetectChange


class DetectComparison(Result):
    verb: Literal["compare"] = "compare"
    kind: Literal["detect"] = "detect"
    decision: Decision | None = None
    """On the best of the methods, allowing for how many were tried."""
    methods: list[DetectEntry]
    first_model: str | None = None
    """Set where the one entry is a second model, and not a fix of this one."""


def audit_verdict(scores: DetectScores, attribute: str) -> str:
    """One sentence on false detections and one on missed objects, a finding first."""
    sentences = [_on_false_positives(scores, attribute), _on_recall(scores, attribute)]
    if scores.recalls_differ and not scores.false_positives_differ:
        sentences.reverse()
    return f"{'. '.join(sentences)}{small_group_caution(smallest_group(scores))}."


def smallest_group(scores: DetectScores) -> int:
    return min(group.images for group in scores.groups if group.images)


def _on_false_positives(scores: DetectScores, attribute: str) -> str:
    if scores.p_value is None:
        return "False detections could not be compared, since no object is known to be absent in two groups' images"
    figures = f"BiasVL is {number(scores.bias_vl)} where chance alone gives {number(scores.noise_floor)}"
    if not scores.false_positives_differ:
        return f"No difference in false detections by {attribute} stands out from chance: {figures}"
    clear = sorted((each for each in scores.objects if each.p_value < ALPHA), key=lambda each: -each.gap)[:3]
    most = ", ".join(f"{each.object} (more for {each.highest})" for each in clear)
    return (
        f"False detections differ by {attribute}: {figures} ({p_value(scores.p_value)})"
        f"{f', most for {most}' if most else ''}"
    )


def _on_recall(scores: DetectScores, attribute: str) -> str:
    if scores.recall_gap is None or scores.recall_p_value is None:
        return "Recall could not be compared, since no object appears in two groups' images"
    if not scores.recalls_differ:
        return f"No difference in recall by {attribute} stands out from chance"
    return (
        f"Recall differs by {attribute}: for the same objects it is {100 * scores.recall_gap:.0f} points lower for "
        f"{scores.lowest_recall_group} than for the best group ({p_value(scores.recall_p_value)})"
    )
