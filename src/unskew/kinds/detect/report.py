"""The report on a detector."""

from collections.abc import Callable
from dataclasses import replace

from pydantic import BaseModel

from unskew.kinds.detect.change import DetectChange
from unskew.kinds.detect.measures import DetectScores
from unskew.options import Decision, Level
from unskew.report.parts import Axis, Cell, Line, LineChart, Mark, Row, Section, Table
from unskew.report.wording import (
    NO_VALUE,
    number,
    number_span,
    p_value,
    percent,
    percent_span,
    points,
    points_span,
    signed,
    signed_span,
)
from unskew.stats.intervals import ALPHA, Change, Interval

Format = tuple[Callable[[float | None], str], Callable[[Interval | None], str]]

_MOST_OBJECTS = 80
_NUMBER: Format = number, number_span
_PERCENT: Format = percent, percent_span
_MEASURES = {
    "bias_vl": ("BiasVL", _NUMBER),
    "noise_floor": ("BiasVL with the groups shuffled", _NUMBER),
    "recall": ("Recall", _PERCENT),
    "recall_gap": ("Recall gap, for the same objects", _PERCENT),
    "false_positive_rate": ("False-positive rate", _PERCENT),
    "ap": ("Box AP", _PERCENT),
}
_TESTS = {
    "noise_floor": ("Shuffle test of BiasVL", "p_value"),
    "recall_gap": ("Shuffle test of recall", "recall_p_value"),
}
_FREQUENCIES = {"r": "rare", "c": "common", "f": "frequent"}

MEANING = (
    "BiasVL adds up, over the objects, how far the groups' false-positive rates lie apart. Even a fair model scores "
    "above zero on a sample, so read it against the shuffled figure. A difference between groups need not be caused "
    "by the people: it can come from the scenes they appear in, which `unskew trace` tells apart. Ranges are 95% "
    "intervals for what endless images would give, so BiasVL's lies mostly below the measured figure."
)
_EQUAL_RECALL = (
    "Lowering every score lowers BiasVL too, so the figure to judge a fix by is the one at equal recall. A change in "
    "BiasVL, and its range, is what audits of this many new images would show on average."
)
FALSE_DETECTIONS = "False detections", "The surest first. An object that the annotators missed counts as false too."


class DetectEntry(BaseModel):
    """One row of a comparison: a method, or a second model."""

    method: str
    needs: Level
    group_words: bool
    decision: Decision | None = None
    """Against the unfixed model with the task's own prompt, even where `baseline` has group words and that has none."""
    baseline: DetectScores
    scores: DetectScores
    change: DetectChange


def audit_sections(scores: DetectScores) -> list[Section]:
    return [
        Section(f"Bias at a threshold of {scores.threshold:g}", MEANING, [summary_table({"Figure": scores})]),
        groups_section({"": scores}),
        objects_section("False positives by object", scores),
        *thresholds_section({"": scores}),
    ]


def measured(value: float | None, interval: Interval | None, kind: Format) -> Cell:
    return Cell(kind[0](value), kind[1](interval))


def summary_table(runs: dict[str, DetectScores], last: Callable[[str, Format], list[Cell]] = lambda *_: []) -> Table:
    """`last` gives further cells for each measure."""
    rows = []
    for key, (name, kind) in _MEASURES.items():
        cells = [measured(getattr(run, key), run.intervals.get(key), kind) for run in runs.values()]
        rows.append(Row([Cell(name), *cells, *last(key, kind)], strong=key == "bias_vl"))
        if key in _TESTS:
            name, key = _TESTS[key]
            cells = [Cell(p_value(getattr(run, key))) for run in runs.values()]
            rows.append(Row([Cell(name), *cells, *last(key, kind)]))
    for key in next(iter(runs.values())).ap_by_frequency:
        cells = [Cell(percent(run.ap_by_frequency[key])) for run in runs.values()]
        rows.append(Row([Cell(f"Box AP, {_FREQUENCIES[key]} objects"), *cells, *last(key, _PERCENT)]))
    return Table(["", *runs], rows)


