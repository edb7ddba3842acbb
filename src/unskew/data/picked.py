"""The columns that `unskew pick` writes beside the paths and the labels."""

from pathlib import Path

import numpy as np

from unskew.arrays import Bools
from unskew.data.dataset import Dataset
from unskew.data.locate import Finder
from unskew.data.table import Table

PICKED = "picked"
"""The number of the round in which a row was picked. It is blank for any other row."""
IMAGES_FOLDER = "images_folder"
"""The folder that the paths start from. They are spelled as the data spells them, wherever the table is saved."""


def picked_rows(rows: Dataset) -> Bools:
    """Which rows were picked for labelling. They are hard images, so they are no sample to score a model on."""
    column = rows.table.find(PICKED)
    return np.zeros(len(rows), dtype=bool) if column is None else (rows.table.text(column) != "").to_numpy(dtype=bool)


def is_picked_table(table: Table) -> bool:
    """Whether `unskew pick` wrote this table, so that it holds a few of the data's rows and is not the data itself."""
    return {"path", PICKED, IMAGES_FOLDER} <= set(table.columns) and bool((table.text(PICKED) != "").all())


def folder_of_picked(table: Table) -> Path | None:
    """The folder that a picked table names for its images, if they are still there."""
    if not is_picked_table(table) or len(named := table.text(IMAGES_FOLDER).unique()) != 1 or not named[0]:
        return None
    return Path(named[0]) if Finder().holds_any(Path(named[0]), table.text("path")) else None
