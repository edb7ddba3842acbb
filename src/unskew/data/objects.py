"""A task's objects among the categories that the data annotates, and which of them each image holds."""

from collections.abc import Sequence

import numpy as np

from unskew.arrays import Bools
from unskew.data.dataset import Dataset
from unskew.data.scenes import category_key
from unskew.errors import UnskewError, did_you_mean, listing


def require_annotated(dataset: Dataset, names: Sequence[str]) -> None:
    """Refuse data whose annotations cannot say whether an image holds each of these objects."""
    if dataset.scenes is None:
        raise UnskewError(
            f"{dataset.table.origin} has no boxes, and names no image that is annotated beside it. A task with "
            "objects needs COCO, LVIS, VOC, YOLO, CVAT, Label Studio or Open Images annotations."
        )
    if unknown := [name for name in names if category_key(name) not in dataset.categories]:
        annotated = [category.name for category in dataset.categories.values()]
        raise UnskewError(
            f"{dataset.table.origin} does not annotate {listing(unknown)}, so a false detection could not be told "
            f"from a true one.{did_you_mean(unknown[0], annotated)} It has {listing(annotated)}. Correct the "
            "task's objects."
        )


def account_for_categories(dataset: Dataset, names: Sequence[str], why_others_are_unused: str) -> None:
    """Name the data's other categories in its account, once it is sure that each name has a category of its own."""
    if len(chosen := {category_key(name) for name in names}) < len(names):
        raise UnskewError("The task's objects name one category twice, in spellings that differ. Keep one.")
    others = (category.name for key, category in dataset.categories.items() if key not in chosen)
    dataset.account.leave_out("category", why_others_are_unused, others)


def presence(rows: Dataset, names: Sequence[str]) -> tuple[Bools, Bools]:
    """Images × objects, twice: which objects each image is known to have, and which it is known to lack."""
    index = {category_key(name): column for column, name in enumerate(names)}
    present, absent = np.zeros((2, len(rows), len(index)), dtype=bool)
    for row, scene in enumerate(rows.scenes or ()):
        verified = scene.verified_absent
        absent[row, slice(None) if verified is None else [index[key] for key in verified if key in index]] = True
        for annotation in scene.objects:
            if (column := index.get(annotation.category)) is not None:
                # A difficult object is no false detection, but nor is it missed.
                absent[row, column] = False
                present[row, column] |= not annotation.difficult
    return present, absent