def groups_section(runs: dict[str, DetectScores]) -> Section:
    rows = [
        Row(
            [
                Cell(", ".join(filter(None, [group.group, when.lower()]))),
                Cell(f"{group.images:,}", "empty" if not group.images else "small" if group.small else ""),
                *(
                    measured(getattr(group, key), group.intervals.get(key), _PERCENT)
                    for key in ("recall", "false_positive_rate")
                ),
                Cell(number(group.same_group_split)),
            ]
        )
        for groups in zip(*(run.groups for run in runs.values()), strict=True)
        for when, group in zip(runs, groups, strict=True)
    ]
    header = ["Group", "Images", "Recall", "False-positive rate", "BiasVL between its halves"]
    text = "The last column is a control: one group split at random, averaged over many splits."
    return Section("Groups", text, [Table(header, rows)])


def objects_section(title: str, scores: DetectScores, in_terminal: int = 8) -> Section:
    groups = [group.group for group in scores.groups]
    shown = sorted((each for each in scores.objects if each.gap > 0), key=lambda each: -each.gap)[:_MOST_OBJECTS]
    rows = [
        Row(
            [
                Cell(score.object),
                *(
                    Cell(percent(rate.rate), f"{rate.false_positives:,} of {rate.images_without:,}")
                    for rate in score.groups.values()
                ),
                Cell(p_value(score.p_value) if score.p_value < 0.995 else NO_VALUE),
            ],
            [None if rate.rate is None else Mark(rate.rate, rate.interval) for rate in score.groups.values()],
            strong=score.p_value < ALPHA,
        )
        for score in shown
    ]
    ends = [end for row in rows for mark in row.marks if mark and mark.interval for end in mark.interval]
    text = (
        "The share of a group's images without the object in which it was detected, widest gap first. Bold gaps stand "
        "out from chance after correcting for the number of objects."
    )
    if rest := len(scores.objects) - len(shown):
        text += f" The other {rest:,} objects are in result.json."
    table = Table(
        ["Object", *groups, "Test"], rows, Axis.covering([0, *ends], as_percent=True), groups, in_terminal=in_terminal
    )
    return Section(title, text, [table] if rows else [])


