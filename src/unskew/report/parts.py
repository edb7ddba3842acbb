"""The parts that reports are made of. The page draws them all; the terminal draws the tables."""

import math
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from typing import ClassVar

from unskew.arrays import Floats
from unskew.data.images import ImageRef
from unskew.stats.intervals import Interval


@dataclass(frozen=True)
class Axis:
    ticks: list[float]
    as_percent: bool = False

    @classmethod
    def covering(cls, values: Iterable[float], *, as_percent: bool = False, whole: bool = False) -> "Axis":
        finite = [value for value in values if math.isfinite(value)] or [0.0]
        low, high = min(finite), max(finite)
        rough = ((high - low) or abs(high) or 1) / 5
        power = 10 ** math.floor(math.log10(rough))
        step = max(next(power * size for size in (1, 2, 5, 10) if power * size >= rough), 1 if whole else 0)
        first = math.floor(low / step + 1e-9)
        last = max(math.ceil(high / step - 1e-9), first + 1)
        return cls([index * step for index in range(first, last + 1)], as_percent)

    def share(self, value: float) -> float:
        """How far along the axis a value lies, from 0 to 1."""
        return (value - self.ticks[0]) / (self.ticks[-1] - self.ticks[0])

    def label(self, value: float) -> str:
        return f"{100 * value:.4g}%" if self.as_percent else f"{value:.4g}"


FULL_RANGE = Axis([0, 0.25, 0.5, 0.75, 1], as_percent=True)


@dataclass(frozen=True)
class Cell:
    text: str
    aside: str = ""
    """Smaller, beside or below the text: an interval or a warning."""


@dataclass(frozen=True)
class Mark:
    value: float
    interval: Interval | None = None


@dataclass(frozen=True)
class Row:
    cells: list[Cell]
    marks: Sequence[Mark | None] = ()
    """One for each of the table's series."""
    strong: bool = False


@dataclass(frozen=True)
class Table:
    part: ClassVar = "table"
    header: list[str]
    rows: list[Row]
    axis: Axis | None = None
    series: Sequence[str] = ()
    stacked: bool = False
    """Put each interval below its figure, as a table with a plot does, to fit more columns."""
    in_terminal: int = 20
    """How many of its rows the terminal shows."""


@dataclass(frozen=True)
class Line:
    name: str
    x: Sequence[float]
    y: Sequence[float]
    intervals: Sequence[Interval] = ()


@dataclass(frozen=True)
class LineChart:
    part: ClassVar = "line_chart"
    title: str
    x_label: str
    lines: list[Line]
    x: Axis
    y: Axis
    marked: tuple[float, str] | None = None
    """A place on the x axis to point out, and its label."""

    @classmethod
    def of(
        cls,
        title: str,
        x_label: str,
        lines: list[Line],
        *,
        as_percent: bool = False,
        from_zero: bool = False,
        marked: tuple[float, str] | None = None,
    ) -> "LineChart":
        xs = [x for line in lines for x in line.x]
        ys = [y for line in lines for y in (*line.y, *(end for ends in line.intervals for end in ends))]
        x_axis = Axis.covering(xs, whole=all(float(x).is_integer() for x in xs))
        return cls(title, x_label, lines, x_axis, Axis.covering(ys + [0] * from_zero, as_percent=as_percent), marked)


@dataclass(frozen=True)
class Example:
    image: ImageRef
    caption: str
    boxes: list[tuple[float, float, float, float]] = field(default_factory=list)
    """Left, top, right and bottom, as shares of the image's size."""
    heat: Floats | None = None
    """A grid of values from 0 to 1, to lay over `region`."""
    region: tuple[float, ...] = (0, 0, 1, 1)


@dataclass(frozen=True)
class Gallery:
    part: ClassVar = "gallery"
    title: str
    examples: list[Example]


@dataclass(frozen=True)
class Facts:
    part: ClassVar = "facts"
    items: dict[str, str | list[str]]


@dataclass(frozen=True)
class HeatMap:
    part: ClassVar = "heat_map"
    title: str
    rows: dict[str, list[tuple[float, bool]]]
    """For each layer, each head's effect and whether it is exact."""

    @property
    def reach(self) -> float:
        return max(abs(value) for row in self.rows.values() for value, _ in row) or 1.0


Part = Table | LineChart | Gallery | Facts | HeatMap


@dataclass(frozen=True)
class Section:
    title: str
    text: str = ""
    parts: Sequence[Part] = field(default_factory=list)


@dataclass(frozen=True)
class Report:
    """Everything that the page and the terminal draw of a result."""

    title: str
    byline: str
    verdict: str
    notes: Sequence[str]
    sections: Sequence[Section]
    account: Sequence[str]
    """The account of the inputs in a few lines. The page has it as a section."""
    checks: Sequence[tuple[str, bool]]
    """Each release check in words, and whether it passed."""
