"""What a trace found, in words: the parts that carry the bias, the verdict, and the report's first screen."""

from collections.abc import Callable, Sequence

from unskew.models.circuit import CONNECTOR, LANGUAGE_TEXT
from unskew.report.parts import Answer, Command
from unskew.report.wording import p_value, small_group_caution
from unskew.results import answers
from unskew.stats.intervals import ALPHA, Interval
from unskew.tracing.choices import IMAGE_INTERVENTIONS
from unskew.tracing.scores import PARTS, Effect, Passage, Total, TraceScores

SITES = {"heads": "attention heads", "weights": "attention weights", "neurons": "MLPs"}
_WHERE = "Where does it pass?"
# These put one image in another's place, whatever its group, so they close any gap. They show only its route.
_BY_CONSTRUCTION = "matched", "resample"


def capital(text: str) -> str:
    return text[0].upper() + text[1:]


def passages(scores: TraceScores) -> list[Passage]:
    """For each intervention whose total effect is clear, the parts with a clear share of it, the main one first."""
    found: list[Passage] = []
    for total in _clear_totals(scores):
        curves = [curve for (name, _), curve in scores.curves().items() if name == total.intervention]
        # All that an image does must cross the connector, so its share says nothing.
        curves = [curve for curve in curves if _carries(curve[-1]) and curve[-1].component != CONNECTOR]
        # The answer is read at a text position, so the depth at which the bias arrives there is the finding.
        curves.sort(key=lambda curve: (curve[-1].component != LANGUAGE_TEXT, -(curve[-1].share or 0)))
        found += map(_along, curves)
        single = [each for each in scores.effects if each.intervention == total.intervention and _carries(each)]
        if single and not curves:
            best = max(single, key=lambda each: (each.component != CONNECTOR, each.share or 0))
            found.append(_passage(best, best.name, 1 if best.sweep == "depth" else best.depth))
    return found


def _clear_totals(scores: TraceScores) -> list[Total]:
    """The interventions that have a clear effect on a clear gap."""
    return [total for total in scores.totals if total.stands_out and total.p_value < ALPHA]


def _carries(effect: Effect) -> bool:
    return effect.stands_out and (effect.share or 0) > 0


def _along(curve: Sequence[Effect]) -> Passage:
    """The layers in which a depth sweep climbs from a quarter to three quarters of its final share."""

    def stays_above(fraction: float) -> int:
        # An early swap can disturb the model without carrying anything, so the search starts at the deep end.
        under = [at for at, each in enumerate(curve) if (each.share or 0) < fraction * (curve[-1].share or 0)]
        return under[-1] + 1 if under else 0

    start, last = stays_above(0.25), curve[stays_above(0.75)]
    depth = curve[start - 1].depth + 1 if start else 1
    last = last if last.stands_out else curve[-1]
    skips_layers = len(curve) < curve[-1].depth and curve[start].name == f"up to layer {curve[start].depth}"
    first_name = f"layer {depth}" if skips_layers else curve[start].name.removeprefix("up to ")
    last_name = last.name.removeprefix("up to ")
    if first_name == last_name:
        return _passage(last, last_name, depth)
    if first_name.startswith("layer ") and last_name.startswith("layer "):
        first_name, last_name = first_name.replace("layer", "layers"), last_name.removeprefix("layer ")
    return _passage(last, f"{first_name} to {last_name}", depth)


def _passage(effect: Effect, layers: str, first_depth: int) -> Passage:
    return Passage(
        intervention=effect.intervention,
        component=effect.component,
        layers=layers,
        first_depth=first_depth,
        last_depth=effect.depth,
        share=effect.share,
        interval=effect.intervals["share"],
    )


def leading_total(scores: TraceScores) -> Total | None:
    """The intervention that the finding rests on: the first with a clear effect, or that shows the cause."""
    traced = {effect.intervention for effect in scores.effects} or {scores.totals[0].intervention}
    clear = [total for total in _clear_totals(scores) if total.intervention in traced]
    return min(clear, key=lambda total: not _shows_the_cause(scores, total), default=None)


def _shows_the_cause(scores: TraceScores, total: Total) -> bool:
    """Whether a clear effect narrows the gap and, for masking, narrows it by more than masking elsewhere does."""
    control = scores.beyond_control if total.intervention == "mask" else None
    return total.total > 0 and (control is None or (control.stands_out and control.value > 0))


def _route(scores: TraceScores, total: Total) -> list[Passage]:
    return [each for each in passages(scores) if each.intervention == total.intervention]


def _share(share: float, interval: Interval | None) -> str:
    return f"{share:.0%}" + (" (95% interval {:.0%} to {:.0%})".format(*interval) if interval else "")


def _gap(scores: TraceScores, total: Total) -> str:
    return (
        f"{scores.outcome} between the groups is {total.before:.3f}, where chance alone gives "
        f"{total.noise_floor:.3f} ({p_value(total.p_value)})"
    )


