"""The report's sections on the measures of group fairness, and on answering only when confident."""

from collections.abc import Mapping, Sequence

from unskew.kinds.classify.calibration import FEWEST_LABELS, Calibration
from unskew.kinds.classify.fairness import Answered, Answering, AttributeFairness, Fairness, GroupFigures, Worst
from unskew.kinds.classify.measures import ClassifyChange, ClassifyScores
from unskew.report.parts import FULL_RANGE, Axis, Cell, Line, LineChart, Mark, Part, Row, Section, Table
from unskew.report.wording import NO_VALUE, count, percent, percent_span, points, points_span, written
from unskew.results.measured import Figure
from unskew.stats.intervals import Change
from unskew.text import counted

_WORST = {
    "equalised_odds": "Equalised odds",
    "equal_opportunity": "Equal opportunity",
    "demographic_parity": "Demographic parity",
    "accuracy_gap": "Accuracy gap",
    "precision_gap": "Precision gap",
    "auc_gap": "AUC gap",
    "calibration_error": "Highest calibration error",
}
_PERFECT = "Demographic parity of a perfect model"
_OF_A_GROUP = {"accuracy": "Accuracy", "precision": "Precision", "auc": "AUC", "calibration_error": "Calibration error"}
_RATES = {
    "base_rate": "Base rate",
    "selection_rate": "Selection rate",
    "true_positive_rate": "True positive rate",
    "false_positive_rate": "False positive rate",
    "precision": "Precision",
    "auc": "AUC",
}
_GAPS_TEXT = (
    "Each gap is the widest between two groups in any class, and one whose range starts at 0 may be only noise. Equal "
    "opportunity compares true positive rates, equalised odds also false positive rates, and demographic parity how "
    "often the class is predicted. Where a class is commoner in one group, even a model that makes no mistake lacks "
    "demographic parity, and equal error rates give unequal precision. A group's precision and AUC are means over the "
    "classes."
)
_CROSS_FITTED = (
    " Cross-fitting cancels chance gaps that new images would show, so the fix's gaps have those put back. They are "
    "wider than the differences between the groups' own figures."
)
_ANSWERING_TEXT = (
    "The model can abstain below a threshold on confidence, the same for every group. That can itself be unfair, so "
    "the second chart shows how much of each group still gets an answer."
)
_MOST_LINES, _LINES_OF_A_CLASS = 6, 2
# An accuracy on fewer answers than this would only be noise in a chart. The table has it.
_FEWEST_DRAWN = 10


def fairness_sections(
    runs: Sequence[ClassifyScores], change: ClassifyChange | None, calibration: Calibration | None
) -> list[Section]:
    """`runs` is one set of scores, or those before and after a fix. An earlier release's have no such sections."""
    found = [run.fairness for run in runs if run.fairness]
    if not found:
        return []
    named = dict(zip(["Before", "After"] if len(found) > 1 else [""], found, strict=True))
    sections = []
    for attribute in found[0].by_attribute:
        parts = {name: each.by_attribute[attribute] for name, each in named.items()}
        gaps = _gaps_table(attribute, parts, change.fairness.get(attribute, {}) if change else {})
        text = _GAPS_TEXT + _CROSS_FITTED * found[-1].cross_fitted + _unmeasured(parts)
        sections.append(Section(f"Fairness by {attribute}", text, [gaps, _groups_table(named, attribute)]))
        sections.append(_classes_section(attribute, parts))
    if not sections:
        sections.append(Section("Precision, AUC and calibration", parts=[_groups_table(named, None)]))
    return sections + (_answering_sections(found[-1].answering, calibration, fixed=len(found) > 1))


