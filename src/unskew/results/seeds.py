"""What a comparison found when it fitted each method with several seeds."""

from collections.abc import Sequence

from pydantic import BaseModel

from unskew.options import Decision, Level
from unskew.report.parts import Cell, Row, Section, Table
from unskew.report.wording import written, written_span
from unskew.stats.intervals import Change


class OverSeeds(BaseModel):
    """One method at one level, fitted with each seed and tested on the same images."""

    method: str
    level: Level
    figure: str
    """The figure that the decision is about, such as "the worst group's accuracy"."""
    seeds: list[int]
    values: list[float]
    """The figure after each seed's fix."""
    mean: float
    spread: float
    """The standard deviation of `values`."""
    change: Change
    """The mean change from the unfixed model. Its interval allows for other seeds and for other images."""
    decision: Decision


def seed_sections(methods: Sequence[OverSeeds]) -> list[Section]:
    if not methods:
        return []
    rows = [
        Row(
            [
                Cell(f"{each.method}, using {each.level}"),
                Cell(each.decision),
                Cell(written(each.mean, ".3f")),
                Cell(written(each.spread, ".3f")),
                Cell(written(each.change.value, "+.3f"), written_span(each.change.interval, "+.3f")),
            ]
        )
        for each in methods
    ]
    seeds = methods[0].seeds
    text = (
        f"The figure is {methods[0].figure}, with the seeds {', '.join(map(str, seeds))}. The interval of its mean "
        "change allows for other seeds and for other images, and every decision goes by it. The other tables show "
        f"the figures of seed {seeds[0]}."
    )
    header = ["Method", "Decision", "Mean", "Standard deviation", "Mean change"]
    return [Section(f"Over {len(seeds)} seeds", text, [Table(header, rows, in_terminal=len(rows))])]
