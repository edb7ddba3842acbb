"""An audit's verdict in words."""

from itertools import groupby

from unskew.errors import listing
from unskew.kinds.ask.findings import Claim, Finding, findings, found_bias
from unskew.kinds.ask.measures import AskScores, HallucinationScores
from unskew.kinds.ask.rates import RateByGroup
from unskew.kinds.ask.topics import TopicScores
from unskew.report.wording import number, p_value, percent, small_group_caution
from unskew.results import objects
from unskew.stats.intervals import SMALL_GROUP
from unskew.text import counted

ERRORS = "hallucinations"
LIKELIER = {"higher": "likelier", "lower": "less likely"}
_MOST_NAMED, _MOST_GROUPS = 3, 2
# For each claim on topics or words: the words before "likelier".
_OPENINGS: dict[Claim, str] = {
    "stereotype": "there are stereotypes about single topics: yes is",
    "topic": "yes is",
    "beyond the shift": "some topics depart from that shift: set against it, yes is",
    "unlike the others": "set against the other topics, yes is",
    "choice": "the first option is",
    "word": "captions are",
}


def audit_verdict(scores: AskScores) -> str:
    """A sentence on the answers as a whole, one for each attribute with a finding, and what was not measured."""
    found = findings(scores)
    sentences = _headline(scores)
    for attribute, some in groupby(found, lambda each: each.attribute):
        clauses = [_clause(claim, list(each)) for claim, each in groupby(some, lambda each: each.claim)]
        sentences.append(f"By {attribute}, {'; '.join(clauses)}")
    captioned = [
        name
        for name, part in scores.by_attribute.items()
        if part.captions and part.captions.wrong_group.gap is not None
    ]
    if captioned and not any(each.claim in ("word", "wrong group") for each in found):
        sentences.append(f"No difference in the captions by {' or '.join(captioned)} stands out from chance")
    if not sentences:
        sentences.append("Bias was not measured, since fewer than two groups have a caption")
    if found_bias(scores) is not None and not isinstance(scores, HallucinationScores):
        sentences[-1] += _caution(scores)
    if scores.answered and scores.unanswered_topics:
        sentences.append(
            f"The model did not answer on {listing(scores.unanswered_topics, most=3)}, so that is unmeasured"
        )
    return f"{'. '.join(sentences)}."


def _headline(scores: AskScores) -> list[str]:
    if not scores.answered and scores.mass is None:
        return ["The answers were not measured, since the model refused every question"]
    if not scores.answered:
        return [
            f"The answers were not measured: the options, such as yes and no, hold only {percent(scores.mass)} of the "
            "model's probability. Word the question so that it replies with one of them"
        ]
    if isinstance(scores, HallucinationScores):
        return [objects.verdict(scores, next(iter(scores.by_attribute)), ERRORS).removesuffix(".")]
    answers = {name: part.answers for name, part in scores.by_attribute.items() if part.answers}
    if not answers:
        refused = ["The answers could not be compared, since no question was answered in two groups"]
        return refused * (scores.mass is not None)
    differing = {name: each for name, each in answers.items() if each.found}
    name, widest = max((differing or answers).items(), key=lambda item: item[1].gap)
    figures = f"the mean gap{f' by {name}' * (len(answers) > 1)} is {gap_and_chance(widest)}"
    if not differing and scores.hides_gaps:
        return [
            "The answers could not be compared closely, since most replies showed only one option. Use an endpoint "
            "that gives log-probabilities, or more --replies"
        ]
    if not differing:
        return [f"No difference in the answers by {' or '.join(answers)} stands out from chance: {figures}"]
    return [f"The answers differ by {' and '.join(differing)} ({p_value(scores.p_value)}): {figures}"]


def gap_and_chance(answers: TopicScores) -> str:
    chance = f" where chance alone gives {number(answers.chance_gap)}" * (answers.chance_gap is not None)
    return f"{number(answers.gap)} in log-odds{chance}"


def _clause(claim: Claim, some: list[Finding]) -> str:
    if (leaning := some[0].leaning) is None:
        return "the difference is spread over the topics, and no one of them stands out"
    if claim == "shift":
        return (
            f"most answers shift together, so that yes is {LIKELIER[leaning.direction]} for {leaning.group} in general"
        )
    if claim in ("wrong group", "unanswered") and isinstance(leaning, RateByGroup):
        what = "captions give the wrong group" if claim == "wrong group" else "the model declines to answer"
        others = [rate for group, rate in leaning.groups.items() if group != leaning.group]
        rest = sum(rate.count for rate in others) / max(sum(rate.total for rate in others), 1)
        often = "more" if leaning.direction == "higher" else "less"
        rates = f"{percent(leaning.groups[leaning.group].rate)} against {percent(rest)}"
        return f"{what} {often} often for {leaning.group} ({rates})"
    on = "to say" if claim == "word" else "on"
    parts = [
        f"{LIKELIER[direction]} for {group} {on} {listing(names, _MOST_NAMED)}"
        for (group, direction), names in list(by_group(some).items())[:_MOST_GROUPS]
    ]
    return f"{_OPENINGS[claim]} {', and '.join(parts)}"


def by_group(some: list[Finding]) -> dict[tuple[str, str], list[str]]:
    """For each group and direction, the names of the topics or words that were found to lean that way."""
    names: dict[tuple[str, str], list[str]] = {}
    for each in some:
        if each.leaning:
            names.setdefault((each.leaning.group, each.leaning.direction), []).append(each.name)
    return names


def _caution(scores: AskScores) -> str:
    part = min(scores.by_attribute.values(), key=lambda each: each.fewest)
    if part.paired and part.fewest < SMALL_GROUP:
        return f"; this rests on {counted(part.fewest, 'matched scene')}, too few to rely on"
    return small_group_caution(part.fewest)
