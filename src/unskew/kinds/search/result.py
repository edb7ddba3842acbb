"""The results for a search, and their verdicts in words."""

from typing import Literal

from pydantic import BaseModel

from unskew.kinds.search import answers, report
from unskew.kinds.search.answers import smallest_group
from unskew.kinds.search.measures import MEASURES, SearchChange, SearchScores
from unskew.options import Decision, Level
from unskew.report.parts import Answer, Command, Section
from unskew.report.wording import number, small_group_caution
from unskew.results.base import AuditResult, CompareResult, FixResult
from unskew.results.commands import BLANK, THIS_FOLDER
from unskew.results.records import fit_section


class SearchAudit(AuditResult):
    """How far a search's top results depart from the pool's groups."""

    kind: Literal["search"] = "search"
    scores: SearchScores
    inputs_kept = ("captions",)

    def own_sections(self) -> list[Section]:
        return [*report.audit_sections(self.scores), *self.galleries(*report.FIRST_RESULTS)]

    def own_answers(self) -> list[Answer]:
        return [*answers.finding(self.scores), self.next_answer(answers.is_biased(self.scores))]


class SearchFix(FixResult):
    """A fix, with the scores after and before it. `scores`, `baseline` and `change` are None if it is untested."""

    kind: Literal["search"] = "search"
    scores: SearchScores | None = None
    baseline: SearchScores | None = None
    change: SearchChange | None = None
    inputs_kept = ("captions",)

    def own_sections(self) -> list[Section]:
        if self.baseline is None or self.scores is None or self.change is None:
            return [fit_section(self.fit)]
        runs = {"Before": self.baseline, "After": self.scores}
        paired = report.paired_sections(runs, self.change, self.cross_fitting_text())
        return [*paired, *self.galleries(*report.FIRST_RESULTS), fit_section(self.fit)]

    def own_answers(self) -> list[Answer]:
        if self.baseline is None or self.scores is None or self.change is None:
            return self.fix_answers()
        return answers.of_fix(self, self.baseline, self.scores, self.change)

    def use_command(self) -> Command:
        return self.command("predict", THIS_FOLDER, BLANK, query=BLANK, output="ranked.csv")


class SearchEntry(BaseModel):
    """One method at one level, against the comparison's `baseline`."""

    method: str
    level: Level
    decision: Decision
    scores: SearchScores
    change: SearchChange


class SearchComparison(CompareResult):
    """`baseline` is the first model's scores, and `scores` those of the second model or of the best method."""

    kind: Literal["search"] = "search"
    second_model: str | None = None
    baseline: SearchScores
    scores: SearchScores
    change: SearchChange
    methods: list[SearchEntry] = []
    inputs_kept = ("captions",)

    def own_sections(self) -> list[Section]:
        if not self.methods:
            second = f" The second model is {self.second_model}." if self.second_model else ""
            return report.paired_sections(
                {"First model": self.baseline, "Second model": self.scores}, self.change, second
            )
        rows = [
            (f"{each.method}, using {each.level}", each.decision, each.scores, each.change) for each in self.methods
        ]
        return [report.methods_section(self.baseline, rows)]

    def own_answers(self) -> list[Answer]:
        if not self.methods:
            return self.models_answers("the first", {"the second model": answers.finding(self.scores)})
        fixes = {
            f"{each.method} with --uses {each.level}": {"method": each.method, "uses": each.level}
            for each in self.methods
        }
        return self.methods_answers(answers.finding(self.baseline), fixes)


def audit_verdict(scores: SearchScores) -> str:
    skewed = [name for name, part in scores.by_attribute.items() if part.skewed]
    figures = "; ".join(
        f"{MEASURES[key]} is {number(getattr(part, key))} for {name} where chance gives {number(part.chance[key])}"
        for name, part in scores.by_attribute.items()
        for key in [part.telling_measure]
    )
    finding = f"are skewed by {' and '.join(skewed)}" if skewed else "show no skew that stands out from chance"
    return f"The top {scores.k} results {finding}: {figures}{small_group_caution(smallest_group(scores))}."
