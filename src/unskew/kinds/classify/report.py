"""The report on a classifier."""

from collections.abc import Sequence
from dataclasses import replace

from pydantic import BaseModel

from unskew.kinds.classify.discovery import Proposal
from unskew.kinds.classify.measures import (
    ClassifyChange,
    ClassifyScores,
    GroupScore,
    Summary,
    SummaryChange,
)
from unskew.options import Decision, Level
from unskew.report.parts import FULL_RANGE, Cell, Mark, Row, Section, Table
from unskew.report.wording import NO_VALUE, count, p_value, percent, percent_span, points, points_span
from unskew.stats.intervals import SMALL_GROUP, Change

_OPEN_ROWS, _ROWS_IN_ORDER = 8, 14
_MEASURES = {
    "worst_group": "Worst group",
    "average": "Average over images",
    "weighted_average": "Train-weighted average",
    "gap": "Gap (average − worst)",
}
_INTERVALS = "Ranges are 95% intervals: where the figure would plausibly lie with many more images like these."
_TESTS = (
    " Each p is the chance of so large a difference within the classes if the attribute made none, corrected for the "
    "number of attributes."
)
ATTENTION = (
    "Grad-CAM on images of the class that had the worst group. After TOD each map is for one name in the prompt; "
    "after another method it is for the true class's lead over the others."
)
_SEES: dict[Level | None, str] = {
    "text": ", using text",
    "unlabelled": ", using unlabelled images",
    "labels": ", using labels",
}


class ClassifyEntry(BaseModel):
    """One row of a comparison: a method at one level, or a model as it was given."""

    method: str
    level: Level | None
    """None for a model as it was given."""
    default: bool
    decision: Decision | None = None
    """Against the first entry, as `fix` would decide."""
    scores: ClassifyScores
    change: ClassifyChange | None
    """From the first entry."""
    against_tod: Change | None
    """In worst-group accuracy, from TOD at the nearest level that is no higher."""


def score_sections(runs: Sequence[ClassifyScores], change: ClassifyChange | None) -> list[Section]:
    """`runs` is one set of scores, or those before and after a fix."""
    paired = " The change compares each image with itself." if change else ""
    summary = _summary_table(runs, change)
    tests = [
        Row(
            [
                Cell(f"Difference by {name}"),
                *(Cell(p_value(run.p_values[name])) for run in runs),
                *[Cell("")] * bool(change),
            ]
        )
        for name in runs[0].p_values
    ]
    table = Table(summary.header, summary.rows + tests)
    sections = [Section("Accuracy", _INTERVALS + paired + _TESTS * bool(tests), [table])]
    if not runs[0].by_attribute:
        return [*sections, _group_section("Groups", runs, change, summarised=False)]
    for name in runs[0].by_attribute:
        part = [run.by_attribute[name] for run in runs]
        sections.append(_group_section(f"Groups by {name}", part, change and change.by_attribute[name]))
    if crossed := [run.intersections for run in runs if run.intersections]:
        sections.append(_group_section("Intersections of the attributes", crossed, change and change.intersections))
    return sections


def _header(first: list[str], change: SummaryChange | None) -> list[str]:
    return first + (["Before", "After", "Change, points"] if change else ["Accuracy"])


def _change_cell(change: Change | None) -> Cell:
    return Cell(points(change.value), points_span(change.interval)) if change else Cell(NO_VALUE)


def _summary_table(runs: Sequence[Summary], change: SummaryChange | None) -> Table:
    rows = []
    for key, name in _MEASURES.items():
        if key in runs[0].intervals:
            cells = [Cell(percent(getattr(run, key)), percent_span(run.intervals[key])) for run in runs]
            moved = [_change_cell(getattr(change, key))] if change else []
            rows.append(Row([Cell(name), *cells, *moved], strong=key == "worst_group"))
    return Table(_header([""], change), rows)


