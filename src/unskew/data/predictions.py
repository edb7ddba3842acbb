"""Predictions made elsewhere, matched to a data set's images."""

from pathlib import Path

import numpy as np
import pandas as pd

from unskew.arrays import UNKNOWN, Ints
from unskew.data.dataset import Dataset, decode_values
from unskew.data.images import ImageRef
from unskew.data.matching import match_rows
from unskew.data.table import from_frame, read_table
from unskew.errors import UnskewError
from unskew.tasks.classify import ClassifyTask


def read_predictions(source: pd.DataFrame | Path, images: list[ImageRef], dataset: Dataset, task: ClassifyTask) -> Ints:
    """The predicted class of each of `images`, which are some of the data set's."""
    table = from_frame(source, "The predictions") if isinstance(source, pd.DataFrame) else read_table(source)
    column = table.require("prediction", "predicted", "pred", "y_pred", "predicted_label", "label", task.target)
    classes = decode_values(table, column, task, task.target).tolist()
    everything = dataset.images()
    rows_of = dict(zip((image.file or image.name for image in everything), match_rows(table, everything), strict=True))
    found = []
    for image in images:
        rows = rows_of[image.file or image.name]
        answers = {classes[row] for row in rows} - {UNKNOWN}
        if not answers:
            raise UnskewError(
                f"{table.origin} has no prediction for {image.name}. Add a row with the path as the data has it."
            )
        if len(answers) > 1:
            raise UnskewError(f"{table.where(rows[-1])} contradicts another row for {image.name}. Keep one.")
        found.append(answers.pop())
    return np.array(found)