def comparison_fairness_sections(entries: Sequence[tuple[str, str | None, ClassifyScores]]) -> list[Section]:
    """Each entry is a method, the level that it was fitted at, and its scores."""
    named = {
        method + f", {level}" * bool(level): scores.fairness for method, level, scores in entries if scores.fairness
    }
    sections = []
    for attribute, first in next(iter(named.values())).by_attribute.items() if named else ():
        parts = {name: each.by_attribute[attribute] for name, each in named.items()}
        rows = [Row([Cell(name), *(_cell(part.worst[key]) for key in _WORST)]) for name, part in parts.items()]
        perfect = (_cell(first.base_rate_gap) if key == "demographic_parity" else Cell("") for key in _WORST)
        table = Table(
            ["Method", *_WORST.values()], [*rows, Row([Cell("A perfect model"), *perfect])], stacked=True, in_terminal=0
        )
        text = _GAPS_TEXT + _CROSS_FITTED * any(each.cross_fitted for each in named.values()) + _unmeasured(parts)
        sections.append(Section(f"Fairness by {attribute}", text, [table]))
        sections.append(
            Section(f"Each {attribute} under each method", parts=[_groups_table(named, attribute)], folded=True)
        )
    return sections


def _cell(figure: Figure | None) -> Cell:
    return Cell(percent(figure.value), percent_span(figure.interval)) if figure else Cell(NO_VALUE)


def _unmeasured(parts: Mapping[str, AttributeFairness]) -> str:
    figures = (part.worst[key] for part in parts.values() for key in _WORST)
    reasons = list(dict.fromkeys(filter(None, (each.why or each.missing for each in figures))))
    return f" Some figures are absent or leave a group out: {'; '.join(reasons[:3])}." if reasons else ""


def _gaps_table(attribute: str, parts: Mapping[str, AttributeFairness], changes: Mapping[str, Change | None]) -> Table:
    def row(name: str, figures: Sequence[Worst], change: Change | None) -> Row:
        moved = Cell(points(change.value), points_span(change.interval)) if change else Cell(NO_VALUE)
        # Where noise could explain a figure, naming its groups would accuse them.
        where = figures[-1].where if (figures[-1].interval or [0])[0] > 0 else ""
        marks = [None if each.value is None else Mark(each.value, each.interval) for each in figures]
        return Row([Cell(name, where and "after: " * paired + where), *map(_cell, figures), *[moved] * paired], marks)

    rows, paired = [], len(parts) > 1
    for key, name in _WORST.items():
        rows.append(row(name, [part.worst[key] for part in parts.values()], changes.get(key)))
        if key == "demographic_parity":
            rows.append(row(_PERFECT, [part.base_rate_gap for part in parts.values()], None))
    ends = [mark.interval[1] for each in rows for mark in each.marks if mark and mark.interval]
    header = ["Measure", *(["Before", "After", "Change, points"] if paired else ["Value"])]
    axis = Axis.covering([0, *ends], as_percent=True)
    return Table(header, rows, axis, list(parts) * paired, in_terminal=0, title="Gaps", axis_label="Gap or error")


def _groups_table(named: Mapping[str, Fairness], attribute: str | None) -> Table:
    def row(group: str, run: str, figures: GroupFigures) -> Row:
        cells = (_cell(getattr(figures, key)) for key in _OF_A_GROUP)
        return Row([Cell(group), *[Cell(run)] * bool(run), Cell(count(figures.images)), *cells])

    rows = [row("All images", run, each.overall) for run, each in named.items()]
    if attribute is not None:
        rows += [
            row(value, run, each.by_attribute[attribute].groups[value])
            for value in next(iter(named.values())).by_attribute[attribute].groups
            for run, each in named.items()
        ]
    header = ["Group", *["Model"] * (len(named) > 1), "Images", *_OF_A_GROUP.values()]
    return Table(header, rows, stacked=True, in_terminal=0, title="Groups")


