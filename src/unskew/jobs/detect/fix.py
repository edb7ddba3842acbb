"""Fixing a detector, and scoring the fix on images that it did not see."""

from collections.abc import Sequence
from dataclasses import asdict, replace
from typing import Any

import numpy as np

from unskew.arrays import Arrays
from unskew.data.account import Account
from unskew.data.dataset import Dataset
from unskew.engine.remedy import NO_REMEDY, Remedy
from unskew.errors import UnskewError
from unskew.jobs.detect.audit import prompt_notes
from unskew.jobs.detect.model import Subject, signature
from unskew.jobs.detect.samples import Objects, Scenes, read_groups
from unskew.jobs.detect.scoring import Scored
from unskew.jobs.fixes import as_fixed, describe_base
from unskew.jobs.provenance import provenance
from unskew.jobs.run import FixOptions, Run, require_choice
from unskew.measure.bias_vl import Truth
from unskew.measure.cross_fitting import lost_variation
from unskew.measure.detection import DetectScores
from unskew.measure.detection_change import DetectChange
from unskew.measure.scores import logit
from unskew.methods.detect import DEFAULT_DETECT_METHOD, DETECT_METHODS
from unskew.methods.detect.base import FaceOptions, Fit, Setup
from unskew.results.base import Provenance
from unskew.results.detect import DetectFix, smallest_group
from unskew.results.fixed import Base
from unskew.results.wording import number
from unskew.tasks.detect import DetectTask
from unskew.workflow.decision import Price, Tradeoff
from unskew.workflow.holdout import Evidence, Holdout, Part
from unskew.workflow.trial import Fold, Kept, Outcome, Trial, fold_numbers

_RECALL_ALLOWANCE, _AP_ALLOWANCE = 0.03, 0.02


