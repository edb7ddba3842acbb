"""The result of auditing or fixing a classifier, and its verdict in words."""

from collections.abc import Sequence
from typing import Literal

from pydantic import Field, InstanceOf

from unskew.kinds.classify import answers, report
from unskew.kinds.classify.calibration import MayBeCalibrated
from unskew.kinds.classify.discovery import Proposal
from unskew.kinds.classify.fairness_report import comparison_fairness_sections, fairness_sections
from unskew.kinds.classify.measures import ClassifyChange, ClassifyScores, Summary
from unskew.kinds.classify.mistakes import mistake_sections
from unskew.report.html import short_name
from unskew.report.parts import Answer, Example, Gallery, Section
from unskew.report.wording import percent, percent_span, small_group_caution
from unskew.results.base import AuditResult, CompareResult, FixResult
from unskew.results.records import fit_section
from unskew.stats.intervals import proportion, z_score


class ClassifyAudit(MayBeCalibrated, AuditResult):
    """A classifier's accuracy in each group."""

    kind: Literal["classify"] = "classify"
    scores: ClassifyScores
    proposals: list[Proposal] = []
    """Attributes that go with the errors, where the data labels none."""

    def own_sections(self) -> list[Section]:
        leads = [report.discovery_section(self.proposals)] * bool(self.proposals)
        heatmap, errors = mistake_sections(self.samples, self.scores, self.examples, answers.named_group(self.scores))
        fairness = fairness_sections([self.scores], None, self.calibration)
        return [*heatmap, *report.score_sections([self.scores], None), *leads, *fairness, *errors]

    def own_answers(self) -> list[Answer]:
        return [*answers.finding(self.scores, self.proposals), self.next_answer(answers.is_biased(self.scores))]


class ClassifyFix(MayBeCalibrated, FixResult):
    """A fix, with the scores after and before it. `scores`, `baseline` and `change` are None if it is untested."""

    kind: Literal["classify"] = "classify"
    scores: ClassifyScores | None = None
    baseline: ClassifyScores | None = None
    change: ClassifyChange | None = None
    attention: dict[str, list[InstanceOf[Example]]] = Field(default={}, exclude=True, repr=False)
    inputs_kept = "labels", "teacher"

    def own_sections(self) -> list[Section]:
        maps = [Gallery(short_name(examples[0].image), examples) for examples in self.attention.values()]
        attention = [Section("Where the model looks", report.ATTENTION, maps, folded=True)] * bool(maps)
        if self.baseline is None or self.scores is None:
            return [fit_section(self.fit)]
        scored, named = (
            report.score_sections([self.baseline, self.scores], self.change),
            answers.named_group(self.scores),
        )
        heatmap, errors = mistake_sections(self.samples, self.scores, self.examples, named, fixed=True)
        fairness = fairness_sections([self.baseline, self.scores], self.change, self.calibration)
        return [*scored, *heatmap, *fairness, *errors, *attention, fit_section(self.fit)]

    def own_answers(self) -> list[Answer]:
        if self.baseline is None or self.scores is None or self.change is None:
            return self.fix_answers()
        return answers.of_fix(self, self.baseline, self.scores, self.change)

    def next_answer(self) -> Answer:
        return (self.decision in ("unclear", "worse") and answers.cheapest_step(self)) or super().next_answer()


class ClassifyComparison(CompareResult):
    """Several fixes of a classifier, or two classifiers. The first entry is what the others are set against."""

    kind: Literal["classify"] = "classify"
    methods: list[report.ClassifyEntry]
    inputs_kept = "labels", "teacher"

    def own_sections(self) -> list[Section]:
        fairness = comparison_fairness_sections([(each.method, each.level, each.scores) for each in self.methods])
        return [*report.comparison_sections(self.methods), *fairness]

    def own_answers(self) -> list[Answer]:
        first, *others = self.methods
        fixes = {
            f"{each.method} with --uses {each.level}": {"method": each.method, "uses": each.level}
            for each in others
            if each.level
        }
        if fixes:
            return self.methods_answers(answers.finding(first.scores), fixes)
        return self.models_answers(first.method, {each.method: answers.finding(each.scores) for each in others})


def audit_verdict(scores: ClassifyScores) -> str:
    """An attribute is named only if accuracy clearly differs between its values within a class.

    A group is named only if it clearly trails the rest of its class, since the worst one's may be hard for everyone.
    """
    clear, part, behind = answers.clear_attributes(scores), answers.telling_part(scores), answers.shortfall(scores)
    worst = f"{percent(part.worst_group)} (95% interval {percent_span(part.intervals['worst_group'])})"
    figures = f"model is right on {percent(scores.average)} of the images, and on {worst} of"
    which = "its worst group" if part.worst_group == scores.worst_group else "the worst such group"
    differs = f"Accuracy differs by {' and by '.join(clear)}"
    unnamed = f"The {figures} {which} (in the class {part.worst.label})"
    if behind and behind[0].name == part.worst.name:
        finding = f"{differs}: the {figures} {which} ({part.worst.name})"
    elif behind:
        group, rest = behind
        finding = (
            f"{differs}, against one group ({group.name}): it is {percent(group.accuracy)} there, and {percent(rest)} "
            f"in the rest of that class{small_group_caution(group.images)}. {unnamed}"
        )
    elif clear:
        finding = f"{differs}, though no single group clearly falls behind. {unnamed}"
    else:
        opening = "No attribute clearly changes the accuracy within a class. " * bool(scores.p_values)
        finding = opening + unnamed + ", a gap that could be chance" * (scores.intervals["gap"][0] <= 0)
    return f"{finding}{small_group_caution(part.worst.images)}.{_intersection_sentence(scores, part)}"


def _intersection_sentence(scores: ClassifyScores, named: Summary) -> str:
    """Groups that are fine one attribute at a time can hide a combination that is not."""
    if not (large := scores.large_intersections):
        return ""
    lowest = min(large, key=lambda group: group.correct / group.images)
    if (
        proportion(lowest.correct, lowest.images, z_score(len(large) * scores.judged_together)).high
        >= named.worst_group
    ):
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
