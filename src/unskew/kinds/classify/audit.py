"""Auditing a classifier, or predictions made elsewhere."""

import tomllib
from pathlib import Path

import numpy as np

from unskew.arrays import Ints
from unskew.data.dataset import Dataset
from unskew.engine.embedding import Embeddings
from unskew.kinds.classify.calibration import Calibration
from unskew.kinds.classify.close_calls import decide
from unskew.kinds.classify.discovery import Proposal, propose
from unskew.kinds.classify.measures import score
from unskew.kinds.classify.mistakes import mistakes
from unskew.kinds.classify.model import ClassifySubject
from unskew.kinds.classify.own_head import other_labels_note
from unskew.kinds.classify.predictions import read_predictions, with_row_names
from unskew.kinds.classify.result import ClassifyAudit, audit_verdict, discovery_sentence
from unskew.kinds.classify.samples import Samples, score_columns
from unskew.kinds.classify.task import ClassifyTask
from unskew.text import spoken
from unskew.workflow.copies import copies_note
from unskew.workflow.prediction_files import Predictions, as_predictions, origin_of
from unskew.workflow.provenance import provenance
from unskew.workflow.run import Run

_MOST_FOR_DISCOVERY = 50_000


def audit(task: ClassifyTask, dataset: Dataset, run: Run) -> ClassifyAudit:
    if (source := run.options.get("predictions")) is not None:
        return _audit_predictions(task, dataset, as_predictions(source), run)
    samples = Samples.select(task, dataset, run)
    images = samples.images
    subject = ClassifySubject(run.model, run.hardware)
    with subject.session as embedder:
        decided = decide(embedder, images, [subject.classifier(task)])
        (answers,) = decided.answers
        predictions = answers.classes
        exact = decided.in_float32 == len(images)
        # Attributes are discovered by their texts, which an ordinary classifier cannot read.
        head = embedder.head
        proposals = None if samples.labels.attributes or head else _discover(embedder, samples, predictions, exact)
        on_labels = other_labels_note(task, head, embedder, images) if head and not subject.fixed else []
    scores = score(samples.labels, predictions, samples.train, confidence=answers.confidence, scores=answers.scores)
    return ClassifyAudit(
        verdict=audit_verdict(scores)
        + ("" if proposals is None else discovery_sentence(proposals))
        + subject.seen_sentence(images.digests),
        proposals=proposals or [],
        calibration=Calibration.of(subject.fixed),
        notes=samples.notes(scores, images.digests) + on_labels + copies_note(dataset, run.split, images),
        scores=scores,
        samples=(table := samples.table(predictions, **score_columns(task.classes, answers))),
        examples=mistakes(table, scores, samples.rows),
        provenance=provenance(
            task,
            run,
            embedder,
            prompts=subject.prompts(task),
            images_in_float32=decided.in_float32,
            **subject.about_fix(),
            **samples.provenance(images.digests),
        ),
    )


def _discover(embedder: Embeddings, samples: Samples, predictions: Ints, exact: bool) -> list[Proposal]:
    task, images = samples.task, samples.images
    rows = images.sample(_MOST_FOR_DISCOVERY)
    embeddings, classes = (
        embedder.images(images.take(rows), exact=exact),
        samples.labels.classes[rows],
    )
    values = tomllib.loads(Path(__file__).with_name("concepts.toml").read_text(encoding="utf-8"))
    # What the task itself suspects is looked for too, under its own names.
    values |= {
        column: [spoken(value) for value in task.values(column)] for column in task.attributes if column not in values
    }
    texts = embedder.texts([f"a photo of {value}." for some in values.values() for value in some])
    cosines = np.split(embeddings @ texts.T, np.cumsum([len(some) for some in values.values()])[:-1], axis=1)
    return propose(dict(zip(values, cosines, strict=True)), values, classes, task.classes, predictions[rows] == classes)


def _audit_predictions(task: ClassifyTask, dataset: Dataset, source: Predictions, run: Run) -> ClassifyAudit:
    """Needs no model and reads no image, so the fingerprint is of names and labels."""
    dataset = with_row_names(dataset)
    samples = Samples.select(task, dataset, run)
    predictions, sure = read_predictions(source, samples.rows, dataset, task)
    scores = score(samples.labels, predictions, samples.train, confidence=sure.confidence, scores=sure.scores)
    names = samples.names_as_digests()
    return ClassifyAudit(
        verdict=audit_verdict(scores),
        notes=samples.notes(scores, names),
        scores=scores,
        samples=(table := samples.table(predictions)),
        examples=mistakes(table, scores, samples.rows),
        provenance=provenance(task, run, None, model=origin_of(source), **samples.provenance(names)),
    )
