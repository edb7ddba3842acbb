"""A trace's figures. A positive effect is a reduction of the gap."""

from pydantic import BaseModel

from unskew.stats.intervals import Interval

PARTS = {
    "image": "the image encoder",
    "text": "the text encoder",
    "fusion-image": "the fusion encoder's image side",
    "fusion-text": "the fusion encoder's text side",
    "both": "both encoders",
    "connector": "the connector",
    "language-image": "the language model's image positions",
    "language-text": "the language model's text positions",
}


class Figure(BaseModel):
    value: float
    interval: Interval
    chance: float | None = None
    """The same figure with the groups shuffled. Traces that earlier releases stored have no chance levels."""


class Total(BaseModel):
    intervention: str
    description: str
    before: float
    noise_floor: float
    p_value: float
    """Of the gap before the intervention."""
    names_the_group: bool = False
    """Whether the trace put each image's group into the prompt, to have a word to replace."""
    total: float
    interval: Interval
    chance: float | None = None
    stands_out: bool
    share_interval: Interval | None = None
    """Of the total effect as a share of the gap before, where it stands out."""
    thresholded_before: float
    thresholded_floor: float | None = None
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
    chance: dict[str, float] = {}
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


class Passage(BaseModel):
    """A part of the model that carries a clear share of an intervention's effect."""

    intervention: str
    component: str
    layers: str
    """In words, where the middle half of the part's effect builds up, or the single site that was patched."""
    first_depth: int
    last_depth: int
    share: float
    """Of the total effect, through the layers up to `last_depth` or through the single site."""
    interval: Interval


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
    passages: list[Passage] = []
    """For each intervention with a clear effect, the parts that carry it, the one that the verdict names first."""

    def curves(self) -> dict[tuple[str, str], list[Effect]]:
        """The depth sweeps, by intervention and component."""
        curves: dict[tuple[str, str], list[Effect]] = {}
        for effect in self.effects:
            if effect.sweep == "depth":
                curves.setdefault((effect.intervention, effect.component), []).append(effect)
        return curves

    def total_of(self, intervention: str) -> Total:
        return next(total for total in self.totals if total.intervention == intervention)
