import re
from dataclasses import replace

import pytest
from hypothesis import given
from hypothesis import strategies as st

from unskew.stats.intervals import Change
from unskew.workflow.decision import Price, Tradeoff, judge, judge_best


def tradeoff(gain, price, error=0.02, **more):
    prices = [Price("average accuracy", Change.around(price, error), 0.02)]
    return replace(
        Tradeoff("the worst group", 0.3, Change.around(gain, error), True, "{:.0%}".format, prices, 100), **more
    )


@pytest.mark.parametrize(
    ("gain", "price", "decision", "words"),
    [
        (0.3, 0.1, "better", "rises from 30% to 60%, and average accuracy rises by 10.0 points"),
        (0.3, -0.015, "better", "changes by -1.5 points"),
        (0.3, -0.04, "unclear", "may cost too much"),
        (0.3, -0.25, "worse", "costs too much"),
        (0.01, -0.25, "worse", "falls by 25.0 points"),
        (0.01, 0, "unclear", "could be chance"),
        (-0.1, 0.1, "worse", "falls from 30% to 20%"),
    ],
)
def test_the_gain_and_the_price_decide_together(gain, price, decision, words):
    judgement = judge(tradeoff(gain, price))
    assert judgement.decision == decision and words in judgement.verdict


def test_lowering_a_bias_that_was_only_chance_is_no_gain():
    assert judge(tradeoff(-0.2, 0, higher_is_better=False)).decision == "better"
    assert judge(tradeoff(-0.2, 0, higher_is_better=False, had_bias=False)).decision == "unclear"


def test_the_best_of_many_needs_a_clearer_gain():
    lucky, others = tradeoff(0.045, 0), {f"other {letter}": tradeoff(0, 0) for letter in "abcdefghi"}
    assert judge_best({"lucky": lucky}).decision == "better"
    assert judge_best({"lucky": lucky} | others).decision == "unclear"
    assert "use sound" in judge_best({"costly": tradeoff(0.5, -0.3), "sound": tradeoff(0.2, 0)} | others).verdict
    assert judge_best({"unmeasured": None}).decision == "untested"


@given(st.floats(-0.3, 0.6), st.floats(-0.5, 0.5), st.integers(1, 60), st.booleans())
def test_a_verdict_opens_with_its_decision_and_holds_at_most_four_numbers(gain, price, smallest, had_bias):
    judgement = judge(tradeoff(gain, price, smallest_group=smallest, had_bias=had_bias, unmeasured="recall"))
    assert judgement.verdict.lower().startswith(judgement.decision)
    assert len(re.findall(r"\d+(?:\.\d+)?", judgement.verdict)) <= 4
