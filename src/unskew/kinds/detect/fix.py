"""Fixing a detector, and scoring the fix on images that it did not see."""

from collections.abc import Sequence
from dataclasses import asdict, replace
from functools import cached_property
from typing import Any

import numpy as np

from unskew.arrays import Arrays, Floats, Ints
from unskew.data.dataset import Dataset
from unskew.data.images import ImageSet
from unskew.errors import UnskewError
from unskew.kinds.detect.audit import prompt_notes
from unskew.kinds.detect.change import DetectChange
from unskew.kinds.detect.embeddings import text_embeddings
from unskew.kinds.detect.measures import DetectScores
from unskew.kinds.detect.methods.base import Detections, Shifts
from unskew.kinds.detect.model import DetectSubject, rescored
from unskew.kinds.detect.remedy import NO_REMEDY, Remedy
from unskew.kinds.detect.samples import Objects, Scenes, read_groups
from unskew.kinds.detect.scoring import Scored
from unskew.kinds.detect.task import DetectTask
from unskew.report.wording import number
from unskew.results.objects import smallest_group
from unskew.stats.bias_vl import Truth, threshold_for_recall
from unskew.stats.cross_fitting import lost_variation
from unskew.stats.scores import logit
from unskew.workflow.decision import Price, Tradeoff
from unskew.workflow.holdout import Part
from unskew.workflow.measuring import measure_change
from unskew.workflow.run import Run
from unskew.workflow.subject import as_fixed, signature_image
from unskew.workflow.trial import Fitted, Outcome, Trial
from unskew.workflow.vetting import shape_fault

_RECALL_ALLOWANCE, _AP_ALLOWANCE = 0.03, 0.02


