"""An ordinary classifier's own last layer, as a classifier of the task's classes."""

import numpy as np

from unskew.data.images import ImageSet
from unskew.engine.embedding import Embeddings
from unskew.kinds.classify.classifier import Classifier
from unskew.kinds.classify.task import ClassifyTask
from unskew.models.closed_set import Head
from unskew.text import counted
from unskew.workflow.model_labels import match_labels, require_classes


def from_head(task: ClassifyTask, head: Head) -> Classifier:
    """Of the labels that stand for some class, the one that the model scores highest decides."""
    matched = _matched(task, head)
    rows, row_class = np.concatenate(matched), np.repeat(np.arange(len(matched)), list(map(len, matched)))
    return Classifier(head.weight[rows], head.bias[rows], row_class.astype(np.int64))


def head_texts(task: ClassifyTask, head: Head) -> list[str]:
    """The labels of each class, which the provenance records in place of prompts."""
    return [" | ".join(head.labels[number] for number in numbers) for numbers in _matched(task, head)]


def other_labels_note(task: ClassifyTask, head: Head, model: Embeddings, images: ImageSet) -> list[str]:
    """Says how often the model, left to itself, would have answered with a label that stands for no class."""
    rows = np.concatenate(_matched(task, head))
    firsts = ((block @ head.weight.T + head.bias).argmax(axis=1) for _, block in model.stream(images, exact=True))
    others = sum(int(np.isin(block, rows, invert=True).sum()) for block in firsts)
    return [
        f"For {counted(others, 'image')} the model's first choice is a label that stands for none of the task's "
        "classes. Each was given the class of its best label that does."
    ] * bool(others)


def _matched(task: ClassifyTask, head: Head) -> list[list[int]]:
    require_classes(task.model_labels, task.classes)
    return match_labels(task.classes, task.model_labels, head.labels)
