"""Several fixes of a search, or two searches, on the same queries and images."""

from unskew.data.dataset import Dataset
from unskew.kinds.search.audit import run_search
from unskew.kinds.search.fix import SearchTrial, tradeoff
from unskew.kinds.search.model import SearchSubject
from unskew.kinds.search.pool import Captioned, Searched
from unskew.kinds.search.result import SearchComparison, SearchEntry
from unskew.kinds.search.task import SearchTask
from unskew.workflow.comparing import compare_methods
from unskew.workflow.decision import judge
from unskew.workflow.measuring import measure_change
from unskew.workflow.provenance import provenance
from unskew.workflow.run import Run
from unskew.workflow.subject import seen_by_fits


def compare(task: SearchTask, dataset: Dataset, run: Run) -> SearchComparison:
    if run.against is not None:
        return _two_models(task, dataset, run)
    return SearchComparison(**compare_methods(SearchTrial(task, dataset, run), SearchEntry))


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
