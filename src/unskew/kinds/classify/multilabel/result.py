"""The results of a multi-label task. Each holds an ordinary result for every label, under `labels`."""

from collections.abc import Mapping
from typing import Any, Literal

from pydantic import computed_field, model_validator

from unskew.kinds.classify.answers import is_biased, shortfall
from unskew.kinds.classify.measures import ClassifyScores
from unskew.kinds.classify.multilabel import report
from unskew.kinds.classify.multilabel.stored import label_fixes
from unskew.kinds.classify.multilabel.verdicts import biased_labels, by_which, some_of
from unskew.kinds.classify.result import ClassifyAudit, ClassifyComparison, ClassifyFix
from unskew.report.parts import Answer, Section
from unskew.report.wording import percent, small_group_caution
from unskew.results import answers
from unskew.results.base import AuditResult, CompareResult, FixResult


class MultiLabelAudit(AuditResult):
    """A classifier's accuracy in each group, for each of several labels."""

    kind: Literal["classify"] = "classify"
    labels: dict[str, ClassifyAudit]

    @computed_field  # type: ignore[prop-decorator]
    @property
    def calibrated(self) -> bool:
        """Whether every label's `confidence` is calibrated. Each label's own result says so of that label."""
        return all(each.calibrated for each in self.labels.values())

    @property
    def scores(self) -> dict[str, ClassifyScores]:
        return {label: each.scores for label, each in self.labels.items()}

    def own_sections(self) -> list[Section]:
        return [
            report.audit_overview(self.scores),
            report.all_groups(self.scores),
            *report.label_sections({label: self.labels[label] for label in report.most_biased_first(self.scores)}),
        ]

    def own_answers(self) -> list[Answer]:
        return [*_biased_against(self.scores), self.next_answer(_finding(self.scores)[0])]


class MultiLabelFix(FixResult):
    """A fix for each of several labels, saved as one model. `decision` is on all of them together."""

    kind: Literal["classify"] = "classify"
    labels: dict[str, ClassifyFix]
    inputs_kept = ("teacher",)

    @computed_field  # type: ignore[prop-decorator]
    @property
    def calibrated(self) -> bool:
        """Whether every label's `confidence` is calibrated. Each label's own result says so of that label."""
        return all(each.calibrated for each in self.labels.values())

    @property
    def scores(self) -> dict[str, ClassifyScores]:
        """After the fix, for the labels that were tested."""
        return {label: each.scores for label, each in self.labels.items() if each.scores}

    def own_sections(self) -> list[Section]:
        labels = dict(sorted(self.labels.items(), key=lambda each: each[1].decision != "worse"))
        scored = [report.fix_overview(labels), report.all_groups(self.scores, " after the fix")]
        return [*scored * bool(self.scores), *report.label_sections(labels)]

    def own_answers(self) -> list[Answer]:
        if not self.scores:
            return self.fix_answers()
        tally = report.tally_of(self.labels)
        return self.fix_answers(tally.summary(), answers.remains(*_finding(self.scores)), report.price(self.labels))

    def next_answer(self) -> Answer:
        decisions = {each.decision for each in self.labels.values()}
        if self.passed and self.decision != "better" and "better" in decisions:
            text = "Keep in the task's target only the labels that gain, and fix again."
            return answers.next_step("Fix only the labels that gain", text)
        return super().next_answer()

    @model_validator(mode="before")
    @classmethod
    def _share_out_the_model(cls, fields: dict[str, Any]) -> dict[str, Any]:
        """A stored result has one model for all labels."""
        fixes = label_fixes(fields["model"])
        labels = {
            label: each | {"model": fixes[label]} if isinstance(each, dict) else each
            for label, each in fields["labels"].items()
        }
        return fields | {"labels": labels}


class MultiLabelComparison(CompareResult):
    """Several fixes, or two classifiers, on several labels. The others are set against the first of `methods`."""

    kind: Literal["classify"] = "classify"
    labels: dict[str, ClassifyComparison]
    methods: list[report.MultiLabelEntry]
    inputs_kept = ("teacher",)

    def own_sections(self) -> list[Section]:
        return [
            report.comparison_overview(self.methods),
            report.all_decisions(self.methods[1:]),
            *report.label_sections(self.labels),
        ]

    def own_answers(self) -> list[Answer]:
        def finding(at: int) -> list[Answer]:
            return _biased_against({label: each.methods[at].scores for label, each in self.labels.items()})

        first, *others = self.methods
        fixes = {
            f"{each.method} with --uses {each.level}": {"method": each.method, "uses": each.level}
            for each in others
            if each.level
        }
        if fixes:
            return self.methods_answers(finding(0), fixes)
        return self.models_answers(first.method, {each.method: finding(at) for at, each in enumerate(others, start=1)})


def _biased_against(scores: Mapping[str, ClassifyScores]) -> list[Answer]:
    against = answers.against(None)
    if behind := {label: found for label, each in scores.items() if (found := shortfall(each))}:
        label, (group, rest) = min(behind.items(), key=lambda each: (each[1][0].small, each[1][0].accuracy or 0))
        who = ", ".join(f"{name}: {value}" for name, value in group.attributes.items())
        text = f"Its accuracy is {percent(group.accuracy)}, against {percent(rest)} for the rest of that class"
        against = answers.against(f"{who}, for {label} = {group.label}", f"{text}{small_group_caution(group.images)}.")
    return [answers.biased(*_finding(scores)), against]


def _finding(scores: Mapping[str, ClassifyScores]) -> tuple[bool | None, str, str]:
    """The arguments of `answers.biased`."""
    if biased := biased_labels(scores):
        return True, by_which(scores), f"Accuracy differs for {some_of([*biased], len(scores))}."
    return (False if any(is_biased(each) is not None for each in scores.values()) else None), "", ""
