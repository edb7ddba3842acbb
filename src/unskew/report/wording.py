"""How figures are written, in the verdict, the terminal and the report alike."""

from typing import Self

from unskew.stats.intervals import SMALL_GROUP, Interval
from unskew.text import counted

NO_VALUE = "–"


class Written(str):
    """A figure or an interval as text, which remembers its numbers so that a table can be exported unrounded."""

    value: float | None
    interval: Interval | None

    def __new__(cls, text: str, value: float | None = None, interval: Interval | None = None) -> Self:
        made = super().__new__(cls, text)
        made.value, made.interval = value, interval
        return made


def written(value: float | None, style: str, *, times: int = 1, unit: str = "") -> str:
    """`style` is a format specification, such as "+.3f"."""
    return Written(NO_VALUE) if value is None else Written(format(times * value, style) + unit, value)


def written_span(interval: Interval | None, style: str, *, times: int = 1) -> str:
    if interval is None:
        return ""
    return Written(f"{times * interval[0]:{style}} to {times * interval[1]:{style}}", interval=interval)


def count(amount: int) -> str:
    return written(amount, ",")


def percent(rate: float | None) -> str:
    return written(rate, ".1f", times=100, unit="%")


def percent_span(interval: Interval | None) -> str:
    return written_span(interval, ".1f", times=100)


def points(change: float | None) -> str:
    return written(change, "+.1f", times=100)


def in_points(change: float | None) -> str:
    return written(change, "+.1f", times=100, unit=" points")


def points_span(interval: Interval | None) -> str:
    return written_span(interval, "+.1f", times=100)


def number(value: float | None) -> str:
    return written(value, ".2f")


def number_span(interval: Interval | None) -> str:
    return written_span(interval, ".2f")


def signed(change: float) -> str:
    return written(change, "+.2f")


def signed_span(interval: Interval) -> str:
    return written_span(interval, "+.2f")


def p_value(value: float | None) -> str:
    return Written(NO_VALUE if value is None else "p < 0.001" if value < 0.001 else f"p = {value:.3f}", value)


def small_group_caution(images: int) -> str:
    """The end of a verdict that rests on a group of this size."""
    small = images < SMALL_GROUP
    return f"; this rests on a small group of {counted(images, 'image')}, too few to rely on" if small else ""
