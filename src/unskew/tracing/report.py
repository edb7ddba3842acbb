"""The report on a trace."""

from collections.abc import Callable, Sequence
from dataclasses import replace

from unskew.models.circuit import CONNECTOR, IMAGE, LANGUAGE_TEXT, TEXT
from unskew.report.parts import Axis, Cell, HeatMap, Line, LineChart, Mark, Part, Row, Section, Table
from unskew.report.wording import NO_VALUE, p_value, percent, points, points_span, written, written_span
from unskew.tracing.finding import SITES, capital, leading_total, passages
from unskew.tracing.plan import BOTH
from unskew.tracing.scores import PARTS, Contrast, Effect, Figure, Modalities, Total, TraceScores

_MOST_ROWS = 12
_ROUTES = {"indirect": "through these layers", "direct": "around them"}
_ENCODERS = {IMAGE: "the image encoder alone", TEXT: "the text encoder alone", BOTH: "both encoders"}

_Measure = Callable[[Effect, str], Figure]
"""Reads an effect's direct or indirect figure, in one of the outcomes."""


def sections(scores: TraceScores) -> list[Section]:
    totals, depths, runs = _totals(scores), _depths(scores), _four_runs(scores)
    details = [*_thresholded_depths(scores), *_modalities(scores), *_heads(scores), *_single_sites(scores)]
    if leading_total(scores) is None:  # the curves and maps may then be pure noise
        return [totals, *(replace(section, folded=True) for section in (*depths, *details, *runs))]
    return [*depths, totals, *details, *runs]


def _in_the_gap(effect: Effect, which: str) -> Figure:
    return Figure(value=getattr(effect, which), interval=effect.intervals[which], chance=effect.chance.get(which))


def _thresholded(effect: Effect, which: str) -> Figure:
    return effect.thresholded[which]


def _size(figure: Figure) -> Cell:
    return Cell(written(figure.value, "+.3f"), written_span(figure.interval, "+.3f"))


def _signed(value: float | None) -> Cell:
    return Cell(written(value, "+.3f"))


def _level(value: float, chance: float | None) -> Cell:
    """A gap, with what shuffled groups give."""
    return Cell(written(value, ".3f"), "" if chance is None else f"chance {chance:.3f}", {"chance": chance})


def _share(effect: Effect) -> Cell:
    if effect.share is None:
        return Cell(NO_VALUE)
    return Cell(written(effect.share, ".0%"), written_span(effect.intervals["share"], ".0%"))


def _doing(scores: TraceScores, intervention: str) -> str:
    return capital(scores.total_of(intervention).description)


def _intervention(total: Total) -> Cell:
    return Cell(capital(total.description), "the prompt names the group" * total.names_the_group)


def _totals(scores: TraceScores) -> Section:
    effects = [
        (
            [_intervention(total), _level(total.before, total.noise_floor), Cell(p_value(total.p_value))],
            Contrast(value=total.total, interval=total.interval, chance=total.chance, stands_out=total.stands_out),
        )
        for total in scores.totals
    ]
    if scores.beyond_control is not None:
        effects.append(([Cell("Masking, less masking elsewhere"), Cell(""), Cell("")], scores.beyond_control))
    rows = [
        Row([*before, _size(each), _signed(each.chance)], [Mark(each.value, each.interval)], each.stands_out)
        for before, each in effects
    ]
    axis = Axis.covering([0, *(end for _, each in effects for end in each.interval)])
    rough = [
        Row(
            [
                _intervention(total),
                _level(total.thresholded_before, total.thresholded_floor),
                _size(total.thresholded),
                _signed(total.thresholded.chance),
                Cell(percent(total.quality_before)),
                Cell(points(total.quality.value), points_span(total.quality.interval))
                if total.quality
                else Cell(NO_VALUE),
            ]
        )
        for total in scores.totals
    ]
    before, effect = ["Intervention", "Before"], ["Narrowed by", "By chance"]
    text = (
        f"A trace changes the input and sees how far the {scores.outcome} between the groups narrows. A negative "
        "figure means that it widens. Noise alone leaves a gap, and whatever blinds the model narrows that too: “By "
        "chance” is what the same change does to groups drawn at random. Bold effects differ both from that and from "
        "zero. Ranges are 95% intervals for what traces of this many new images would show on average."
    )
    tables = [
        Table([*before, "Test", *effect], rows, axis, title=capital(scores.outcome), axis_label="Gap narrowed by"),
        Table(
            [*before, *effect, capital(scores.quality_outcome), f"{capital(scores.quality_outcome)} lost, points"],
            rough,
            stacked=True,
            in_terminal=0,
            title=capital(scores.thresholded_outcome),
        ),
    ]
    return Section("What each intervention does", text, tables)


