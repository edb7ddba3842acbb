"""Fitting and testing each of a run's methods, and judging the best of them."""

from collections.abc import Callable
from typing import Any

from unskew.workflow.decision import judge_best
from unskew.workflow.trial import Trial


def compare_methods(trial: Trial[Any, Any, Any], entry: Callable[..., Any]) -> dict[str, Any]:
    """The fields of a comparison. `entry` makes one method's record from its name, level, decision and outcome."""
    notes = list[str]()
    with trial.subject.session:
        tested = [(fitted, trial.test_over_seeds(fitted)) for fitted in trial.fit_each(notes)]
    outcomes = {f"{fitted.method} with --uses {fitted.guard.level}": outcome for fitted, outcome in tested}
    best = judge_best({name: outcome.tradeoff for name, outcome in outcomes.items()})
    shown = outcomes.get(best.subject, tested[0][1])
    return shown.fields | {
        "decision": best.decision,
        "verdict": best.verdict,
        "notes": shown.notes + notes,
        "measures": [
            each.model_copy(update={"of": name}) for name, one in outcomes.items() for each in one.fields["measures"]
        ],
        "methods": [
            entry(method=fitted.method, level=fitted.guard.level, decision=outcome.judgement.decision, **outcome.fields)
            for fitted, outcome in tested
        ],
        "seeds": trial.over_seeds,
        "provenance": trial.provenance(level=trial.holdout.level(trial.run.uses)),
    }
