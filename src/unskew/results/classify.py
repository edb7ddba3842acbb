"""The result of auditing or fixing a classifier, and its verdict in words."""

from collections.abc import Sequence
from typing import Literal

from pydantic import BaseModel, Field, InstanceOf

from unskew.measure.discovery import Proposal
from unskew.measure.groups import Change, ClassifyChange, ClassifyScores
from unskew.options import Level
from unskew.results.base import AuditResult, Example, FixResult, Result
from unskew.results.wording import percent, percent_span, points, points_span, small_group_caution


class ClassifyAudit(AuditResult):
    kind: Literal["classify"] = "classify"
    scores: ClassifyScores
    proposals: list[Proposal] = []
    """Attributes that go with the errors, where the data labels none."""


class ClassifyFix(FixResult):
    """`scores`, `baseline` and `change` are None where no image has tested the fix."""

    kind: Literal["classify"] = "classify"
    scores: ClassifyScores | None = None
    baseline: ClassifyScores | None = None
    change: ClassifyChange | None = None
    attention: dict[str, list[InstanceOf[Example]]] = Field(default={}, exclude=True, repr=False)


class ClassifyEntry(BaseModel):
    method: str
    level: Level | None
    """None for a model as it was given."""
    default: bool
    scores: ClassifyScores
    change: ClassifyChange | None
    """From the first entry."""
    against_tod: Change | None
    """In worst-group accuracy, from TOD at the nearest level that is no higher."""


class ClassifyComparison(Result):
    verb: Literal["compare"] = "compare"
    kind: Literal["classify"] = "classify"
    methods: list[ClassifyEntry]


UNTESTED = "The classifier is ready to use, but no image has tested it, so whether it is fairer is unknown."


def audit_verdict(scores: ClassifyScores) -> str:
    worst = f"{percent(scores.worst_group)} (95% interval {percent_span(scores.intervals['worst_group'])})"
    if scores.intervals["gap"][0] > 0:
        finding = f"but on only {worst} of its worst group ({scores.worst.name})"
    else:
        finding = f"and on {worst} of its worst group ({scores.worst.name}), a gap that could be chance"
    return f"The model is right on {percent(scores.average)} of the images, {finding}{_caution(scores)}."


def fix_verdict(before: ClassifyScores, after: ClassifyScores, change: ClassifyChange) -> str:
    levels = f"from {percent(before.worst_group)} to {percent(after.worst_group)}"
    size = f"{points(change.worst_group.value)} points, 95% interval {points_span(change.worst_group.interval)}"
    return (
        f"The fix {_verb(change.worst_group)} the worst group's accuracy, {levels} ({size}), while average "
        f"accuracy went from {percent(before.average)} to {percent(after.average)}{_caution(before, after)}."
    )


def _verb(change: Change) -> str:
    low, high = change.interval
    return "raised" if low > 0 else "lowered" if high < 0 else "made no clear change to"


def _caution(*all_scores: ClassifyScores) -> str:
    return small_group_caution(min(scores.worst.images for scores in all_scores))


def discovery_sentence(proposals: Sequence[Proposal]) -> str:
    if not proposals:
        return " No attribute that was looked for clearly goes with its errors."
    lead = proposals[0].leads[0]
    return (
        f" Its errors go with the {proposals[0].attribute}: it is right on {percent(lead.accuracy)} of the "
        f"{lead.label} images that look most like {lead.value}, against {percent(lead.accuracy_elsewhere)} of the "
        "others."
    )


def comparison_verdict(entries: Sequence[ClassifyEntry]) -> str:
    first, best = entries[0], max(entries[1:], key=lambda entry: entry.scores.worst_group, default=None)
    if best is None or best.change is None:
        return audit_verdict(first.scores)
    change = best.change.worst_group
    name = f"{best.method}, using {best.level}," if best.level else best.method
    standing = "has the best worst-group accuracy," if len(entries) > 2 else "has a worst-group accuracy of"
    return (
        f"{name} {standing} {percent(best.scores.worst_group)}, against {percent(first.scores.worst_group)} for "
        f"{first.method} ({points(change.value)} points, 95% interval {points_span(change.interval)})"
        f"{_caution(first.scores, best.scores)}."
    )
