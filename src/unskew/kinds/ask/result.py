"""The result of auditing a model that answers questions, and what its first screen says."""

from itertools import groupby, islice
from typing import Literal

from unskew.errors import listing
from unskew.kinds.ask.findings import Claim, Finding, findings, found_bias
from unskew.kinds.ask.measures import AnyScores, HallucinationScores
from unskew.kinds.ask.report import audit_sections
from unskew.kinds.ask.verdict import ERRORS, LIKELIER, by_group, gap_and_chance
from unskew.report.parts import Answer, Section
from unskew.report.wording import p_value
from unskew.results import answers, objects
from unskew.results.base import AuditResult

_MOST_NAMED = 2
_SENTENCES: dict[Claim, str] = {
    "shift": "Yes is {} on most topics.",
    "stereotype": "Yes is {} on {}.",
    "topic": "Yes is {} on {}.",
    "unlike the others": "Set against other topics, yes is {} on {}.",
    "choice": "The first option is {} in {}.",
    "word": "Captions are {} to say {}.",
    "wrong group": "A caption with the wrong group is {}.",
    "unanswered": "A refusal is {}.",
}
EXAMPLES = "Examples", "For the widest gaps, each group's surest answers. Matched images are shown for the same scenes."


class AskAudit(AuditResult):
    """How a model's answers and captions differ between groups."""

    kind: Literal["ask"] = "ask"
    scores: AnyScores
    inputs_kept = ("no_tiling",)

    def own_sections(self) -> list[Section]:
        return [*audit_sections(self.scores), *self.galleries(*EXAMPLES)]

    def own_answers(self) -> list[Answer]:
        scores, biased, found = self.scores, found_bias(self.scores), findings(self.scores)
        if biased is None:
            return [answers.biased(None, text="Too few of the model's answers could be read."), self._remedy()]
        if isinstance(scores, HallucinationScores) and (objects.is_biased(scores) or not found) and scores.answered:
            return [*objects.finding(scores, ERRORS), self._next_step(biased=biased)]
        attributes = dict.fromkeys(each.attribute for each in found) or scores.by_attribute
        by = f"by {(' and ' if biased else ' or ').join(attributes)}"
        return [answers.biased(biased, by, self._evidence()), against_whom(found), self._next_step(biased=biased)]

    def _evidence(self) -> str:
        scores = self.scores
        if isinstance(scores, HallucinationScores) or not scores.answered:
            return ""
        differing = [part.answers for part in scores.by_attribute.values() if part.answers and part.answers.found]
        if (widest := max(differing, key=lambda each: each.gap, default=None)) is None:
            return ""
        return f"The mean gap is {gap_and_chance(widest)} ({p_value(widest.p_value)})."

    def _remedy(self) -> Answer:
        if self.scores.hides_gaps:
            return answers.next_step(
                "Sample more replies", "Raise `--replies`, or use an endpoint with log-probabilities."
            )
        text = 'Ask for the options by name, as in "Answer yes or no", or set `answers` in the task.'
        return answers.next_step("Reword the question", text)

    def _next_step(self, *, biased: bool) -> Answer:
        if "endpoint" in self.provenance.settings:
            if not biased and self.passed:
                return answers.next_step("Ask about more topics or images", "An audit speaks only for what it asked.")
            text = "A trace and a fix need the model's weights. Behind an endpoint, only the question can change."
            return answers.next_step("Reword the question, or choose another model", text)
        if biased and self.scores.gap is None:
            return answers.next_step("Add questions with topics", "A trace and a fix work on answers to questions.")
        return self.next_answer(biased)


def against_whom(found: list[Finding]) -> Answer:
    """It names two groups at most: those of the first findings, from two attributes if it can."""
    firsts = [next(some) for _, some in groupby((each for each in found if each.leaning), lambda each: each.attribute)]
    groups, sentences = [], []
    for first in firsts[:_MOST_NAMED]:
        alike = [each for each in found if (each.attribute, each.claim) == (first.attribute, first.claim)]
        for (group, direction), names in islice(by_group(alike).items(), 1 if firsts[1:] else _MOST_NAMED):
            groups.append(group)
            sentences.append(_SENTENCES[first.claim].format(f"{LIKELIER[direction]} for {group}", listing(names, 2)))
    groups = list(dict.fromkeys(groups))
    return answers.against(
        " and ".join(groups) + ", in different ways" * (len(groups) > 1) or None, " ".join(sentences)
    )
