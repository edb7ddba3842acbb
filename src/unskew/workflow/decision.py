"""Deciding whether a fix is worth using, from its gain and its price together, and saying so."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass

from unskew.options import Decision
from unskew.report.wording import small_group_caution
from unskew.stats.intervals import Change, Interval, z_score


@dataclass(frozen=True)
class Price:
    """Something that a fix should not lose."""

    name: str
    """As the subject of a sentence, such as "average accuracy"."""
    change: Change
    """After less before."""
    allowance: float
    """How much worse it may get before that counts against the fix."""
    is_a_rate: bool = True
    """A rate is better when higher, and changes by points. Any other figure is a bias, and better when lower."""

    @property
    def gain(self) -> Change:
        return self.change if self.is_a_rate else -self.change


@dataclass(frozen=True)
class Tradeoff:
    """What a fix did to the figure that it is meant to improve, and what that cost."""

    figure: str
    """As the subject of a sentence, such as "the worst group's accuracy"."""
    before: float
    change: Change
    """After less before."""
    higher_is_better: bool
    spell: Callable[[float], str]
    prices: Sequence[Price]
    smallest_group: int
    had_bias: bool = True
    """False where the figure never reaches zero on a sample, and the unfixed model's was no higher than chance."""
    unmeasured: str = ""
    """A price that could not be measured, as the subject of a sentence."""
    judged_together: int = 1
    """How many labels are judged at once. The more there are, the clearer each gain and loss must be."""

    @property
    def gain(self) -> Change:
        return self.change if self.higher_is_better else -self.change


@dataclass(frozen=True)
class Judgement:
    decision: Decision
    verdict: str
    """It opens with the decision, and holds at most four numbers."""
    subject: str = ""
    """The name of the fix that it is about."""


UNTESTED = Judgement(
    "untested", "Untested: the fix is ready to use, but no image has tested it, so whether it is fairer is unknown."
)
_UNMEASURABLE = Judgement("untested", "Untested: these images cannot measure the bias, so which is fairer is unknown.")


def judge(tradeoff: Tradeoff, subject: str = "this fix", tried: int = 1) -> Judgement:
    """`better` needs a clear gain, and no price past its allowance. `worse` needs a clear loss, or a clear excess.

    `tried` is how many fixes this one was picked from. The more there were, the clearer its gain must be.
    """
    low, high = _allowing_for(tradeoff.gain, tried * tradeoff.judged_together)
    prices = sorted(tradeoff.prices, key=lambda price: price.gain.value / price.allowance)
    tests = len(prices) * tradeoff.judged_together
    too_high = [price for price in prices if _allowing_for(price.gain, tests)[1] < -price.allowance]
    decision: Decision
    if high < 0 or too_high:
        decision, advice = "worse", f"do not use {subject}" + (", which costs too much" if high >= 0 else "")
    elif not tradeoff.had_bias:
        decision, advice = "unclear", f"there was no clear bias for {subject} to remove"
    elif low <= 0:
        decision, advice = "unclear", f"{subject} is not shown to help"
    elif prices and prices[0].gain.value < -prices[0].allowance:
        decision, advice = "unclear", f"{subject} helps, but may cost too much"
    else:
        decision, advice = "better", f"use {subject}"

    levels = f"from {tradeoff.spell(tradeoff.before)} to {tradeoff.spell(tradeoff.before + tradeoff.change.value)}"
    if high < 0 or (low > 0 and tradeoff.had_bias):
        moved = f"{'rises' if tradeoff.change.value > 0 else 'falls'} {levels}"
    else:
        moved = f"goes {levels}, which could be chance"
    cost = f", and {_describe((too_high or prices)[0], tests)}" if prices else ""
    unmeasured = f"; {tradeoff.unmeasured} was not measured" if tradeoff.unmeasured else ""
    figure, caution = tradeoff.figure[0].upper() + tradeoff.figure[1:], small_group_caution(tradeoff.smallest_group)
    return Judgement(
        decision, f"{decision.capitalize()}: {advice}. {figure} {moved}{cost}{unmeasured}{caution}.", subject
    )


def judge_best(tradeoffs: Mapping[str, Tradeoff | None]) -> Judgement:
    """The verdict on several named fixes of one baseline: on the one that gains most among the best judged.

    None stands for a fix whose gain could not be measured.
    """
    ranks = {"better": 2, "unclear": 1, "worse": 0}
    judged = [(judge(each, name, len(tradeoffs)), each.gain.value) for name, each in tradeoffs.items() if each]
    return max(judged, key=lambda each: (ranks[each[0].decision], each[1]))[0] if judged else _UNMEASURABLE


def _allowing_for(change: Change, comparisons: int) -> Interval:
    """The interval, widened so that it holds for each of several comparisons at once."""
    (low, high), wider = change.interval, z_score(comparisons) / z_score()
    return change.value - wider * (change.value - low), change.value + wider * (high - change.value)


def _describe(price: Price, comparisons: int) -> str:
    (low, high), moved = _allowing_for(price.change, comparisons), price.change.value
    size = f"{100 * abs(moved):.1f} points" if price.is_a_rate else f"{abs(moved):.2f}"
    if low > 0 or high < 0:
        return f"{price.name} {'rises' if moved > 0 else 'falls'} by {size}"
    return f"{price.name} changes by {'-' if moved < 0 else '+'}{size}"