def _effect(scores: TraceScores, total: Total) -> str:
    """A sentence on what an intervention with a clear effect does."""
    if total.intervention in _BY_CONSTRUCTION and total.total > 0:
        return f"The {_gap(scores, total)}, and was traced by {total.description}."
    size = f"{abs(total.total):.3f}"
    if total.before:
        ends = total.share_interval or (total.interval[0] / total.before, total.interval[1] / total.before)
        size = _share(abs(total.total) / total.before, ends if total.total > 0 else (-ends[1], -ends[0]))
    verb = "narrows" if total.total > 0 else "widens"
    return f"{capital(total.description)} {verb} the {scores.outcome} by {size}."


def _carried(scores: TraceScores, passage: Passage, of: str = "that") -> str:
    """A sentence on one part's share of an effect."""
    curve = scores.curves().get((passage.intervention, passage.component), [])
    share = f"{_share(passage.share, passage.interval)} of {of}"
    if passage.component == CONNECTOR or not (curve and _carries(curve[-1])):
        return f"{capital(_place(passage))} carries {share}."
    reached = next(each.name for each in curve if each.depth == passage.last_depth)
    return f"In {PARTS[passage.component]}, the {SITES[scores.swap]} {reached} carry {share}."


def _place(passage: Passage) -> str:
    part = PARTS[passage.component]
    return part if passage.component == CONNECTOR else f"{part} ({passage.layers})"


def _way(route: Sequence[Passage]) -> str:
    """The words that follow "passes"."""
    if not route:
        return "through no single part that stands out"
    if route[0].component == LANGUAGE_TEXT and route[0].intervention in IMAGE_INTERVENTIONS:
        return f"from the image to the question in the language model's {route[0].layers}"
    return f"through {_place(route[0])}"


def trace_verdict(scores: TraceScores, smallest_group: int) -> str:
    return f"{' '.join(_sentences(scores)).removesuffix('.')}{small_group_caution(smallest_group)}."


def _sentences(scores: TraceScores) -> list[str]:
    first = scores.totals[0]
    if (total := leading_total(scores)) is None:
        if first.p_value >= ALPHA:
            return [f"There is no clear gap to trace: the {_gap(scores, first)}."]
        return [
            f"The groups differ, but this trace cannot say where the difference passes. The {_gap(scores, first)}.",
            "The effect of {} is {:+.3f} (95% interval {:+.3f} to {:+.3f}), too near to what chance gives.".format(
                first.description, first.total, *first.interval
            ),
        ]
    route = _route(scores, total)
    evidence = [_effect(scores, total), *(_carried(scores, each) for each in route[:2])]
    if total is not first and not first.stands_out:
        evidence.append(f"The effect of {first.description} could be chance.")
    if total.total < 0:
        return ["No intervention clearly narrows the gap.", *evidence]
    if not _shows_the_cause(scores, total):
        control = "Masking an equal area elsewhere may do as much, so what was masked may not be the cause."
        return ["This trace leaves the cause of the gap open.", *evidence, control]
    opening = "When the prompt names the group, the bias" if total.names_the_group else "The bias"
    return [f"{opening} passes {_way(route)}.", *evidence]


def first_screen(scores: TraceScores, command: Callable[[str], Command], *, limited: bool) -> list[Answer]:
    """`command` gives a verb's command on the same task, data and model. `limited` says that --limit was given."""
    first, total = scores.totals[0], leading_total(scores)
    differs = first.p_value < ALPHA
    by = "when the prompt names the group" * first.names_the_group
    gap = answers.biased(differs, by, f"The {_gap(scores, first)}. {'' if differs else answers.NOT_PROOF}".rstrip())
    fix = answers.next_step("Try a fix", "It is tested on images that it did not see.", command("fix"))
    more = answers.next_step("Audit the model", "An audit also tests each class or topic alone.", command("audit"))
    if limited:
        more = answers.next_step("Audit all the images", "This trace saw only a sample of them.", command("audit"))
    step = fix if differs and not first.names_the_group else more

    if total is None:
        unknown = "Unknown: every effect could be chance" if differs else "There is no clear gap to trace"
        return [gap, Answer(_WHERE, unknown, "More images may show it." * differs), step]
    if not _shows_the_cause(scores, total):
        why = "Masking something else may do as much." if total.total > 0 else ""
        return [
            gap,
            Answer(_WHERE, "Unknown: the cause is still open", f"{_effect(scores, total)} {why}".strip()),
            step,
        ]
    route = _route(scores, total)
    headline = capital(_way(route))
    text = _carried(scores, route[0], f"the effect of {total.description}") if route else ""
    if total.names_the_group:
        headline += ", if the prompt names the group"
        if step is more:
            step = answers.next_step("Keep the group's words out of prompts", _effect(scores, total))
    return [gap, Answer(_WHERE, headline, text or _effect(scores, total), "bad" if route else "plain"), step]
