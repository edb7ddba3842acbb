"""Opening the classifier that a user names: a base model, with or without a stored fix."""

import numpy as np

from unskew.errors import UnskewError, listing
from unskew.kinds.classify.classifier import Classifier
from unskew.kinds.classify.methods.base import zero_shot
from unskew.kinds.classify.own_head import head_texts
from unskew.kinds.classify.task import ClassifyTask
from unskew.text import canonical
from unskew.workflow.subject import EncoderSubject


class ClassifySubject(EncoderSubject):
    kind = "classify"

    def classifier(self, task: ClassifyTask) -> Classifier:
        if self.fixed is None:
            return zero_shot(task, self.session)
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
        if self.fixed is not None:
            return self.fixed.manifest.prompts
        return head_texts(task, head) if (head := self.session.head) else task.class_prompts
