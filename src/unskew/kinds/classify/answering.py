"""Each group's accuracy, and how much of it is answered, if the model abstains below a threshold on confidence."""

from collections.abc import Mapping, Sequence

import numpy as np

from unskew.arrays import Bools, Floats, Ints
from unskew.kinds.classify.fairness import Answered, Answering
from unskew.stats.intervals import SMALL_GROUP, proportion

_STEPS = 10
_MOST_GROUPS = 8


def measure_answering(
    confidence: Floats,
    right: Bools,
    labels: Sequence[str],
    classes: Ints,
    attributes: Mapping[str, tuple[Sequence[str], Ints]],
) -> Answering:
    """The thresholds answer all of the images, nine tenths, and so on down to a tenth, as nearly as ties allow."""
    confidence = confidence.astype(np.float32, copy=False)
    thresholds = np.unique(np.sort(confidence)[np.arange(_STEPS) * len(confidence) // _STEPS])
    outcomes, width = right.astype(np.uint8), 2 * len(thresholds)
    for threshold in thresholds[1:]:
        outcomes += np.uint8(2) * (confidence >= threshold)

    def reaching(cells: Ints, *shape: int) -> Ints:
        """`shape` × thresholds × (wrong, right): the images that reach each threshold."""
        counts = np.bincount(cells, minlength=int(np.prod(shape)) * width).reshape(*shape, -1, 2)
        return np.flip(np.flip(counts, -2).cumsum(axis=-2), -2)

    by_attribute = {}
    for name, (values, groups) in attributes.items():
        counts = reaching(((groups + 1) * len(labels) + classes) * width + outcomes, len(values) + 1, len(labels))[1:]
        sizes = counts[:, :, 0].sum(axis=-1)
        accuracy = proportion(counts[:, :, 0, 1], sizes).value
        least = np.lexsort((accuracy.ravel(), sizes.ravel() < SMALL_GROUP))[
            : min(_MOST_GROUPS, np.count_nonzero(sizes))
        ]
        by_attribute[name] = [
            *(_answered(counts[at].sum(axis=0), value) for at, value in enumerate(values) if sizes[at].any()),
            *(
                _answered(counts[group, label], values[group], labels[label])
                for group, label in zip(*np.unravel_index(least, sizes.shape), strict=True)
            ),
        ]
    return Answering(thresholds=thresholds.tolist(), overall=_answered(reaching(outcomes)), by_attribute=by_attribute)


def _answered(counts: Ints, value: str | None = None, label: str | None = None) -> Answered:
    answered = counts.sum(axis=1)
    accuracy = proportion(counts[:, 1], answered)
    return Answered(
        label=label,
        value=value,
        images=answered[0],
        share=(answered / answered[0]).tolist(),
        accuracy=[accuracy.value[at] if count else None for at, count in enumerate(answered)],
        intervals=[accuracy[at].interval() if count else None for at, count in enumerate(answered)],
    )