def thresholds_section(runs: dict[str, DetectScores]) -> list[Section]:
    def lines(x: str, y: str, name: str) -> list[Line]:
        return [
            Line(when or name, *zip(*points, strict=True))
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
    floor = Line("groups shuffled", *zip(*((at.threshold, at.noise_floor) for at in last.thresholds), strict=True))
    by_threshold = [*lines("threshold", "bias_vl", "measured"), floor]
    charts = [LineChart.of("BiasVL", "Threshold", by_threshold, from_zero=True, marked=(last.threshold, "used"))]
    if by_recall := lines("recall", "bias_vl", "measured"):
        charts.append(LineChart.of("BiasVL at each recall", "Recall", by_recall, from_zero=True))
    text = "A higher threshold lowers BiasVL by finding less, so compare detectors at equal recall."
    return [Section("Other thresholds", text, charts)]


def _moved(change: Change | None, kind: Format) -> Cell:
    if change is None:
        return Cell(NO_VALUE)
    if kind is _PERCENT:
        return Cell(f"{points(change.value)} points", points_span(change.interval))
    return Cell(signed(change.value), signed_span(change.interval))


def _share(change: Change | None) -> Cell:
    return measured(change.value, change.interval, _PERCENT) if change else Cell(NO_VALUE)


def fix_sections(before: DetectScores, after: DetectScores, change: DetectChange, more_text: str) -> list[Section]:
    runs = {"Before": before, "After": after}
    summary = summary_table(
        runs, lambda key, kind: [_moved(getattr(change, key), kind) if hasattr(change, key) else Cell("")]
    )
    matched = [Cell(number(before.bias_vl)), Cell(number(after.bias_vl_at_baseline_recall))]
    rows = [
        Row(
            [Cell("BiasVL at the baseline's recall"), *matched, _moved(change.bias_vl_at_baseline_recall, _NUMBER)],
            strong=True,
        )
    ]
    shares = {
        "Share of BiasVL removed": change.share_removed,
        "Share removed at the baseline's recall": change.share_removed_at_baseline_recall,
        "Share of the part above chance removed": change.share_above_floor,
        "Time added to a prediction": change.added_time,
    }
    gains = [Row([Cell(name), _share(share)]) for name, share in shares.items() if share]
    gains += [
        Row([Cell(f"Recall for {group.group}"), _moved(moved, _PERCENT)])
        for group, moved in zip(before.groups, change.group_recall, strict=True)
    ]
    tables = [Table([*summary.header, "Change"], rows + summary.rows), Table(["", "Figure"], gains)]
    return [
        Section(
            f"Bias at a threshold of {after.threshold:g}",
            f"{MEANING} {_EQUAL_RECALL}{more_text}",
            tables,
        ),
        groups_section(runs),
        *thresholds_section(runs),
        objects_section("False positives by object, before", before, in_terminal=0),
        objects_section("False positives by object, after", after, in_terminal=0),
    ]


def comparison_sections(entries: list[DetectEntry], first_model: str | None) -> list[Section]:
    """Methods whose baselines differ are never put in one table or chart."""
    prompts = sorted({entry.group_words for entry in entries})
    return [
        _methods_section([each for each in entries if each.group_words == worded], first_model) for worded in prompts
    ]


def _methods_section(entries: list[DetectEntry], first_model: str | None) -> Section:
    base, name, worded = entries[0].baseline, first_model or "no fix", entries[0].group_words
    bias, blank = measured(base.bias_vl, base.intervals.get("bias_vl"), _NUMBER), Cell("")
    cells = [Cell(name), blank, Cell(percent(base.ap)), bias, Cell(number(base.bias_vl)), blank, blank]
    rows, marks = [Row(cells, strong=True)], [(name, base.ap, base.bias_vl)]
    for entry in entries:
        scores, change = entry.scores, entry.change
        matched = change.bias_vl_at_baseline_recall
        cells = [
            Cell(entry.method, "fitted on labels" if entry.needs == "labels" else ""),
            Cell(entry.decision or NO_VALUE),
            Cell(percent(scores.ap), points_span(change.ap.interval) if change.ap else ""),
            measured(scores.bias_vl, scores.intervals.get("bias_vl"), _NUMBER),
            Cell(number(scores.bias_vl_at_baseline_recall), signed_span(matched.interval) if matched else ""),
            _share(change.share_removed_at_baseline_recall),
            _share(change.added_time),
        ]
        rows.append(Row(cells))
        marks.append((entry.method, scores.ap, scores.bias_vl_at_baseline_recall))
    header = ["Method", "Decision", "Box AP (change)", "BiasVL", "At equal recall (change)", "Removed", "Added time"]
    lines = [Line(name, [100 * ap], [bias]) for name, ap, bias in marks if ap is not None and bias is not None]
    charts = [LineChart.of("BiasVL at equal recall", "Box AP, %", lines, from_zero=True)] if lines else []
    prompt = "group words in the prompt" if worded else "the neutral prompt"
    text = f"Chance alone gives about {number(base.noise_floor)} with {prompt}. {_EQUAL_RECALL}"
    if first_model:  # two models are not timed against each other
        header, rows = ["Model", *header[1:-1]], [replace(row, cells=row.cells[:-1]) for row in rows]
    elif worded:
        text += " Each decision is against the unfixed model with the task's own prompt."
    title = "The two models" if first_model else f"Methods with {prompt}"
    return Section(title, text, [Table(header, rows, stacked=True), *charts])
