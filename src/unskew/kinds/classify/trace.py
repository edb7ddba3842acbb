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
from unskew.tracing.finishing import finish
from unskew.tracing.inputs import NEEDS, ImageVersions, stand_ins, traced_attribute
from unskew.tracing.result import Trace
from unskew.tracing.study import Study
from unskew.workflow.provenance import provenance
from unskew.workflow.run import Run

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
    attribute, notes = traced_attribute(task, run.options.get("attribute"))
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
        pool = rows.take(known)
        chosen = stand_ins(labels.matrix, read_labels(task, pool).matrix, run.seed)
        versions.pair("resample", description, read_images(pool.take(chosen).images()))

    subject = ClassifySubject(run.model, run.hardware)
    with subject.session as embedder:
        stored = None if subject.fixed is None else subject.classifier(task)
        if stored and stored.hidden:
            raise UnskewError("A fix with a hidden layer cannot be traced. Trace its base model, or a linear fix.")
        plain, replaced = task.all_class_prompts, list(replace_words(task.all_class_prompts, task.replace))
        words = {"replace": "replacing words in the prompts"} if stored is None and replaced != plain else {}
        own_class = labels.classes[:, None] == np.arange(len(task.classes))
        truth = Truth(own_class, own_class, labels.columns[attribute], len(task.values(attribute)))
        # The same texts give other scores where they are averaged in other runs of templates.
        recipe: object = len(task.templates) if len(task.templates) > 1 else None
        if stored:
            recipe = [hashlib.sha256(part.tobytes()).hexdigest() for part in stored.arrays.values()]
        study = Study(
            embedder,
            samples.images,
            versions.edits,
            [{PLAIN: plain, AGAIN: plain, REPLACED: replaced}],
            np.zeros(len(samples.rows), dtype=np.int64),
            circuit=partial(_circuit, stored, len(task.templates)),
            prompts=lambda model, texts: [(texts, model.layout(texts))],
            read=_margins,
            recipe=recipe,
        )
        analysis = Analysis(
            study, ClassifierOutcome(truth), Offer(versions.descriptions | words, NEEDS), options, run.seed
        )
        scores = analysis.scores()

    if not words:
        why = "A fix has no prompts to change" if stored else "The task has no [replace] for words in its prompts"
        notes.append(f"{why}, and the text encoder never sees the image, so only the image encoder is traced.")
    if len(known) < len(rows):
        notes.append(f"Left out, having no {attribute}: {len(rows) - len(known):,} of the images.")
    columns = {
        name: [task.values(column)[i] for i in labels.columns[column]]
        for name, column in (("group", attribute), ("label", task.target))
    }
    return finish(
        analysis,
        scores,
        kind=task.kind,
        notes=notes,
        columns=columns,
        provenance=provenance(
            task, run, embedder, prompts=subject.prompts(task), **samples.provenance(samples.images.digests)
        ),
    )


def _circuit(stored: Classifier | None, templates: int, model: DualEncoder, dtype: torch.dtype) -> Circuit:
    import torch

    def keep(value: Any) -> Any:
        return value

    if stored is None:

        def zero_shot(image: Tensor, rows: Tensor) -> Tensor:
            if templates > 1:
                rows = torch.nn.functional.normalize(torch.unflatten(rows, 0, (-1, templates)).mean(dim=1), dim=-1)
            return model.logit_scale * rows @ image[0]

        return Circuit(model.image_chain(dtype), model.text_chain(torch.float32), Chain(zero_shot, [], keep))

    weight, bias, row_class = map(torch.tensor, (stored.weight, stored.bias, stored.row_class))

    def logits(image: Tensor, _: object) -> Tensor:
        rows = weight @ image[0].cpu() + bias
        return rows.new_zeros(stored.classes).scatter_reduce(0, row_class, rows, "amax", include_self=False)

    return Circuit(model.image_chain(dtype), Chain(keep, [], keep), Chain(logits, [], keep))


def _margins(logits: Tensor) -> Tensor:
    """Each class's lead over its best rival."""
    first, second = logits.topk(2).values
    return logits.sub(second.where(logits == first, first))
