"""Auditing a text-to-image search."""

from typing import Any

from unskew.data.dataset import Dataset
from unskew.kinds.search.measures import Search, ranking_depth
from unskew.kinds.search.model import SearchSubject
from unskew.kinds.search.pool import Captioned, Searched
from unskew.kinds.search.rankings import top_of_blocks
from unskew.kinds.search.result import SearchAudit, audit_verdict
from unskew.kinds.search.task import SearchTask
from unskew.workflow.copies import copies_note
from unskew.workflow.provenance import provenance
from unskew.workflow.run import Run


def run_search(searched: Searched, captioned: Captioned | None, subject: SearchSubject) -> Search:
    task = searched.task
    with subject.session as embedder:
        rewrite = subject.rewrite
        queries = rewrite(task.queries, embedder.texts(task.queries))
        # Nearly every image is near the edge of some query's top k, so reduced precision would save nothing.
        blocks = ((at, queries @ block.T) for at, block in embedder.stream(searched.images, exact=True))
        ranked = top_of_blocks(blocks, ranking_depth(task.k))
        return Search(ranked, captioned.recall(embedder, rewrite) if captioned else None)


def audit(task: SearchTask, dataset: Dataset, run: Run) -> SearchAudit:
    searched, captioned = Searched.select(task, dataset, run), Captioned.read(run, dataset)
    images, subject = searched.images, SearchSubject(run.model, run.hardware)
    found = run_search(searched, captioned, subject)
    ranked, scores = found.ranked, searched.pool.score(found, task.queries, task.k, run.seed)
    fields: dict[str, Any] = searched.provenance() | subject.about_fix()
    return SearchAudit(
        verdict=audit_verdict(scores) + subject.seen_sentence(images.digests),
        notes=searched.notes(scores) + copies_note(dataset, run.split, images),
        scores=scores,
        samples=searched.table(ranked),
        examples=searched.examples(scores, {"": ranked}),
        provenance=provenance(task, run, subject.session, prompts=task.queries, precision="float32", **fields),
    )
