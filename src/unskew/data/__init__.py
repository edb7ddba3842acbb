"""Data in any supported layout, read into one Dataset."""

import os
from collections.abc import Collection, Iterable
from dataclasses import replace
from os import PathLike
from pathlib import Path
from typing import Any

import pandas as pd
import pyarrow as pa

from unskew.arrays import Ints
from unskew.data import celeba, folders, img2dataset, labelled, shards
from unskew.data.account import Account, Source
from unskew.data.dataset import Dataset
from unskew.data.locate import locate
from unskew.data.paths import user_path
from unskew.data.repeats import NO_PAIRS, without_repeats
from unskew.data.splits import with_splits
from unskew.data.table import from_frame
from unskew.errors import UnskewError
from unskew.tasks.base import BaseTask
from unskew.tasks.reading import RECOGNISE, Reading

__all__ = ["DataInput", "Dataset", "load_data"]

DataInput = Dataset | pd.DataFrame | str | PathLike[str] | Iterable[Any]
"""The last stands for a Hugging Face `Dataset` or `DatasetDict`."""


def load_data(
    data: DataInput,
    task: BaseTask | None = None,
    reading: Reading | None = None,
    others: Collection[Path] = (),
    embeddings: Any = None,
) -> Dataset:
    """Read a DataFrame, a table, shards, or a folder whose layout is recognised from its files.

    `reading` is the task's unless it is given. `others` are the run's other input files, which are not the data.
    `embeddings` is a file or an array with one for each row, which then stand in for the images.
    """
    reading = reading or (task.read if task else RECOGNISE)
    if embeddings is not None:
        return _load_with_embeddings(data, task, reading, others, embeddings)
    dataset = with_splits(_read(data, task, reading, others), task, reading)
    return dataset if dataset.scenes is not None else _settled(dataset, data, task, reading)[0]


def _load_with_embeddings(
    data: DataInput, task: BaseTask | None, reading: Reading, others: Collection[Path], embeddings: Any
) -> Dataset:
    from unskew.data.embedded.aligning import embedding_rows
    from unskew.data.embedded.checking import with_embeddings
    from unskew.data.embedded.files import open_embeddings
    from unskew.data.embedded.identity import surveying

    matrix = open_embeddings(embeddings)
    in_one_table = data is embeddings or (isinstance(data, str | PathLike) and matrix.is_in(user_path(data)))
    with surveying(matrix) as survey:
        if matrix.beside is not None and in_one_table:
            # Read as any other table, it would bring all the embeddings into memory.
            source = Source(origin=matrix.origin, read_as="a table of labels", count=len(matrix), unit="row")
            root = matrix.file.parent if matrix.file else Path()
            dataset = labelled.from_table(matrix.beside, root, task, reading, Account(sources=[source]))
        else:
            dataset = _read(data, task, reading, [*others, *filter(None, [matrix.file])])
        rows = embedding_rows(
            dataset, matrix, reading.model_copy(update={"match": "order"}) if in_one_table else reading
        )
        dataset = with_splits(replace(dataset, embedding_rows=rows), task, reading)
        assert dataset.embedding_rows is not None
        settled, repeats = _settled(dataset, data, task, reading)
        return with_embeddings(settled, matrix, survey(), dataset.embedding_rows[repeats])


def _settled(dataset: Dataset, data: DataInput, task: BaseTask | None, reading: Reading) -> tuple[Dataset, Ints]:
    """The data with its images found and each counted once, and the pairs of rows that named one image."""
    if not dataset.partial and not dataset.remote:
        dataset = locate(dataset, search=reading.images is None and not isinstance(data, pd.DataFrame))
    _record_columns(dataset, task)
    dataset, repeats = (dataset, NO_PAIRS) if task is None else without_repeats(dataset, task)
    # Arrow would keep the memory of the columns that these steps made in passing, and Python could not reuse it.
    pa.default_memory_pool().release_unused()
    return dataset, repeats


def _read(data: DataInput, task: BaseTask | None, reading: Reading, others: Collection[Path]) -> Dataset:
    if isinstance(data, Dataset):
        return data
    account = Account()
    if isinstance(data, pd.DataFrame):
        table = from_frame(data, "The DataFrame")
        account.read(Source(origin=table.origin, read_as="a table of labels", count=len(table.frame), unit="row"))
        return labelled.from_table(table, Path(), task, reading, account)
    if not isinstance(data, str | PathLike):
        if not hasattr(data, "with_format"):
            raise UnskewError(f"The data is a {type(data).__name__}. Give a path, a DataFrame or a datasets.Dataset.")
        return shards.read_loaded(data, reading)
    if not (path := user_path(data)).exists():
        if (dataset := shards.read_address(os.path.expanduser(data), reading)) is None:  # noqa: PTH111
            hint = f" On the hub it would be hf://datasets/{data}." * (str(data).count("/") == 1 and not path.suffix)
            raise UnskewError(f"There is no table or folder at {path}.{hint}")
        return dataset
    if task is None or task.needs_annotations:
        from unskew.data.annotated import read_annotated

        if (dataset := read_annotated(path, task, reading)) is not None:
            return dataset
    if path.is_file():
        return shards.read_path(path, reading) or labelled.read_file(path, task, reading, account)
    return celeba.read(path, account) or _read_folder(path, task, reading, others, account)


def _read_folder(
    folder: Path, task: BaseTask | None, reading: Reading, others: Collection[Path], account: Account
) -> Dataset:
    """Shards come last, since the archive that a folder was unpacked from often lies in it."""
    if (table := img2dataset.read(folder, account)) is not None:
        return labelled.from_table(table, folder, task, reading, account)
    tables = labelled.TablesInFolder(folder, task, reading, others)
    dataset = tables.read(account)
    if dataset is None:
        by_folders = folders.read(folder, task, reading, Account())
        if by_folders is not None and _has_labels(by_folders, task):
            dataset = by_folders
        else:
            dataset = shards.read_path(folder, reading) or tables.read_doubtful(account) or by_folders
    if dataset is None:
        raise UnskewError(
            f"{folder} is in no known layout. It needs a table with a column of image paths, or one folder of images "
            "for each class, or a data set's own files (see docs/data.md)."
        )
    return tables.finish(dataset)


def _has_labels(by_folders: Dataset, task: BaseTask | None) -> bool:
    """Whether the folders are classes, and not just a place where the images of a table lie."""
    frame = by_folders.table.frame
    return (
        any(column in frame for column in task.columns)
        if task
        else frame.filter(regex="label|attribute").nunique().max() > 1
    )


def _record_columns(dataset: Dataset, task: BaseTask | None) -> None:
    """Write into the account which column played each role."""
    account, table = dataset.account, dataset.table
    if not account.sources:
        account.read(Source(origin=table.origin, read_as="shards", count=len(dataset), unit="image"))
    if dataset.partial:
        return
    roles = {"path": dataset.image_column, "split": ", ".join(dataset.split_columns)}
    for column in task.columns if task else ():
        assert task is not None
        if task.source(column).labelled:
            roles[column] = table.find(task.source(column).column or column, column)
    for source in account.sources:
        if not source.matched_by:
            source.columns = {role: column for role, column in roles.items() if column} | source.columns
