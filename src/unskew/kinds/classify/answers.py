"""The answers that a classifier's report opens with. They rest on the same tests as its verdict."""

from collections import Counter
from collections.abc import Sequence

import numpy as np

from unskew.kinds.classify.discovery import Proposal
from unskew.kinds.classify.measures import ClassifyChange, ClassifyScores, GroupScore, Summary
from unskew.report.parts import Answer
from unskew.report.wording import p_value, percent, small_group_caution
from unskew.results import answers
from unskew.results.base import FixResult
from unskew.results.commands import BLANK
from unskew.stats.intervals import ALPHA, proportion, z_score
from unskew.text import counted

_SPREAD = "The difference shows over all the groups together, and no single one clearly falls behind."
_CROSS_FITTED = "That does not prove it fair: with no test split, the groups look closer than they would on new images."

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


def shortfall(scores: ClassifyScores) -> tuple[GroupScore, float] | None:
    """The lowest group that clearly does worse than the rest of its class, and the accuracy of that rest.

    The worst group need not be one: its class can be hard for everyone.
    """
    if not (clear := clear_attributes(scores)):
        return None
    groups = [group for group in scores.groups if group.images and {*group.attributes} <= {*clear}]
    _, family = np.unique([repr((group.label, *group.attributes)) for group in groups], return_inverse=True)
    hits, totals = np.array([(group.correct, group.images) for group in groups]).T
    z = z_score(len(groups), alpha=2 * ALPHA)  # one-sided
    rest = proportion(np.bincount(family, hits)[family] - hits, np.bincount(family, totals)[family] - totals, z)
    if not len(behind := np.flatnonzero(proportion(hits, totals, z).minus(rest).high < 0)):
        return None
    lowest = min(behind, key=lambda at: (groups[at].small, groups[at].accuracy))
    return groups[lowest], float(rest.value[lowest])


def named_group(scores: ClassifyScores) -> GroupScore | None:
    return found[0] if (found := shortfall(scores)) else None


def is_biased(scores: ClassifyScores) -> bool | None:
    """None where no attribute was tested."""
    return bool(clear_attributes(scores)) if _compared(scores) else None


def finding(scores: ClassifyScores, proposals: Sequence[Proposal] = ()) -> list[Answer]:
    """Whether it is biased, and against whom."""
    if (biased := is_biased(scores)) is None:
        lead = f"Its errors go with the {proposals[0].attribute}, which is only a lead." if proposals else ""
        return [answers.biased(None, text=_why_untested(scores)), answers.against(None, lead)]
    if not biased:
        lowest = f"The lowest accuracy of any group is {percent(scores.worst_group)}."
        return [answers.biased(False, _by(scores)), answers.against(None, lowest)]
    tests = " and ".join(f"by {name} ({p_value(scores.p_values[name])})" for name in clear_attributes(scores))
    text = f"Within a class, accuracy differs {tests}. Over all images it is {percent(scores.average)}."
    found = shortfall(scores)
    against = answers.against(found[0].name, _standing(*found)) if found else answers.against(None, _SPREAD)
    return [answers.biased(True, _by(scores), text), against]


def of_fix(result: FixResult, before: ClassifyScores, after: ClassifyScores, change: ClassifyChange) -> list[Answer]:
    gain = answers.moved("The worst group's accuracy", percent(before.worst_group), percent(after.worst_group))
    gain += f" {answers.change_in_points(change.worst_group)}"
    if (biased := is_biased(after)) is None:
        text = _why_untested(after)
    elif biased:
        text = f"Against {found[0].name}. {_standing(*found)}" if (found := shortfall(after)) else _SPREAD
    else:
        text = _CROSS_FITTED * bool(result.fit.folds)
    return result.fix_answers(gain, answers.remains(biased, _by(after), text), _price(before, after, change))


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


def _compared(scores: ClassifyScores) -> list[str]:
    """The tested attributes of which some class has images with two values."""
    filled = Counter((group.label, name) for group in scores.groups if group.images for name in group.attributes)
    varied = {name for (_, name), values in filled.items() if values > 1}
    return [name for name in scores.p_values if name in varied]


def _by(scores: ClassifyScores) -> str:
    return "by " + (" and ".join(clear_attributes(scores)) or " or ".join(_compared(scores)))


def _why_untested(scores: ClassifyScores) -> str:
    if scores.p_values:
        return "No class has images of two groups, so none could be compared."
    if any(group.attributes for group in scores.groups):
        return "The release that made this result did not test the groups' differences."
    return "No image is labelled with an attribute, so no groups could be compared."


def _standing(group: GroupScore, rest: float) -> str:
    return (
        f"It is right on {percent(group.accuracy)} of this group's {counted(group.images, 'image')}, and on "
        f"{percent(rest)} of the rest of the class{small_group_caution(group.images)}."
    )