def _lines(name: str, figures: Sequence[Figure], x: Sequence[float]) -> list[Line]:
    """A curve with its intervals and, dashed, its chance level."""
    line = Line(name, x, [each.value for each in figures], [each.interval for each in figures])
    chance = [each.chance for each in figures if each.chance is not None]
    return [line, Line(f"{name}, by chance", x, chance, dashed=True)] if chance else [line]


def _depth_charts(scores: TraceScores, measure: _Measure, outcome: str) -> list[LineChart]:
    curves = scores.curves()
    return [
        LineChart.of(
            f"{_doing(scores, intervention)}: {PARTS[component]}",
            "Layers swapped, from the first",
            [
                line
                for which, name in _ROUTES.items()
                for line in _lines(name, [measure(each, which) for each in curve], [each.depth for each in curve])
            ],
            from_zero=True,
            y_label=f"Fall in {outcome}",
        )
        for (intervention, component), curve in curves.items()
        # The single encoders' curves for both interventions at once have a chart of their own.
        if not curve[0].ruled_out
        and len(curve) > 1
        and (intervention != BOTH or component == BOTH or (BOTH, BOTH) not in curves)
    ]


def _effects_table(scores: TraceScores, effects: Sequence[Effect], in_page: int = 200) -> Table:
    rows = [
        Row(
            [
                Cell(_doing(scores, effect.intervention)),
                Cell(
                    capital(PARTS[effect.component]),
                    effect.name * (effect.component != CONNECTOR),
                    {"site": effect.name},
                ),
                Cell(written(0, "d"), "ruled out") if effect.ruled_out else _size(_in_the_gap(effect, "indirect")),
                _size(_in_the_gap(effect, "direct")),
                _share(effect),
            ],
            strong=effect.stands_out,
        )
        for effect in effects
    ]
    header = ["Intervention", "Part", "Through it", "Around it", "Share through it"]
    return Table(header, rows, stacked=True, in_terminal=8, in_page=in_page)


def _depths(scores: TraceScores) -> list[Section]:
    if not (curves := scores.curves()):
        return []
    text = [
        f"Each figure is how far the {scores.outcome} narrows. “Through” a part, the input stays as it was and only "
        f"that part's {SITES[scores.swap]} take their values from the changed input: this is the indirect effect. "
        "“Around” it, the input changes while they are held as they were: the direct effect. Bold effects stand out "
        "from chance, and a share is given only where the whole intervention's effect does.",
        *dict.fromkeys(curve[0].ruled_out for curve in curves.values() if curve[0].ruled_out),
    ]
    if scores.swap == "heads" and any(component == LANGUAGE_TEXT for _, component in curves):
        text.append(
            "All that an image does must cross the connector and then the attention at the text positions, so each "
            "carries all of it in the end. The finding is the depth at which the curve climbs."
        )
    table = _effects_table(scores, [curve[-1] for curve in curves.values()])
    charts = _depth_charts(scores, _in_the_gap, "the gap")
    return [Section("Through which part, and how deep", " ".join(text), [table, *charts])]


def _thresholded_depths(scores: TraceScores) -> list[Section]:
    outcome = scores.thresholded_outcome
    text = (
        f"The same runs, scored by the model's decisions. This figure is noisier than the {scores.outcome}, and noise "
        "raises it, so read each curve against its dashed chance level and not against zero."
    )
    charts = _depth_charts(scores, _thresholded, outcome)
    title = "The same curves in BiasVL" if outcome == "BiasVL" else f"The same curves in the {outcome}"
    return [Section(title, text, charts, folded=outcome != "BiasVL")] if charts else []


def _agreement(found: Modalities) -> str:
    if found.aligned is None:
        weak = " and to the ".join(name for name in ("image", "text") if not getattr(found, name).stands_out)
        return f"What the change to the {weak} does could be chance, so this trace cannot say whether the two agree."
    direction = "move the gap the same way" if found.aligned else "move the gap opposite ways"
    total = "is within chance of" if found.additive else "differs from"
    return f"The changes to the image and to the text {direction}. Their joint effect {total} the sum of the two."