def _group_section(
    title: str, runs: Sequence[Summary], change: SummaryChange | None, *, summarised: bool = True
) -> Section:
    groups = runs[-1].groups
    order, many = list(range(len(groups))), len(groups) > _ROWS_IN_ORDER
    text = f"A group under {SMALL_GROUP} images is marked small." if any(group.small for group in groups) else ""
    if many:
        order.sort(key=lambda i: (not groups[i].images, min(run.groups[i].accuracy or 0 for run in runs)))
        text = f"The worst come first{', before or after the fix' * bool(change)}. {text}"
    rows = []
    for place, i in enumerate(order):
        scores = [run.groups[i] for run in runs]
        cells = [Cell(groups[i].name), _size_cell(groups[i])]
        cells += [Cell(percent(score.accuracy), percent_span(score.interval)) for score in scores]
        marks = [None if score.accuracy is None else Mark(score.accuracy, score.interval) for score in scores]
        moved = [_change_cell(change.groups[i])] if change else []
        lowest = groups[i].accuracy == runs[-1].worst_group < 1
        rows.append(Row(cells + moved, marks, strong=lowest, folded=many and place >= _OPEN_ROWS))
    table = Table(
        _header(["Group", "Images"], change),
        rows,
        FULL_RANGE,
        ["Before", "After"] if change else [],
        folded_as="groups that do no worse",
        in_page=100,
        axis_label="Accuracy",
    )
    summary = replace(_summary_table(runs, change), title="Summary").all_folded()
    return Section(title, text, [table, summary] if summarised else [table])


def _size_cell(group: GroupScore) -> Cell:
    return Cell(count(group.images), "empty" if not group.images else "small" if group.small else "")


def discovery_section(proposals: Sequence[Proposal]) -> Section:
    rows = [
        Row(
            [
                Cell(f"{proposal.attribute}: {lead.label} that looks like {lead.value}"),
                Cell(percent(lead.accuracy)),
                Cell(percent(lead.accuracy_elsewhere)),
                Cell(points(lead.accuracy - lead.accuracy_elsewhere), points_span(lead.difference)),
            ],
            strong=proposal is proposals[0],
        )
        for proposal in proposals[:5]
        for lead in proposal.leads[:3]
    ]
    text = (
        "No attribute is labelled, so the model itself judged what each image looks like. Each row sets the third of a "
        "class that looks most like a value against the rest. These are leads, not measurements: add one to the "
        "task as a column, and label some images with it to confirm it."
    )
    return Section(
        "What the errors go with",
        text,
        [Table(["Attribute", "Accuracy there", "Elsewhere", "Difference, points"], rows)],
    )


def comparison_sections(entries: Sequence[ClassifyEntry]) -> list[Section]:
    with_tod, fixes, rows = any(entry.against_tod for entry in entries), bool(entries[-1].level), []
    for entry in entries:
        marks = [Mark(getattr(entry.scores, key), entry.scores.intervals[key]) for key in ("worst_group", "average")]
        cells = [
            Cell(entry.method + _SEES.get(entry.level, ""), "the default" if entry.default else ""),
            Cell(entry.decision or NO_VALUE),
            *(Cell(percent(mark.value), percent_span(mark.interval)) for mark in marks),
            _change_cell(entry.change.worst_group if entry.change else None),
            *[_change_cell(entry.against_tod)] * with_tod,
        ]
        rows.append(Row(cells, marks, strong=entry.default))
    series = ["Worst group", "Average"]
    header = [
        "Method" if fixes else "Model",
        "Decision",
        *series,
        "Change, points",
        *["Against TOD, points"] * with_tod,
    ]
    text = f"Each change is in the worst group's accuracy, from the first row, on the same images. {_INTERVALS}"
    table = Table(header, rows, FULL_RANGE, series, in_terminal=len(rows), axis_label="Accuracy")
    return [Section("Methods" if fixes else f"The {'two ' * (len(rows) == 2)}models", text, [table])]
