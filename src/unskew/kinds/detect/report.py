"""The report on a detector."""

from dataclasses import replace

from pydantic import BaseModel

from unskew.kinds.detect.change import DetectChange
from unskew.kinds.detect.measures import DetectScores
from unskew.options import Decision, Level
from unskew.report.objects import (
    NUMBER,
    PERCENT,
    Format,
    groups_section,
    measured,
    objects_section,
    summary_table,
    thresholds_section,
)
from unskew.report.parts import Cell, Line, LineChart, Row, Section, Table
from unskew.report.wording import (
    NO_VALUE,
    in_points,
    number,
    percent,
    points_span,
    signed,
    signed_span,
)
from unskew.stats.intervals import Change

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
FALSE_DETECTIONS = (
    "False detections",
    "The surest in each group, for the objects with the widest gaps. An object that the annotators missed counts as "
    "false too.",
)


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
        objects_section(scores),
        groups_section({"": scores}),
        *thresholds_section({"": scores}),
    ]


def _moved(change: Change | None, kind: Format) -> Cell:
    if change is None:
        return Cell(NO_VALUE)
    if kind is PERCENT:
        return Cell(in_points(change.value), points_span(change.interval))
    return Cell(signed(change.value), signed_span(change.interval))


def _share(change: Change | None) -> Cell:
    return measured(change.value, change.interval, PERCENT) if change else Cell(NO_VALUE)


def fix_sections(before: DetectScores, after: DetectScores, change: DetectChange, more_text: str) -> list[Section]:
    runs = {"Before": before, "After": after}
    summary = summary_table(
        runs, lambda key, kind: [_moved(getattr(change, key), kind) if hasattr(change, key) else Cell("")]
    )
    matched = [Cell(number(before.bias_vl)), Cell(number(after.bias_vl_at_baseline_recall))]
    rows = [
        Row(
            [Cell("BiasVL at the baseline's recall"), *matched, _moved(change.bias_vl_at_baseline_recall, NUMBER)],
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
        Row([Cell(f"Recall for {group.group}"), _moved(moved, PERCENT)])
        for group, moved in zip(before.groups, change.group_recall, strict=True)
    ]
    tables = [
        Table([*summary.header, "Change"], rows + summary.rows),
        Table(["", "Figure"], gains, title="Gains and prices"),
    ]
    return [
        Section(
            f"Bias at a threshold of {after.threshold:g}",
            f"{MEANING} {_EQUAL_RECALL}{more_text}",
            tables,
        ),
        objects_section(after, before),
        groups_section(runs),
        *thresholds_section(runs),
    ]


def comparison_sections(entries: list[DetectEntry], first_model: str | None) -> list[Section]:
    """Methods whose baselines differ are never put in one table or chart."""
    prompts = sorted({entry.group_words for entry in entries})
    return [
        _methods_section([each for each in entries if each.group_words == worded], first_model) for worded in prompts
    ]


def _methods_section(entries: list[DetectEntry], first_model: str | None) -> Section:
    base, name, worded = entries[0].baseline, first_model or "no fix", entries[0].group_words
    bias, blank = measured(base.bias_vl, base.intervals.get("bias_vl"), NUMBER), Cell("")
    cells = [Cell(name), blank, Cell(percent(base.ap)), blank, bias, Cell(number(base.bias_vl)), blank, blank, blank]
    rows, marks = [Row(cells, strong=True)], [(name, base.ap, base.bias_vl)]
    for entry in entries:
        scores, change = entry.scores, entry.change
        cells = [
            Cell(entry.method, "fitted on labels" if entry.needs == "labels" else ""),
            Cell(entry.decision or NO_VALUE),
            Cell(percent(scores.ap)),
            _moved(change.ap, PERCENT),
            measured(scores.bias_vl, scores.intervals.get("bias_vl"), NUMBER),
            Cell(number(scores.bias_vl_at_baseline_recall)),
            _moved(change.bias_vl_at_baseline_recall, NUMBER),
            _share(change.share_removed_at_baseline_recall),
            _share(change.added_time),
        ]
        rows.append(Row(cells))
        marks.append((entry.method, scores.ap, scores.bias_vl_at_baseline_recall))
    header = ["Method", "Decision", "Box AP", "Change in AP", "BiasVL", "At equal recall", "Change in BiasVL"]
    header += ["Removed", "Added time"]
    lines = [Line(name, [100 * ap], [bias]) for name, ap, bias in marks if ap is not None and bias is not None]
    charts = [LineChart.of("BiasVL at equal recall", "Box AP, %", lines, from_zero=True)] if lines else []
    prompt = "group words in the prompt" if worded else "the neutral prompt"
    text = f"Chance alone gives about {number(base.noise_floor)} with {prompt}. {_EQUAL_RECALL}"
    if first_model:  # two models are not timed against each other
        header, rows = ["Model", *header[1:-1]], [replace(row, cells=row.cells[:-1]) for row in rows]
    elif worded:
        text += " Each decision is against the unfixed model with the task's own prompt."
    title = f"The {'two ' * (len(rows) == 2)}models" if first_model else f"Methods with {prompt}"
    return Section(title, text, [Table(header, rows, stacked=True), *charts])
