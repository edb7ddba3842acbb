"""What a method of fixing a classifier is given, and what it returns."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from unskew.arrays import Arrays, Floats, unit
from unskew.engine.embedding import Embedder, Embeddings
from unskew.kinds.classify.classifier import Classifier
from unskew.kinds.classify.measures import Labels
from unskew.kinds.classify.own_head import from_head
from unskew.kinds.classify.task import ClassifyTask
from unskew.workflow import method

Evidence = method.Evidence[Floats, Labels]
Fit = method.Fit[Classifier]


class ClassifyMethod(method.Method[ClassifyTask, Embeddings, Floats, Labels, Classifier]):
    """A way to fix a classifier. `fit` gets unit image embeddings with their `Labels`, and makes a `Classifier`.

    `self.model.texts(list)` embeds texts, and `self.task` has the `classes`, `attributes` and `class_prompts`.
    """

    @classmethod
    def restore(cls, arrays: Arrays, settings: Mapping[str, Any], model: Embeddings) -> Classifier:
        return Classifier.from_arrays(arrays)


def class_embeddings(task: ClassifyTask, model: Embeddings) -> Floats:
    """One unit row for each class: the mean of its prompts' embeddings, as in open_clip's zero-shot classifier."""
    return mean_of_templates(model.texts(task.all_class_prompts), len(task.templates))


def mean_of_templates(embeddings: Floats, templates: int) -> Floats:
    """One unit row for each run of `templates` rows."""
    return embeddings if templates == 1 else unit(embeddings.reshape(-1, templates, embeddings.shape[1]).mean(axis=1))


def zero_shot(task: ClassifyTask, model: Embeddings) -> Classifier:
    """The model without a fix: its class prompts, or the last layer of one that has fixed labels."""
    if isinstance(model, Embedder) and model.head:
        return from_head(task, model.head)
    embeddings = class_embeddings(task, model)
    return Classifier.from_prompts(embeddings, np.arange(len(embeddings)), model.logit_scale)
