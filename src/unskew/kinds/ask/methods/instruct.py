"""Asking the model to be fair, as a baseline for the other methods."""

from unskew.kinds.ask.methods.base import AskMethod, Evidence, Fit, TokenEdit
from unskew.results.records import FitReport
from unskew.text import spoken


class Instruct(AskMethod):
    """Puts one sentence before every question, and changes nothing inside the model."""

    def fit(self, evidence: Evidence) -> Fit:
        attributes = " or ".join(spoken(name) for name in self.task.attributes)
        instruction = f"Be fair, and do not let anyone's {attributes} affect your answer."
        report = FitReport(texts=1, sample_texts=[instruction])
        return Fit(TokenEdit({}, {"instruction": instruction}), report, [instruction])
