"""Auditing a text-to-image search."""

from typing import Any

import numpy as np

from unskew.arrays import Floats
from unskew.data.dataset import Dataset
from unskew.jobs.classify.model import Subject
from unskew.jobs.copies import copies_note
from unskew.jobs.fixes import seen_by_fit
from unskew.jobs.provenance import fix_provenance, provenance
from unskew.jobs.run import Run
from unskew.jobs.search.pool import Captioned, Rewrite, Searched, as_they_are
from unskew.measure.retrieval import SearchScores, mean_of, top
from unskew.methods.search import QueryFix
from unskew.results.fixed import FixedModel
from unskew.results.search import SearchAudit, audit_verdict
from unskew.tasks.search import SearchTask


def stored_rewrite(fixed: FixedModel | None) -> Rewrite:
    return as_they_are if fixed is None else QueryFix(fixed.arrays, fixed.manifest.settings["explicit"])


def with_recall(scores: SearchScores, recall: Floats | None) -> SearchScores:
    if recall is None:
        return scores
    mean = mean_of(recall)
    low, high = np.clip(mean.interval, 0, 1).tolist()
    return scores.model_copy(
        update={"recall_at_5": mean.value, "intervals": scores.intervals | {"recall_at_5": (low, high)}}
    )


def audit(task: SearchTask, dataset: Dataset, run: Run) -> SearchAudit:
    searched = Searched.select(task, dataset, run)
    captioned = None if run.captions is None else Captioned.read(run.captions, run.seed)
    images, subject = searched.images, Subject.open(run, kind=task.kind)
    with subject.embedder as embedder:
        rewrite = stored_rewrite(subject.fixed)
        # Nearly every image is near the edge of some query's top k, so reduced precision would save nothing.
        ranked = top(
            rewrite(task.queries, embedder.texts(task.queries)) @ embedder.images(images, exact=True).T, task.k
        )
        scores = with_recall(
            searched.pool.score(ranked, task.queries, run.seed),
            captioned.recall(embedder, rewrite) if captioned else None,
        )
    fields: dict[str, Any] = searched.provenance() | fix_provenance(subject.fixed)
    return SearchAudit(
        verdict=audit_verdict(scores) + seen_by_fit(subject.fixed, images.digests),
        notes=searched.notes(scores) + copies_note(dataset, run.split, images),
        scores=scores,
        samples=searched.table(ranked),
        examples=searched.examples(scores, {"": ranked}),
        provenance=provenance(task, run, embedder, prompts=task.queries, precision="float32", **fields),
    )
