"""Fixing a detector, and scoring the fix on images that it did not see."""

from collections.abc import Sequence
from dataclasses import asdict, replace
from functools import cached_property
from typing import Any

import numpy as np

from unskew.arrays import Arrays, Ints
from unskew.data.dataset import Dataset
from unskew.data.sampling import assign_folds
from unskew.engine.remedy import NO_REMEDY, Remedy
from unskew.errors import UnskewError, listing
from unskew.jobs.detect.audit import prompt_notes
from unskew.jobs.detect.model import Subject, signature
from unskew.jobs.detect.samples import Objects, Scenes, read_groups
from unskew.jobs.detect.scoring import Scored
from unskew.jobs.fixes import as_fixed, describe_base
from unskew.jobs.provenance import provenance
from unskew.jobs.run import FOLDS, LEVELS, FixOptions, Run, require_choice, require_level
from unskew.measure.bias_vl import Truth
from unskew.measure.detection_change import compare_detectors
from unskew.methods.detect import DEFAULT_DETECT_METHOD, DETECT_METHODS
from unskew.methods.detect.base import FaceOptions, Fit, Method, Setup
from unskew.options import Level
from unskew.results.detect import UNTESTED, DetectFix, fix_verdict, pooling_note
from unskew.results.fixed import FixedModel, Manifest, short_digests
from unskew.tasks.detect import DetectTask
from unskew.text import counted


def offered_level(task: DetectTask, dataset: Dataset | None) -> Level:
    if dataset is None or not len(rows := dataset.for_fitting()):
        return "text"
    return "labels" if len(set(read_groups(task, rows).tolist()) & set(range(len(task.groups)))) > 1 else "unlabelled"


