"""The report on a search."""

from collections.abc import Sequence

from unskew.kinds.search.measures import SearchChange, SearchScores, SkewScores
from unskew.report.parts import Axis, Cell, Mark, Row, Section, Table
from unskew.report.wording import (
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

_MOST_QUERIES = 15
_MEANING = (
    "MaxSkew is the logarithm of how many times over its share of the pool the most favoured group appears in the top "
    "results, so 0.69 is twice. NDKL weighs every group, and the first results most. Ranges are 95% intervals "
    "for these queries on other pools of this size. Each p is the chance of this much skew if ranking ignored the "
    "groups, corrected for the number of attributes."
)
FIRST_RESULTS = "First results", "For the most skewed queries."


def audit_sections(scores: SearchScores) -> list[Section]:
    runs = {"Figure": scores}
    return [Section("Skew", _MEANING, [_summary(runs)]), *_queries(runs)]


def paired_sections(runs: dict[str, SearchScores], change: SearchChange, more_text: str) -> list[Section]:
    each = change.max_skew_by_attribute if len(change.max_skew_by_attribute) > 1 else {}
    rows = [
        Row([Cell(f"MaxSkew, {name}"), Cell(signed(moved.value), signed_span(moved.interval))])
        for name, moved in (each | {"overall": change.max_skew}).items()
    ]
    rows += [
        Row(
            [
                Cell(f"MaxSkew above chance removed, {name or 'overall'}"),
                Cell(percent(share.value), percent_span(share.interval)),
            ]
        )
        for name, share in change.share_above_chance.items()
        if share
    ]
    if recall := change.recall_at_5:
        rows.append(Row([Cell("Recall@5"), Cell(f"{points(recall.value)} points", points_span(recall.interval))]))
    summary = Section("Skew", _MEANING + more_text, [_summary(runs), Table(["", "Change"], rows)])
    return [summary, *_queries(runs)]


def methods_section(before: SearchScores, methods: Sequence[tuple[str, str, SearchScores, SearchChange]]) -> Section:
    """Each method's name, decision, scores and change."""
    rows = [Row([Cell("no fix"), Cell(""), Cell(number(before.max_skew)), Cell(""), Cell(percent(before.recall_at_5))])]
    for name, decision, scores, change in methods:
        moved = Cell(signed(change.max_skew.value), signed_span(change.max_skew.interval))
        rows.append(
            Row([Cell(name), Cell(decision), Cell(number(scores.max_skew)), moved, Cell(percent(scores.recall_at_5))])
        )
    text = f"A random ranking's MaxSkew is {number(before.chance['max_skew'])}. {_MEANING}"
    return Section("Methods", text, [Table(["Method", "Decision", "MaxSkew", "Change", "Recall@5"], rows)])


def _summary(runs: dict[str, SearchScores]) -> Table:
    first, rows = next(iter(runs.values())), []
    for key, title in (("max_skew", f"MaxSkew@{first.k}"), ("ndkl", "NDKL")):
        for name in [*first.by_attribute, *[""] * (len(first.by_attribute) > 1)]:
            parts: list[SkewScores] = [run.by_attribute.get(name, run) for run in runs.values()]
            cells = [Cell(number(getattr(part, key)), number_span(part.intervals[key])) for part in parts]
            rows.append(
                Row([Cell(f"{title}, {name or 'mean'}"), *cells, Cell(number(parts[0].chance[key]))], strong=not name)
            )
    for name, part in first.by_attribute.items():
        if part.p_value is not None:
            cells = [Cell(p_value(run.by_attribute[name].p_value)) for run in runs.values()]
            rows.append(Row([Cell(f"Shuffle test, {name}"), *cells, Cell("")]))
    if first.recall_at_5 is not None:
        cells = [Cell(percent(run.recall_at_5), percent_span(run.intervals["recall_at_5"])) for run in runs.values()]
        rows.append(Row([Cell("Recall@5 of captions"), *cells, Cell("")]))
    return Table(["", *runs, "Random ranking"], rows)


def _queries(runs: dict[str, SearchScores]) -> list[Section]:
    sections = []
    for name in next(iter(runs.values())).by_attribute:
        each = zip(*(run.by_attribute[name].queries for run in runs.values()), strict=True)
        worst = sorted(each, key=lambda scores: -scores[0].max_skew)[:_MOST_QUERIES]
        rows = [
            Row(
                [
                    Cell(scores[0].query),
                    *(Cell(number(s.max_skew), f"{s.shares[s.most_favoured]:.0%} {s.most_favoured}") for s in scores),
                ],
                [Mark(score.max_skew) for score in scores],
            )
            for scores in worst
        ]
        axis = Axis.covering([0, *(score.max_skew for scores in worst for score in scores)])
        header = ["Query", *(runs if len(runs) > 1 else ["MaxSkew"])]
        sections.append(
            Section(
                f"The most skewed queries, by {name}",
                parts=[Table(header, rows, axis, list(runs) * (len(runs) > 1), in_terminal=4)],
            )
        )
    return sections
