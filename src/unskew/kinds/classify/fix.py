"""Fixing a classifier, and scoring the fix on images that it did not see."""

from collections.abc import Sequence
from functools import cached_property
from typing import Any

import numpy as np

from unskew.arrays import Floats, Ints
from unskew.data.dataset import Dataset
from unskew.data.images import ImageSet
from unskew.errors import UnskewError
from unskew.kinds.classify.attention import attention_maps
from unskew.kinds.classify.classifier import Classifier
from unskew.kinds.classify.close_calls import Answers, decide
from unskew.kinds.classify.measures import ClassifyChange, ClassifyScores, Labels, compare, score
from unskew.kinds.classify.model import ClassifySubject
from unskew.kinds.classify.samples import Samples, read_labels, score_columns
from unskew.kinds.classify.task import ClassifyTask
from unskew.workflow.decision import Price, Tradeoff
from unskew.workflow.holdout import Part
from unskew.workflow.run import Run
from unskew.workflow.trial import Fitted, Outcome, Trial

# Average accuracy may fall by this much, or by this share of the worst group's gain if that is more: a model that
# leans on a shortcut is right more often where the shortcut holds.
_AVERAGE_ALLOWANCE, _AVERAGE_PER_GAIN = 0.02, 0.2


class ClassifyTrial(Trial[Floats, Labels, Classifier]):
    subject: ClassifySubject

    def __init__(self, task: ClassifyTask, dataset: Dataset | None, run: Run) -> None:
        self.task = task
        super().__init__(task, dataset, run)
        self.samples = Samples.select(task, dataset, run) if dataset and self.holdout.can_test else None
        if self.samples is not None:
            self.holdout.test_on(Part(self.samples.rows, self.samples.labels.matrix, self.samples.images))
        self.subject = ClassifySubject(run.model, run.hardware)

    @cached_property
    def baseline(self) -> Classifier:
        return self.subject.classifier(self.task)

    def read_labels(self, rows: Dataset) -> Ints:
        return read_labels(self.task, rows).matrix

    def features(self, images: ImageSet, labels: Ints | None) -> Floats:
        return self.subject.session.images(images, label="Encoding images to fit on")

    def labels(self, parts: Sequence[Part]) -> Labels:
        names = {column: self.task.values(column) for column in (self.task.target, *self.task.attributes)}
        return Labels(self.task.target, names, dict(zip(names, Part.joined(parts)[1].T, strict=True)))

    def answers(self, fitted: Fitted[Classifier]) -> tuple[Answers, Answers, int]:
        """Before and after for each tested image, and how many were decided in float32."""
        assert self.samples is not None
        classifiers, numbers = [self.baseline, *(fold.fixed for fold in fitted.folds)], fitted.fold_numbers
        if any(each.classes != len(self.task.classes) for each in classifiers):
            raise UnskewError(f"The method {fitted.method} must make a classifier with a row for each class.")
        decided = decide(self.subject.session, self.samples.images, classifiers)
        before, after, *others = decided.answers
        for number, answers in enumerate(others, start=1):
            after.adopt(answers, numbers == number)
        return before, after, decided.in_float32

    def test(self, fitted: Fitted[Classifier]) -> Outcome:
        samples, (before, after, in_float32) = self.samples, self.answers(fitted)
        assert samples is not None
        old, new, digests = before.classes, after.classes, samples.images.digests
        was, now = score(samples.labels, old, samples.train), score(samples.labels, new, samples.train)
        change = compare(samples.labels, old, new, samples.train)
        notes = samples.notes(now, digests)
        if flattered := self.subject.seen_sentence(digests):
            notes.append(f"About the figures before the fix:{flattered}")
        classes, worst = np.array(self.task.classes, dtype=object), np.flatnonzero(samples.labels.members(was.worst))
        fields = {
            "scores": now,
            "baseline": was,
            "change": change,
            "samples": samples.table(new, **score_columns(self.task.classes, after), baseline_prediction=classes[old]),
            "examples": {
                f"{was.worst.name}, before the fix": samples.errors(was.worst, old, before.confidence),
                f"{now.worst.name}, after the fix": samples.errors(now.worst, new, after.confidence),
            },
            "attention": attention_maps(self.subject.session, samples, worst, self.baseline, fitted.fit),
        }
        return Outcome(tradeoff(was, now, change), notes, fields, {"images_in_float32": in_float32})

    def manifest(self, fitted: Fitted[Classifier]) -> dict[str, Any]:
        return super().manifest(fitted) | {"classes": self.task.classes}

    def about_data(self) -> dict[str, Any]:
        return self.samples.provenance(self.samples.images.digests) if self.samples else {}


def tradeoff(before: ClassifyScores, after: ClassifyScores, change: ClassifyChange) -> Tradeoff:
    allowance = max(_AVERAGE_ALLOWANCE, _AVERAGE_PER_GAIN * change.worst_group.value)
    return Tradeoff(
        figure="the worst group's accuracy",
        before=before.worst_group,
        change=change.worst_group,
        higher_is_better=True,
        spell="{:.0%}".format,
        prices=[Price("average accuracy", change.average, allowance)],
        smallest_group=min(before.worst.images, after.worst.images),
    )
