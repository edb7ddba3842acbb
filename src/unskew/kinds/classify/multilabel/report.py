"""The report on several labels: one row for each, and then each label's own sections."""

from collections.abc import Mapping, Sequence
from dataclasses import replace

from pydantic import BaseModel

from unskew.kinds.classify.fix import tradeoff
from unskew.kinds.classify.measures import ClassifyScores
from unskew.kinds.classify.multilabel.verdicts import Tally, biased_labels
from unskew.kinds.classify.result import ClassifyFix
from unskew.options import Decision, Level
from unskew.report.parts import FULL_RANGE, Answer, Cell, Facts, Mark, Part, Row, Section, Table
from unskew.report.wording import NO_VALUE, count, in_points, p_value, percent, percent_span, points, points_span
from unskew.results import answers
from unskew.results.base import Result
from unskew.stats.intervals import Change

_MOST_IN_FULL = 10
_INTERVALS = "Ranges are 95% intervals for one label alone."


class MultiLabelEntry(BaseModel):
    """One row of a comparison, over all labels."""

    method: str
    level: Level | None
    default: bool
    decision: Decision | None
    """Against the first entry, as `fix` would decide."""
    decisions: dict[str, Decision]
    worst_group: Change
    """The mean over the labels, as is `average`. The ends of their intervals are averaged too, which errs wide."""
    average: Change


def tally_of(fixes: Mapping[str, ClassifyFix]) -> Tally:
    return Tally(
        {label: each.decision or "untested" for label, each in fixes.items()},
        {
            label: tradeoff(each.baseline, each.scores, each.change)
            for label, each in fixes.items()
            if each.baseline and each.scores and each.change
        },
    )


def price(fixes: Mapping[str, ClassifyFix]) -> Answer:
    changes = {label: each.change.average for label, each in fixes.items() if each.change}
    label = min(changes, key=lambda label: changes[label].value)
    text = f"That is for {label}, which fares worst (95% interval {points_span(changes[label].interval)})."
    return answers.price(f"Average accuracy: {in_points(changes[label].value)} at worst", text)


def _rate(scores: ClassifyScores, figure: str) -> Cell:
    return Cell(percent(getattr(scores, figure)), percent_span(scores.intervals[figure]))


def _worst_mark(scores: ClassifyScores) -> Mark:
    return Mark(scores.worst_group, scores.intervals["worst_group"])


def most_biased_first(scores: Mapping[str, ClassifyScores]) -> dict[str, ClassifyScores]:
    biased = biased_labels(scores)
    return dict(sorted(scores.items(), key=lambda item: (item[0] not in biased, item[1].worst_group)))


def audit_overview(scores: Mapping[str, ClassifyScores]) -> Section:
    biased, attributes = (
        biased_labels(scores),
        list(dict.fromkeys(n for each in scores.values() for n in each.p_values)),
    )
    rows = [
        Row(
            [
                Cell(label),
                Cell(each.worst.name, "small" if each.worst.small else "", more={"images": each.worst.images}),
                _rate(each, "worst_group"),
                _rate(each, "average"),
                *(Cell(p_value(each.p_values.get(name))) for name in attributes),
            ],
            [_worst_mark(each)],
            strong=label in biased,
        )
        for label, each in most_biased_first(scores).items()
    ]
    header = ["Label", "Worst group", "Its accuracy", "Average", *(f"Difference by {name}" for name in attributes)]
    tests = (
        " Each p is the chance of so large a difference if the attribute made none, corrected for the number of labels "
        "and attributes. Labels with a clear difference come first."
    )
    return Section("Labels", _INTERVALS + tests * bool(attributes), [Table(header, rows, FULL_RANGE)])


def fix_overview(fixes: Mapping[str, ClassifyFix]) -> Section:
    rows = [
        Row(
            [
                Cell(label, "small group" if each.scores.worst.small or each.baseline.worst.small else ""),
                Cell(each.decision or NO_VALUE),
                *(_rate(scores, "worst_group") for scores in (each.baseline, each.scores)),
                *(
                    Cell(points(c.value), points_span(c.interval))
                    for c in (each.change.worst_group, each.change.average)
                ),
            ],
            [_worst_mark(each.baseline), _worst_mark(each.scores)],
            strong=each.decision == "worse",
        )
        for label, each in fixes.items()
        if each.baseline and each.scores and each.change
    ]
    header = ["Label", "Decision", "Before", "After", "Change, points", "Change in average, points"]
    text = f"{_INTERVALS} A decision allows for the number of labels, so it asks for more than its range shows."
    return Section(
        "Labels", text, [Table(header, rows, FULL_RANGE, ["Before", "After"], title="Worst group's accuracy")]
    )


def comparison_overview(entries: Sequence[MultiLabelEntry]) -> Section:
    rows = [
        Row(
            [
                Cell(entry.method, "the default" if entry.default else ""),
                Cell(entry.level or NO_VALUE),
                Cell(entry.decision or NO_VALUE),
                *(
                    Cell(count([*entry.decisions.values()].count(decision)) if entry.decisions else NO_VALUE)
                    for decision in ("better", "worse")
                ),
                *(
                    Cell(percent(each.value), percent_span(each.interval))
                    for each in (entry.worst_group, entry.average)
                ),
            ],
            [Mark(each.value, each.interval) for each in (entry.worst_group, entry.average)],
            strong=entry.default,
        )
        for entry in entries
    ]
    header = ["Method", "Uses", "Decision", "Labels better", "Labels worse", "Worst group", "Average"]
    text = "The accuracies and the ends of their 95% intervals are means over the labels."
    return Section("All labels", text, [Table(header, rows, FULL_RANGE, ["Worst group", "Average"])])


def all_groups(scores: Mapping[str, ClassifyScores], when: str = "") -> Section:
    rows = [
        Row(
            [
                Cell(label),
                Cell(group.name),
                Cell(count(group.images), "small" * group.small),
                Cell(percent(group.accuracy), percent_span(group.interval)),
            ],
            strong=group.accuracy == each.worst_group,
        )
        for label, each in scores.items()
        for group in each.groups
    ]
    table = Table(["Label", "Group", "Images", "Accuracy"], rows, in_terminal=0)
    return Section(f"Every label's groups{when}", _INTERVALS, [table], folded=True)


def all_decisions(entries: Sequence[MultiLabelEntry]) -> Section:
    names = [", using ".join(filter(None, [entry.method, entry.level])) for entry in entries]
    rows = [Row([Cell(label), *(Cell(each.decisions[label]) for each in entries)]) for label in entries[0].decisions]
    return Section("Every label's decisions", parts=[Table(["Label", *names], rows, in_terminal=0)], folded=True)


def label_sections(results: Mapping[str, Result]) -> list[Section]:
    """One folded section for each of the first labels, which holds the parts of its own report."""
    sections = []
    for label, result in list(results.items())[:_MOST_IN_FULL]:
        parts: list[Part] = [Facts({"Notes": result.notes})] * bool(result.notes)
        for section in result.own_sections():
            parts += [Facts({section.title: section.text})] * bool(section.text)
            parts += [_under(section, part) for part in section.parts]
        sections.append(Section(label, result.verdict, parts, folded=True))
    if more := len(results) - len(sections):
        sections.append(Section("Further labels", f"The full results of the other {more:,} are in result.json."))
    return sections


def _under(section: Section, part: Part) -> Part:
    """The part with its section's title in its own, and out of the terminal."""
    if isinstance(part, Facts):
        return part
    part = replace(part, title=": ".join(dict.fromkeys(filter(None, [section.title, part.title]))))
    return replace(part, in_terminal=0) if isinstance(part, Table) else part
