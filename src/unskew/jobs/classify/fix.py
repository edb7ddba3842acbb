"""Fixing a classifier, and scoring the fix on images that it did not see."""

from collections.abc import Sequence
from functools import cached_property
from typing import Any

import numpy as np

from unskew.data.dataset import Dataset
from unskew.engine.decisions import Answers, decide
from unskew.jobs.classify.attention import attention_maps
from unskew.jobs.classify.evidence import Embedded
from unskew.jobs.classify.model import Subject, signature
from unskew.jobs.classify.samples import Samples, read_labels, score_columns
from unskew.jobs.fixes import describe_base, seen_by_fit
from unskew.jobs.provenance import provenance
from unskew.jobs.run import FixOptions, Run, require_choice
from unskew.measure.groups import ClassifyChange, ClassifyScores, compare, score
from unskew.methods.classify import CLASSIFY_METHODS, DEFAULT_CLASSIFY_METHOD
from unskew.methods.classify.base import Fit, Method
from unskew.models.classifier import Classifier
from unskew.results.base import Provenance
from unskew.results.classify import ClassifyFix
from unskew.results.fixed import Base
from unskew.tasks.classify import ClassifyTask
from unskew.workflow.decision import Price, Tradeoff
from unskew.workflow.holdout import Evidence, Holdout, Part
from unskew.workflow.trial import Fold, Kept, Outcome, Trial

# Average accuracy may fall by this much, or by this share of the worst group's gain if that is more: a model that
# leans on a shortcut is right more often where the shortcut holds.
_AVERAGE_ALLOWANCE, _AVERAGE_PER_GAIN = 0.02, 0.2


class ClassifyTrial(Trial[Fit]):
    kind, methods = "classify", CLASSIFY_METHODS

    def __init__(self, task: ClassifyTask, dataset: Dataset | None, run: Run) -> None:
        self.task, self.run = task, run
        self.holdout = Holdout(dataset, lambda rows: read_labels(task, rows).matrix, run.limit, run.seed)
        self.samples = Samples.select(task, dataset, run) if dataset and self.holdout.can_test else None
        if self.samples is not None:
            self.holdout.test_on(Part(self.samples.rows, self.samples.labels.matrix, self.samples.images))
        self.subject = Subject.open(run)
        self.embedder, self.live_base = self.subject.embedder, self.subject.live_base
        self._methods: dict[str, Method] = {}

    @cached_property
    def baseline(self) -> Classifier:
        return self.subject.classifier(self.task)

    def fit(self, method: str, evidence: Evidence) -> Fit:
        if method not in self._methods:
            self._methods[method] = CLASSIFY_METHODS[method](self.task, self.embedder, self.run.seed)
        return self._methods[method].fit(Embedded(self.task, self.embedder, evidence))

    def answers(self, folds: Sequence[Fold[Fit]]) -> tuple[Answers, Answers, int]:
        """Before and after for each tested image, and how many were decided in float32."""
        assert self.samples is not None
        decided = decide(self.embedder, self.samples.images, [self.baseline, *(fold.fit.classifier for fold in folds)])
        before, after, *others = decided.answers
        for fold, answers in zip(folds[1:], others, strict=True):
            after.adopt(answers, np.isin(np.arange(len(after.classes)), fold.positions))
        return before, after, decided.in_float32

    def test(self, method: str, saved: Fit, folds: Sequence[Fold[Fit]]) -> Outcome:
        samples, (before, after, in_float32) = self.samples, self.answers(folds)
        assert samples is not None
        old, new, digests = before.classes, after.classes, samples.images.digests
        was, now = score(samples.labels, old, samples.train), score(samples.labels, new, samples.train)
        change = compare(samples.labels, old, new, samples.train)
        notes = samples.notes(now, digests)
        if flattered := seen_by_fit(self.subject.fixed, digests):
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
            "attention": attention_maps(self.embedder, samples, worst, self.baseline, saved),
        }
        return Outcome(tradeoff(was, now, change), notes, fields, {"images_in_float32": in_float32})

    def keep(self, method: str, fit: Fit) -> Kept:
        arrays = fit.classifier.arrays() | {"signature": signature(self.embedder)}
        return Kept(arrays, fit.report, self.task.classes, fit.prompts)

    def base(self) -> Base:
        return describe_base(self.embedder.source)

    def provenance(self, **fields: Any) -> Provenance:
        about_data = self.samples.provenance(self.samples.images.digests) if self.samples else {}
        return provenance(self.task, self.run, self.embedder, **fields, **about_data)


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


def fix(task: ClassifyTask, dataset: Dataset | None, run: Run, options: FixOptions) -> ClassifyFix:
    require_choice("method", method := options.method or DEFAULT_CLASSIFY_METHOD, CLASSIFY_METHODS)
    trial = ClassifyTrial(task, dataset, run)
    with trial.embedder:
        return ClassifyFix(**trial.fix(method, options.uses))
