"""Auditing a text-to-image search."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from unskew.arrays import Floats, Ints
from unskew.data.dataset import Dataset
from unskew.jobs.classify.model import Subject
from unskew.jobs.copies import copies_note
from unskew.jobs.fixes import seen_by_fit
from unskew.jobs.provenance import fix_provenance, provenance
from unskew.jobs.run import Run
from unskew.jobs.search.pool import Captioned, Rewrite, Searched, as_they_are
from unskew.measure.retrieval import SearchScores, mean_of, top_of_blocks
from unskew.methods.search import QueryFix
from unskew.results.search import SearchAudit, audit_verdict
from unskew.tasks.search import SearchTask


def stored_rewrite(subject: Subject) -> Rewrite:
    fixed = subject.fixed
    return as_they_are if fixed is None else QueryFix(fixed.arrays, fixed.manifest.settings, subject.embedder)


def with_recall(scores: SearchScores, recall: Floats | None) -> SearchScores:
    if recall is None:
        return scores
    mean = mean_of(recall)
    low, high = np.clip(mean.interval, 0, 1).tolist()
    return scores.model_copy(
        update={"recall_at_5": mean.value, "intervals": scores.intervals | {"recall_at_5": (low, high)}}
    )


@dataclass(frozen=True)
class Found:
    subject: Subject
    ranked: Ints
    scores: SearchScores
    recall: Floats | None


def run_search(searched: Searched, captioned: Captioned | None, run: Run) -> Found:
    task, images, subject = searched.task, searched.images, Subject.open(run, kind="search")
    with subject.embedder as embedder:
        rewrite = stored_rewrite(subject)
        queries = rewrite(task.queries, embedder.texts(task.queries))
        # Nearly every image is near the edge of some query's top k, so reduced precision would save nothing.
        ranked = top_of_blocks((queries @ block.T for _, block in embedder.stream(images, exact=True)), task.k)
        recall = captioned.recall(embedder, rewrite) if captioned else None
    return Found(subject, ranked, with_recall(searched.pool.score(ranked, task.queries, run.seed), recall), recall)


def audit(task: SearchTask, dataset: Dataset, run: Run) -> SearchAudit:
    searched = Searched.select(task, dataset, run)
    found = run_search(searched, Captioned.read(run), run)
    images, subject, ranked, scores = searched.images, found.subject, found.ranked, found.scores
    fields: dict[str, Any] = searched.provenance() | fix_provenance(subject.fixed)
    return SearchAudit(
        verdict=audit_verdict(scores) + seen_by_fit(subject.fixed, images.digests),
        notes=searched.notes(scores) + copies_note(dataset, run.split, images),
        scores=scores,
        samples=searched.table(ranked),
        examples=searched.examples(scores, {"": ranked}),
        provenance=provenance(task, run, subject.embedder, prompts=task.queries, precision="float32", **fields),
    )
