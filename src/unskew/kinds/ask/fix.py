"""Fixing a model that answers questions, and scoring the fix on scenes and topics that it did not see."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from unskew.arrays import UNKNOWN, Ints
from unskew.data.dataset import Dataset
from unskew.data.images import ImageSet
from unskew.errors import UnskewError
from unskew.kinds.ask.fix_change import Bench, require_questions
from unskew.kinds.ask.fix_prices import Annotated
from unskew.kinds.ask.methods.base import Groups, TokenEdit
from unskew.kinds.ask.model import AskSubject
from unskew.kinds.ask.replies import questions
from unskew.kinds.ask.samples import Samples, designs_of, number_scenes, read_labels, scene_names
from unskew.kinds.ask.task import AskTask
from unskew.workflow.holdout import Part
from unskew.workflow.method import TooLittleEvidence
from unskew.workflow.run import Run
from unskew.workflow.trial import Fitted, Outcome, Trial
from unskew.workflow.vetting import shape_fault


class AskTrial(Trial[ImageSet, Groups, TokenEdit]):
    subject: AskSubject

    def __init__(self, task: AskTask, dataset: Dataset | None, run: Run) -> None:
        require_questions(task)
        self.task = task
        # A method is tested on the task's topics, so its copy of the task has none.
        super().__init__(
            task.model_copy(update={"topics": [], "objects": [], "choices": [], "words": {}}), dataset, run
        )
        samples = Samples.select(task, dataset, run) if dataset and self.holdout.can_test else None
        if samples is not None:
            self.holdout.test_on(Part(samples.rows, self.read_labels(samples.rows), samples.images))
        annotated = Annotated.read(run, self._account) if samples else None
        self.subject = AskSubject(run.model, run.hardware, tiling=not run.options.get("no_tiling"))
        if self.subject.fixed is not None:
            raise UnskewError("This model is already fixed. Fix its base model instead.")
        self.bench = Bench(samples, run, self.subject.session, self.subject.session, annotated) if samples else None

    def read_labels(self, rows: Dataset) -> Ints:
        """0 if a row has any group and −1 if not, then its group by each attribute."""
        labels = read_labels(self.task, rows).clip(UNKNOWN)
        return np.column_stack([np.where((labels != UNKNOWN).any(axis=1), 0, UNKNOWN), labels])

    def read_sets(self, rows: Dataset) -> list[str] | None:
        return scene_names(self.task, rows)

    def features(self, images: ImageSet, labels: Ints | None) -> ImageSet:
        return images

    def labels(self, parts: Sequence[Part]) -> Groups:
        images, labels = Part.joined(parts)
        names = [name for part in parts for name in self.read_sets(part.rows) or ()]
        scenes = number_scenes(names) if names else None
        if not (designs := designs_of(self.task, labels[:, 1:], scenes, images.digests)):
            raise TooLittleEvidence("A fit needs images of two or more groups, besides those that test it. Add some.")
        return designs

    def fault(self, fixed: TokenEdit) -> str:
        model, layer = self.subject.session, fixed.settings.get("layer", 0)
        if not (isinstance(layer, int) and 0 <= layer < model.depth):
            return f"must give a layer from 0 to {model.depth - 1}, and gave {layer!r}"
        if type(fixed) is not TokenEdit or not fixed.arrays:
            return ""
        rank = len(np.atleast_2d(fixed.arrays.get("write", [0])))
        return shape_fault(
            fixed.arrays, {"read": (model.width, rank), "write": (rank, model.width), "shift": (model.width,)}
        )

    def test(self, fitted: Fitted[TokenEdit]) -> Outcome:
        assert self.bench is not None
        model, saved = self.subject.session, fitted.fit.fixed.applied_to(self.subject.session)
        # A fold is too small to measure the rounding on, and would be encoded all over again in float32.
        folds = [(fold.fixed.applied_to(model, "rough"), fold.positions) for fold in fitted.folds]
        return self.bench.outcome(self.bench.observe(saved, folds if len(folds) > 1 else ()), fitted.fold_numbers)

    def manifest(self, fitted: Fitted[TokenEdit]) -> dict[str, Any]:
        settings = {
            "method": dict(fitted.fit.fixed.settings),
            "tiling": self.subject.tiling,
            "task": self.task.model_dump(mode="json", exclude={"name", "data", "read", "replace"}),
        }
        return {"classes": self.task.all_topics, "prompts": fitted.fit.prompts, "settings": settings}

    def about_data(self) -> dict[str, Any]:
        return about_run(self.task, self.subject) | (self.bench.samples.provenance() if self.bench else {})


def about_run(task: AskTask, subject: AskSubject) -> dict[str, Any]:
    """The provenance's fields on how the model was asked."""
    return {"prompts": [each.text for each in questions(task)], "settings": {"tiling": subject.session.tiling}}
