import pytest

from unskew.report.parts import Command
from unskew.tracing.finding import first_screen, passages, trace_verdict
from unskew.tracing.scores import Contrast, Effect, Figure, Total, TraceScores

NOTHING = Figure(value=0, interval=(0, 0))


def total(intervention, size, *, clear=True, p=0.002, **more):
    return Total(
        intervention=intervention, description=f"doing {intervention}", before=1, noise_floor=0.1, p_value=p,
        total=size, interval=(size - 0.1, size + 0.1), stands_out=clear, thresholded_before=0, thresholded=NOTHING,
        quality_before=None, quality=None, **more,
    )  # fmt: skip


def curve(intervention, component, shares, step=1):
    return [
        Effect(
            intervention=intervention, component=component, sweep="depth", depth=step * count, head=None,
            name=f"up to layer {step * count}", direct=0, indirect=share, intervals={"share": (share, share)},
            stands_out=abs(share) > 0.3, share=share, thresholded={}, quality={}, ruled_out=None,
        )
        for count, share in enumerate(shares, start=1)
    ]  # fmt: skip


def scores(totals, effects, beats_control=None):
    control = None if beats_control is None else Contrast(value=0.2, interval=(0, 0.4), stands_out=beats_control)
    return TraceScores(
        outcome="gap", thresholded_outcome="BiasVL", quality_outcome="recall", swap="heads", total=totals[0].total,
        totals=totals, effects=effects, beyond_control=control, modalities=None, screening=[],
    )  # fmt: skip


@pytest.mark.parametrize(
    ("shares", "step", "layers", "share"),
    [
        ([0, 0, 0.4, 0.9, 1], 1, "layers 3 to 4", 0.9),
        ([0.9, 0, 0, 1], 1, "layer 4", 1),  # the first layer's swap only disturbs the model
        ([0, 0.1, 0.8, 1], 5, "layers 11 to 15", 0.8),
        ([0.5, 0.6], 6, "layers 1 to 6", 0.5),
    ],
)
def test_a_passage_is_where_the_curve_climbs(shares, step, layers, share):
    (found,) = passages(scores([total("matched", 1)], curve("matched", "image", shares, step)))
    assert (found.layers, found.share) == (layers, share)


IMAGE, TEXT = curve("mask", "image", [0, 0.8]), curve("replace", "text", [0.9, 1])
WORDS = total("replace", 0.4, names_the_group=True)


@pytest.mark.parametrize(
    ("found", "opening", "where"),
    [
        (scores([total("mask", 0.5)], IMAGE, True), "The bias passes through the image encoder (layer 2).", "Through"),
        (scores([total("mask", 0.5)], IMAGE, False), "This trace leaves the cause of the gap open.", "Unknown"),
        (scores([total("mask", -0.5)], IMAGE, True), "No intervention clearly narrows the gap.", "Unknown"),
        (scores([total("mask", 0.5, clear=False)], IMAGE), "The groups differ, but this trace cannot say", "Unknown"),
        (scores([total("mask", 0.5, p=0.2)], IMAGE), "There is no clear gap to trace", "There is no"),
        (scores([total("mask", 0.5), WORDS], IMAGE + TEXT, False), "When the prompt names the group, the", "Through"),
        (
            scores([total("mask", 0.5)], curve("mask", "image", [0, 0.1])),
            "The bias passes through no single",
            "Through no",
        ),
    ],
)
def test_the_verdict_claims_a_route_only_where_the_tests_support_it(found, opening, where):
    assert trace_verdict(found, 100).startswith(opening)
    assert first_screen(found, Command, limited=False)[1].headline.startswith(where)
