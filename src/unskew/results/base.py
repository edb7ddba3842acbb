"""What every result has: provenance, notes, a table of samples, and a folder to be saved in."""

import html
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace
from os import PathLike
from pathlib import Path
from typing import Any, ClassVar, Literal, Self

import pandas as pd
from pydantic import BaseModel, ConfigDict, Field, InstanceOf

from unskew.data.account import Account
from unskew.data.paths import user_path
from unskew.options import Decision
from unskew.report import exports
from unskew.report.account import account_lines, account_sections
from unskew.report.html import Pictures, render
from unskew.report.parts import Answer, Cell, Command, Example, Gallery, Report, Row, Section, Table
from unskew.results import answers, commands
from unskew.results.examples import example_files, read_examples
from unskew.results.fixed import FixedModel
from unskew.results.measured import Measured, measure_sections
from unskew.results.output import FIGURES, REPORT, RESULT, SAMPLES, TABLES, csv_bytes, write_folder
from unskew.results.portable import portable
from unskew.results.records import Check, FitReport, Provenance, provenance_section
from unskew.results.seeds import OverSeeds, seed_sections

_TITLES = {"audit": "Bias audit", "fix": "Bias fix", "trace": "Bias trace", "compare": "Comparison"}
_TABLE_DIGITS = 12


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
    folder: Path | None = Field(default=None, exclude=True, repr=False)
    """Where a verb saved it, or where it was loaded from."""
    typed: InstanceOf[commands.Typed] | None = Field(default=None, exclude=True, repr=False)
    inputs_kept: ClassVar[Sequence[str]] = ()
    """The kind's own options that the next `fix` or `compare` repeats."""

    def model_post_init(self, context: Any) -> None:
        if self.folder and not self.examples:  # it is being loaded
            self.examples.update(read_examples(self.folder))

    @property
    def tables(self) -> dict[str, pd.DataFrame]:
        """Each table of the report, by name. Rates are fractions, and an interval's ends have columns of their own."""
        return {name: exports.frame(table) for name, table in exports.tables(portable(self).report()).items()}

    @property
    def latex(self) -> dict[str, str]:
        """Each table of the report as a LaTeX tabular, under the names of `tables`. It needs the booktabs package."""
        return {name: exports.latex(table) for name, table in exports.tables(portable(self).report()).items()}

    @property
    def figures(self) -> dict[str, exports.Svg]:
        """Each chart, plotted table and heatmap of the report, by name, as the text of a standalone SVG file."""
        return exports.figures(portable(self).report())

    def save(self, folder: str | PathLike[str], *, embed_images: bool = False) -> None:
        """Write result.json, samples.csv, report.html, the tables and figures and, after a fix, the model."""
        folder = user_path(folder)
        shown = portable(self).model_copy(update={"folder": folder})
        report, pictures = shown.report(), Pictures(folder, embed=embed_images)
        files = {
            SAMPLES: csv_bytes(shown.samples),
            REPORT: render(report, pictures).encode(),
            **_exported_files(report),
            **example_files(shown.examples, pictures),
            **self.model_files(folder),
            RESULT: shown.model_dump_json().encode(),
        }
        inputs = [self.provenance.data, *(source.origin for source in self.account.sources)]
        write_folder(folder, self.verb, files, inputs)

    def to_html(self, folder: str | PathLike[str] | None = None, *, embed_images: bool = False) -> str:
        """The report, with links to the example images that work from `folder`."""
        pictures = Pictures(None if folder is None else user_path(folder), embed=embed_images)
        return render(portable(self).report(), pictures)

    def show(self, folder: str | PathLike[str]) -> None:
        """Print the tables and the verdict, as the command does, and where in `folder` the report lies."""
        from unskew.report.terminal import show

        # The terminal is this machine's own, so its commands name the paths as they were typed.
        typed = commands.Typed(self.typed.arguments if self.typed else self.provenance.arguments, in_full=True)
        show(self.model_copy(update={"typed": typed, "folder": Path(folder)}).report(), Path(folder) / REPORT)

    def with_arguments(self, given: Mapping[str, Any]) -> Self:
        """A copy that remembers the verb's arguments, so that its report can offer the next command."""
        typed = commands.Typed.of(given)
        source = self.provenance.model_copy(update={"arguments": typed.portable()})
        folder = given.get("output") and user_path(given["output"])
        return self.model_copy(update={"typed": typed, "provenance": source, "folder": folder})

    def command(self, verb: str, *words: str, keep: Sequence[str] = (), **options: str | None) -> Command:
        """A command on this run's task, data and model, and the options named in `keep`, with a new output folder.

        `options` add to those or replace them, and None removes one. `words` stand in place of the task and its
        options. The value `commands.THIS_FOLDER` stands for the result's folder, and `commands.BLANK` for a word that
        the reader fills in.
        """
        typed = self.typed if self.typed and self.typed.in_full else commands.Typed(self.provenance.arguments)
        return typed.command(verb, words, keep, options, self.folder)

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
                *seed_sections(getattr(self, "seeds", [])),
                *self.own_sections(),
                *measure_sections(self.measures),
                *account_sections(self.account),
                provenance_section(source),
            ],
            account=account_lines(self.account),
            checks=checks,
            answers=self.own_answers(),
        )

    def own_answers(self) -> list[Answer]:
        """What the first screen says: whether there is bias, against whom, and what to do next."""
        return []

    def own_sections(self) -> list[Section]:
        """The sections of the report that are particular to this verb and kind."""
        raise NotImplementedError

    def run_again(self) -> Answer:
        """The next step for a result that an earlier release stored without a decision."""
        two_models = self.verb == "compare" and self.provenance.level is None
        again = self.command(self.verb, against=commands.BLANK if two_models else None)
        return answers.next_step("Run it again", "This release decides whether the change is worth its price.", again)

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
        # It cannot follow a link to a file, so the pictures go in as pixels.
        page = html.escape(self.to_html(embed_images=True))
        return f'<iframe sandbox srcdoc="{page}" style="width:100%;height:760px;border:0"></iframe>'