class DetectTrial(Trial[Fit]):
    kind, methods = "detect", DETECT_METHODS

    def __init__(self, task: DetectTask, dataset: Dataset | None, run: Run, options: FixOptions) -> None:
        if as_fixed(run.model) is not None:
            raise UnskewError("This detector is already fixed. Fix its base model instead.")
        self.task, self.run = task, run
        self.objects = Objects.listed(task) if dataset is None else Objects.choose(task, dataset)
        self.holdout = Holdout(dataset, lambda rows: read_groups(task, rows)[:, None], run.limit, run.seed)
        self.scenes = Scenes.select(task, dataset, run, self.objects) if dataset and self.holdout.can_test else None
        if (scenes := self.scenes) is not None:
            self.holdout.test_on(Part(scenes.rows, scenes.groups[:, None], scenes.images))
        self.true_boxes = scenes.true_boxes(scenes.upright) if scenes else []
        self.subject = Subject.open(run)
        self.finder, self.live_base = self.subject.finder, self.subject.live_base
        faces = FaceOptions(options.faces, options.references, Account() if dataset is None else dataset.account)
        self.setup = Setup(task, self.finder, self.subject.threshold(task), self.objects.scored, faces, run.seed)
        self._baselines: dict[str, Scored] = {}

    def worded_for(self, method: str) -> DetectTask:
        """The task, with group words in its prompt if the method can change nothing without them."""
        lacking = DETECT_METHODS[method].needs_group_words and self.task.group_words == "none"
        return self.task.model_copy(update={"group_words": "own"}) if lacking else self.task

    def fit(self, method: str, evidence: Evidence) -> Fit:
        def look() -> tuple[Sequence[Arrays], Truth]:
            parts = evidence.all_labelled()
            if len({group for part in parts for group in part.labels[:, 0].tolist()}) < 2:
                raise UnskewError(
                    "Too few images to fit on: a fit needs annotated images of two or more groups besides those that "
                    "test it, and --uses labels."
                )
            truths = [Scenes(self.task, self.objects, part.rows, part.labels[:, 0], "all", {}).truth for part in parts]
            found = [each for part in parts for each in self._detect(self.worded_for(method), part)]
            return found, Truth.joined(truths)

        return DETECT_METHODS[method].fit(self.setup, look)

    def test(self, method: str, saved: Fit, folds: Sequence[Fold[Fit]]) -> Outcome:
        task, tested = self.worded_for(method), self.holdout.tested
        assert tested is not None
        before, found = self._baseline(task), dict[int, Arrays]()
        for fold in folds:
            remedy = DETECT_METHODS[method](fold.fit.arrays, fold.fit.settings)
            found |= zip(fold.positions.tolist(), self._detect(task, tested.take(fold.positions), remedy), strict=True)
        after, scenes = replace(before, detections=[found[row] for row in range(len(found))]), before.scenes
        if len(folds) > 1:
            margins, shifts = after.logits - logit(after.threshold), after.logits - before.logits
            lost = lost_variation(margins, shifts, scenes.truth.absent, scenes.groups, fold_numbers(folds), after.seed)
            after = replace(after, offsets=lost)
        change = after.change_from(before, np.array([each["seconds"] for each in after.detections]))
        fields = {
            "scores": after.scores_beside(before.scores, change),
            "baseline": before.scores,
            "change": change,
            "left_out": scenes.left_out,
            "samples": after.table(),
            "examples": after.examples(),
        }
        notes = after.notes() + prompt_notes(task, self.subject)
        if task is self.task:
            return Outcome(tradeoff(before.scores, change), notes, fields)
        # The fix brings group words with it. To beat them is no gain for a user whose own prompt has none.
        own = self._baseline(self.task)
        as_used = tradeoff(own.scores, after.change_from(own), "against the task's own prompt, ")
        notes.append("The tables set this fix against the same prompt with group words, and not against the task's.")
        return Outcome(as_used, notes, fields)

    def keep(self, method: str, fit: Fit) -> Kept:
        task, names = self.worded_for(method), self.objects.names
        settings = {
            "method": fit.settings,
            "threshold": self.setup.threshold,
            "category_ids": [category.id for category in self.objects.categories],
            "wording": asdict(self.subject.wording_for_anyone(task, names, DETECT_METHODS[method])),
        }
        prompts = self.subject.prompts(self.subject.wordings(task, names))
        return Kept(fit.arrays | {"signature": signature(self.finder)}, fit.report, names, prompts, settings)

    def base(self) -> Base:
        return describe_base(self.finder.source)

    def provenance(self, **fields: Any) -> Provenance:
        about_data = self.scenes.provenance(self.scenes.images.digests) if self.scenes else {}
        return provenance(self.task, self.run, self.finder, **fields, **about_data)

    def _baseline(self, task: DetectTask) -> Scored:
        assert self.scenes is not None and self.holdout.tested is not None
        if task.group_words not in self._baselines:
            found = self._detect(task, self.holdout.tested)
            scored = Scored(self.scenes, found, self.true_boxes, self.setup.threshold, self.run.seed)
            self._baselines[task.group_words] = scored
        return self._baselines[task.group_words]

    def _detect(self, task: DetectTask, part: Part, remedy: Remedy = NO_REMEDY) -> list[Arrays]:
        wordings = self.subject.wordings(task, self.objects.names)
        return self.subject.detect(part.images, part.labels[:, 0], wordings, remedy, self.setup.threshold)


def tradeoff(before: DetectScores, change: DetectChange, setting: str = "") -> Tradeoff | None:
    """None where no object can be compared."""
    if before.bias_vl is None or change.bias_vl_at_baseline_recall is None:
        return None
    prices = [
        Price(f"recall for {group.group}", moved, _RECALL_ALLOWANCE)
        for group, moved in zip(before.groups, change.group_recall, strict=True)
        if moved
    ]
    return Tradeoff(
        figure=f"{setting}BiasVL at equal recall",
        before=before.bias_vl,
        change=change.bias_vl_at_baseline_recall,
        higher_is_better=False,
        spell=number,
        prices=prices + ([Price("box AP", change.ap, _AP_ALLOWANCE)] if change.ap else []),
        smallest_group=smallest_group(before),
        had_bias=before.false_positives_differ,
        unmeasured="" if prices else "recall",
    )


def fix(task: DetectTask, dataset: Dataset | None, run: Run, options: FixOptions) -> DetectFix:
    require_choice("method", method := options.method or DEFAULT_DETECT_METHOD, DETECT_METHODS)
    trial = DetectTrial(task, dataset, run, options)
    with trial.finder:
        return DetectFix(**trial.fix(method, options.uses))
