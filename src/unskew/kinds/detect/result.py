"""The results for a detector, and their verdicts in words."""

from typing import Literal

from unskew.kinds.detect import answers, report
from unskew.kinds.detect.change import DetectChange
from unskew.kinds.detect.measures import DetectScores
from unskew.report.object_groups import object_group_sections
from unskew.report.parts import Answer, Command, Section
from unskew.results import objects
from unskew.results.base import AuditResult, CompareResult, FixResult
from unskew.results.commands import BLANK, THIS_FOLDER
from unskew.results.records import fit_section
from unskew.stats.object_groups import ObjectGroup


class DetectAudit(AuditResult):
    """A detector's false and missed detections in each group."""

    kind: Literal["detect"] = "detect"
    scores: DetectScores
    left_out: dict[str, int]
    """How many images were left out, by reason."""
    object_groups: list[ObjectGroup] = []
    """False positives by kind of object: the task's `object_groups`, or else the annotations' supercategories."""

    def own_sections(self) -> list[Section]:
        by_kind = object_group_sections(self.object_groups)
        return [*report.audit_sections(self.scores), *by_kind, *self.galleries(*report.FALSE_DETECTIONS)]

    def own_answers(self) -> list[Answer]:
        return [*objects.finding(self.scores, answers.ERRORS), self.next_answer(objects.is_biased(self.scores))]


class DetectFix(FixResult):
    """A fix, with the scores after and before it. `scores`, `baseline` and `change` are None if it is untested."""

    kind: Literal["detect"] = "detect"
    scores: DetectScores | None = None
    baseline: DetectScores | None = None
    change: DetectChange | None = None
    left_out: dict[str, int] = {}
    inputs_kept = "faces", "reference"

    def own_sections(self) -> list[Section]:
        if self.baseline is None or self.scores is None or self.change is None:
            return [fit_section(self.fit)]
        title, text = report.FALSE_DETECTIONS
        scored = report.fix_sections(self.baseline, self.scores, self.change, self.cross_fitting_text())
        return [*scored, *self.galleries(f"{title} that remain", text), fit_section(self.fit)]

    def own_answers(self) -> list[Answer]:
        if self.baseline is None or self.scores is None or self.change is None:
            return self.fix_answers()
        return answers.of_fix(self, self.baseline, self.scores, self.change)

    def use_command(self) -> Command:
        return self.command("predict", THIS_FOLDER, BLANK, output="detections.json")


class DetectComparison(CompareResult):
    """Several fixes of a detector, or two detectors."""

    kind: Literal["detect"] = "detect"
    methods: list[report.DetectEntry]
    first_model: str | None = None
    """Set where the one entry is a second model, and not a fix of this one."""

    def own_sections(self) -> list[Section]:
        return report.comparison_sections(self.methods, self.first_model)

    def own_answers(self) -> list[Answer]:
        if self.first_model:
            others = {entry.method: objects.finding(entry.scores, answers.ERRORS) for entry in self.methods}
            return self.models_answers(self.first_model, others)
        # A method that brings group words has another baseline, which is the user's only if all methods have them.
        unfixed = min(self.methods, key=lambda entry: entry.group_words).baseline
        fixes = {entry.method: {"method": entry.method} for entry in self.methods}
        return self.methods_answers(objects.finding(unfixed, answers.ERRORS), fixes)


def audit_verdict(scores: DetectScores, attribute: str) -> str:
    return objects.verdict(scores, attribute, answers.ERRORS)