def _exported_files(report: Report) -> dict[str, bytes]:
    files = {f"{FIGURES}/{name}.svg": figure.encode() for name, figure in exports.figures(report).items()}
    for name, table in exports.tables(report).items():
        files[f"{TABLES}/{name}.csv"] = csv_bytes(exports.frame(table), _TABLE_DIGITS)
        files[f"{TABLES}/{name}.tex"] = exports.latex(table).encode()
    return files


class CheckedResult(Result):
    """A result whose scores can be held to release checks."""

    checks: list[Check] = []

    @property
    def passed(self) -> bool:
        """Whether no figure is past a bound that `fail_under` or `fail_over` set."""
        return all(check.passed for check in self.checks)


class AuditResult(CheckedResult):
    verb: Literal["audit"] = "audit"

    def next_answer(self, biased: bool | None) -> Answer:
        """The step that follows a finding. `biased` is None where it could not be measured."""
        keep, given = self.inputs_kept, self.provenance.arguments
        if biased or (biased is False and not self.passed):
            if self.provenance.method:
                text = "This model is a fix already, so start again from its base model."
                compare = self.command("compare", keep=self.inputs_kept, model=commands.BLANK)
                return answers.next_step("Compare other fixes", text, compare)
            if (self.provenance.model or "").startswith("predictions from"):
                fix = self.command("fix", keep=keep, model=commands.BLANK)
                return answers.next_step("Try a fix", "It needs the model that made these predictions.", fix)
            text = "It is tested on images that it did not see, and its report says whether to use it."
            return answers.next_step("Try a fix", text, self.command("fix", keep=keep))
        if biased is False and "limit" in given:
            whole = self.command("audit", keep=[*keep, "predictions", "split"])
            return answers.next_step("Audit all the images", "This was a sample of them.", whole)
        others = dict.fromkeys(["data", *["predictions"] * ("predictions" in given)], commands.BLANK)
        again = self.command("audit", keep=self.inputs_kept, **others)
        if biased is None:
            return answers.next_step("Audit images that are labelled with their groups", command=again)
        return answers.next_step("No fix is called for yet", "To rule out smaller gaps, audit more images.", again)


