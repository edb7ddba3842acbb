"""The result of a trace."""

from typing import Literal

from unskew.report.parts import Answer, Command, Section
from unskew.results.base import Result
from unskew.tracing.finding import first_screen
from unskew.tracing.report import sections
from unskew.tracing.scores import TraceScores


class Trace(Result):
    """Which parts of a model carry its bias. In `scores`, a positive effect is a reduction of the gap."""

    verb: Literal["trace"] = "trace"
    scores: TraceScores

    def own_answers(self) -> list[Answer]:
        def command(verb: str) -> Command:
            # Of the kinds' own options, only --attribute is the trace's alone.
            own = self.provenance.arguments.keys() - {"task", "attribute", "split", "limit", "seed"}
            return self.command(verb, keep=sorted(own))

        return first_screen(self.scores, command, limited=self.provenance.limit is not None)

    def own_sections(self) -> list[Section]:
        shown = "Each group's first image as the model saw it. Its edited versions appear with `--embed-images`."
        return [*sections(self.scores), *self.galleries("The interventions", shown)]
