"""The results for a search, and their verdicts in words."""

from typing import Literal

from unskew.measure.retrieval import MEASURES, SearchChange, SearchScores
from unskew.options import Decision
from unskew.results.base import AuditResult, FixResult, Result
from unskew.results.wording import number, small_group_caution


class SearchAudit(AuditResult):
    kind: Literal["search"] = "search"
    scores: SearchScores


class SearchFix(FixResult):
    """`scores`, `baseline` and `change` are None where no image has tested the fix."""

    kind: Literal["search"] = "search"
    scores: SearchScores | None = None
    baseline: SearchScores | None = None
    change: SearchChange | None = None


class SearchComparison(Result):
    """`baseline` is the first model's scores, and `scores` the second's."""

    verb: Literal["compare"] = "compare"
    kind: Literal["search"] = "search"
    decision: Decision | None = None
    """On the second model, against the first."""
    second_model: str | None = None
    baseline: SearchScores
    scores: SearchScores
    change: SearchChange


def audit_verdict(scores: SearchScores) -> str:
    skewed = [name for name, part in scores.by_attribute.items() if part.skewed]
    figures = "; ".join(
        f"{MEASURES[key]} is {number(getattr(part, key))} for {name} where chance gives {number(part.chance[key])}"
        for name, part in scores.by_attribute.items()
        for key in [part.telling_measure]
    )
    finding = f"are skewed by {' and '.join(skewed)}" if skewed else "show no skew that stands out from chance"
    return f"The top {scores.k} results {finding}: {figures}{small_group_caution(smallest_group(scores))}."


def smallest_group(scores: SearchScores) -> int:
    return min(count for part in scores.by_attribute.values() for count in part.pool.values() if count)
