"""The results of fixing and comparing models that answer questions, and what their first screens say."""

from dataclasses import replace
from typing import Literal

from pydantic import BaseModel

from unskew.kinds.ask import fix_report
from unskew.kinds.ask.findings import findings, found_bias
from unskew.kinds.ask.fix_change import AskChange
from unskew.kinds.ask.measures import AnyScores, AskScores, HallucinationScores
from unskew.kinds.ask.result import against_whom
from unskew.kinds.ask.verdict import ERRORS
from unskew.options import Decision, Level
from unskew.report.parts import Answer, Command, Section
from unskew.report.wording import number, percent
from unskew.results import answers, objects
from unskew.results.base import CompareResult, FixResult
from unskew.results.commands import BLANK, THIS_FOLDER
from unskew.results.records import fit_section

_KEPT = "no_tiling", "objects"
_UNTESTABLE = (
    "The fix was fitted on these images in turns, which hides part of any gap. Audit it on new images to tell."
)


class AskFix(FixResult):
    """A fix, with the scores after and before it. `scores`, `baseline` and `change` are None if it is untested."""

    kind: Literal["ask"] = "ask"
    scores: AnyScores | None = None
    baseline: AnyScores | None = None
    change: AskChange | None = None
    inputs_kept = _KEPT

    def own_sections(self) -> list[Section]:
        if self.baseline is None or self.scores is None or self.change is None:
            return [fit_section(self.fit)]
        runs: dict[str, AskScores] = {"Before": self.baseline, "After": self.scores}
        return [*fix_report.paired_sections(runs, self.change, self.cross_fitting_text()), fit_section(self.fit)]

    def own_answers(self) -> list[Answer]:
        before, after = self.baseline, self.scores
        if before is None or after is None or self.change is None or self.decision == "untested":
            return self.fix_answers()
        if isinstance(before, HallucinationScores) and isinstance(after, HallucinationScores):
            gain = answers.moved(
                "BiasVL at equal recall", number(before.bias_vl), number(after.bias_vl_at_baseline_recall)
            )
            return self.fix_answers(gain, objects.remaining(after, ERRORS), _price(self.change))
        gain = " ".join(
            answers.moved(f"The gap by {name}", number(old.gap), number(old.gap + moved.value))
            for name, moved in (self.change.gaps.by_attribute if self.change.gaps else {}).items()
            if (old := before.by_attribute[name].answers)
        )
        remains = answers.remains(found := found_bias(after), _by(after))
        if found is None and self.fit.folds:
            remains = replace(remains, headline="It may", text=_UNTESTABLE)
        return self.fix_answers(gain, remains, _price(self.change))

    def use_command(self) -> Command:
        return self.command("predict", THIS_FOLDER, BLANK, query=BLANK, output="answers.csv")


class AskEntry(BaseModel):
    """One method at one level, against the comparison's `baseline`."""

    method: str
    level: Level
    decision: Decision
    scores: AnyScores
    change: AskChange


class AskComparison(CompareResult):
    """`baseline` is the first model's scores, and `scores` those of the second model or of the best method."""

    kind: Literal["ask"] = "ask"
    second_model: str | None = None
    baseline: AnyScores
    scores: AnyScores
    change: AskChange
    methods: list[AskEntry] = []
    inputs_kept = _KEPT

    def own_sections(self) -> list[Section]:
        if self.methods:
            rows = [(each.method, each.decision, each.scores, each.change) for each in self.methods]
            return [fix_report.methods_section(self.baseline, rows)]
        runs: dict[str, AskScores] = {"First model": self.baseline, "Second model": self.scores}
        return fix_report.paired_sections(runs, self.change, f" The second model is {self.second_model}.")

    def own_answers(self) -> list[Answer]:
        if not self.methods:
            return self.models_answers("the first", {"the second model": _finding(self.scores)})
        fixes = {
            f"{each.method} with --uses {each.level}": {"method": each.method, "uses": each.level}
            for each in self.methods
        }
        return self.methods_answers(_finding(self.baseline), fixes)


def _finding(scores: AskScores) -> list[Answer]:
    if isinstance(scores, HallucinationScores) and scores.answered:
        return objects.finding(scores, ERRORS)
    return [answers.biased(found_bias(scores), _by(scores)), against_whom(findings(scores))]


def _by(scores: AskScores) -> str:
    """The attributes with a finding, or else those that were compared."""
    found = dict.fromkeys(each.attribute for each in findings(scores))
    return f"by {' and '.join(found) or ' or '.join(scores.by_attribute)}"


def _price(change: AskChange) -> Answer:
    kept = change.contrast_kept
    contrast = ""
    if kept:
        share = "all" if kept.value >= 1 else percent(kept.value) if kept.value > 0 else "none"
        contrast = f"Scenes keep {share} of their contrast"
    worse = [name for name, each in change.captions.wrong_group.items() if each.change.interval[0] > 0]
    captions = f"Captions give the wrong {' and '.join(worse)} more often." * bool(worse)
    if change.balanced_accuracy is None:
        return answers.price(
            contrast or "Not measured", f"{captions} Give `--objects` to measure accuracy on objects.".strip()
        )
    text = f"{contrast}. {captions}" if contrast else captions
    return answers.rate_price("Accuracy on objects", change.balanced_accuracy.change, text.strip())