class Trial:
    """A task, its data and a detector, ready for any method to be fitted and scored."""

    def __init__(self, task: DetectTask, dataset: Dataset | None, run: Run, options: FixOptions) -> None:
        if as_fixed(run.model) is not None:
            raise UnskewError("This detector is already fixed. Fix its base model instead.")
        self.task, self.dataset, self.run = task, dataset, run
        self.level = require_level(options.uses, offered_level(task, dataset))
        self.objects = Objects.listed(task) if dataset is None else Objects.choose(task, dataset)
        tested = dataset is not None and len(dataset.split("test")) > 0
        self.scenes = Scenes.select(task, dataset, run, self.objects) if dataset is not None and tested else None
        self.true_boxes = self.scenes.true_boxes(self.scenes.upright) if self.scenes else []
        self.subject = Subject.open(run)
        faces = FaceOptions(options.faces, options.references)
        self.setup = Setup(
            task, self.subject.finder, self.subject.threshold(task), self.objects.scored, faces, run.seed
        )
        self._baselines: dict[str, Scored] = {}

    @cached_property
    def fit_scenes(self) -> Scenes:
        """Data without splits is all given to the fit that is saved, and scored by other fits."""
        assert self.dataset is not None
        if self.scenes is not None and self.dataset.splits is None:
            return self.scenes
        scenes = Scenes.select(self.task, self.dataset.for_fitting(), replace(self.run, split="all"), self.objects)
        held_out = set(self.scenes.images.digests if self.scenes else ())
        fresh = np.flatnonzero([digest not in held_out for digest in scenes.images.digests])
        return replace(scenes, withheld=len(scenes.rows) - len(fresh)).take(fresh)

    def fix(self, name: str) -> DetectFix:
        method = DETECT_METHODS[name]
        if LEVELS.index(method.needs) > LEVELS.index(self.level):
            others = listing(other for other, each in DETECT_METHODS.items() if each.needs == "text")
            raise UnskewError(
                f"The method {name} needs annotated images of two or more groups and --uses labels. {others} need none."
            )
        task = self.task
        if method.needs_group_words and task.group_words == "none":
            task = task.model_copy(update={"group_words": "own"})
        fit = self._fit(method, task, None)
        seen = self.fit_scenes.images.digests if method.needs == "labels" else []
        cross_fits = bool(seen) and self.dataset is not None and self.dataset.splits is None
        wordings, finder = self.subject.wordings(task, self.objects.names), self.subject.finder
        manifest = Manifest(
            kind=task.kind,
            method=name,
            level=self.level,
            base=describe_base(finder.source),
            classes=self.objects.names,
            prompts=self.subject.prompts(wordings),
            settings={
                "method": fit.settings,
                "threshold": self.setup.threshold,
                "category_ids": [category.id for category in self.objects.categories],
                "wording": asdict(self.subject.wording_for_anyone(task, self.objects.names, method)),
            },
        )
        arrays = fit.arrays | {"signature": signature(finder), "fitted_on": short_digests(sorted(set(seen)))}
        outcome, scored = self._outcome(method, task, fit, cross_fits)
        images_seen = fit.report.images_seen | ({"annotated": len(seen)} if seen else {})
        return DetectFix(
            model=FixedModel(manifest, arrays, self.subject.live_base),
            fit=fit.report.model_copy(update={"images_seen": images_seen, "folds": FOLDS if cross_fits else None}),
            provenance=provenance(
                task, self.run, finder, prompts=manifest.prompts, method=name, level=self.level, **scored
            ),
            **outcome,
        )

    def _detect(self, task: DetectTask, scenes: Scenes, remedy: Remedy = NO_REMEDY) -> list[Arrays]:
        return self.subject.detect(
            scenes.images, scenes.groups, self.subject.wordings(task, self.objects.names), remedy, self.setup.threshold
        )

    def _fit(self, method: type[Method], task: DetectTask, rows: Ints | None) -> Fit:
        def evidence() -> tuple[Sequence[Arrays], Truth]:
            scenes = self.fit_scenes if rows is None else self.fit_scenes.take(rows)
            if len(set(scenes.groups.tolist())) < 2:
                raise UnskewError(
                    "Too few images to fit on: a fit needs two or more groups, besides the images that test it."
                )
            return self._detect(task, scenes), scenes.truth

        return method.fit(self.setup, evidence)

    def _outcome(
        self, method: type[Method], task: DetectTask, fit: Fit, cross_fits: bool
    ) -> tuple[dict[str, Any], dict[str, Any]]:
        """The result's fields that come from scoring, and the provenance's."""
        scenes, seed = self.scenes, self.run.seed
        if scenes is None:
            return {"verdict": UNTESTED, "samples": Scored.no_table()}, {}
        if task.group_words not in self._baselines:
            self._baselines[task.group_words] = Scored(
                scenes, self._detect(task, scenes), self.true_boxes, self.setup.threshold, seed
            )
        before = self._baselines[task.group_words]
        found: dict[int, Arrays] = {}
        folds = (
            assign_folds(scenes.groups, scenes.images.digests, FOLDS, seed)
            if cross_fits
            else np.zeros_like(scenes.groups)
        )
        for fold in np.unique(folds):
            used = self._fit(method, task, np.flatnonzero(folds != fold)) if cross_fits else fit
            rows = np.flatnonzero(folds == fold)
            found |= zip(
                rows.tolist(), self._detect(task, scenes.take(rows), method(used.arrays, used.settings)), strict=True
            )
        after = replace(before, detections=[found[row] for row in range(len(folds))])
        change = compare_detectors(
            before.peaks,
            after.peaks,
            scenes.truth,
            before.threshold,
            floor=before.scores.noise_floor,
            aps=(before.ap, after.ap),
            seconds=np.stack([each["seconds"] for each in after.detections]),
            folds=folds if cross_fits else None,
            seed=seed,
        )
        matched = before.scores.bias_vl + change.bias_vl_at_baseline_recall.value
        notes = after.notes() + prompt_notes(task, self.subject) + fit.report.findings + pooling_note(change)
        notes += scenes.turning_note()
        if method.needs == "labels" and not cross_fits and (withheld := self.fit_scenes.withheld):
            notes.append(f"Kept from the fit, as copies of test images: {counted(withheld, 'image')}.")
        return {
            "verdict": fix_verdict(before.scores, change),
            "notes": notes,
            "scores": after.scores.model_copy(update={"bias_vl_at_baseline_recall": matched}),
            "baseline": before.scores,
            "change": change,
            "left_out": scenes.left_out,
            "samples": after.table(),
            "examples": after.examples(),
        }, scenes.provenance(scenes.images.digests)


def fix(task: DetectTask, dataset: Dataset | None, run: Run, options: FixOptions) -> DetectFix:
    name = options.method or DEFAULT_DETECT_METHOD
    require_choice("method", name, DETECT_METHODS)
    trial = Trial(task, dataset, run, options)
    with trial.subject.finder:
        return trial.fix(name)
