"""What a user's own measures found, and the report's sections on that."""

from collections.abc import Iterator, Sequence

from pydantic import BaseModel

from unskew.report.parts import Cell, Row, Section, Table
from unskew.report.wording import NO_VALUE, Written
from unskew.stats.intervals import Interval


class Figure(BaseModel):
    """One value of a measure with its 95% interval. Where either is None, `why` gives the reason."""

    value: float | None = None
    interval: Interval | None = None
    why: str = ""


class MeasureScores(BaseModel):
    """A measure on all images, and on those with each value of each attribute."""

    overall: Figure
    by_group: dict[str, dict[str, Figure]]
    """By attribute, and then by value."""
    gaps: dict[str, Figure]
    """For each attribute, its highest group's figure less its lowest's."""

    def named(self) -> Iterator[tuple[str, Figure]]:
        yield "All images", self.overall
        for attribute, groups in self.by_group.items():
            yield from ((f"{attribute}: {value}", figure) for value, figure in groups.items())
            yield f"Gap by {attribute}", self.gaps[attribute]


class Measured(BaseModel):
    """One of the user's measures on one model. After a fix or against another model, it has `baseline` and `change`."""

    measure: str
    of: str = ""
    """In a comparison, the method or the second model."""
    scores: MeasureScores
    baseline: MeasureScores | None = None
    change: MeasureScores | None = None
    """`scores` less `baseline`, with intervals that compare each image with itself."""
    folds: int | None = None
    """Set where the fix was cross-fitted. Every figure is then the mean of its values within the folds."""


def measure_sections(found: Sequence[Measured]) -> list[Section]:
    return [_section(each) for each in found]


def _section(found: Measured) -> Section:
    columns = [list(each.named()) for each in (found.baseline, found.scores, found.change) if each]
    rows = [
        Row([Cell(cells[0][0]), *(_cell(figure, signed=at == 2) for at, (_, figure) in enumerate(cells))])
        for cells in zip(*columns, strict=True)
    ]
    header = ["", "Before", "After", "Change"] if found.baseline else ["", "Value"]
    title = found.measure + f", {found.of}" * bool(found.of) + f" (mean of {found.folds} folds)" * bool(found.folds)
    text = "Your own measure. Ranges are 95% intervals from resampling the images."
    if found.folds:
        text += (
            " The fix was cross-fitted, so each figure was computed within each fold, and then averaged. That makes "
            "the groups look closer than they would on new images, so no gap is given."
        )
    return Section(title, text, [Table(header, rows, stacked=bool(found.baseline))])


def _cell(figure: Figure, *, signed: bool) -> Cell:
    def spell(value: float) -> str:
        return format(value, "+" * signed + (",.0f" if abs(value) >= 1000 else ".3g"))

    if figure.value is None:
        return Cell(NO_VALUE, figure.why)
    span = figure.interval and Written(" to ".join(map(spell, figure.interval)), interval=figure.interval)
    return Cell(Written(spell(figure.value), figure.value), span or f"no interval: {figure.why}")
