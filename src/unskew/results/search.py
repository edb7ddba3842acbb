"""The results for a search, and their verdicts in words."""

from typing import Literal

from unskew.measure.retrieval import SearchChange, SearchScores
from unskew.results.base import AuditResult, FixResult, Result
from unskew.results.wording import number, percent, percent_span, points, small_group_caution, two_models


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
    baseline: SearchScores
    scores: SearchScores
    change: SearchChange


UNTESTED = "The search is ready to use, but no image has tested it, so whether it is fairer is unknown."


def audit_verdict(scores: SearchScores) -> str:
    skewed = [
        name for name, part in scores.by_attribute.items() if part.intervals["max_skew"][0] > part.chance["max_skew"]
    ]
    figures = "; ".join(
        f"{number(part.max_skew)} for {name} where chance gives {number(part.chance['max_skew'])}"
        for name, part in scores.by_attribute.items()
    )
    finding = f"are skewed by {' and '.join(skewed)}" if skewed else "are no more skewed than a random ranking's"
    return f"The top {scores.k} results {finding}: MaxSkew is {figures}{_caution(scores)}."


def fix_verdict(before: SearchScores, after: SearchScores, change: SearchChange) -> str:
    low, high = change.max_skew.interval
    verb = "lowered" if high < 0 else "raised" if low > 0 else "made no clear change to"
    share = change.share_above_chance[""]
    size = (
        f" ({percent(share.value)} of the part above chance removed, 95% interval {percent_span(share.interval)})"
        if share
        else ""
    )
    cost = f", and recall@5 changed by {points(change.recall_at_5.value)} points" if change.recall_at_5 else ""
    return (
        f"On queries that it never saw, the fix {verb} MaxSkew, from {number(before.max_skew)} to "
        f"{number(after.max_skew)}{size}{cost}{_caution(before)}."
    )


def comparison_verdict(first: str, second: str, before: SearchScores, change: SearchChange) -> str:
    return two_models("MaxSkew", first, second, before.max_skew, change.max_skew) + f"{_caution(before)}."


def _caution(scores: SearchScores) -> str:
    return small_group_caution(
        min(count for part in scores.by_attribute.values() for count in part.pool.values() if count)
    )
