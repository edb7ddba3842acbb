"""What a result records of how it was made, and the report's sections on that."""

from collections.abc import Sequence
from typing import Any, Literal

from pydantic import BaseModel

from unskew.options import Level
from unskew.report.parts import Facts, Line, LineChart, Section
from unskew.text import counted

_MOST_PROMPTS = 12
_LEVELS = {
    "text": "text (no image)",
    "unlabelled": "unlabelled (validation images without their labels)",
    "labels": "labels (training and validation images with their labels)",
}


class Provenance(BaseModel):
    """The model, data, settings and versions that a result came from."""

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
    arguments: dict[str, list[str | None]] = {}
    """The task and the options that name inputs, as they were given. None stands for one that cannot be passed on."""
    settings: dict[str, Any] = {}
    """How the model was run, where its kind has a choice, such as tiling or an endpoint."""
    versions: dict[str, str]
    created: str


class Curve(BaseModel):
    name: str
    measure: str
    """Curves of one measure share a chart."""
    epochs: list[int]
    values: list[float]


class FitReport(BaseModel):
    """What a method says of its fit. `findings` are sentences for the user, and become the result's notes."""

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
    """One release check: a bound on a figure, and whether the figure kept to it."""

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


def _training_charts(curves: Sequence[Curve], chosen_epoch: int | None) -> list[LineChart]:
    return [
        LineChart.of(
            measure,
            "Epoch",
            [Line(curve.name, curve.epochs, curve.values) for curve in curves if curve.measure == measure],
            as_percent=measure.endswith("accuracy"),
            marked=None if chosen_epoch is None else (chosen_epoch, "kept"),
        )
        for measure in dict.fromkeys(curve.measure for curve in curves)
    ]


def _spelled(settings: dict[str, Any]) -> str:
    return ", ".join(f"{name} = {value}" for name, value in settings.items())


def fit_section(fit: FitReport) -> Section:
    seen = [counted(fit.texts, "text")] if fit.texts else []
    # Data without splits serves as the validation split, which its owner would not call it.
    seen += [counted(count, "image" if fit.folds else f"{split} image") for split, count in fit.images_seen.items()]
    text = (
        f"The fit saw {' and '.join(seen) or 'only the names in the task'}{'' if fit.images_seen else ' and no image'}."
    )
    if fit.folds:
        text += (
            f" The data has no splits, so the scores come from {fit.folds} further fits: each image is scored by "
            "one that did not see it."
        )
    facts: dict[str, str | list[str]] = {
        "Some of the texts": fit.sample_texts,
        "Settings": _spelled(fit.settings),
    }
    charts = _training_charts(fit.curves, fit.chosen_epoch)
    return Section("How the fix was made", text, [*charts, Facts({k: v for k, v in facts.items() if v})], folded=True)


def provenance_section(source: Provenance) -> Section:
    more = len(source.prompts) - _MOST_PROMPTS
    precision = source.precision
    if source.images_in_float32 and precision != "float32":
        precision = f"{precision}, with {counted(source.images_in_float32, 'image')} decided in float32"
    facts: dict[str, str | list[str] | None] = {
        "Task": source.task,
        "Model": source.model,
        "Revision": source.revision,
        "Model fingerprint": source.model_fingerprint,
        "Method": source.method,
        "Fitting could see": source.level and _LEVELS[source.level],
        "Prompts": source.prompts[:_MOST_PROMPTS] + [f"and {more:,} more, in result.json"] * (more > 0),
        "Data": source.data and f"{source.data}: {counted(source.images, 'image')}, split {source.split}",
        "Data fingerprint": source.data_fingerprint,
        "Settings": _spelled(source.settings),
        "Seed": str(source.seed),
        "Computed": source.device and f"on {source.device} in {precision}",
        "Versions": ", ".join(f"{name} {version}" for name, version in source.versions.items()),
        "Created": source.created,
    }
    return Section("Provenance", parts=[Facts({name: value for name, value in facts.items() if value})], folded=True)
