"""One decision and one verdict for all labels. Each label's own tests have allowed for how many there are."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace

from unskew.errors import listing
from unskew.kinds.classify.answers import clear_attributes, is_biased, telling_part
from unskew.kinds.classify.measures import ClassifyScores, Summary
from unskew.options import Decision
from unskew.report.wording import percent, percent_span, small_group_caution
from unskew.stats.intervals import SMALL_GROUP
from unskew.text import counted
from unskew.workflow.decision import UNTESTED, Tradeoff, judge

_MOST_NAMED = 4


def biased_labels(scores: Mapping[str, ClassifyScores]) -> dict[str, Summary]:
    """For each label whose accuracy clearly differs by an attribute, its lowest such groups. The lowest comes first."""
    found = {label: telling_part(each) for label, each in scores.items() if clear_attributes(each)}
    return dict(sorted(found.items(), key=lambda item: item[1].worst_group))


def by_which(scores: Mapping[str, ClassifyScores]) -> str:
    """Such as "by gender and by age"."""
    return " and ".join(dict.fromkeys(f"by {name}" for each in scores.values() for name in clear_attributes(each)))


def some_of(labels: Sequence[str], total: int) -> str:
    """Such as "2 of 5 labels ('hat', 'beard')"."""
    return f"{len(labels):,} of {counted(total, 'label')} ({listing(labels, _MOST_NAMED)})"


def audit_verdict(scores: Mapping[str, ClassifyScores]) -> str:
    allowing = f", allowing for the {len(scores):,} labels" * (len(scores) > 1)
    if biased := biased_labels(scores):
        label, part = next(iter(biased.items()))
        opening = f"Accuracy differs {by_which(scores)} for {some_of([*biased], len(scores))}{allowing}."
        which, where = "The worst such group is that of", part.worst.name
    else:
        label, part = min(scores.items(), key=lambda item: item[1].worst_group)
        measured = any(is_biased(each) is not None for each in scores.values())
        opening = f"No attribute clearly changes the accuracy of any label{allowing}." * measured
        which, where = "The lowest accuracy of any group is for", f"in the class {part.worst.label}"
    figure = f"{percent(part.worst_group)} (95% interval {percent_span(part.intervals['worst_group'])})"
    return f"{opening} {which} {label} ({where}): {figure}{small_group_caution(part.worst.images)}.".lstrip()


@dataclass(frozen=True)
class Tally:
    """What one fix, or a second model, did to each label."""

    decisions: Mapping[str, Decision]
    tradeoffs: Mapping[str, Tradeoff]
    """For the labels that were tested."""

    def among(self, tried: int) -> "Tally":
        """As the best of several, a fix is better for a label only if its gain is clear enough for that many."""
        doubted = [
            label for label in self.having("better") if judge(self.tradeoffs[label], tried=tried).decision != "better"
        ]
        return replace(self, decisions={**self.decisions, **dict.fromkeys(doubted, "unclear")})

    def having(self, decision: Decision) -> list[str]:
        return [label for label, each in self.decisions.items() if each == decision]

    @property
    def costly(self) -> list[str]:
        """The labels whose average seems to fall by more than their gain allows."""
        return [
            label
            for label, each in self.tradeoffs.items()
            if any(price.gain.value < -price.allowance for price in each.prices)
        ]

    @property
    def mean_gain(self) -> float:
        return sum(each.gain.value for each in self.tradeoffs.values()) / max(len(self.tradeoffs), 1)

    @property
    def decision(self) -> Decision:
        """A fix is shipped whole, so one label that is worse, untested or too costly keeps it from being better."""
        if not self.tradeoffs:
            return "untested"
        if self.having("worse"):
            return "worse"
        return "better" if self.having("better") and not self.costly and not self.having("untested") else "unclear"

    def summary(self) -> str:
        """A sentence on how many labels gain and lose."""
        total, better, worse = len(self.decisions), self.having("better"), self.having("worse")
        gains, losses = (some_of(some, total) if some else "no label" for some in (better, worse))
        return f"It is clearly better for {gains}, and clearly worse for {losses}."

    def verdict(self, subject: str) -> str:
        if (decision := self.decision) == "untested":
            return UNTESTED.verdict
        if decision != "unclear":
            advice = f"use {subject}" if decision == "better" else f"do not use {subject} for every label"
        elif not self.having("better"):
            advice = f"{subject} is not shown to help"
        elif self.costly:
            advice = f"{subject} helps, but may cost too much average accuracy for {listing(self.costly, _MOST_NAMED)}"
        else:
            advice = f"{subject} helps, but is untested for {listing(self.having('untested'), _MOST_NAMED)}"
        decided = [label for label in (*self.having("better"), *self.having("worse")) if label in self.tradeoffs]
        small = [label for label in decided if self.tradeoffs[label].smallest_group < SMALL_GROUP]
        caution = f" For {listing(small, _MOST_NAMED)} this rests on a small group, too few images to rely on."
        return f"{decision.capitalize()}: {advice}. {self.summary()}{caution * bool(small)}"