def _modalities(scores: TraceScores) -> list[Section]:
    if (found := scores.modalities) is None:
        return []
    contrasts: dict[str, Contrast] = {
        "The image alone": found.image,
        "The text alone": found.text,
        "Both": found.both,
        "Both, less the sum of the two": found.interaction,
    }
    rows = [
        Row([Cell(name), _size(each), _signed(each.chance)], strong=each.stands_out) for name, each in contrasts.items()
    ]
    parts: list[Part] = [Table(["What is changed", "Gap narrowed by", "By chance"], rows)]
    curves = {name: curve for part, name in _ENCODERS.items() if (curve := scores.curves().get((BOTH, part)))}
    measures: dict[str, _Measure] = {scores.outcome: _in_the_gap, scores.thresholded_outcome: _thresholded}
    for outcome, measure in measures.items() if curves else ():
        lines = [
            line
            for name, curve in curves.items()
            for line in _lines(
                name,
                [measure(each, "indirect") for each in curve],
                [(step + 1) / len(curve) for step in range(len(curve))],
            )
        ]
        title, x_label = f"Through each encoder: {outcome}", "Share of the encoder's layers swapped"
        parts.append(LineChart.of(title, x_label, lines, from_zero=True, y_label=f"Fall in {outcome}"))
    return [Section("Image and text together", _agreement(found), parts)]


def _heads(scores: TraceScores) -> list[Section]:
    maps: dict[tuple[str, str], dict[str, dict[int, tuple[float, bool]]]] = {
        (each.intervention, each.component): {
            name: {head: (value, False) for head, value in enumerate(row, start=1)} for name, row in each.layers.items()
        }
        for each in scores.screening
    }
    for effect in scores.effects:
        if effect.head and not effect.ruled_out:
            layers = maps.setdefault((effect.intervention, effect.component), {})
            layers.setdefault(effect.name.partition(", head")[0], {})[effect.head] = effect.indirect, True
    parts = [
        HeatMap(
            f"{_doing(scores, intervention)}: {PARTS[component]}",
            {name: list(row.values()) for name, row in layers.items()},
        )
        for (intervention, component), layers in maps.items()
    ]
    text = (
        "How much passes through each attention head alone. Every map has its own scale, so even pure noise has dark "
        "cells. A dot marks a head that was measured exactly. The others are untested estimates from gradients: "
        "`--screen 5` measures and tests the five largest in each map."
    )
    return [Section("Single heads", text, parts)] if parts else []


def _single_sites(scores: TraceScores) -> list[Section]:
    single = sorted((each for each in scores.effects if each.sweep != "depth"), key=lambda each: -abs(each.indirect))
    text = f"The largest of the {len(single):,} that were measured exactly. Bold allows for how many were tried."
    return [Section("Single sites", text, [_effects_table(scores, single, _MOST_ROWS)])] if single else []


def _four_runs(scores: TraceScores) -> list[Section]:
    """Weng et al.'s Figure 2, with the figures of the part that the verdict names, or else of the first."""
    if not (effects := [each for each in scores.effects if not each.ruled_out]):
        return []
    named = [(each.intervention, each.component, each.last_depth) for each in passages(scores)[:1]]
    effect = next((e for e in effects if (e.intervention, e.component, e.depth) in named and e.stands_out), effects[-1])
    total = scores.total_of(effect.intervention)
    runs = {
        "Total effect": ("changed", "as the input makes it", total.total, total.interval),
        "Direct effect, around the part": ("changed", "held as it was", effect.direct, effect.intervals["direct"]),
        "Indirect effect, through it": (
            "original",
            "as the change makes it",
            effect.indirect,
            effect.intervals["indirect"],
        ),
    }
    cells = [Cell("Baseline"), Cell("original"), Cell("as the input makes it"), _level(total.before, total.noise_floor)]
    rows = [Row([*cells, Cell("")], [Mark(total.before)])] + [
        Row(
            [
                *map(Cell, (name, given, part)),
                Cell(written(total.before - size, ".3f")),
                _size(Figure(value=size, interval=(low, high))),
            ],
            [Mark(total.before - size, (total.before - high, total.before - low), before=total.before)],
        )
        for name, (given, part, size, (low, high)) in runs.items()
    ]
    axis = Axis.covering([0, total.before, *(total.before - end for *_, ends in runs.values() for end in ends)])
    text = (
        f"Every figure above compares runs like these four. Here the change is {total.description}, and the part is "
        f"{PARTS[effect.component]} ({effect.name}). The direct and the indirect effect need not add up to the total, "
        "so a share can pass 100%."
    )
    table = Table(
        ["Run", "Input", "The part", "Gap", "Narrowed by"],
        rows,
        axis,
        in_terminal=0,
        axis_label=capital(scores.outcome),
    )
    return [Section("How an effect is measured", text, [table], folded=True)]
