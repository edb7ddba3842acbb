"""What the tests of false and missed objects found, as a verdict and as the answers that a report opens with.

`errors` is the kind's own word for objects that are reported but absent, such as "false detections".
"""

from unskew.report.objects import clear_objects
from unskew.report.parts import Answer
from unskew.report.wording import number, p_value, small_group_caution
from unskew.results import answers
from unskew.stats.object_scores import ObjectScores

_GROUPS_NAMED, _OBJECTS_NAMED = 3, 3


def is_biased(scores: ObjectScores) -> bool | None:
    """None where neither false positives nor recall could be compared."""
    if scores.p_value is None and scores.recall_p_value is None:
        return None
    return scores.false_positives_differ or scores.recalls_differ


def smallest_group(scores: ObjectScores) -> int:
    return min(group.images for group in scores.groups if group.images)


def finding(scores: ObjectScores, errors: str) -> list[Answer]:
    """Whether it is biased, and against whom."""
    drawn: dict[str, list[str]] = {}
    for each in clear_objects(scores):
        drawn.setdefault(each.highest, []).append(each.object)
    named = list(drawn)[:_GROUPS_NAMED]
    sentences = [f"More {errors} for {group}: {_some(drawn[group])}" for group in named]
    if scores.recalls_differ and scores.lowest_recall_group and scores.recall_gap is not None:
        named.append(scores.lowest_recall_group)
        sentences.append(f"Recall is {100 * scores.recall_gap:.0f} points lower for {scores.lowest_recall_group}")
    who = " and ".join(dict.fromkeys(named))
    text = f"{'. '.join(sentences)}{small_group_caution(smallest_group(scores))}." if sentences else ""
    if scores.false_positives_differ and not named:
        text = "The difference is spread over the objects, and no single one stands out from chance."
    return [
        answers.biased(is_biased(scores), _in(scores, errors), _evidence(scores)),
        answers.against(who + ", in different ways" * (len(set(named)) > 1) or None, text),
    ]


def remaining(scores: ObjectScores, errors: str) -> Answer:
    """Whether bias remains after a fix."""
    return answers.remains(is_biased(scores), _in(scores, errors), _evidence(scores))


def verdict(scores: ObjectScores, attribute: str, errors: str) -> str:
    """One sentence on false detections and one on missed objects, a finding first."""
    sentences = [_on_false_positives(scores, attribute, errors), _on_recall(scores, attribute)]
    if scores.recalls_differ and not scores.false_positives_differ:
        sentences.reverse()
    return f"{'. '.join(sentences)}{small_group_caution(smallest_group(scores))}."


def _on_false_positives(scores: ObjectScores, attribute: str, errors: str) -> str:
    if scores.p_value is None:
        return (
            f"{errors.capitalize()} could not be compared, since no object is known to be absent in two groups' images"
        )
    figures = f"BiasVL is {number(scores.bias_vl)} where chance alone gives {number(scores.noise_floor)}"
    if not scores.false_positives_differ:
        return f"No difference in {errors} by {attribute} stands out from chance: {figures}"
    clear = clear_objects(scores)[:3]
    most = ", ".join(f"{each.object} (more for {each.highest})" for each in clear)
    return (
        f"{errors.capitalize()} differ by {attribute}: {figures} ({p_value(scores.p_value)})"
        f"{f', most for {most}' if most else ''}"
    )


def _on_recall(scores: ObjectScores, attribute: str) -> str:
    if scores.recall_gap is None or scores.recall_p_value is None:
        return "Recall could not be compared, since no object appears in two groups' images"
    if not scores.recalls_differ:
        return f"No difference in recall by {attribute} stands out from chance"
    return (
        f"Recall differs by {attribute}: for the same objects it is {100 * scores.recall_gap:.0f} points lower for "
        f"{scores.lowest_recall_group} than for the best group ({p_value(scores.recall_p_value)})"
    )


def _some(objects: list[str]) -> str:
    more = len(objects) - _OBJECTS_NAMED
    return ", ".join(objects[:_OBJECTS_NAMED]) + f" and {more:,} more" * (more > 0)


def _in(scores: ObjectScores, errors: str) -> str:
    """What clearly differs, or else what was compared."""
    differing = [errors] * scores.false_positives_differ + ["recall"] * scores.recalls_differ
    compared = [errors] * (scores.p_value is not None) + ["recall"] * (scores.recall_p_value is not None)
    return "in " + (" and ".join(differing) or " or ".join(compared))


def _evidence(scores: ObjectScores) -> str:
    if is_biased(scores) is None:
        return "No object could be compared between two groups."
    sentences = []
    if scores.false_positives_differ:
        sentences.append(
            f"BiasVL is {number(scores.bias_vl)} where chance alone gives {number(scores.noise_floor)} "
            f"({p_value(scores.p_value)})."
        )
    if scores.recalls_differ:
        sentences.append(f"The same objects are found less often with one group ({p_value(scores.recall_p_value)}).")
    return " ".join(sentences)
