"""Tracing a classifier's bias."""

from __future__ import annotations

import hashlib
from dataclasses import dataclass
from functools import partial
from typing import TYPE_CHECKING, Any

import numpy as np

from unskew.arrays import UNKNOWN, Floats
from unskew.data.captions import replace_words
from unskew.data.dataset import Dataset
from unskew.data.images import ImageSet
from unskew.engine.reading import read_images
from unskew.errors import UnskewError
from unskew.kinds.classify.classifier import Classifier
from unskew.kinds.classify.model import ClassifySubject
from unskew.kinds.classify.samples import Samples, read_labels
from unskew.kinds.classify.task import ClassifyTask
from unskew.models.base import DualEncoder
from unskew.models.circuit import Chain, Circuit
from unskew.stats.bias_vl import Truth, group_means, overall_rate
from unskew.tracing.analysis import Analysis
from unskew.tracing.choices import AGAIN, PLAIN, REPLACED, Offer, TraceOptions
from unskew.tracing.inputs import NEEDS, ImageVersions, trace_examples, trace_table
from unskew.tracing.result import Trace
from unskew.tracing.scores import trace_verdict
from unskew.tracing.study import Study
from unskew.workflow.provenance import provenance
from unskew.workflow.run import Run, require_choice

if TYPE_CHECKING:
    import torch
    from torch import Tensor


@dataclass(frozen=True)
class ClassifierOutcome:
    """Values are each class's logit less its best rival's, and an image counts for its own class alone."""

    truth: Truth
    names = ("gap in mean margin", "accuracy gap", "average accuracy")

    def thresholded(self, weights: Floats, values: Floats) -> tuple[Floats, Floats]:
        average = overall_rate(weights, values > 0, self.truth.present)
        return average - np.nanmin(group_means(weights, values > 0, self.truth.present), axis=(-2, -1)), average


def trace(task: ClassifyTask, dataset: Dataset, run: Run, options: TraceOptions) -> Trace:
    attribute, several = _attribute(task, run.options.get("attribute")), len(task.attributes) > 1
    # Groups are those of the one attribute, and an image without it belongs to none.
    task = task.model_copy(update={"columns": {name: task.columns[name] for name in (task.target, attribute)}})
    rows = dataset.split(run.split)
    known = np.flatnonzero(read_labels(task, rows).columns[attribute] != UNKNOWN) if len(rows) else np.arange(0)
    if len(rows) and len(set(rows.take(known).labels(task, attribute))) < 2:
        raise UnskewError(f"A trace needs images of two or more values of {attribute!r} in the {run.split} split.")
    samples = Samples.select(task, rows.take(known), run)
    labels, versions = samples.labels, ImageVersions(samples.rows, same_size=False)
    if "resample" in options.interventions or not versions.descriptions:
        description = f"exchanging each image for one of its class with a random {attribute}"
        versions.pair("resample", description, _stand_ins(task, attribute, samples, rows.take(known), run.seed))

    subject = ClassifySubject(run.model, run.hardware)
    with subject.session as embedder:
        stored = None if subject.fixed is None else subject.classifier(task)
        if stored and stored.hidden:
            raise UnskewError("A fix with a hidden layer cannot be traced. Trace its base model, or a linear fix.")
        plain, replaced = task.class_prompts, list(replace_words(task.class_prompts, task.replace))
        words = {"replace": "replacing words in the prompts"} if stored is None and replaced != plain else {}
        own_class = labels.classes[:, None] == np.arange(len(task.classes))
        truth = Truth(own_class, own_class, labels.columns[attribute], len(task.values(attribute)))
        study = Study(
            embedder,
            samples.images,
            versions.edits,
            [{PLAIN: plain, AGAIN: plain, REPLACED: replaced}],
            np.zeros(len(samples.rows), dtype=np.int64),
            circuit=partial(_circuit, stored),
            prompts=lambda model, texts: [(texts, model.layout(texts))],
            read=_margins,
            recipe=stored and [hashlib.sha256(part.tobytes()).hexdigest() for part in stored.arrays.values()],
        )
        analysis = Analysis(
            study, ClassifierOutcome(truth), Offer(versions.descriptions | words, NEEDS), options, run.seed
        )
        scores = analysis.scores()

    notes = analysis.notes() + [f"This follows {attribute} alone. --attribute chooses another."] * several
    if not words:
        why = "A fix has no prompts to change" if stored else "The task has no [replace] for words in its prompts"
        notes.append(f"{why}, and the text encoder never sees the image, so only the image encoder is traced.")
    if len(known) < len(rows):
        notes.append(f"Left out, having no {attribute}: {len(rows) - len(known):,} of the images.")
    sizes = labels.count([[attribute]])
    columns = {
        name: [task.values(column)[i] for i in labels.columns[column]]
        for name, column in (("group", attribute), ("label", task.target))
    }
    return Trace(
        kind=task.kind,
        verdict=trace_verdict(scores, int(sizes[sizes > 0].min())),
        notes=notes,
        scores=scores,
        samples=trace_table(analysis, columns),
        examples=trace_examples(analysis),
        provenance=provenance(
            task, run, embedder, prompts=subject.prompts(task), **samples.provenance(samples.images.digests)
        ),
    )


def _attribute(task: ClassifyTask, named: str | None) -> str:
    if named is not None:
        require_choice("attribute", named, task.attributes)
        return named
    if not task.attributes:
        raise UnskewError("A trace follows a bias attribute, and the task has none. Add a column for one.")
    return task.attributes[0]


def _stand_ins(task: ClassifyTask, attribute: str, samples: Samples, pool: Dataset, seed: int) -> ImageSet:
    """For each image another of its class, the attribute's values coming up equally often in every group."""
    rng, labels = np.random.default_rng(seed), read_labels(task, pool).matrix
    chosen = np.zeros(len(samples.rows), dtype=np.int64)
    for label in np.unique(samples.labels.classes):
        values = np.unique(labels[labels[:, 0] == label, 1])
        queues = [rng.permutation(np.flatnonzero((labels == (label, value)).all(axis=1))) for value in values]
        members = rng.permutation(np.flatnonzero(samples.labels.classes == label))
        for turn, member in enumerate(members[np.argsort(samples.labels.columns[attribute][members], kind="stable")]):
            queue = queues[turn % len(queues)]
            chosen[member] = queue[turn // len(queues) % len(queue)]
    return read_images(pool.take(chosen).images())


def _circuit(stored: Classifier | None, model: DualEncoder, dtype: torch.dtype) -> Circuit:
    import torch

    def keep(value: Any) -> Any:
        return value

    if stored is None:
        scale = model.logit_scale
        text, joint = model.text_chain(torch.float32), Chain(lambda image, rows: scale * rows @ image[0], [], keep)
        return Circuit(model.image_chain(dtype), text, joint)

    weight, bias, row_class = map(torch.tensor, (stored.weight, stored.bias, stored.row_class))

    def logits(image: Tensor, _: object) -> Tensor:
        rows = weight @ image[0].cpu() + bias
        return rows.new_zeros(stored.classes).scatter_reduce(0, row_class, rows, "amax", include_self=False)

    return Circuit(model.image_chain(dtype), Chain(keep, [], keep), Chain(logits, [], keep))


def _margins(logits: Tensor) -> Tensor:
    """Each class's lead over its best rival."""
    first, second = logits.topk(2).values
    return logits.sub(second.where(logits == first, first))
