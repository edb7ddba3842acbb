"""The parts that reports are made of. The page, the terminal and the exported tables and figures all come from them."""

import math
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import ClassVar, Literal, NamedTuple

from unskew.arrays import Floats
from unskew.data.images import ImageRef
from unskew.stats.intervals import Interval

Tone = Literal["bad", "good", "plain"]
_MOST_GRID_COLUMNS, _MOST_GRID_CELLS = 24, 200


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

    @classmethod
    def for_rows(cls, rows: Iterable["Row"], *, as_percent: bool = False) -> "Axis":
        """An axis that holds zero and all of the rows' marks."""
        marks = [mark for row in rows for mark in row.marks if mark]
        ends = [end for mark in marks for end in (mark.value, mark.before or 0, *(mark.interval or ()))]
        return cls.covering([0, *ends], as_percent=as_percent)

    def share(self, value: float) -> float:
        """How far along the axis a value lies, from 0 to 1."""
        return (value - self.ticks[0]) / (self.ticks[-1] - self.ticks[0])

    def label(self, value: float) -> str:
        return f"{100 * value:.4g}%" if self.as_percent else f"{value:.4g}"


FULL_RANGE = Axis([0, 0.25, 0.5, 0.75, 1], as_percent=True)


class Key(NamedTuple):
    """One entry of a legend."""

    name: str
    style: int
    """The number of a colour and shape. Style 0 is grey, so that "Before" looks the same in every chart."""
    drawn: Literal["solid", "hollow", "dashed"] = "solid"


@dataclass(frozen=True)
class Cell:
    """Write figures with `report.wording`, whose texts keep their numbers for the exported tables."""

    text: str
    aside: str = ""
    """Smaller, beside or below the text: the figure's interval or a warning."""
    more: Mapping[str, float | str | None] = field(default_factory=dict)
    """Further columns for the exported table alone, such as the counts behind a rate."""


@dataclass(frozen=True)
class Mark:
    value: float
    interval: Interval | None = None
    before: float | None = None
    """The same figure before a fix, drawn hollow on the same line."""


@dataclass(frozen=True)
class Row:
    cells: list[Cell]
    marks: Sequence[Mark | None] = ()
    """One for each of the table's series."""
    strong: bool = False
    folded: bool = False
    """Kept out of sight until the reader asks for it, and out of the terminal."""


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
    title: str = ""
    """Tells it from the section's other tables, on the page and in its files' names."""
    folded_as: str = ""
    """What the folded rows have in common, to follow "12 more: "."""
    in_page: int = 200
    """How many of its rows the page holds, folded or not. The exported table has them all."""
    axis_label: str = ""
    """For the standalone figure, which lacks the table's headers."""

    def all_folded(self) -> "Table":
        """The same table, closed under its title."""
        return replace(self, rows=[replace(row, folded=True) for row in self.rows])

    @property
    def first_series(self) -> int:
        return int("Before" not in self.series[:1])

    @cached_property
    def keys(self) -> list[Key]:
        hollow = any(mark and mark.before is not None for row in self.rows for mark in row.marks)
        named = [Key(name, style) for style, name in enumerate(self.series, self.first_series)]
        return named + [Key("hollow: before", 0, "hollow")] * hollow

    @property
    def open_rows(self) -> list[Row]:
        return [row for row in self.rows if not row.folded][: self.in_page]

    @property
    def folded_rows(self) -> list[Row]:
        return [row for row in self.rows if row.folded][: self.in_page - len(self.open_rows)]


@dataclass(frozen=True)
class Line:
    name: str
    x: Sequence[float]
    y: Sequence[float]
    intervals: Sequence[Interval] = ()
    dashed: bool = False
    """For a control, which takes the colour of the line before it."""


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
    y_label: str = ""

    @cached_property
    def keys(self) -> list[Key]:
        keys: list[Key] = []
        for line in self.lines:
            style = keys[-1].style + (not line.dashed) if keys else int(line.name != "Before")
            keys.append(Key(line.name, style, "dashed" if line.dashed else "solid"))
        return keys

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
        y_label: str = "",
    ) -> "LineChart":
        xs = [x for line in lines for x in line.x]
        ys = [y for line in lines for y in (*line.y, *(end for ends in line.intervals for end in ends))]
        x_axis = Axis.covering(xs, whole=all(float(x).is_integer() for x in xs))
        y_axis = Axis.covering(ys + [0] * from_zero, as_percent=as_percent)
        return cls(title, x_label, lines, x_axis, y_axis, marked, y_label)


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
    legend: tuple[str, str] = "widens the gap", "narrows it"
    """What a negative and a positive effect mean."""

    @property
    def reach(self) -> float:
        return max(abs(value) for row in self.rows.values() for value, _ in row) or 1.0


@dataclass(frozen=True)
class GridCell:
    cell: Cell
    shade: float | None
    """From 0 to 1, where darker is worse. None where nothing was measured."""
    detail: str = ""
    """Shown above the examples when the cell is opened."""
    examples: Sequence[Example] = ()
    faint: bool = False
    """Set where the figure rests on too few images."""
    strong: bool = False


@dataclass(frozen=True)
class Grid:
    """A heatmap whose cells open. The rows that matter most come first."""

    part: ClassVar = "grid"
    title: str
    row_name: str
    columns: Sequence[str]
    rows: Mapping[str, Sequence[GridCell]]
    legend: tuple[str, str]
    """What the lightest and the darkest shade stand for."""
    in_page: int = 20

    @property
    def shown_columns(self) -> Sequence[str]:
        return self.columns[:_MOST_GRID_COLUMNS]

    @property
    def shown_rows(self) -> list[tuple[str, Sequence[GridCell]]]:
        width = len(self.shown_columns)
        names = list(self.rows)[: min(self.in_page, _MOST_GRID_CELLS // max(width, 1))]
        return [(name, self.rows[name][:width]) for name in names]

    def as_table(self) -> Table:
        rows = [Row([Cell(name), *(each.cell for each in cells)]) for name, cells in self.rows.items()]
        return Table([self.row_name, *self.columns], rows, title=self.title)


Part = Table | LineChart | Gallery | Facts | HeatMap | Grid


@dataclass(frozen=True)
class Section:
    title: str
    text: str = ""
    parts: Sequence[Part] = field(default_factory=list)
    folded: bool = False
    """Closed on the page until the reader opens it."""


@dataclass(frozen=True)
class Command:
    """A line for a POSIX shell."""

    line: str
    blanks: Sequence[str] = ()
    """The words in it, such as DATA, that the reader must replace."""


@dataclass(frozen=True)
class Answer:
    """One of the questions that a report opens with. The terminal leaves out `text`, so `headline` stands alone."""

    question: str
    headline: str
    text: str = ""
    tone: Tone = "plain"
    command: Command | None = None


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
    answers: Sequence[Answer] = ()
