"""Two searches, on the same queries and images."""

from dataclasses import replace
from typing import Any

from unskew.data.dataset import Dataset
from unskew.errors import UnskewError
from unskew.jobs.fixes import seen_by_fits
from unskew.jobs.provenance import provenance
from unskew.jobs.run import FixOptions, Run
from unskew.jobs.search.audit import run_search
from unskew.jobs.search.pool import Captioned, Searched
from unskew.measure.retrieval import compare_searches
from unskew.results.search import SearchComparison, comparison_verdict
from unskew.tasks.search import SearchTask


def compare(
    task: SearchTask, dataset: Dataset, run: Run, options: FixOptions, names: tuple[str, ...], against: Any
) -> SearchComparison:
    if against is None:
        raise UnskewError("A search has one fix, so give a second model to compare with, as --against.")
    searched = Searched.select(task, dataset, run)
    captioned = Captioned.read(run)
    first, second = (run_search(searched, captioned, each) for each in (run, replace(run, model=against)))
    recall = None if first.recall is None or second.recall is None else second.recall - first.recall
    change = compare_searches(first.scores, second.scores, recall)
    seen = seen_by_fits([first.subject, second.subject], searched.images.digests)
    fields = {"prompts": task.queries, "precision": "float32"} | searched.provenance()
    return SearchComparison(
        verdict=comparison_verdict(first.subject.name, second.subject.name, first.scores, change),
        notes=searched.notes(second.scores) + seen,
        baseline=first.scores,
        scores=second.scores,
        change=change,
        samples=searched.table(second.ranked),
        provenance=provenance(task, run, first.subject.embedder, **fields),
    )
