"""Fixing a classifier, and scoring the fix on images that it did not see."""

from typing import Any

import numpy as np

from unskew.data.dataset import Dataset
from unskew.data.sampling import assign_folds
from unskew.engine.decisions import Answers, decide
from unskew.errors import UnskewError
from unskew.jobs.classify.attention import attention_maps
from unskew.jobs.classify.evidence import FitImages, choose_level
from unskew.jobs.classify.model import Subject, signature
from unskew.jobs.classify.samples import Samples, score_columns
from unskew.jobs.fixes import describe_base, seen_by_fit
from unskew.jobs.provenance import provenance
from unskew.jobs.run import FOLDS, LEVELS, FixOptions, Run, require_choice
from unskew.measure.groups import compare, score
from unskew.methods.classify import CLASSIFY_METHODS, DEFAULT_CLASSIFY_METHOD
from unskew.methods.classify.base import Fit, Method
from unskew.models.classifier import Classifier
from unskew.options import Level
from unskew.results.classify import UNTESTED, ClassifyFix, fix_verdict
from unskew.results.fixed import FixedModel, Manifest, short_digests
from unskew.tasks.classify import ClassifyTask
from unskew.text import counted


class Trial:
    """A task, its data and a model, ready for any method to be fitted and scored."""

    def __init__(self, task: ClassifyTask, dataset: Dataset | None, run: Run) -> None:
        self.task, self.dataset, self.run = task, dataset, run
        tested = dataset is not None and len(dataset.split("test")) > 0
        self.samples = Samples.select(task, dataset, run) if dataset is not None and tested else None
        self.digests = self.samples.images.digests if self.samples else []
        self.subject = Subject.open(run)
        self.embedder = self.subject.embedder

    def cross_fits(self, level: Level) -> bool:
        return self.dataset is not None and self.dataset.splits is None and level != "text"

    def evidence(self, level: Level) -> FitImages:
        """For the fit that is saved. Data without splits is all given to it, and scored by other fits."""
        splits, held_out = {}, frozenset(self.digests)
        if self.samples is not None and self.cross_fits(level):
            splits, held_out = {"validation": self.samples.rows}, frozenset()
        elif self.dataset is not None and level != "text":
            splits = {name: self.dataset.split(name) for name in ("train", "validation")}
        return FitImages(self.task, self.embedder, self.run, level, splits, held_out)

    def answers(self, method: Method, fit: Fit, level: Level, baseline: Classifier) -> tuple[Answers, Answers, int]:
        """Before and after for each scored image, and how many were decided in float32."""
        assert self.samples is not None
        images = self.samples.images
        if not self.cross_fits(level):
            decided = decide(self.embedder, images, [baseline, fit.classifier])
            return decided.answers[0], decided.answers[1], decided.in_float32
        folds = assign_folds(self.samples.labels.matrix, self.digests, FOLDS, self.run.seed)
        if not folds.any():
            raise UnskewError("One image cannot be both fitted on and scored. Add images, or pass --uses text.")
        classifiers = []
        for fold in range(folds.max() + 1):
            others = {"validation": self.samples.rows.take(np.flatnonzero(folds != fold))}
            evidence = FitImages(self.task, self.embedder, self.run, level, others, frozenset())
            classifiers.append(method.fit(evidence).classifier)
        decided = decide(self.embedder, images, [baseline, *classifiers])
        before, after, *rest = decided.answers
        for fold, answers in enumerate(rest, start=1):
            after.adopt(answers, folds == fold)
        return before, after, decided.in_float32


def fix(task: ClassifyTask, dataset: Dataset | None, run: Run, options: FixOptions) -> ClassifyFix:
    name = options.method or DEFAULT_CLASSIFY_METHOD
    require_choice("method", name, CLASSIFY_METHODS)
    level = choose_level(task, dataset, options.uses)
    if LEVELS.index(needs := CLASSIFY_METHODS[name].needs) > LEVELS.index(level):
        raise UnskewError(f"The method {name} needs --uses {needs}, and images for it in --data.")
    trial = Trial(task, dataset, run)
    with trial.embedder as embedder:
        baseline = trial.subject.classifier(task)
        method, evidence = CLASSIFY_METHODS[name](task, embedder, run.seed), trial.evidence(level)
        fit = method.fit(evidence)
        outcome, scored = _outcome(trial, method, fit, level, baseline)
        fitted_on = short_digests(sorted({digest for digests in evidence.seen.values() for digest in digests}))
        arrays = fit.classifier.arrays() | {"signature": signature(embedder), "fitted_on": fitted_on}

    outcome["notes"] += fit.report.findings
    if withheld := sum(evidence.withheld.values()):
        outcome["notes"].append(f"Kept from the fit, as copies of test images: {counted(withheld, 'image')}.")
    manifest = Manifest(
        kind=task.kind,
        method=name,
        level=level,
        base=describe_base(embedder.source),
        classes=task.classes,
        prompts=fit.prompts,
    )
    seen = {split: len(digests) for split, digests in evidence.seen.items()}
    return ClassifyFix(
        model=FixedModel(manifest, arrays, trial.subject.live_base),
        fit=fit.report.model_copy(update={"images_seen": seen, "folds": FOLDS if trial.cross_fits(level) else None}),
        provenance=provenance(task, run, embedder, prompts=fit.prompts, method=name, level=level, **scored),
        **outcome,
    )


def _outcome(
    trial: Trial, method: Method, fit: Fit, level: Level, baseline: Classifier
) -> tuple[dict[str, Any], dict[str, Any]]:
    """The result's fields that come from scoring, and the provenance's."""
    samples = trial.samples
    if samples is None:
        advice = "To test it, run `unskew audit` with this folder as --model and labelled test images as --data."
        return {"verdict": UNTESTED, "notes": [advice], "samples": Samples.no_table()}, {}
    before, after, in_float32 = trial.answers(method, fit, level, baseline)
    old, new = before.classes, after.classes
    was, now = score(samples.labels, old, samples.train), score(samples.labels, new, samples.train)
    change = compare(samples.labels, old, new, samples.train)
    notes = samples.notes(now, trial.digests)
    if flattered := seen_by_fit(trial.subject.fixed, trial.digests):
        notes.append(f"About the figures before the fix:{flattered}")
    classes = np.array(trial.task.classes, dtype=object)
    return {
        "attention": attention_maps(
            trial.embedder, samples, np.flatnonzero(samples.labels.members(was.worst)), baseline, fit
        ),
        "verdict": fix_verdict(was, now, change),
        "notes": notes,
        "scores": now,
        "baseline": was,
        "change": change,
        "samples": samples.table(new, **score_columns(trial.task.classes, after), baseline_prediction=classes[old]),
        "examples": {
            f"{was.worst.name}, before the fix": samples.errors(was.worst, old, before.confidence),
            f"{now.worst.name}, after the fix": samples.errors(now.worst, new, after.confidence),
        },
    }, {"images_in_float32": in_float32, **samples.provenance(trial.digests)}
