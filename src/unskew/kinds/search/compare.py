"""Several fixes of a search, or two searches, on the same queries and images."""

from unskew.data.dataset import Dataset
from unskew.kinds.search.audit import run_search
from unskew.kinds.search.fix import SearchTrial, tradeoff
from unskew.kinds.search.model import SearchSubject
from unskew.kinds.search.pool import Captioned, Searched
from unskew.kinds.search.result import SearchComparison, SearchEntry
from unskew.kinds.search.task import SearchTask
from unskew.workflow.decision import judge, judge_best
from unskew.workflow.measuring import measure_change
from unskew.workflow.provenance import provenance
from unskew.workflow.run import Run
from unskew.workflow.subject import seen_by_fits


def compare(task: SearchTask, dataset: Dataset, run: Run) -> SearchComparison:
    if run.against is not None:
        return _two_models(task, dataset, run)
    trial, notes = SearchTrial(task, dataset, run), list[str]()
    with trial.subject.session:
        tested = [(fitted, trial.test_over_seeds(fitted)) for fitted in trial.fit_each(notes)]
    outcomes = {f"{fitted.method} with --uses {fitted.guard.level}": outcome for fitted, outcome in tested}
    best = judge_best({name: outcome.tradeoff for name, outcome in outcomes.items()})
    shown = outcomes[best.subject]
    measured = [
        each.model_copy(update={"of": name}) for name, one in outcomes.items() for each in one.fields["measures"]
    ]
    entries = [
        SearchEntry(
            method=fitted.method, level=fitted.guard.level, decision=outcome.judgement.decision, **outcome.fields
        )
        for fitted, outcome in tested
    ]
    return SearchComparison(
        decision=best.decision,
        verdict=best.verdict,
        notes=shown.notes + notes,
        methods=entries,
        seeds=trial.over_seeds,
        provenance=trial.provenance(level=trial.holdout.level(run.uses)),
        **shown.fields | {"measures": measured},
    )


def _two_models(task: SearchTask, dataset: Dataset, run: Run) -> SearchComparison:
    searched = Searched.select(task, dataset, run)
    captioned = Captioned.read(run, dataset)
    subjects = [SearchSubject(model, run.hardware) for model in (run.model, run.against)]
    first, second = (run_search(searched, captioned, subject) for subject in subjects)
    before, after, change = searched.pool.compare((first, second), task.queries, task.k, run.seed)
    judgement = judge(tradeoff(before, change), "the second model")
    fields = {"prompts": task.queries, "precision": "float32"} | searched.provenance()
    return SearchComparison(
        decision=judgement.decision,
        verdict=judgement.verdict,
        notes=searched.notes(after) + seen_by_fits(subjects, searched.images.digests),
        second_model=subjects[1].name,
        baseline=before,
        scores=after,
        change=change,
        samples=searched.table(second.ranked),
        measures=measure_change(
            task, run, lambda: (searched.table(first.ranked), searched.table(second.ranked)), of="the second model"
        ),
        provenance=provenance(task, run, subjects[0].session, **fields),
    )
