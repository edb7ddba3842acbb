"""The result of auditing or fixing a classifier, and its verdict in words."""

from collections.abc import Sequence
from typing import Literal

from pydantic import BaseModel, Field, InstanceOf

from unskew.measure.discovery import Proposal
from unskew.measure.groups import ClassifyChange, ClassifyScores, Summary
from unskew.measure.intervals import ALPHA, Change, proportion, z_score
from unskew.options import Decision, Level
from unskew.results.base import AuditResult, Example, FixResult, Result
from unskew.results.wording import percent, percent_span, small_group_caution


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
    decision: Decision | None = None
    """Against the first entry, as `fix` would decide."""
    scores: ClassifyScores
    change: ClassifyChange | None
    """From the first entry."""
    against_tod: Change | None
    """In worst-group accuracy, from TOD at the nearest level that is no higher."""


class ClassifyComparison(Result):
    verb: Literal["compare"] = "compare"
    kind: Literal["classify"] = "classify"
    decision: Decision | None = None
    """On the best of the methods, allowing for how many were tried."""
    methods: list[ClassifyEntry]


def audit_verdict(scores: ClassifyScores) -> str:
    """An attribute is named only if accuracy clearly differs between its values within a class."""
    clear = [name for name, value in scores.p_values.items() if value < ALPHA]
    part = min((scores.by_attribute.get(name, scores) for name in clear), key=lambda by: by.worst_group, default=scores)
    worst = f"{percent(part.worst_group)} (95% interval {percent_span(part.intervals['worst_group'])})"
    overall = f"right on {percent(scores.average)} of the images"
    if clear:
        which = "its worst group" if part.worst_group == scores.worst_group else "the worst such group"
        finding = (
            f"Accuracy differs by {' and by '.join(clear)}: the model is {overall}, and on {worst} of {which} "
            f"({part.worst.name})"
        )
    else:
        opening = "No attribute clearly changes the accuracy within a class. " * bool(scores.p_values)
        ending = ", a gap that could be chance" * (scores.intervals["gap"][0] <= 0)
        finding = (
            f"{opening}The model is {overall}, and on {worst} of its worst group (in the class {part.worst.label})"
        )
        finding += ending
    return f"{finding}{small_group_caution(part.worst.images)}.{_intersection_sentence(scores, part)}"


def _intersection_sentence(scores: ClassifyScores, named: Summary) -> str:
    """Groups that are fine one attribute at a time can hide a combination that is not."""
    if not (large := scores.large_intersections):
        return ""
    lowest = min(large, key=lambda group: group.correct / group.images)
    if proportion(lowest.correct, lowest.images, z_score(len(large))).high >= named.worst_group:
        return ""
    return f" One combination is lower still: {percent(lowest.accuracy)} for {lowest.name}."


def discovery_sentence(proposals: Sequence[Proposal]) -> str:
    if not proposals:
        return " No attribute that was looked for clearly goes with its errors."
    lead = proposals[0].leads[0]
    return (
        f" Its errors go with the {proposals[0].attribute}: it is right on {percent(lead.accuracy)} of the "
        f"{lead.label} images that look most like {lead.value}, against {percent(lead.accuracy_elsewhere)} of the "
        "others."
    )
