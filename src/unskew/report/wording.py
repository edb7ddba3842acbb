"""How figures are written, in the verdict, the terminal and the report alike."""

from unskew.stats.intervals import SMALL_GROUP, Interval
from unskew.text import counted

NO_VALUE = "–"


def percent(rate: float | None) -> str:
    return NO_VALUE if rate is None else f"{100 * rate:.1f}%"


def percent_span(interval: Interval | None) -> str:
    return "" if interval is None else f"{100 * interval[0]:.1f} to {100 * interval[1]:.1f}"


def points(change: float | None) -> str:
    return NO_VALUE if change is None else f"{100 * change:+.1f}"


def points_span(interval: Interval | None) -> str:
    return "" if interval is None else f"{points(interval[0])} to {points(interval[1])}"


def number(value: float | None) -> str:
    return NO_VALUE if value is None else f"{value:.2f}"


def number_span(interval: Interval | None) -> str:
    return "" if interval is None else f"{number(interval[0])} to {number(interval[1])}"


def signed(change: float) -> str:
    return f"{change:+.2f}"


def signed_span(interval: Interval) -> str:
    return f"{signed(interval[0])} to {signed(interval[1])}"


def p_value(value: float | None) -> str:
    return NO_VALUE if value is None else "p < 0.001" if value < 0.001 else f"p = {value:.3f}"


def small_group_caution(images: int) -> str:
    """The end of a verdict that rests on a group of this size."""
    small = images < SMALL_GROUP
    return f"; this rests on a small group of {counted(images, 'image')}, too few to rely on" if small else ""
