"""The results for a detector, and their verdicts in words."""

from typing import Literal

from unskew.kinds.detect import report
from unskew.kinds.detect.change import DetectChange
from unskew.kinds.detect.measures import DetectScores
from unskew.report.object_groups import object_group_sections
from unskew.report.parts import Section
from unskew.report.wording import number, p_value, small_group_caution
from unskew.results.base import AuditResult, CompareResult, FixResult
from unskew.results.records import fit_section
from unskew.stats.intervals import ALPHA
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


class DetectFix(FixResult):
    """A fix, with the scores after and before it. `scores`, `baseline` and `change` are None if it is untested."""

    kind: Literal["detect"] = "detect"
    scores: DetectScores | None = None
    baseline: DetectScores | None = None
    change: DetectChange | None = None
    left_out: dict[str, int] = {}

    def own_sections(self) -> list[Section]:
        if self.baseline is None or self.scores is None or self.change is None:
            return [fit_section(self.fit)]
        title, text = report.FALSE_DETECTIONS
        scored = report.fix_sections(self.baseline, self.scores, self.change, self.cross_fitting_text())
        return [*scored, *self.galleries(f"{title} that remain", text), fit_section(self.fit)]


class DetectComparison(CompareResult):
    """Several fixes of a detector, or two detectors."""

    kind: Literal["detect"] = "detect"
    methods: list[report.DetectEntry]
    first_model: str | None = None
    """Set where the one entry is a second model, and not a fix of this one."""

    def own_sections(self) -> list[Section]:
        return report.comparison_sections(self.methods, self.first_model)


def audit_verdict(scores: DetectScores, attribute: str) -> str:
    """One sentence on false detections and one on missed objects, a finding first."""
    sentences = [_on_false_positives(scores, attribute), _on_recall(scores, attribute)]
    if scores.recalls_differ and not scores.false_positives_differ:
        sentences.reverse()
    return f"{'. '.join(sentences)}{small_group_caution(smallest_group(scores))}."


def smallest_group(scores: DetectScores) -> int:
    return min(group.images for group in scores.groups if group.images)


def _on_false_positives(scores: DetectScores, attribute: str) -> str:
    if scores.p_value is None:
        return "False detections could not be compared, since no object is known to be absent in two groups' images"
    figures = f"BiasVL is {number(scores.bias_vl)} where chance alone gives {number(scores.noise_floor)}"
    if not scores.false_positives_differ:
        return f"No difference in false detections by {attribute} stands out from chance: {figures}"
    clear = sorted((each for each in scores.objects if each.p_value < ALPHA), key=lambda each: -each.gap)[:3]
    most = ", ".join(f"{each.object} (more for {each.highest})" for each in clear)
    return (
        f"False detections differ by {attribute}: {figures} ({p_value(scores.p_value)})"
        f"{f', most for {most}' if most else ''}"
    )


def _on_recall(scores: DetectScores, attribute: str) -> str:
    if scores.recall_gap is None or scores.recall_p_value is None:
        return "Recall could not be compared, since no object appears in two groups' images"
    if not scores.recalls_differ:
        return f"No difference in recall by {attribute} stands out from chance"
    return (
        f"Recall differs by {attribute}: for the same objects it is {100 * scores.recall_gap:.0f} points lower for "
        f"{scores.lowest_recall_group} than for the best group ({p_value(scores.recall_p_value)})"
    )
