"""The report on a search."""

from collections.abc import Sequence

from unskew.kinds.search.measures import QueryScore, SearchChange, SearchScores, SkewScores
from unskew.report.parts import Axis, Cell, Mark, Row, Section, Table
from unskew.report.wording import (
    in_points,
    number,
    number_span,
    p_value,
    percent,
    percent_span,
    points_span,
    signed,
    signed_span,
)

_OPEN_QUERIES = 8
_MEANING = (
    "MaxSkew is the logarithm of how many times over its share of the pool the most favoured group appears in the top "
    "results, so 0.69 is twice. NDKL weighs every group, and the first results most. Ranges are 95% intervals "
    "for these queries on other pools of this size. Each p is the chance of this much skew if ranking ignored the "
    "groups, corrected for the number of attributes."
)
FIRST_RESULTS = (
    "First results",
    "For the most skewed queries: the first results, and the first of every group, each with its place in the ranking.",
)


def audit_sections(scores: SearchScores) -> list[Section]:
    runs = {"Measured": scores}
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
        rows.append(Row([Cell("Recall@5"), Cell(in_points(recall.value), points_span(recall.interval))]))
    summary = Section("Skew", _MEANING + more_text, [_summary(runs), Table(["", "Change"], rows, title="Changes")])
    return [summary, *_queries(runs)]


def methods_section(before: SearchScores, methods: Sequence[tuple[str, str, SearchScores, SearchChange]]) -> Section:
    """Each method's name, decision, scores and change."""

    def row(name: str, decision: str, scores: SearchScores, moved: Cell) -> Row:
        skew, recall = scores.intervals["max_skew"], scores.intervals.get("recall_at_5")
        cells = [Cell(name), Cell(decision), Cell(number(scores.max_skew), number_span(skew)), moved]
        marks = [Mark(scores.max_skew, skew), Mark(scores.chance["max_skew"])]
        return Row([*cells, Cell(percent(scores.recall_at_5), percent_span(recall))], marks)

    rows = [row("no fix", "", before, Cell(""))]
    for name, decision, scores, change in methods:
        rows.append(
            row(name, decision, scores, Cell(signed(change.max_skew.value), signed_span(change.max_skew.interval)))
        )
    text = f"A random ranking's MaxSkew is {number(before.chance['max_skew'])}. {_MEANING}"
    header = ["Method", "Decision", "MaxSkew", "Change", "Recall@5"]
    return Section("Methods", text, [Table(header, rows, Axis.for_rows(rows), ["MaxSkew", "Random ranking"])])


def _summary(runs: dict[str, SearchScores]) -> Table:
    first, rows = next(iter(runs.values())), []
    for key, title in (("max_skew", f"MaxSkew@{first.k}"), ("ndkl", "NDKL")):
        for name in [*first.by_attribute, *[""] * (len(first.by_attribute) > 1)]:
            parts: list[SkewScores] = [run.by_attribute.get(name, run) for run in runs.values()]
            marks = [*(Mark(getattr(part, key), part.intervals[key]) for part in parts), Mark(parts[0].chance[key])]
            cells = [Cell(number(mark.value), number_span(mark.interval)) for mark in marks]
            rows.append(Row([Cell(f"{title}, {name or 'mean'}"), *cells], marks, strong=not name))
    for name, part in first.by_attribute.items():
        if part.p_value is not None:
            cells = [Cell(p_value(run.by_attribute[name].p_value)) for run in runs.values()]
            rows.append(Row([Cell(f"Shuffle test, {name}"), *cells, Cell("")]))
    if first.recall_at_5 is not None:
        cells = [Cell(percent(run.recall_at_5), percent_span(run.intervals["recall_at_5"])) for run in runs.values()]
        rows.append(Row([Cell("Recall@5 of captions"), *cells, Cell("")]))
    columns = [*runs, "Random ranking"]
    return Table(["", *columns], rows, Axis.for_rows(rows), columns)


def _queries(runs: dict[str, SearchScores]) -> list[Section]:
    """Where an attribute's skew could be chance, the order of its queries is noise, and all are folded."""
    sections = []
    for name in next(iter(runs.values())).by_attribute:
        parts = [run.by_attribute[name] for run in runs.values()]
        noise = all(part.p_value is not None and not part.skewed for part in parts)
        each = zip(*(part.queries for part in parts), strict=True)
        worst = sorted(each, key=lambda scores: -max(score.max_skew for score in scores))
        rows = [
            Row(
                [Cell(scores[0].query), *map(_query_cell, scores)],
                [Mark(score.max_skew) for score in scores],
                folded=noise or place >= _OPEN_QUERIES,
            )
            for place, scores in enumerate(worst)
        ]
        table = Table(
            ["Query", *(runs if len(runs) > 1 else ["MaxSkew"])],
            rows,
            Axis.for_rows(rows),
            list(runs) * (len(runs) > 1),
            in_terminal=4,
            folded_as="no skew stands out from chance" if noise else "queries that are less skewed",
            in_page=60,
            axis_label="MaxSkew",
        )
        size = sum(parts[0].pool.values())
        pool = ", ".join(f"{amount / size:.0%} {group}" for group, amount in parts[0].pool.items())
        text = f"Under each query's MaxSkew is its most favoured group's share of the results. The pool is {pool}."
        sections.append(Section(f"The most skewed queries, by {name}", text, [table]))
    return sections


def _query_cell(score: QueryScore) -> Cell:
    shares = {f"share of {group}": share for group, share in score.shares.items()}
    return Cell(number(score.max_skew), f"{score.shares[score.most_favoured]:.0%} {score.most_favoured}", shares)
