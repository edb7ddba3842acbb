"""A trace's figures, and its finding in words. A positive effect is a reduction of the gap."""

from pydantic import BaseModel

from unskew.report.wording import p_value, small_group_caution
from unskew.stats.intervals import ALPHA, Interval

PARTS = {
    "image": "the image encoder",
    "text": "the text encoder",
    "fusion-image": "the fusion encoder's image side",
    "fusion-text": "the fusion encoder's text side",
    "both": "both encoders",
}


class Figure(BaseModel):
    value: float
    interval: Interval


class Total(BaseModel):
    intervention: str
    description: str
    before: float
    noise_floor: float
    p_value: float
    """Of the gap before the intervention."""
    total: float
    interval: Interval
    stands_out: bool
    thresholded_before: float
    thresholded: Figure
    quality_before: float | None
    quality: Figure | None
    """What the intervention costs in recall or average accuracy."""


class Effect(BaseModel):
    intervention: str
    component: str
    sweep: str
    depth: int
    head: int | None
    name: str
    direct: float
    indirect: float
    intervals: dict[str, Interval]
    stands_out: bool
    """Of the indirect effect, allowing for every mediator in its sweep."""
    share: float | None
    """Indirect over total, where the total stands out."""
    thresholded: dict[str, Figure]
    quality: dict[str, Figure]
    ruled_out: str | None


class Contrast(Figure):
    stands_out: bool


class Modalities(BaseModel):
    """Total effects on one baseline."""

    image: Contrast
    text: Contrast
    both: Contrast
    interaction: Contrast
    """Both, less the sum of the two."""
    aligned: bool | None
    additive: bool | None
    """None where either modality's effect does not stand out."""


class HeadMap(BaseModel):
    intervention: str
    component: str
    layers: dict[str, list[float]]
    """Each head's indirect effect, to first order."""


class TraceScores(BaseModel):
    outcome: str
    thresholded_outcome: str
    quality_outcome: str
    swap: str
    total: float
    """Of the first intervention."""
    totals: list[Total]
    effects: list[Effect]
    beyond_control: Contrast | None
    """Masking's total effect, less that of masking as much elsewhere."""
    modalities: Modalities | None
    screening: list[HeadMap]


def trace_verdict(scores: TraceScores, smallest_group: int) -> str:
    first, caution = scores.totals[0], small_group_caution(smallest_group)
    traced = {effect.intervention for effect in scores.effects} or {first.intervention}
    total = next((each for each in scores.totals if each.stands_out and each.intervention in traced), None)
    if total is None:
        gap = f"{first.before:.3f} where chance gives {first.noise_floor:.3f}, {p_value(first.p_value)}"
        if first.p_value >= ALPHA:
            return f"Nothing stands above the noise: the {scores.outcome} between the groups is {gap}{caution}."
        low, high = first.interval
        return (
            f"The groups differ (the {scores.outcome} is {gap}), but no intervention's effect stands above the noise: "
            f"{first.description} narrows it by {first.total:.3f} (95% interval {low:.3f} to {high:.3f}){caution}."
        )
    low, high = sorted(abs(end) / total.before for end in total.interval)
    finding = (
        f"{total.description[0].upper()}{total.description[1:]} {'narrows' if total.total > 0 else 'widens'} the "
        f"{scores.outcome} by {abs(total.total) / total.before:.0%} (95% interval {low:.0%} to {high:.0%})"
    )
    if total.intervention == "mask" and scores.beyond_control and not scores.beyond_control.stands_out:
        finding += ", not clearly more than masking as much elsewhere"
    idle = f"; {first.description} has no effect that stands above the noise" * (total is not first)
    return f"{finding}, and {_carrier(scores, total)}{idle}{caution}."


def _carrier(scores: TraceScores, total: Total) -> str:
    rows = [each for each in scores.effects if each.intervention == total.intervention]
    deepest = {each.component: each for each in rows if each.sweep == "depth"}
    clear = [each for each in deepest.values() if each.stands_out] or [each for each in rows if each.stands_out]
    if not clear:
        return "no single part's share of that stands above the noise"
    best = max(clear, key=lambda each: each.share or 0)
    if best.sweep != "depth":
        return f"{best.share:.0%} of that passes through {PARTS[best.component]}'s {best.name}"
    # The depth from which the share stays above half: an early swap can disturb the model without carrying anything.
    half = best
    for each in reversed([each for each in rows if (each.component, each.sweep) == (best.component, "depth")]):
        if (each.share or 0) < (best.share or 0) / 2:
            break
        half = each
    sites = {"heads": "", "weights": "the attention weights of ", "neurons": "the MLPs of "}[scores.swap]
    return (
        f"{best.share:.0%} of that passes through {sites}{PARTS[best.component]}, half of it by "
        f"{half.name.removeprefix('up to ')}"
    )