class DetectTrial(Trial[Detections, Truth, Remedy]):
    subject: DetectSubject

    def __init__(self, task: DetectTask, dataset: Dataset | None, run: Run) -> None:
        if as_fixed(run.model) is not None:
            raise UnskewError("This detector is already fixed. Fix its base model instead.")
        self.task, self.objects = task, Objects.listed(task) if dataset is None else Objects.choose(task, dataset)
        super().__init__(task, dataset, run)
        self.scenes = Scenes.select(task, dataset, run, self.objects) if dataset and self.holdout.can_test else None
        if (scenes := self.scenes) is not None:
            self.holdout.test_on(Part(scenes.rows, scenes.groups[:, None], scenes.images))
        self.true_boxes = scenes.true_boxes(scenes.upright) if scenes else []
        self.subject = DetectSubject(run.model, run.hardware)
        self.threshold, self._baselines = self.subject.threshold(task), dict[str, Scored]()
        self._unfixed: dict[tuple[str, int, bytes], Arrays] = {}

    def read_labels(self, rows: Dataset) -> Ints:
        return read_groups(self.task, rows)[:, None]

    def features(self, images: ImageSet, labels: Ints | None) -> Detections:
        """Where the prompt has each image's own group word, an unlabelled image gets every group's."""
        unknown = labels is None and self.task.group_words == "own"
        task = self.task.model_copy(update={"group_words": "all"}) if unknown else self.task
        found = self._detect(task, images, np.zeros(len(images), dtype=np.int64) if labels is None else labels[:, 0])
        return Detections(found, self.objects.names, self.objects.scored, self.threshold, lambda: self._embeddings)

    def labels(self, parts: Sequence[Part]) -> Truth:
        truth = Truth.joined([Scenes(self.task, self.objects, p.rows, p.labels[:, 0], "all", {}).truth for p in parts])
        if len(np.unique(truth.groups)) < 2:
            raise UnskewError("Too few images to fit on: a fit needs two or more groups, besides those that test it.")
        return truth

    def fault(self, fixed: Remedy) -> str:
        if type(fixed) is not Shifts:
            return ""
        classes, groups = len(self.objects.names), np.size(fixed.arrays.get("reader_bias", self.task.groups))
        shapes: dict[str, tuple[int, ...]] = {"offsets": (classes,)}
        if "slopes" in fixed.arrays:
            width = self.features(signature_image(), None).stacked("subject").shape[1]
            shapes |= {"slopes": (classes, groups), "reader_weight": (groups, width), "reader_bias": (groups,)}
        return shape_fault(fixed.arrays, shapes)

    def needs_group_words(self, method: str) -> bool:
        return bool(getattr(self.run.methods[method], "needs_group_words", False))

    def worded_for(self, method: str) -> DetectTask:
        """The task, with group words in its prompt if the method can change nothing without them."""
        lacking = self.needs_group_words(method) and self.task.group_words == "none"
        return self.task.model_copy(update={"group_words": "own"}) if lacking else self.task

    def test(self, fitted: Fitted[Remedy]) -> Outcome:
        task, folds = self.worded_for(fitted.method), fitted.folds
        before, found = self._baseline(task), dict[int, Arrays]()
        for fold in folds:
            images, groups = before.scenes.images.take(fold.positions), before.scenes.groups[fold.positions]
            found |= zip(fold.positions.tolist(), self._detect(task, images, groups, fold.fixed), strict=True)
        after, scenes = replace(before, detections=[found[row] for row in range(len(found))]), before.scenes
        if len(folds) > 1:
            after = replace(after, offsets=_lost_by_pooling(before, after, fitted.fold_numbers))
        change = after.change_from(before, np.array([each["seconds"] for each in after.detections]))
        fields = {
            "scores": after.scores_beside(before.scores, change),
            "baseline": before.scores,
            "change": change,
            "left_out": scenes.left_out,
            "samples": after.table(),
            "measures": measure_change(task, self.run, lambda: (before.table(), after.table()), fitted.fold_numbers),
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

    def manifest(self, fitted: Fitted[Remedy]) -> dict[str, Any]:
        task, names, subject = self.worded_for(fitted.method), self.objects.names, self.subject
        phrasing = subject.phrasing_for_anyone(task, self.needs_group_words(fitted.method))
        settings = {
            "method": dict(fitted.fit.fixed.settings),
            "threshold": self.threshold,
            "category_ids": [category.id for category in self.objects.categories],
            "wording": asdict(phrasing.word(names)),
            "phrasing": asdict(phrasing),
        }
        return {"classes": names, "prompts": subject.prompts(subject.wordings(task, names)), "settings": settings}

    def about_data(self) -> dict[str, Any]:
        return self.scenes.provenance(self.scenes.images.digests) if self.scenes else {}

    def _baseline(self, task: DetectTask) -> Scored:
        assert self.scenes is not None
        if task.group_words not in self._baselines:
            found = self._detect(task, self.scenes.images, self.scenes.groups)
            self._baselines[task.group_words] = Scored(
                self.scenes, found, self.true_boxes, self.threshold, self.run.seed
            )
        return self._baselines[task.group_words]

    def _detect(self, task: DetectTask, images: ImageSet, groups: Ints, remedy: Remedy = NO_REMEDY) -> list[Arrays]:
        def run(rows: Ints, remedy: Remedy) -> list[Arrays]:
            wordings = self.subject.wordings(task, self.objects.names)
            return self.subject.detect(images.take(rows), groups[rows], wordings, remedy, self.threshold)

        if remedy.key is not None:
            return run(np.arange(len(images)), remedy)
        # Every fold's fit and test starts from the unfixed model's results, so those are read once.
        keys = [(task.group_words, *each) for each in zip(groups.tolist(), images.digests, strict=True)]
        if len(new := np.flatnonzero([key not in self._unfixed for key in keys])):
            self._unfixed |= zip([keys[row] for row in new], run(new, NO_REMEDY), strict=True)
        return rescored([self._unfixed[key] for key in keys], remedy)

    @cached_property
    def _embeddings(self) -> Floats | None:
        phrasing = self.subject.phrasing_for_anyone(self.task, needs_group_words=False)
        return text_embeddings(self.subject.session, phrasing.word(self.objects.names).phrases)


def _lost_by_pooling(before: Scored, after: Scored, folds: Ints) -> Floats:
    """Found at the threshold that gives the recall from before, since a fix is judged there."""
    truth, edge, shifts = before.scenes.truth, float(logit(after.threshold)), after.logits - before.logits
    if "shifts" in after.detections[0]:
        shifts = np.array([each["shifts"] for each in after.detections])[:, before.scenes.objects.scored]
    if len(found := before.peaks[truth.present] > before.threshold):
        edge = threshold_for_recall(after.logits, truth.present, found.mean(), nearest_to=edge)
    return lost_variation(after.logits - edge, shifts, truth.absent, truth.groups, folds, after.seed)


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
