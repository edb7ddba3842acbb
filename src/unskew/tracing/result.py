"""The result of a trace."""

from functools import partial
from typing import Literal

from unskew.report.parts import Answer, Section
from unskew.results.base import Result
from unskew.tracing.finding import first_screen
from unskew.tracing.report import sections
from unskew.tracing.scores import TraceScores


class Trace(Result):
    """Which parts of a model carry its bias. In `scores`, a positive effect is a reduction of the gap."""

    verb: Literal["trace"] = "trace"
    scores: TraceScores

    def own_answers(self) -> list[Answer]:
        command = partial(self.command, keep=["no_tiling"])
        return first_screen(self.scores, command, limited=self.provenance.limit is not None)

    def own_sections(self) -> list[Section]:
        shown = "Each group's first image as the model saw it. Its edited versions appear with `--embed-images`."
        return [*sections(self.scores), *self.galleries("The interventions", shown)]