class FixResult(CheckedResult):
    verb: Literal["fix"] = "fix"
    decision: Decision | None = None
    """Whether the fix is better than the unfixed model. None in a result that was stored without one."""
    fit: FitReport
    model: InstanceOf[FixedModel] = Field(exclude=True, repr=False)

    def model_files(self, folder: Path | None = None) -> dict[str, bytes]:
        return self.model.files(folder)

    def own_answers(self) -> list[Answer]:
        return self.fix_answers()

    def fix_answers(self, gain: str = "", remains: Answer | None = None, price: Answer | None = None) -> list[Answer]:
        """Whether to use the fix, what remains, its price, and the next step. `gain` is a sentence on what it did."""
        use = answers.use_fix(self.decision, gain)
        if self.decision == "better" and not self.passed:
            use = replace(use, headline="It is better, but fails a release check", tone="bad")
        return [use, *filter(None, [remains, price]), self.next_answer()]

    def next_answer(self) -> Answer:
        if self.decision is None:
            return self.run_again()
        if not self.passed:
            text = "This fix misses a bound that you set, so see whether another method keeps to it."
            return answers.next_step("Compare the methods", text, self.command("compare", keep=self.inputs_kept))
        if self.decision == "better":
            return answers.next_step("Apply it to new images", command=self.use_command())
        if self.decision == "untested":
            test = self.command("audit", model=commands.THIS_FOLDER, data=commands.BLANK)
            return answers.next_step("Test it on labelled images", "They must be ones that the fit did not see.", test)
        text = "Keep the unfixed model for now."
        return answers.next_step("Compare the methods", text, self.command("compare", keep=self.inputs_kept))

    def use_command(self) -> Command:
        """The command that applies the fix."""
        return self.command("predict", commands.THIS_FOLDER, commands.BLANK, output="predictions.csv")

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
    seeds: list[OverSeeds] = []
    """Each method's mean and spread, where they were fitted with several seeds."""

    def own_answers(self) -> list[Answer]:
        return [answers.use_best(self.decision)] if self.decision else []

    def methods_answers(self, unfixed: Sequence[Answer], methods: Mapping[str, Mapping[str, str]]) -> list[Answer]:
        """`unfixed` is the finding before any fix. `methods` has the options of `fix`, by each name in the verdict."""
        if self.decision is None:
            return [*unfixed, self.run_again()]
        best = self._chosen(methods)
        if best is None:
            text = "None of these fixes is shown to be worth its price on this many images."
            more = self.command("compare", keep=self.inputs_kept, data=commands.BLANK)
            step = answers.next_step("Keep the unfixed model, or compare on more images", text, more)
        else:
            fix = self.command("fix", keep=[*self.inputs_kept, "limit", "seed"], **methods[best])
            step = answers.next_step("Make that fix", "A comparison saves no model.", fix)
        gain = self.verdict.removeprefix(f"Better: use {best}. ").partition(". ")[0].rstrip(".") + "." if best else ""
        return [*unfixed, answers.use_best(self.decision, best or "", gain), step]

    def models_answers(self, first: str, others: Mapping[str, Sequence[Answer]]) -> list[Answer]:
        """For models or files of predictions. `others` has each one's finding: whether it is biased, against whom."""
        best, two = self._chosen(others), len(others) == 1
        found = []
        if two or best:
            biased, *against = others[best or next(iter(others))]
            found = [replace(biased, question=f"Is {'the second model' if two else best} biased?"), *against]
        if self.decision is None:
            return [*found, self.run_again()]
        question = "Is the second model better?" if two else f"Is any better than {first}?"
        decided = replace(answers.use_best(self.decision, best or ""), question=question)
        use = f"Use {best or 'the second model'}" if self.decision == "better" else "Keep the first model"
        return [decided, *found, answers.next_step(use)]

    def _chosen(self, names: Iterable[str]) -> str | None:
        """The one that the verdict says to use, which need not be the one that gains most."""
        return next((name for name in names if self.verdict.startswith(f"Better: use {name}. ")), None)
