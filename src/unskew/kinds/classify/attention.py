"""The Grad-CAM pictures of a fix's report."""

import numpy as np

from unskew.arrays import Floats, Ints, unit
from unskew.engine.embedding import Embedder
from unskew.kinds.classify.classifier import Classifier
from unskew.kinds.classify.methods.base import Fit
from unskew.kinds.classify.samples import Samples
from unskew.report.parts import Example
from unskew.tracing.grad_cam import grad_cams

_IMAGES = 3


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
        samples.refs[row].name: [
            Example(
                samples.refs[row],
                f"{task.values(column)[labels.columns[column][row]]}, {when}",
                heat=maps["maps"][2 * c + w],
                region=tuple(maps["region"]),
            )
            for c, column in enumerate(columns)
            for w, when in enumerate(("before", "after"))
        ]
        for row, maps in zip(rows, found, strict=True)
        if maps
    }
