"""Data in any supported layout, read into one Dataset."""

from collections.abc import Iterable
from os import PathLike, fspath
from pathlib import Path
from typing import Any

import pandas as pd

from unskew.data import celeba, folders, shards, waterbirds
from unskew.data.annotated import read_annotated
from unskew.data.dataset import Dataset
from unskew.data.images import is_hidden
from unskew.data.table import TABLE_SUFFIXES, from_frame, read_table
from unskew.errors import UnskewError, listing
from unskew.tasks.base import BaseTask
from unskew.tasks.detect import DetectTask
from unskew.tasks.reading import Reading

__all__ = ["DataInput", "Dataset", "load_data"]

DataInput = pd.DataFrame | str | PathLike[str] | Iterable[Any]
"""The last stands for a Hugging Face `Dataset` or `DatasetDict`."""


def load_data(data: DataInput, task: BaseTask | None = None, reading: Reading | None = None) -> Dataset:
    """Read a DataFrame, a table, shards, or a folder whose layout is recognised from its files."""
    if isinstance(data, pd.DataFrame):
        return Dataset.from_table(from_frame(data, "The DataFrame"), Path())
    if not isinstance(data, str | PathLike):
        if not hasattr(data, "with_format"):
            raise UnskewError(f"The data is a {type(data).__name__}. Give a path, a DataFrame or a datasets.Dataset.")
        return shards.read_loaded(data)
    if not (path := Path(data)).exists():
        if (dataset := shards.read_address(fspath(data))) is None:
            hint = f" On the hub it would be hf://datasets/{data}." * (str(data).count("/") == 1 and not path.suffix)
            raise UnskewError(f"There is no table or folder at {path}.{hint}")
        return dataset
    if isinstance(task, DetectTask | None) and (dataset := read_annotated(path, task)) is not None:
        return dataset
    if path.is_file():
        return shards.read_path(path) or _read_table_file(path)
    if (dataset := celeba.read(path)) is not None:
        return dataset
    # A table or class folders come first, since the archive that they were unpacked from often lies beside them.
    if table := _only_table(path):
        return _read_table_file(table)
    if (dataset := folders.read(path, task) or shards.read_path(path)) is not None:
        return dataset
    raise UnskewError(
        f"{path} is in no known layout. It needs a table with a 'path' column, or one folder of images for "
        "each class, or a data set's own files (see docs/data.md)."
    )


def _tables(folder: Path) -> list[Path]:
    return sorted(
        file
        for file in folder.iterdir()
        if file.suffix.lower() in TABLE_SUFFIXES and not is_hidden(file.name) and not shards.is_parquet_shard(file)
    )


def _read_table_file(path: Path) -> Dataset:
    return Dataset.from_table(waterbirds.name_codes(read_table(path)), path.parent)


def _only_table(folder: Path) -> Path | None:
    tables = [file for file in _tables(folder) if file.stem.lower() == "metadata"] or _tables(folder)
    if len(tables) > 1:
        raise UnskewError(
            f"{folder} holds several tables: {listing(file.name for file in tables)}. Name the one to use."
        )
    return tables[0] if tables else None
