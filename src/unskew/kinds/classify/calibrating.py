"""Calibrating a fix's confidence on labelled images that it was not trained on."""

from collections.abc import Callable, Sequence
from dataclasses import replace

import numpy as np

from unskew.arrays import Floats, Ints
from unskew.data.images import ImageSet
from unskew.data.picked import picked_rows
from unskew.data.sampling import assign_folds
from unskew.errors import UnskewError
from unskew.kinds.classify.calibration import CALIBRATION, FEWEST_LABELS, Calibration
from unskew.kinds.classify.classifier import Classifier, LeftOut
from unskew.kinds.classify.methods.base import Fit
from unskew.stats.calibration import fit_factor
from unskew.workflow.holdout import Guard, Part

_FOLDS = 3
# One number is fitted, so more images than this add little, and no further fit is made for them.
_PLENTY = 500

Refit = Callable[[Guard], Classifier]
Embed = Callable[[ImageSet], Floats]


def calibrated(fit: Fit, guard: Guard, refit: Refit, embed: Embed, *, has_picked: bool) -> Fit:
    """The fit with a temperature folded into its weights, or as it is if there are too few labels for one.

    Picked images are hard ones and never count. A method's own left-out scores may include them.
    """
    left_out = None if has_picked else fit.fixed.left_out
    if left_out is None or left_out.images < FEWEST_LABELS:
        left_out = _score_unseen(fit.fixed, guard, refit, embed)
    if left_out is None:
        return fit
    temperature = 1 / fit_factor(left_out.logits, left_out.classes, left_out.weights)
    record = Calibration(temperature=temperature, images=left_out.images)
    return replace(fit, fixed=fit.fixed.at_temperature(temperature), details={**fit.details, CALIBRATION: record})


def _score_unseen(fixed: Classifier, guard: Guard, refit: Refit, embed: Embed) -> LeftOut | None:
    """Score labelled images with the fix itself if it saw none of them, and otherwise with fits that leave them out."""
    # The validation split is most like the images to come. A further guard counts them without using them.
    choices = (each for each in (["validation"], ["train", "validation"]) if guard.labelled_splits(each))
    splits = next((each for each in choices if len(_sample(guard.without(()), each)[1]) >= FEWEST_LABELS), None)
    if splits is None:
        return None
    seen = set[bytes]().union(*guard.seen.values())
    images, labels = _sample(guard, splits)
    embeddings = embed(images)
    if seen.isdisjoint(images.digests):
        return LeftOut(fixed.logits(embeddings), labels[:, 0])
    folds, logits, classes = assign_folds(labels, images.digests, _FOLDS, guard.seed), [], list[Ints]()
    for fold in np.unique(folds):
        if sum(map(len, classes)) < _PLENTY:
            held = np.flatnonzero(folds == fold)
            try:
                logits.append(refit(guard.without(images.take(held).digests)).logits(embeddings[held]))
            except (UnskewError, ValueError):  # the method cannot do without these images, as with a class of one
                return None
            classes.append(labels[held, 0])
    return LeftOut(np.concatenate(logits), np.concatenate(classes))


def _sample(guard: Guard, splits: Sequence[str]) -> tuple[ImageSet, Ints]:
    parts = guard.labelled(splits, most=_FOLDS * _PLENTY)
    return Part.joined([part.take(np.flatnonzero(~picked_rows(part.rows))) for part in parts])
