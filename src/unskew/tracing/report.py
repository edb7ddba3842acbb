"""The report on a trace."""

from collections.abc import Sequence

from unskew.report.parts import Axis, Cell, HeatMap, Line, LineChart, Mark, Part, Row, Section, Table
from unskew.report.wording import NO_VALUE, p_value, percent, points, points_span
from unskew.stats.intervals import Interval
from unskew.tracing.scores import PARTS, Contrast, Effect, Modalities, TraceScores

_MOST_ROWS = 12


def sections(scores: TraceScores) -> list[Section]:
    return [_totals(scores), *_depths(scores), *_modalities(scores), *_heads(scores), *_single_sites(scores)]


def _size(value: float, interval: Interval) -> Cell:
    return Cell(f"{value:+.3f}", f"{interval[0]:+.3f} to {interval[1]:+.3f}")


def _share(effect: Effect) -> Cell:
    if effect.share is None:
        return Cell(NO_VALUE)
    return Cell(f"{effect.share:.0%}", "{:.0%} to {:.0%}".format(*effect.intervals["share"]))


def _capital(text: str) -> str:
    return text[0].upper() + text[1:]


def _totals(scores: TraceScores) -> Section:
    rows = [
        Row(
            [
                Cell(_capital(total.description)),
                Cell(f"{total.before:.3f}", f"chance {total.noise_floor:.3f}, {p_value(total.p_value)}"),
                _size(total.total, total.interval),
            ],
            [Mark(total.total, total.interval)],
            strong=total.stands_out,
        )
        for total in scores.totals
    ]
    if (beyond := scores.beyond_control) is not None:
        cells = [Cell("Masking, less its control"), Cell(""), _size(beyond.value, beyond.interval)]
        rows.append(Row(cells, [Mark(beyond.value, beyond.interval)], strong=beyond.stands_out))
    axis = Axis.covering([0, *(end for row in rows for mark in row.marks if mark for end in mark.interval or ())])
    rough = [
        Row(
            [
                Cell(_capital(total.description)),
                Cell(f"{total.thresholded_before:.3f}"),
                _size(total.thresholded.value, total.thresholded.interval),
                Cell(percent(total.quality_before)),
                Cell(points(total.quality.value), points_span(total.quality.interval))
                if total.quality
                else Cell(NO_VALUE),
            ]
        )
        for total in scores.totals
    ]
    header = ["", _capital(scores.thresholded_outcome), "Reduction", _capital(scores.quality_outcome), "Points lost"]
    text = (
        f"The outcome is the {scores.outcome} between the groups, which is far less noisy than a rate. A positive "
        "effect narrows it. Ranges are paired 95% intervals, and bold effects stand above the noise. The second table "
        "has the thresholded figures: an intervention that blinds the model lowers those too."
    )
    tables = [Table(["Intervention", "Gap before", "Total effect"], rows, axis), Table(header, rough, in_terminal=0)]
    return Section("Total effects", text, tables)


def _curves(scores: TraceScores) -> dict[tuple[str, str], list[Effect]]:
    curves: dict[tuple[str, str], list[Effect]] = {}
    for effect in scores.effects:
        if effect.sweep == "depth":
            curves.setdefault((effect.intervention, effect.component), []).append(effect)
    return curves


def _line(name: str, curve: Sequence[Effect], which: str, x: Sequence[float]) -> Line:
    return Line(name, x, [getattr(effect, which) for effect in curve], [effect.intervals[which] for effect in curve])


def _effects_table(effects: Sequence[Effect]) -> Table:
    rows = [
        Row(
            [
                Cell(f"{effect.intervention}: {effect.component}, {effect.name}"),
                _size(effect.direct, effect.intervals["direct"]),
                Cell("0", "ruled out") if effect.ruled_out else _size(effect.indirect, effect.intervals["indirect"]),
                _share(effect),
            ],
            strong=effect.stands_out,
        )
        for effect in effects
    ]
    return Table(["Mediator", "Direct effect", "Indirect effect", "Share of the total"], rows)


def _depths(scores: TraceScores) -> list[Section]:
    if not (curves := _curves(scores)):
        return []
    charts = [
        LineChart.of(
            f"{intervention}: {PARTS[component]}",
            "Layers swapped, from the first",
            [_line(which, curve, which, [effect.depth for effect in curve]) for which in ("indirect", "direct")],
            from_zero=True,
        )
        for (intervention, component), curve in curves.items()
        if not curve[0].ruled_out and (intervention != "both" or component == "both" or ("both", "both") not in curves)
    ]
    reasons = dict.fromkeys(curve[0].ruled_out for curve in curves.values() if curve[0].ruled_out)
    text = (
        "The indirect effect is what the intervention does through these sites alone, and the direct effect what it "
        "does with them held as they were. A share is given only where the total effect stands above the noise. "
    )
    table = _effects_table([curve[-1] for curve in curves.values()])
    return [Section("Through which part, and how deep", text + " ".join(reasons), [table, *charts])]


def _agreement(found: Modalities) -> str:
    if found.aligned is None:
        weak = " and the ".join(name for name in ("image", "text") if not getattr(found, name).stands_out)
        return (
            f"The effect of the {weak} does not stand above the noise, so whether the two are aligned cannot be said."
        )
    direction = (
        "are aligned: both move the gap the same way" if found.aligned else "conflict: they move the gap opposite ways"
    )
    total = "add up, as far as can be told" if found.additive else "do not add up: together they differ from their sum"
    return f"The two modalities {direction}. Their effects {total}."


def _modalities(scores: TraceScores) -> list[Section]:
    if (found := scores.modalities) is None:
        return []
    contrasts: dict[str, Contrast] = {
        "Image alone": found.image,
        "Text alone": found.text,
        "Both": found.both,
        "Both, less the sum of the two": found.interaction,
    }
    rows = [
        Row([Cell(name), _size(each.value, each.interval)], strong=each.stands_out) for name, each in contrasts.items()
    ]
    parts: list[Part] = [Table(["", "Total effect"], rows)]
    lines = [
        _line(component, curve, "indirect", [(step + 1) / len(curve) for step in range(len(curve))])
        for (intervention, component), curve in _curves(scores).items()
        if intervention == "both" and component in ("image", "text", "both")
    ]
    if lines:
        parts.append(LineChart.of("Indirect effect", "Share of the encoder's layers swapped", lines, from_zero=True))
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
        HeatMap(f"{intervention}: {PARTS[component]}", {name: list(row.values()) for name, row in layers.items()})
        for (intervention, component), layers in maps.items()
    ]
    text = (
        "Each head's indirect effect, on a scale of each map's own. A dot marks a head that was patched exactly; the "
        "others are first-order estimates from gradients, which --screen N checks."
    )
    return [Section("Single heads", text, parts)] if parts else []


def _single_sites(scores: TraceScores) -> list[Section]:
    single = [effect for effect in scores.effects if effect.sweep != "depth"]
    largest = sorted(single, key=lambda effect: -abs(effect.indirect))[:_MOST_ROWS]
    text = f"The largest of {len(single):,} that were patched exactly. Bold allows for how many were tried."
    return [Section("Single sites", text, [_effects_table(largest)])] if single else []
