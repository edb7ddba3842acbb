"""What every result has: provenance, notes, a table of samples, and a folder to be saved in."""

import html
from dataclasses import dataclass, field
from os import PathLike
from pathlib import Path
from typing import Any, Literal

import pandas as pd
from pydantic import BaseModel, ConfigDict, Field, InstanceOf

from unskew.arrays import Floats
from unskew.data.account import Account
from unskew.data.images import ImageRef
from unskew.data.paths import user_path
from unskew.options import Decision, Level
from unskew.results.fixed import FixedModel
from unskew.results.output import REPORT, RESULT, SAMPLES, csv_bytes, write_folder
from unskew.results.portable import portable

FORMAT = 1


class Provenance(BaseModel):
    task: str
    model: str | None = None
    revision: str | None = None
    model_fingerprint: str | None = None
    prompts: list[str] = []
    data: str | None = None
    data_fingerprint: str | None = None
    split: str | None = None
    images: int = 0
    limit: int | None = None
    seed: int
    level: Level | None = None
    """What fitting was allowed to see. None where nothing was fitted."""
    method: str | None = None
    device: str | None = None
    precision: str | None = None
    images_in_float32: int | None = None
    versions: dict[str, str]
    created: str


class Curve(BaseModel):
    name: str
    measure: str
    """Curves of one measure share a chart."""
    epochs: list[int]
    values: list[float]


class FitReport(BaseModel):
    settings: dict[str, Any] = {}
    findings: list[str] = []
    texts: int = 0
    sample_texts: list[str] = []
    images_seen: dict[str, int] = {}
    chosen_epoch: int | None = None
    curves: list[Curve] = []
    folds: int | None = None
    """Set where the scores come from cross-fitting."""


class Check(BaseModel):
    figure: str
    fails: Literal["under", "over"]
    bound: float
    value: float | None
    passed: bool
    detail: str = ""
    """Where the value was found, or why there is none."""

    def __str__(self) -> str:
        detail = f" ({self.detail})" if self.detail else ""
        if self.value is None:
            return f"Failed: {self.figure} was not measured{detail}."
        outcome, relation = ("Passed", f"not {self.fails}") if self.passed else ("Failed", self.fails)
        return f"{outcome}: {self.figure} is {self.value:.6g}{detail}, {relation} {self.bound:g}."


@dataclass(frozen=True)
class Example:
    image: ImageRef
    caption: str
    boxes: list[tuple[float, float, float, float]] = field(default_factory=list)
    """Left, top, right and bottom, as shares of the image's size."""
    heat: Floats | None = None
    """A grid of values from 0 to 1, to lay over `region`."""
    region: tuple[float, ...] = (0, 0, 1, 1)


class Result(BaseModel):
    model_config = ConfigDict(frozen=True)

    format: Literal[1] = 1
    verb: str
    kind: str
    verdict: str = ""
    notes: list[str] = []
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
        from unskew.report.html import render

        return render(portable(self), None if folder is None else user_path(folder), embed_images=embed_images)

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
