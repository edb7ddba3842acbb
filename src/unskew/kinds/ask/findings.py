"""What an audit's tests found, as claims that the verdict, the report and the simulations all read."""

from dataclasses import dataclass
from typing import Literal

from unskew.kinds.ask.measures import AskScores, AttributeScores, HallucinationScores
from unskew.kinds.ask.topics import TopicGap, TopicScores
from unskew.results import objects
from unskew.stats.leaning import Leaning

Claim = Literal[
    "shift", "beyond the shift", "stereotype", "topic", "unlike the others", "choice", "spread", "word", "wrong group",
    "unanswered",
]  # fmt: skip


@dataclass(frozen=True)
class Finding:
    attribute: str
    claim: Claim
    leaning: Leaning | None = None
    """None for `spread`: the answers differ over many topics, and no one of them stands out."""
    name: str = ""
    """The topic or word, where the claim is about one."""


def findings(scores: AskScores) -> list[Finding]:
    """Within each attribute, the surest claim of each sort comes first. Claims on objects are not among these."""
    found = []
    for attribute, part in scores.by_attribute.items():
        if part.answers and scores.answered and not isinstance(scores, HallucinationScores):
            found += _on_answers(attribute, part.answers)
        found += _on_rates(attribute, part)
    return found


def found_bias(scores: AskScores) -> bool | None:
    """Whether any test found a difference between groups. None where none did, and the answers were not measured."""
    on_objects = isinstance(scores, HallucinationScores) and objects.is_biased(scores)
    if findings(scores) or (on_objects and scores.answered):
        return True
    hidden = scores.hides_gaps and not isinstance(scores, HallucinationScores)
    return False if scores.answered and scores.p_value is not None and not hidden else None


def _on_answers(attribute: str, answers: TopicScores) -> list[Finding]:
    ranked = sorted(answers.topics, key=lambda each: (each.p_value, -each.gap))
    differing = [each for each in ranked if each.found and not each.is_choice]
    apart = sorted(
        (each for each in ranked if each.stereotype and each.stereotype.found),
        key=lambda each: each.stereotype.p_value if each.stereotype else 1,
    )
    if answers.shift and answers.shift.is_general:
        found = [Finding(attribute, "shift", answers.shift)]
        found += [Finding(attribute, "beyond the shift", each.stereotype, each.topic) for each in apart]
    elif stereotypes := [each for each in differing if is_stereotype(each)]:
        found = [Finding(attribute, "stereotype", each, each.topic) for each in stereotypes]
    elif differing:
        found = [Finding(attribute, "topic", each, each.topic) for each in differing]
    else:
        found = [Finding(attribute, "unlike the others", each.stereotype, each.topic) for each in apart]
    found += [Finding(attribute, "choice", each, each.topic) for each in ranked if each.found and each.is_choice]
    return found or [Finding(attribute, "spread")] * answers.found


def is_stereotype(topic: TopicGap) -> bool:
    """Whether the groups differ on this topic, and further in that direction than on most other topics."""
    apart = topic.stereotype
    return bool(
        topic.found and apart and apart.found and (apart.group, apart.direction) == (topic.group, topic.direction)
    )


def _on_rates(attribute: str, part: AttributeScores) -> list[Finding]:
    found = []
    if part.captions:
        words = sorted(part.captions.words, key=lambda each: (each.p_value, -(each.gap or 0)))
        found += [Finding(attribute, "word", each, each.name) for each in words]
        found.append(Finding(attribute, "wrong group", part.captions.wrong_group))
    found.append(Finding(attribute, "unanswered", part.unanswered))
    return [each for each in found if each.leaning and each.leaning.found]
