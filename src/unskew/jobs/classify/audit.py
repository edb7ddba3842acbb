"""Auditing a classifier, or predictions made elsewhere."""

from pathlib import Path

import numpy as np
import pandas as pd

from unskew.arrays import Ints
from unskew.data.dataset import Dataset
from unskew.data.predictions import read_predictions, with_row_names
from unskew.engine.decisions import decide
from unskew.engine.embedding import Embedder
from unskew.jobs.classify.model import Subject
from unskew.jobs.classify.samples import Samples, score_columns
from unskew.jobs.copies import copies_note
from unskew.jobs.fixes import seen_by_fit
from unskew.jobs.provenance import fix_provenance, provenance
from unskew.jobs.run import Run
from unskew.measure.discovery import Proposal, propose
from unskew.measure.groups import score
from unskew.results.classify import ClassifyAudit, audit_verdict, discovery_sentence
from unskew.tasks import concepts
from unskew.tasks.classify import ClassifyTask
from unskew.text import spoken

_MOST_FOR_DISCOVERY = 50_000


def audit(task: ClassifyTask, dataset: Dataset, run: Run) -> ClassifyAudit:
    samples = Samples.select(task, dataset, run)
    images = samples.images
    subject = Subject.open(run)
    with subject.embedder as embedder:
        decided = decide(embedder, images, [subject.classifier(task)])
        (answers,) = decided.answers
        predictions = answers.classes
        exact = decided.in_float32 == len(images)
        proposals = None if samples.labels.attributes else _discover(embedder, samples, predictions, exact)
    scores = score(samples.labels, predictions, samples.train)
    fixed = subject.fixed
    return ClassifyAudit(
        verdict=audit_verdict(scores)
        + ("" if proposals is None else discovery_sentence(proposals))
        + seen_by_fit(fixed, images.digests),
        proposals=proposals or [],
        notes=samples.notes(scores, images.digests) + copies_note(dataset, run.split, images),
        scores=scores,
        samples=samples.table(predictions, **score_columns(task.classes, answers)),
        examples={scores.worst.name: samples.errors(scores.worst, predictions, answers.confidence)},
        provenance=provenance(
            task,
            run,
            embedder,
            prompts=subject.prompts(task),
            images_in_float32=decided.in_float32,
            **fix_provenance(fixed),
            **samples.provenance(images.digests),
        ),
    )


def _discover(embedder: Embedder, samples: Samples, predictions: Ints, exact: bool) -> list[Proposal]:
    task, images = samples.task, samples.images
    rows = images.sample(_MOST_FOR_DISCOVERY)
    embeddings, classes = (
        embedder.images(images.take(rows), exact=exact),
        samples.labels.classes[rows],
    )
    values = concepts()
    # What the task itself suspects is looked for too, under its own names.
    values |= {
        column: [spoken(value) for value in task.values(column)] for column in task.attributes if column not in values
    }
    texts = embedder.texts([f"a photo of {value}." for some in values.values() for value in some])
    cosines = np.split(embeddings @ texts.T, np.cumsum([len(some) for some in values.values()])[:-1], axis=1)
    return propose(dict(zip(values, cosines, strict=True)), values, classes, task.classes, predictions[rows] == classes)


def audit_predictions(task: ClassifyTask, dataset: Dataset, source: pd.DataFrame | Path, run: Run) -> ClassifyAudit:
    """Needs no model and reads no image, so the fingerprint is of names and labels."""
    dataset = with_row_names(dataset)
    samples = Samples.select(task, dataset, run)
    predictions = read_predictions(source, samples.rows, dataset, task)
    scores = score(samples.labels, predictions, samples.train)
    names = [ref.name.encode(errors="surrogateescape") for ref in samples.refs]
    origin = "a DataFrame" if isinstance(source, pd.DataFrame) else source
    return ClassifyAudit(
        verdict=audit_verdict(scores),
        notes=samples.notes(scores, names),
        scores=scores,
        samples=samples.table(predictions),
        examples={scores.worst.name: samples.errors(scores.worst, predictions, None)},
        provenance=provenance(task, run, None, model=f"predictions from {origin}", **samples.provenance(names)),
    )
