"""Tables and charts of false and missed objects in each group, for any model that says which objects it sees."""

from collections.abc import Callable, Mapping

from unskew.report.parts import Axis, Cell, Line, LineChart, Mark, Row, Section, Table
from unskew.report.wording import count, number, number_span, p_value, percent, percent_span
from unskew.stats.intervals import ALPHA, Interval
from unskew.stats.object_scores import FalsePositives, ObjectScore, ObjectScores

Format = tuple[Callable[[float | None], str], Callable[[Interval | None], str]]

_MOST_OBJECTS = 80
NUMBER: Format = number, number_span
PERCENT: Format = percent, percent_span
_MEASURES = {
    "bias_vl": ("BiasVL", NUMBER),
    "noise_floor": ("BiasVL with the groups shuffled", NUMBER),
    "recall": ("Recall", PERCENT),
    "recall_gap": ("Recall gap, for the same objects", PERCENT),
    "false_positive_rate": ("False-positive rate", PERCENT),
    "ap": ("Box AP", PERCENT),
}
_TESTS = {
    "noise_floor": ("Shuffle test of BiasVL", "p_value"),
    "recall_gap": ("Shuffle test of recall", "recall_p_value"),
}
_FREQUENCIES = {"r": "rare", "c": "common", "f": "frequent"}


def clear_objects(scores: ObjectScores) -> list[ObjectScore]:
    """Those whose false detections clearly differ between the groups, the widest gap first."""
    clear = [each for each in scores.objects if each.p_value < ALPHA and scores.false_positives_differ]
    return sorted(clear, key=lambda each: -each.gap)


def measured(value: float | None, interval: Interval | None, kind: Format) -> Cell:
    return Cell(kind[0](value), kind[1](interval))


def summary_table(runs: Mapping[str, ObjectScores], last: Callable[[str, Format], list[Cell]] = lambda *_: []) -> Table:
    """`last` gives further cells for each measure."""
    rows = []
    for key, (name, kind) in _MEASURES.items():
        if key == "ap" and all(run.ap is None for run in runs.values()):
            continue
        cells = [measured(getattr(run, key), run.intervals.get(key), kind) for run in runs.values()]
        rows.append(Row([Cell(name), *cells, *last(key, kind)], strong=key == "bias_vl"))
        if key in _TESTS:
            name, key = _TESTS[key]
            cells = [Cell(p_value(getattr(run, key))) for run in runs.values()]
            rows.append(Row([Cell(name), *cells, *last(key, kind)]))
    for key in next(iter(runs.values())).ap_by_frequency:
        cells = [Cell(percent(run.ap_by_frequency[key])) for run in runs.values()]
        rows.append(Row([Cell(f"Box AP, {_FREQUENCIES[key]} objects"), *cells, *last(key, PERCENT)]))
    return Table(["", *runs], rows)


def groups_section(runs: Mapping[str, ObjectScores]) -> Section:
    """`runs` is one set of scores, or those before and after a fix."""
    tables = []
    for key, title in (("false_positive_rate", "False-positive rate"), ("recall", "Recall")):
        rows, control = [], key == "false_positive_rate"
        for groups in zip(*(run.groups for run in runs.values()), strict=True):
            first, rates = groups[0], [(getattr(group, key), group.intervals.get(key)) for group in groups]
            size = Cell(count(first.images), "empty" if not first.images else "small" if first.small else "")
            cells = [Cell(first.group), size, *(measured(*rate, PERCENT) for rate in rates)]
            cells += [Cell(number(group.same_group_split)) for group in groups] * control
            rows.append(Row(cells, [None if rate is None else Mark(rate, span) for rate, span in rates]))
        halves = [", ".join(filter(None, ["BiasVL between its halves", when.lower()])) for when in runs] * control
        header = ["Group", "Images", *(when or title for when in runs), *halves]
        axis = Axis.for_rows(rows, as_percent=True)
        tables.append(Table(header, rows, axis, list(filter(None, runs)), title=title))
    return Section("Groups", "BiasVL between a group's random halves is a control, averaged over many splits.", tables)


def objects_section(scores: ObjectScores, before: ObjectScores | None = None) -> Section:
    """After a fix, each object's rates before it are drawn on the same lines."""
    groups, runs = [group.group for group in scores.groups], [before, scores] if before else [scores]
    clear = {each.object for run in runs for each in clear_objects(run)}
    rows = []
    for each in sorted(zip(*(run.objects for run in runs), strict=True), key=lambda each: -each[0].gap):
        score, earlier = each[-1], [rate if before else None for rate in each[0].groups.values()]
        rates = list(zip(score.groups.values(), earlier, strict=True))
        cells = [Cell(score.object), *(_rate_cell(*pair) for pair in rates), *(Cell(p_value(s.p_value)) for s in each)]
        marks = [None if now.rate is None else Mark(now.rate, now.interval, was and was.rate) for now, was in rates]
        rows.append(Row(cells, marks, folded=score.object not in clear))
    table = Table(
        ["Object", *groups, *(["Test before", "Test after"] if before else ["Test"])],
        rows,
        Axis.for_rows(rows, as_percent=True),
        groups,
        in_terminal=0 if before else 8,
        folded_as="objects whose gap does not stand out from chance",
        in_page=_MOST_OBJECTS,
        axis_label="False-positive rate",
    )
    text = (
        f"The share of a group's images without the object in which it was reported{' after the fix' * bool(before)}, "
        f"widest gap{' before it' * bool(before)} first. The tests are corrected for the number of objects."
    )
    return Section("False positives by object", text, [table] if rows else [])


def _rate_cell(rate: FalsePositives, before: FalsePositives | None) -> Cell:
    low, high = rate.interval or (None, None)
    more = {"low": low, "high": high, "false positives": rate.false_positives, "images without": rate.images_without}
    if before is None:
        return Cell(percent(rate.rate), f"{rate.false_positives:,} of {rate.images_without:,}", more)
    return Cell(percent(rate.rate), f"was {percent(before.rate)}", more | {"before": before.rate})


def thresholds_section(runs: Mapping[str, ObjectScores]) -> list[Section]:
    def lines(x: str, y: str, name: str) -> list[Line]:
        return [
            Line(when or name, [at for at, _ in points], [value for _, value in points])
            for when, run in runs.items()
            if (
                points := [
                    (getattr(at, x), getattr(at, y))
                    for at in run.thresholds
                    if at.recall is not None or "recall" not in (x, y)
                ]
            )
        ]

    if not (last := list(runs.values())[-1]).thresholds:
        return []
    thresholds, floors = zip(*((at.threshold, at.noise_floor) for at in last.thresholds), strict=True)
    floor = Line("groups shuffled", thresholds, floors, dashed=True)
    by_threshold = [*lines("threshold", "bias_vl", "measured"), floor]
    charts = [LineChart.of("BiasVL", "Threshold", by_threshold, from_zero=True, marked=(last.threshold, "used"))]
    if by_recall := lines("recall", "bias_vl", "measured"):
        charts.append(LineChart.of("BiasVL at each recall", "Recall", by_recall, from_zero=True))
    text = "A higher threshold lowers BiasVL by finding less, so compare models at equal recall."
    return [Section("Other thresholds", text, charts)]
