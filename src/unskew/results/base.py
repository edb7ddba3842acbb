"""What every result has: provenance, notes, a table of samples, and a folder to be saved in."""

import html
from os import PathLike
from pathlib import Path
from typing import Literal

import pandas as pd
from pydantic import BaseModel, ConfigDict, Field, InstanceOf

from unskew.data.account import Account
from unskew.data.paths import user_path
from unskew.options import Decision
from unskew.report.account import account_lines, account_sections
from unskew.report.html import render
from unskew.report.parts import Cell, Example, Gallery, Report, Row, Section, Table
from unskew.results.fixed import FixedModel
from unskew.results.measured import Measured, measure_sections
from unskew.results.output import REPORT, RESULT, SAMPLES, csv_bytes, write_folder
from unskew.results.portable import portable
from unskew.results.records import Check, FitReport, Provenance, provenance_section

_TITLES = {"audit": "Bias audit", "fix": "Bias fix", "trace": "Bias trace", "compare": "Comparison"}


class Result(BaseModel):
    """What a verb found. `verdict` says it in words, and `samples` is a table with a row for each image."""

    model_config = ConfigDict(frozen=True)

    format: Literal[1] = 1
    verb: str
    kind: str
    verdict: str = ""
    notes: list[str] = []
    measures: list[Measured] = []
    """What the functions given as `measure=` found. A comparison has an entry for each function and method."""
    provenance: Provenance
    account: Account = Field(default_factory=Account)
    samples: InstanceOf[pd.DataFrame] = Field(default_factory=pd.DataFrame, exclude=True, repr=False)
    examples: dict[str, list[InstanceOf[Example]]] = Field(default={}, exclude=True, repr=False)

    def save(self, folder: str | PathLike[str], *, embed_images: bool = False) -> None:
        """Write result.json, samples.csv, report.html and, after a fix, the model."""
        folder, shown = user_path(folder), portable(self)
        files = {
            SAMPLES: csv_bytes(shown.samples),
            REPORT: shown.to_html(folder, embed_images=embed_images).encode(),
            **self.model_files(folder),
            RESULT: shown.model_dump_json().encode(),
        }
        inputs = [self.provenance.data, *(source.origin for source in self.account.sources)]
        write_folder(folder, self.verb, files, inputs)

    def to_html(self, folder: str | PathLike[str] | None = None, *, embed_images: bool = False) -> str:
        """The report, with links to the example images that work from `folder`."""
        return render(portable(self).report(), None if folder is None else user_path(folder), embed_images=embed_images)

    def show(self, folder: str | PathLike[str]) -> None:
        """Print the tables and the verdict, as the command does, and where in `folder` the report lies."""
        from unskew.report.terminal import show

        show(self.report(), Path(folder) / REPORT)

    def report(self) -> Report:
        """The parts that the page and the terminal are drawn from."""
        source, checks = self.provenance, [(str(check), check.passed) for check in getattr(self, "checks", ())]
        rows = [Row([Cell(text)], strong=not passed) for text, passed in checks]
        bounds = [Section("Release checks", parts=[Table([""], rows, in_terminal=0)])] * bool(rows)
        return Report(
            title=f"{_TITLES[self.verb]}: {source.task}",
            byline=" · ".join(filter(None, ["unskew", source.model, source.method])),
            verdict=self.verdict,
            notes=self.notes,
            sections=[
                *bounds,
                *self.own_sections(),
                *measure_sections(self.measures),
                *account_sections(self.account),
                provenance_section(source),
            ],
            account=account_lines(self.account),
            checks=checks,
        )

    def own_sections(self) -> list[Section]:
        """The sections of the report that are particular to this verb and kind."""
        raise NotImplementedError

    def galleries(self, title: str, text: str) -> list[Section]:
        """A section with the example images, if there are any."""
        galleries = [Gallery(name, examples) for name, examples in self.examples.items() if examples]
        return [Section(title, text, galleries)] if galleries else []

    def model_files(self, folder: Path | None = None) -> dict[str, bytes]:
        return {}

    def __repr__(self) -> str:
        return f"<{type(self).__name__} {self.verdict}>"

    def __str__(self) -> str:
        return self.verdict

    def _repr_html_(self) -> str:
        # A frame keeps the report's styles away from the notebook's.
        page = html.escape(self.to_html())
        return f'<iframe sandbox srcdoc="{page}" style="width:100%;height:760px;border:0"></iframe>'


class CheckedResult(Result):
    """A result whose scores can be held to release checks."""

    checks: list[Check] = []

    @property
    def passed(self) -> bool:
        """Whether no figure is past a bound that `fail_under` or `fail_over` set."""
        return all(check.passed for check in self.checks)


class AuditResult(CheckedResult):
    verb: Literal["audit"] = "audit"


class FixResult(CheckedResult):
    verb: Literal["fix"] = "fix"
    decision: Decision | None = None
    """Whether the fix is better than the unfixed model. None in a result that was stored without one."""
    fit: FitReport
    model: InstanceOf[FixedModel] = Field(exclude=True, repr=False)

    def model_files(self, folder: Path | None = None) -> dict[str, bytes]:
        return self.model.files(folder)

    def cross_fitting_text(self) -> str:
        """What a reader must know of a gap between groups that was measured without a test split."""
        if not self.fit.folds:
            return ""
        if self.decision is None:
            return " An earlier release pooled cross-fitted folds here, which overstates a fix. Run it again."
        return (
            " The data has no splits, so the figures after the fix are estimates for as many new images: the chance "
            "gaps that cross-fitting cancels have been put back."
        )


class CompareResult(Result):
    verb: Literal["compare"] = "compare"
    decision: Decision | None = None
    """On the second model, or on the best of the methods once it is allowed for how many were tried."""
