"""Opening the classifier that a user names: a base model, with or without a stored fix."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from unskew.arrays import Floats
from unskew.engine.embedding import Embedder
from unskew.errors import UnskewError, listing
from unskew.jobs.fixes import fix_and_base, model_name, require_same_base, signature_image
from unskew.jobs.run import Run
from unskew.methods.classify.base import zero_shot
from unskew.models.classifier import Classifier
from unskew.models.encoders import find_encoder
from unskew.options import DEFAULT_ENCODER
from unskew.results.fixed import FixedModel
from unskew.tasks.classify import ClassifyTask
from unskew.text import canonical


@dataclass(frozen=True)
class Subject:
    """The model under study."""

    embedder: Embedder
    fixed: FixedModel | None
    live_base: Any
    """The user's own object, where the base model is one."""

    @classmethod
    def open(cls, run: Run, base: Any = None, kind: str = "classify") -> "Subject":
        fixed, base = fix_and_base(run.model, kind, DEFAULT_ENCODER, base)
        embedder = Embedder(find_encoder(base), run.hardware)
        if fixed is not None:
            require_same_base(fixed, embedder.source, lambda: signature(embedder))
        return cls(embedder, fixed, base if embedder.source.in_memory else None)

    @property
    def name(self) -> str:
        return model_name(self.embedder.source, self.fixed)

    def classifier(self, task: ClassifyTask) -> Classifier:
        if self.fixed is None:
            return zero_shot(task, self.embedder)
        names, spellings = self.fixed.manifest.classes, task.spellings(task.target)
        order = np.array([spellings.get(canonical(name), -1) for name in names])
        if sorted(order) != list(range(len(task.classes))):
            raise UnskewError(
                f"The fixed model predicts {listing(names)}, but the task's classes are {listing(task.classes)}. "
                "Use a task with the same classes."
            )
        stored = Classifier.from_arrays(self.fixed.arrays)
        rows = np.argsort(order[stored.row_class], kind="stable")
        return Classifier(stored.weight[rows], stored.bias[rows], order[stored.row_class][rows], stored.hidden)

    def prompts(self, task: ClassifyTask) -> list[str]:
        return task.class_prompts if self.fixed is None else self.fixed.manifest.prompts


def signature(embedder: Embedder) -> Floats:
    """What the model makes of one image and one text. Stored fixes hold it, so these inputs never change."""
    return np.concatenate([embedder.images(signature_image(), exact=True), embedder.texts(["a photo"])])
