"""Two searches, on the same queries and images."""

from dataclasses import replace
from typing import Any

from unskew.data.dataset import Dataset
from unskew.errors import UnskewError
from unskew.jobs.classify.model import Subject
from unskew.jobs.fixes import seen_by_fits
from unskew.jobs.provenance import provenance
from unskew.jobs.run import FixOptions, Run
from unskew.jobs.search.audit import run_search
from unskew.jobs.search.fix import tradeoff
from unskew.jobs.search.pool import Captioned, Searched
from unskew.results.search import SearchComparison
from unskew.tasks.search import SearchTask
from unskew.workflow.decision import judge


def compare(
    task: SearchTask, dataset: Dataset, run: Run, options: FixOptions, names: tuple[str, ...], against: Any
) -> SearchComparison:
    if against is None:
        raise UnskewError("A search has one fix, so give a second model to compare with, as --against.")
    searched = Searched.select(task, dataset, run)
    captioned = Captioned.read(run, dataset)
    subjects = [Subject.open(each, kind="search") for each in (run, replace(run, model=against))]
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
        provenance=provenance(task, run, subjects[0].embedder, **fields),
    )
