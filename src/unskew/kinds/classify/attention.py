"""The Grad-CAM pictures of a fix's report."""

from itertools import zip_longest

import numpy as np

from unskew.arrays import Floats, Ints, unit
from unskew.engine.embedding import Embedder
from unskew.kinds.classify.classifier import Classifier
from unskew.kinds.classify.measures import ClassifyScores
from unskew.kinds.classify.methods.base import Fit
from unskew.kinds.classify.mistakes import beside_worst
from unskew.kinds.classify.samples import Samples
from unskew.report.parts import Example
from unskew.tracing.grad_cam import grad_cams

_IMAGES, _CANDIDATES = 3, 100


def across_groups(samples: Samples, scores: ClassifyScores) -> Ints:
    """Images of the class that has the worst group, taken from each of its groups in turn."""
    members = [np.flatnonzero(samples.labels.members(group))[:_CANDIDATES] for group in beside_worst(scores)]
    return np.array([row for turn in zip_longest(*members) for row in turn if row is not None])


def attention_maps(
    embedder: Embedder, samples: Samples, rows: Ints, baseline: Classifier, fit: Fit
) -> dict[str, list[Example]]:
    """For a few of `rows`: the maps of each name in TOD's prompt, or else of the class's lead, before and after."""
    task, labels, words = samples.task, samples.labels, fit.details.get("word_embeddings")
    rows = rows[(labels.matrix[rows] >= 0).all(axis=1) | (words is None)][:_IMAGES]
    if not len(rows) or fit.fixed.hidden or baseline.hidden:
        return {}
    if words is not None:
        columns = list(labels.columns)[: words.shape[2]]
        values = np.stack([labels.columns[column][rows] for column in columns])
        groups = np.ravel_multi_index(tuple(values), [len(task.values(column)) for column in columns])
        directions = words[:, groups].transpose(1, 2, 0, 3)
    else:
        columns = [task.target]

        def lead(classifier: Classifier, label: int) -> Floats:
            own = classifier.row_class == label
            return unit(classifier.weight[own].mean(axis=0) - classifier.weight[~own].mean(axis=0))

        directions = np.array(
            [[[lead(each, label) for each in (baseline, fit.fixed)]] for label in labels.classes[rows]]
        )
    found = grad_cams(embedder, samples.images.take(rows), directions.reshape(len(rows), 2 * len(columns), -1))
    return {
        image.name: [
            Example(
                image,
                f"{_value(samples, row, column if words is not None else None)}, {when}",
                heat=maps["maps"][2 * c + w],
                region=tuple(maps["region"]),
            )
            for c, column in enumerate(columns)
            for w, when in enumerate(("before", "after"))
        ]
        for row, image, maps in zip(rows, samples.rows.take(rows).images(), found, strict=True)
        if maps
    }


def _value(samples: Samples, row: int, column: str | None) -> str:
    """An image's value in one column, or in all."""
    columns = [(name, values) for name, values in samples.labels.columns.items() if column in (name, None)]
    return ", ".join(samples.labels.names[name][values[row]] for name, values in columns if values[row] >= 0)
