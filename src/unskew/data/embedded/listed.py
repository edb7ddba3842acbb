"""The rows that `predict` gives an answer for, where it is given embeddings."""

from dataclasses import replace
from os import PathLike
from pathlib import Path
from typing import Any

import pandas as pd

from unskew.data import load_data
from unskew.data.dataset import Dataset
from unskew.data.embedded.aligning import name_column
from unskew.data.embedded.files import open_embeddings
from unskew.data.images import is_image
from unskew.data.paths import user_path
from unskew.data.table import Table
from unskew.data.walking import walk
from unskew.errors import UnskewError
from unskew.tasks.reading import Reading
from unskew.text import legible


def rows_to_predict(names: Any, embeddings: Any, reading: Reading) -> Dataset:
    """`names` is a table, or the images' paths or folders, or None for the embeddings' own names or numbers."""
    matrix = open_embeddings(embeddings)
    if isinstance(names, list | tuple) and len(names) == 1 and _is_table(names[0]):
        names = names[0]
    if names is None:
        column = name_column(matrix, reading)
        cells = matrix.beside.text(column).array if matrix.beside and column else ""
        frame = pd.DataFrame({"path": cells}, index=range(1, len(matrix) + 1))
        table, reading = Table(matrix.origin, frame, empty_rows=()), reading.model_copy(update={"match": "order"})
    elif _is_table(names):
        return load_data(names, reading=reading, embeddings=matrix)
    else:
        table = _listed([names] if isinstance(names, str | PathLike) else list(names))
    return load_data(
        Dataset(table, Path(), None, partial=True, image_column="path"), reading=reading, embeddings=matrix
    )


def _is_table(given: Any) -> bool:
    if isinstance(given, str | PathLike):
        return user_path(given).is_file() and not is_image(str(given))
    return isinstance(given, pd.DataFrame) or hasattr(given, "with_format")


def _listed(paths: list[Any]) -> Table:
    """A list of files has an order for the embeddings to follow, and a folder has none."""
    if odd := [each for each in paths if not isinstance(each, str | PathLike)]:
        raise UnskewError(
            f"With embeddings no image is opened, so give paths or a table, not a {type(odd[0]).__name__}."
        )
    folders = {path for path in paths if user_path(path).is_dir()}
    files = [
        legible(str(file)) for path in paths for file in (walk(user_path(path)).images if path in folders else [path])
    ]
    if not files:
        raise UnskewError("No image was named. Leave out the images to get a prediction for every embedding.")
    table = Table("The list of images", pd.DataFrame({"path": files}, index=range(1, len(files) + 1)), empty_rows=())
    return replace(table, origin=f"The folder {min(map(str, folders))}", empty_rows=None) if folders else table
