"""The answers that a classifier's report opens with. They rest on the same tests as its verdict."""

from collections.abc import Sequence

from unskew.kinds.classify.discovery import Proposal
from unskew.kinds.classify.measures import ClassifyChange, ClassifyScores, GroupScore, Summary
from unskew.report.parts import Answer
from unskew.report.wording import p_value, percent, percent_span, small_group_caution
from unskew.results import answers
from unskew.results.base import FixResult
from unskew.results.commands import BLANK
from unskew.stats.intervals import ALPHA

# What a fix's verdict names as its cheapest next step, and the verb and options that take that step.
_STEPS: dict[str, tuple[str, str, dict[str, str | None]]] = {
    "try the default method": ("Try the default method", "fix", {}),
    "--uses unlabelled": ("Add images, which need no labels", "fix", {"uses": "unlabelled"}),
    "the smallest groups": ("Add labelled images of the smallest groups", "fix", {"data": BLANK}),
    "--teacher": ("Add a stronger model as a teacher", "fix", {"teacher": BLANK, "embeddings": None}),
    "`unskew pick`": ("Label forty images", "pick", {"count": "40", "output": "picked.csv"}),
}


def clear_attributes(scores: ClassifyScores) -> list[str]:
    """Those whose values clearly differ in accuracy within a class."""
    return [name for name, value in scores.p_values.items() if value < ALPHA]


def telling_part(scores: ClassifyScores) -> Summary:
    """The groups of the clear attribute that has the worst group, or all the groups if none is clear."""
    parts = (scores.by_attribute.get(name, scores) for name in clear_attributes(scores))
    return min(parts, key=lambda part: part.worst_group, default=scores)


def named_group(scores: ClassifyScores) -> GroupScore | None:
    return telling_part(scores).worst if clear_attributes(scores) else None


def is_biased(scores: ClassifyScores) -> bool | None:
    """None where no attribute was tested."""
    return bool(clear_attributes(scores)) if scores.p_values else None


def finding(scores: ClassifyScores, proposals: Sequence[Proposal] = ()) -> list[Answer]:
    """Whether it is biased, and against whom."""
    if not scores.p_values:
        lead = f"Its errors go with the {proposals[0].attribute}, which is only a lead." if proposals else ""
        return [answers.biased(None, text=_why_untested(scores)), answers.against(None, lead)]
    if (worst := named_group(scores)) is None:
        lowest = f"The lowest accuracy of any group is {percent(scores.worst_group)}."
        return [answers.biased(False, _by(scores)), answers.against(None, lowest)]
    tests = " and ".join(f"by {name} ({p_value(scores.p_values[name])})" for name in clear_attributes(scores))
    text = f"Within a class, accuracy differs {tests}. Over all images it is {percent(scores.average)}."
    return [answers.biased(True, _by(scores), text), answers.against(worst.name, _standing(worst, scores))]


def of_fix(result: FixResult, before: ClassifyScores, after: ClassifyScores, change: ClassifyChange) -> list[Answer]:
    gain = answers.moved("The worst group's accuracy", percent(before.worst_group), percent(after.worst_group))
    worst = named_group(after)
    text = f"{worst.name}: {_standing(worst, after, briefly=True)}" if worst else ""
    if not after.p_values:
        text = _why_untested(after)
    elif worst is None and result.fit.folds:
        text = "That does not prove it fair: with no test split, the groups look closer than they would on new images."
    gain += f" {answers.change_in_points(change.worst_group)}"
    return result.fix_answers(gain, answers.remains(is_biased(after), _by(after), text), _price(before, after, change))


def _price(before: ClassifyScores, after: ClassifyScores, change: ClassifyChange) -> Answer:
    """The plain average can rise while that of images mixed as in training falls, and then that is the price."""
    text = answers.moved("The average", percent(before.average), percent(after.average))
    if (weighted := change.weighted_average) is None:
        return answers.rate_price(
            "Average accuracy", change.average, f"{text} {answers.change_in_points(change.average)}"
        )
    mixed = percent(before.weighted_average), percent(after.weighted_average)
    text += " " + answers.moved("With the groups weighted as in training, it", *mixed)
    if weighted.interval[1] < 0 and weighted.value < change.average.value:
        return answers.rate_price("Train-weighted accuracy", weighted, text)
    return answers.rate_price("Average accuracy", change.average, text)


def cheapest_step(result: FixResult) -> Answer | None:
    """The step that the verdict ends with, as a command."""
    advice = result.verdict.partition("The cheapest next step")[2]
    for phrase, (headline, verb, options) in _STEPS.items():
        if phrase in advice:
            blank: dict[str, str | None] = {} if "data" in result.provenance.arguments else {"data": BLANK}
            command = result.command(verb, keep=result.inputs_kept, **blank | options)
            return answers.next_step(headline, "Keep the unfixed model for now.", command)
    return None


def _by(scores: ClassifyScores) -> str:
    clear = clear_attributes(scores)
    return "by " + (" and ".join(clear) if clear else " or ".join(scores.p_values))


def _why_untested(scores: ClassifyScores) -> str:
    if any(group.attributes for group in scores.groups):
        return "The release that made this result did not test the groups' differences."
    return "No image is labelled with an attribute, so no groups could be compared."


def _standing(worst: GroupScore, scores: ClassifyScores, *, briefly: bool = False) -> str:
    """The group's accuracy beside the best in its class."""
    peers = (group for group in scores.groups if group.label == worst.label and group.images)
    best = max(
        (group for group in peers if group.attributes.keys() == worst.attributes.keys()),
        key=lambda group: (not group.small, group.accuracy),
    )
    beside = f", against {percent(best.accuracy)} for {best.name}" * (best.accuracy != worst.accuracy and not briefly)
    span = f"95% interval {percent_span(telling_part(scores).intervals['worst_group'])}"
    return f"{percent(worst.accuracy)} right ({span}){beside}{small_group_caution(worst.images)}."
