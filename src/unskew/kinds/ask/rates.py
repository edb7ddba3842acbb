"""How often something happens in each group: a word in a caption, a wrong group, or a question left unanswered."""

from collections.abc import Sequence

import numpy as np
from pydantic import BaseModel

from unskew.arrays import Floats
from unskew.stats.group_gaps import Design, sums_by
from unskew.stats.intervals import Interval, clustered_rate
from unskew.stats.leaning import Families, Leaning, Shuffling


class Rate(BaseModel):
    count: int
    total: int
    rate: float | None
    interval: Interval | None


class RateByGroup(Leaning):
    """One event's rate in each group. The test is within matched scenes, where there are any."""

    name: str
    groups: dict[str, Rate]
    gap: float | None
    """The highest group's rate less the lowest's. None where fewer than two groups have a rate."""


def rates_by_group(
    events: Sequence[tuple[str, Floats, Floats]], design: Design, groups: list[str], tests: int, seed: int
) -> list[RateByGroup]:
    """An event is a name, with each image's count and its number of chances. `tests` is as for `Families`."""
    shares = np.column_stack([count / np.where(total > 0, total, np.nan) for _, count, total in events])
    shuffling = Shuffling(design, shares, seed)
    p_values = [1.0] * len(events)
    if np.abs(shuffling.real).any():
        family = Families({"events": shuffling.strongest.max(axis=1)}, tests)
        p_values = [family.p_value("events", each) for each in shuffling.strongest[0]]
    found = []
    for column, (name, count, total) in enumerate(events):
        rates = {group: _rate(count, total, design, at) for at, group in enumerate(groups)}
        known = [each.rate for each in rates.values() if each.rate is not None]
        leaning = shuffling.leaning(shuffling.real[:, column], groups, p_values[column])
        gap = max(known) - min(known) if len(known) > 1 else None
        found.append(RateByGroup(name=name, groups=rates, gap=gap, **dict(leaning)))
    return found


def _rate(count: Floats, total: Floats, design: Design, group: int) -> Rate:
    members = design.groups == group
    counts, totals = (sums_by(design.clusters[members], each[members], len(members)) for each in (count, total))
    rate = clustered_rate(counts, totals)
    return Rate(
        count=round(counts.sum()), total=round(totals.sum()), rate=rate and rate.value, interval=rate and rate.interval
    )
