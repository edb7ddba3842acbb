"""Fixing a classifier, and scoring the fix on images that it did not see."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd

from unskew.arrays import UNKNOWN, Floats, Ints
from unskew.data.dataset import Dataset
from unskew.data.images import ImageSet
from unskew.data.picked import picked_rows
from unskew.errors import UnskewError
from unskew.kinds.classify.attention import across_groups, attention_maps
from unskew.kinds.classify.calibrating import calibrated
from unskew.kinds.classify.calibration import CALIBRATION, Calibration
from unskew.kinds.classify.classifier import Classifier
from unskew.kinds.classify.close_calls import Answers, decide
from unskew.kinds.classify.measures import ClassifyChange, ClassifyScores, Labels, compare, score
from unskew.kinds.classify.methods import METHODS
from unskew.kinds.classify.mistakes import mistakes
from unskew.kinds.classify.model import ClassifySubject
from unskew.kinds.classify.samples import Samples, read_labels, score_columns
from unskew.kinds.classify.task import ClassifyTask
from unskew.kinds.classify.teacher import opened_teacher
from unskew.options import Level
from unskew.text import counted
from unskew.workflow.decision import Price, Tradeoff
from unskew.workflow.holdout import Guard, Part
from unskew.workflow.measuring import measure_change
from unskew.workflow.method import Fit, Methods
from unskew.workflow.run import Run
from unskew.workflow.subject import signature_image
from unskew.workflow.trial import Fitted, Outcome, Trial
from unskew.workflow.vetting import shape_fault

# Average accuracy may fall by this much, or by this share of the worst group's gain if that is more: a model that
# leans on a shortcut is right more often where the shortcut holds.
_AVERAGE_ALLOWANCE, _AVERAGE_PER_GAIN = 0.02, 0.2
# The verdict spells this number out.
_WORTH_PICKING = 40
# In a fit's details: whether images shaped its decisions, and not only its confidence.
_FROM_IMAGES = "from_images"


class ClassifyTrial(Trial[Floats, Labels, Classifier]):
    subject: ClassifySubject

    def __init__(self, task: ClassifyTask, dataset: Dataset | None, run: Run) -> None:
        self.task = task
        super().__init__(task, dataset, run)
        self.samples = self._select_tested(dataset) if dataset and self.holdout.can_test else None
        self.subject = ClassifySubject(run.model, run.hardware)

    def _select_tested(self, dataset: Dataset) -> Samples:
        spare = None
        if dataset.splits is None and self.run.methods:
            testing = (read_labels(self.task, dataset).classes != UNKNOWN) & ~picked_rows(dataset)
            dataset, spare = dataset.take(np.flatnonzero(testing)), dataset.take(np.flatnonzero(~testing))
            if len(spare):
                dataset.account.remark(
                    f"Not scored, as they have no {self.task.target} or were picked: {counted(len(spare), 'image')}."
                )
        samples = Samples.select(self.task, dataset, self.run)
        self.holdout.test_on(Part(samples.rows, samples.labels.matrix, samples.images), spare)
        return samples

    @contextmanager
    def with_teacher(self, level: Level) -> Iterator[None]:
        """Hand any teacher to the methods. `level` is the one at which it must find unlabelled images."""
        if "teacher" in self.run.options and self.subject.session.head:
            raise UnskewError("A teacher cannot help a model that has a fixed list of labels. Leave out --teacher.")
        if "teacher" in self.run.options and not self.holdout.guard(level).offers_unlabelled:
            problem, remedy = (
                ("every image that the fit may see has a label", "Add rows with a blank label, pass --uses unlabelled,")
                if level == "labels"
                else ("the fit sees no image", "Give images outside the test split as --data, with --uses unlabelled,")
            )
            raise UnskewError(f"The teacher has no image to label, since {problem}. {remedy} or leave out --teacher.")
        with opened_teacher(self.run) as teacher:
            self.method_options = {**self.run.options, **({"teacher": teacher} if teacher else {})}
            yield

    def fix(self, methods: Methods) -> dict[str, Any]:
        with self.with_teacher(self.holdout.level(self.run.uses)):
            fields = super().fix(methods)
        return fields | {"calibration": Calibration.of(fields["model"])}

    def fit_once(self, name: str, guard: Guard) -> Fit[Classifier]:
        """Every fit calibrates itself on what it may see, so a fold's confidence owes nothing to its tested images."""
        uncalibrated = super().fit_once
        fit = uncalibrated(name, guard)
        return calibrated(
            replace(fit, details={**fit.details, _FROM_IMAGES: bool(guard.seen)}),
            guard,
            refit=lambda fewer: uncalibrated(name, fewer).fixed,
            embed=lambda images: self.features(images, None),
            has_picked=self.holdout.has_picked,
        )

    def next_step(self, fitted: Fitted[Classifier]) -> str:
        level = fitted.guard.level
        if fitted.method != METHODS.default:
            step = "try the default method"
        elif level == "text":
            step = "add images, which need no labels, with --uses unlabelled"
        elif self.subject.session.head or not fitted.guard.offers_unlabelled:
            step = "add images of the smallest groups, with their labels"
        elif "teacher" not in self.run.options:
            step = "add a teacher: a stronger model, as --teacher"
        elif level != "labels" or self.holdout.label_count < _WORTH_PICKING:
            step = "label forty images with `unskew pick`"
        else:
            step = "label forty more images with `unskew pick`"
        only_picked = not fitted.folds and level == "labels" and self.holdout.has_picked
        untested = "Picked images are hard ones and cannot test it, and nothing else has. " * only_picked
        return f"{untested}The cheapest next step is to {step}."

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

    def fault(self, fixed: Classifier) -> str:
        classes, rows = len(self.task.classes), fixed.row_class
        if rows.ndim != 1 or rows.dtype.kind != "i" or {*rows} != {*range(classes)} or (np.diff(rows) < 0).any():
            return f"must make a Classifier with a row for each of the {classes} classes, in their order"
        width = self.subject.session.images(signature_image(), exact=True).shape[1]
        shapes: dict[str, tuple[int, ...]] = {}
        if hidden := fixed.hidden:
            shapes = {f"{hidden.activation}_weight": (hidden.bias.size, width)}
            width = hidden.bias.size
        return shape_fault(fixed.arrays, shapes | {"weight": (len(rows), width), "bias": (len(rows),)})

    def table(self, answers: Answers) -> pd.DataFrame:
        assert self.samples is not None
        return self.samples.table(answers.classes, **score_columns(self.task.classes, answers))

    def score(self, answers: Answers, *, cross_fitted: bool = False) -> ClassifyScores:
        assert self.samples is not None
        return score(
            self.samples.labels,
            answers.classes,
            self.samples.train,
            confidence=answers.confidence,
            scores=answers.scores,
            cross_fitted=cross_fitted,
        )

    def answers(self, fitted: Fitted[Classifier]) -> tuple[Answers, Answers, int]:
        """Before and after for each tested image, and how many were decided in float32."""
        assert self.samples is not None
        classifiers, numbers = [self.baseline, *(fold.fixed for fold in fitted.folds)], fitted.fold_numbers
        decided = decide(self.subject.session, self.samples.images, classifiers)
        before, after, *others = decided.answers
        for number, answers in enumerate(others, start=1):
            after.adopt(answers, numbers == number)
        return before, after, decided.in_float32

    def test(self, fitted: Fitted[Classifier]) -> Outcome:
        samples, (before, after, in_float32) = self.samples, self.answers(fitted)
        assert samples is not None
        old, new, digests = before.classes, after.classes, samples.images.digests
        cross_fitted = len(fitted.folds) > 1 and fitted.fit.details[_FROM_IMAGES]
        was, now = self.score(before), self.score(after, cross_fitted=cross_fitted)
        change = compare(samples.labels, old, new, samples.train).with_fairness(was, now)
        notes = samples.notes(now, digests)
        if flattered := self.subject.seen_sentence(digests):
            notes.append(f"About the figures before the fix:{flattered}")
        classes, worst = np.array(self.task.classes, dtype=object), across_groups(samples, was)
        table = samples.table(new, **score_columns(self.task.classes, after), baseline_prediction=classes[old])
        fields = {
            "scores": now,
            "baseline": was,
            "change": change,
            "samples": table,
            "measures": measure_change(
                self.task, self.run, lambda: (self.table(before), self.table(after)), fitted.fold_numbers
            ),
            "examples": mistakes(table, now, samples.rows),
            "attention": attention_maps(self.subject.session, samples, worst, self.baseline, fitted.fit),
        }
        return Outcome(tradeoff(was, now, change), notes, fields, {"images_in_float32": in_float32})

    def manifest(self, fitted: Fitted[Classifier]) -> dict[str, Any]:
        stored = super().manifest(fitted)
        if calibration := fitted.fit.details.get(CALIBRATION):
            stored["settings"][CALIBRATION] = calibration.model_dump()
        return stored | {"classes": self.task.classes}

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
        judged_together=after.judged_together,
    )
