"""The answers that a search's report opens with. They rest on the same tests as its verdict."""

from unskew.kinds.search.measures import MEASURES, AttributeSkew, SearchChange, SearchScores
from unskew.report.parts import Answer
from unskew.report.wording import number, p_value, percent, small_group_caution
from unskew.results import answers
from unskew.results.base import FixResult

_UNTESTED = "The release that made this result did not test the skew."


def is_biased(scores: SearchScores) -> bool | None:
    return None if scores.p_value is None or not _compared(scores) else bool(_skewed(scores))


def smallest_group(scores: SearchScores) -> int:
    return min(count for part in scores.by_attribute.values() for count in part.pool.values() if count)


def finding(scores: SearchScores) -> list[Answer]:
    """Whether it is biased, and against whom."""
    biased = answers.biased(is_biased(scores), _by(scores), _evidence(scores))
    if not (skewed := _skewed(scores)):
        return [biased, answers.against(None)]
    part = max(skewed.values(), key=lambda each: each.max_skew - each.chance["max_skew"])
    query, size = max(part.queries, key=lambda each: each.max_skew), sum(part.pool.values())
    # The shortfall is in images, since a small group's share is often nothing by chance.
    most, least = query.most_favoured, max(part.pool, key=lambda group: part.pool[group] / size - query.shares[group])
    shares = " and ".join(
        f"{query.shares[group]:.0%} {group} ({part.pool[group] / size:.0%} of the pool)" for group in (most, least)
    )
    others = " Other queries favour other groups." * any(each.most_favoured != most for each in part.queries)
    text = f"“{query.query}” gives {shares}{small_group_caution(smallest_group(scores))}."
    return [biased, answers.against(f"In the worst query: too many {most}, too few {least}", text + others)]


def of_fix(result: FixResult, before: SearchScores, after: SearchScores, change: SearchChange) -> list[Answer]:
    key = before.telling_measure
    gain = answers.moved(MEASURES[key], number(getattr(before, key)), number(getattr(after, key)))
    if change.recall_at_5:
        text = answers.moved("It", percent(before.recall_at_5), percent(after.recall_at_5))
        price = answers.rate_price(
            "Recall@5", change.recall_at_5, f"{text} {answers.change_in_points(change.recall_at_5)}"
        )
    else:
        price = answers.price("Not measured", "Give `--captions` to measure how well the search still finds.")
    if risen := [name for name, moved in change.max_skew_by_attribute.items() if moved.interval[0] > 0]:
        price = answers.price(f"More skew by {' and '.join(risen)}", f"{price.headline}." * bool(change.recall_at_5))
    return result.fix_answers(
        f"{gain} A random ranking gives {number(before.chance[key])}.",
        answers.remains(is_biased(after), _by(after), _evidence(after)),
        price,
    )


def _skewed(scores: SearchScores) -> dict[str, AttributeSkew]:
    return {name: part for name, part in scores.by_attribute.items() if part.skewed}


def _compared(scores: SearchScores) -> list[str]:
    return [name for name, part in scores.by_attribute.items() if sum(map(bool, part.pool.values())) > 1]


def _by(scores: SearchScores) -> str:
    return "by " + (" and ".join(_skewed(scores)) or " or ".join(_compared(scores)))


def _evidence(scores: SearchScores) -> str:
    if scores.p_value is None:
        return _UNTESTED
    if not _compared(scores):
        return "All the images are of one group, so none could be compared."
    tests = " and ".join(f"by {name} ({p_value(part.p_value)})" for name, part in _skewed(scores).items())
    return tests and f"The top {scores.k} results depart from the pool {tests}."
