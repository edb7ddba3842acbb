"""The report's section on named sets of objects."""

from collections.abc import Sequence

from unskew.errors import listing
from unskew.report.parts import Axis, Cell, Facts, Mark, Row, Section, Table
from unskew.report.wording import count, p_value, percent, percent_span
from unskew.stats.intervals import ALPHA
from unskew.stats.object_groups import ObjectGroup


def object_group_sections(sets: Sequence[ObjectGroup]) -> list[Section]:
    if not (scored := sorted((each for each in sets if each.rates), key=lambda each: each.p_value or 1)):
        return []
    rows = [
        Row(
            [
                Cell(each.name),
                Cell(count(len(each.objects))),
                *(Cell(percent(rate.value), percent_span(rate.interval)) for rate in each.rates.values()),
                Cell(", ".join(f"{number:,} for {group}" for group, number in each.leaning.items() if number)),
                Cell(p_value(each.p_value)),
            ],
            [Mark(rate.value, rate.interval) for rate in each.rates.values()],
            strong=(each.p_value or 1) < ALPHA,
        )
        for each in scored
    ]
    groups, ends = list(scored[0].rates), [rate.interval[1] for each in scored for rate in each.rates.values()]
    header = ["Kind", "Objects", *groups, "Objects with the highest rate", "Test"]
    table = Table(
        header,
        rows,
        Axis.covering([0, *ends], as_percent=True),
        groups,
        in_terminal=6,
        axis_label="False-positive rate",
    )
    text = (
        "Each group's false-positive rate, averaged over the objects of one kind. Small gaps that lean the same way "
        "add up here. Bold gaps stand out from chance after correcting for the number of kinds."
    )
    members: dict[str, str | list[str]] = {
        each.name: ", ".join(each.objects) + (f" (not scored: {listing(each.unscored)})" if each.unscored else "")
        for each in sets
    }
    return [
        Section("False positives by kind of object", text, [table]),
        Section("The objects of each kind", parts=[Facts(members)], folded=True),
    ]
