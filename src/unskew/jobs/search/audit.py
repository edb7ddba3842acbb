"""Auditing a text-to-image search."""

from typing import Any

from unskew.data.dataset import Dataset
from unskew.jobs.classify.model import Subject
from unskew.jobs.copies import copies_note
from unskew.jobs.fixes import seen_by_fit
from unskew.jobs.provenance import fix_provenance, provenance
from unskew.jobs.run import Run
from unskew.jobs.search.pool import Captioned, Rewrite, Searched, as_they_are
from unskew.measure.rankings import top_of_blocks
from unskew.measure.retrieval import Search, ranking_depth
from unskew.methods.search import QueryFix
from unskew.results.search import SearchAudit, audit_verdict
from unskew.tasks.search import SearchTask


def stored_rewrite(subject: Subject) -> Rewrite:
    fixed = subject.fixed
    return as_they_are if fixed is None else QueryFix(fixed.arrays, fixed.manifest.settings, subject.embedder)


def run_search(searched: Searched, captioned: Captioned | None, subject: Subject) -> Search:
    task = searched.task
    with subject.embedder as embedder:
        rewrite = stored_rewrite(subject)
        queries = rewrite(task.queries, embedder.texts(task.queries))
        # Nearly every image is near the edge of some query's top k, so reduced precision would save nothing.
        blocks = (queries @ block.T for _, block in embedder.stream(searched.images, exact=True))
        ranked = top_of_blocks(blocks, ranking_depth(task.k))
        return Search(ranked, captioned.recall(embedder, rewrite) if captioned else None)


def audit(task: SearchTask, dataset: Dataset, run: Run) -> SearchAudit:
    searched, captioned = Searched.select(task, dataset, run), Captioned.read(run, dataset)
    images, subject = searched.images, Subject.open(run, kind="search")
    found = run_search(searched, captioned, subject)
    ranked, scores = found.ranked, searched.pool.score(found, task.queries, task.k, run.seed)
    fields: dict[str, Any] = searched.provenance() | fix_provenance(subject.fixed)
    return SearchAudit(
        verdict=audit_verdict(scores) + seen_by_fit(subject.fixed, images.digests),
        notes=searched.notes(scores) + copies_note(dataset, run.split, images),
        scores=scores,
        samples=searched.table(ranked),
        examples=searched.examples(scores, {"": ranked}),
        provenance=provenance(task, run, subject.embedder, prompts=task.queries, precision="float32", **fields),
    )
