"""The questions that every report opens with, worded once for all kinds of task.

An answer says no more than the verdict's tests support. Finding nothing is "no clear bias", and names no group.
"""

from unskew.options import Decision
from unskew.report.parts import Answer, Command, Tone
from unskew.report.wording import in_points, points_span
from unskew.stats.intervals import Change

_USE_FIX: dict[Decision | None, tuple[str, Tone]] = {
    "better": ("Yes, use it", "good"),
    "unclear": ("Unclear: it is not shown to be better", "plain"),
    "worse": ("No, do not use it", "bad"),
    "untested": ("Unknown: it is untested", "plain"),
    None: ("The release that made it gave no decision", "plain"),
}
_USE_BEST: dict[Decision, tuple[str, Tone]] = {
    "better": ("Yes", "good"),
    "unclear": ("Not clearly", "plain"),
    "worse": ("No", "bad"),
    "untested": ("Unknown: it could not be measured", "plain"),
}
NOT_PROOF = "That does not prove it fair: a gap too small for this many images would not show."


def biased(found: bool | None, by: str = "", text: str = "") -> Answer:
    """`found` is None where bias could not be measured. `by` is such as "by gender"."""
    return _finding("Is it biased?", found, by, text)


def remains(found: bool | None, by: str = "", text: str = "") -> Answer:
    """As `biased`, for the model after a fix."""
    return _finding("Does bias remain?", found, by, text)


def against(who: str | None, text: str = "") -> Answer:
    """`who` is None unless a test found a difference."""
    return Answer("Against whom?", who or "No group can be named", text, "bad" if who else "plain")


def price(headline: str, text: str = "") -> Answer:
    return Answer("What does it cost?", headline, text)


def rate_price(name: str, change: Change, text: str = "") -> Answer:
    """The price in a rate that should not fall, such as "Average accuracy"."""
    (low, high), size = change.interval, f"{100 * abs(change.value):.1f} points"
    if low > 0:
        return price(f"{name} rises by {size}", text)
    if high < 0:
        return price(f"{name} falls by {size}", text)
    return price(f"{name} does not clearly change", text)


def moved(figure: str, before: str, after: str) -> str:
    return f"{figure} goes from {before} to {after}."


def change_in_points(change: Change) -> str:
    return f"That is {in_points(change.value)} (95% interval {points_span(change.interval)})."


def next_step(headline: str, text: str = "", command: Command | None = None) -> Answer:
    return Answer("What do I do next?", headline, text, command=command)


def use_fix(decision: Decision | None, text: str = "") -> Answer:
    headline, tone = _USE_FIX[decision]
    return Answer("Should I use this fix?", headline, text, tone)


def use_best(decision: Decision, best: str = "", text: str = "") -> Answer:
    """The decision of a comparison. `best` is named only if it is clearly better."""
    headline, tone = _USE_BEST[decision]
    return Answer("Does a fix help?", f"{headline}: {best}" if best and decision == "better" else headline, text, tone)


def _finding(question: str, found: bool | None, by: str, text: str) -> Answer:
    if found is None:
        return Answer(question, "Not measured", text)
    if found:
        return Answer(question, ", ".join(filter(None, ["Yes", by])), text, "bad")
    return Answer(question, f"No clear bias {by}".rstrip(), text or NOT_PROOF)
