"""The sections that every kind of report can have."""

from unskew.report.parts import Facts, Gallery, Section, training_charts
from unskew.results.base import FitReport, FixResult, Provenance, Result
from unskew.text import counted

_MOST_PROMPTS = 12
_LEVELS = {
    "text": "text (no image)",
    "unlabelled": "unlabelled (validation images without their labels)",
    "labels": "labels (training and validation images with their labels)",
}


def examples_section(result: Result, title: str, text: str) -> list[Section]:
    galleries = [Gallery(name, examples) for name, examples in result.examples.items() if examples]
    return [Section(title, text, galleries)] if galleries else []


def cross_fitting_text(result: FixResult) -> str:
    """What a reader must know of a gap between groups that was measured without a test split."""
    if not result.fit.folds:
        return ""
    if result.decision is None:
        return " An earlier release pooled these figures from cross-fitted folds, which overstates a fix. Run it again."
    return (
        " The data has no splits, so the figures after the fix are estimates for as many new images: the chance gaps "
        "that cross-fitting cancels have been put back."
    )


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
        "Settings": ", ".join(f"{name} = {value}" for name, value in fit.settings.items()),
    }
    charts = training_charts(fit.curves, fit.chosen_epoch)
    return Section("How the fix was made", text, [*charts, Facts({k: v for k, v in facts.items() if v})])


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
        "Seed": str(source.seed),
        "Computed": source.device and f"on {source.device} in {precision}",
        "Versions": ", ".join(f"{name} {version}" for name, version in source.versions.items()),
        "Created": source.created,
    }
    return Section("Provenance", parts=[Facts({name: value for name, value in facts.items() if value})])
