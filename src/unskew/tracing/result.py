"""The result of a trace."""

from typing import Literal

from unskew.report.parts import Section
from unskew.results.base import Result
from unskew.tracing.report import sections
from unskew.tracing.scores import TraceScores


class Trace(Result):
    """Which parts of a model carry its bias. In `scores`, a positive effect is a reduction of the gap."""

    verb: Literal["trace"] = "trace"
    scores: TraceScores

    def own_sections(self) -> list[Section]:
        shown = "One image as the model saw it. Its edited versions appear with --embed-images."
        return [*sections(self.scores), *self.galleries("The interventions", shown)]