def _classes_section(attribute: str, parts: Mapping[str, AttributeFairness]) -> Section:
    model, last = ["Model"] * (len(parts) > 1), list(parts.values())[-1]
    keys = [key for key in _WORST if key in next(iter(last.worst_by_class.values()))]
    clearest = sorted(last.worst_by_class, key=lambda label: -(last.worst_by_class[label][keys[0]].interval or [0])[0])
    gaps = [
        Row([Cell(label), *[Cell(run)] * bool(run), *(_cell(part.worst_by_class[label].get(key)) for key in keys)])
        for label in clearest
        for run, part in parts.items()
    ]
    rates = [
        Row([Cell(label), Cell(value), *[Cell(run)] * bool(run), *(_cell(getattr(found, key)) for key in _RATES)])
        for label in clearest
        for value in last.groups
        for run, part in parts.items()
        if (found := part.rates.get(label, {}).get(value))
    ]
    text = (
        "Each class is set against the rest, and the clearest gaps come first. The base rate is the share of a group "
        "that belongs to the class, and the selection rate is the share that is called so."
    )
    tables = [
        Table(header, rows, stacked=True, in_terminal=0, title=title, in_page=60)
        for title, header, rows in (
            ("Gaps", ["Class", *model, *(_WORST[key] for key in keys)], gaps),
            ("Rates", ["Class", "Group", *model, *_RATES.values()], rates),
        )
    ]
    return Section(f"Each class by {attribute}", text, tables, folded=True)


def _answering_sections(answering: Answering | None, calibration: Calibration | None, *, fixed: bool) -> list[Section]:
    if answering is None or len(answering.thresholds) < 2:
        return []
    if calibration:
        meaning = f"Confidence is calibrated, by one temperature from {counted(calibration.images, 'labelled image')}."
    else:
        meaning = (
            f"unskew has not calibrated this confidence. A fix does that where it may see {FEWEST_LABELS} labelled "
            "images that were not picked."
        )
    charts: list[Part] = []
    curves = {"All images": answering.overall}
    for attribute, all_curves in answering.by_attribute.items():
        charts += _answering_charts(f" ({attribute})", _worth_drawing(all_curves), answering.overall)
        curves |= {_name(curve, f"{attribute}: "): curve for curve in all_curves}
    charts = charts or [_answering_charts("", [answering.overall], answering.overall)[0]]
    rows = [
        Row(
            [
                Cell(written(threshold, ".6g")),
                Cell(name),
                Cell(percent(curve.share[at]), more={"images": curve.images}),
                Cell(percent(curve.accuracy[at]), percent_span(curve.intervals[at])),
            ],
            strong=curve is answering.overall,
        )
        for at, threshold in enumerate(answering.thresholds)
        for name, curve in curves.items()
    ]
    table = Table(["Confidence of at least", "Group", "Answered", "Accuracy"], rows, in_terminal=0)
    return [
        Section("Abstaining" + " after the fix" * fixed, f"{_ANSWERING_TEXT} {meaning}", charts),
        Section("Thresholds on confidence", parts=[table], folded=True),
    ]


def _name(curve: Answered, attribute: str = "") -> str:
    return "All images" if curve.value is None else f"{curve.label}, " * bool(curve.label) + attribute + curve.value


def _worth_drawing(curves: Sequence[Answered]) -> list[Answered]:
    """Every group of one class and one value if they are few, and else the least accurate values and groups."""
    values, groups = ([each for each in curves if bool(each.label) == kind] for kind in (False, True))
    if len(groups) <= _MOST_LINES:
        return groups
    values.sort(key=lambda curve: curve.accuracy[0] or 0)
    return values[: _MOST_LINES + 1 - _LINES_OF_A_CLASS] + groups[:_LINES_OF_A_CLASS]


def _answering_charts(by: str, curves: Sequence[Answered], overall: Answered) -> list[LineChart]:
    accuracies = []
    for curve in curves:
        drawn = [at for at, share in enumerate(curve.share) if round(share * curve.images) >= _FEWEST_DRAWN or not at]
        accuracies.append(
            Line(_name(curve), [overall.share[at] for at in drawn], [curve.accuracy[at] or 0 for at in drawn])
        )
    shares = [Line(_name(curve), overall.share, curve.share) for curve in curves]
    across, heights = (
        "Share of all images that are answered",
        Axis.covering([1, *(y for line in accuracies for y in line.y)], as_percent=True),
    )
    return [
        LineChart(f"Accuracy on answered images{by}", across, accuracies, FULL_RANGE, heights),
        LineChart(f"Share of each group answered{by}", across, shares, FULL_RANGE, FULL_RANGE),
    ]
