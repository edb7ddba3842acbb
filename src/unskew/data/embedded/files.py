"""Opening embeddings as users have them: a .npy or Parquet file, or an array, tensor or DataFrame."""

import io
import re
import tempfile
from collections import defaultdict
from os import PathLike
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq

from unskew.arrays import as_array
from unskew.data.embedded.matrix import Matrix
from unskew.data.paths import user_path
from unskew.data.table import Table
from unskew.errors import UnskewError, first_line, listing
from unskew.text import legible, require_data, words

_ROWS_AT_ONCE = 2048
_BUFFER_BYTES = 1 << 16
_HOW_TO_SAVE = "Save one array of rows × width with numpy.save"
_EMBEDDING_WORDS = {"embedding", "embeddings", "emb", "embeds", "vector", "vec", "features"}


def open_embeddings(given: Any) -> Matrix:
    """Nothing is copied from an array or a .npy file. A table's embeddings are unpacked into a temporary file."""
    if isinstance(given, Matrix):
        return given
    if isinstance(given, pd.DataFrame):
        return _from_frame(given)
    if not isinstance(given, str | PathLike):
        return _from_object(given)
    if not (path := user_path(given)).is_file():
        raise UnskewError(f"There is no file of embeddings at {path}. Give one .npy or Parquet file.")
    with path.open("rb") as file:
        require_data(path, start := file.read(1000))
    origin = legible(str(path))
    try:
        if start.startswith(b"PAR1"):
            return _from_parquet(path, origin, path)
        if start.startswith(np.lib.format.MAGIC_PREFIX):
            return _checked(np.load(path, mmap_mode="r", allow_pickle=False), origin, path)
    except (ValueError, EOFError, pa.ArrowException) as error:
        raise UnskewError(
            f"{origin} is damaged, or holds Python objects and not numbers ({first_line(error)}). {_HOW_TO_SAVE}."
        ) from error
    raise UnskewError(f"{origin} is neither a .npy file nor Parquet, and no pickle is ever loaded. {_HOW_TO_SAVE}.")


def _from_object(given: Any) -> Matrix:
    origin = "The array of embeddings"
    try:
        array = (
            np.stack([as_array(row) for row in given])
            if isinstance(given, list | tuple | pd.Series)
            else as_array(given)
        )
    except ValueError as error:
        raise UnskewError(f"{origin} is not rows of one length ({first_line(error)}). Give rows × width.") from error
    return _checked(array, origin, None)


def _checked(array: Any, origin: str, file: Path | None, beside: Table | None = None) -> Matrix:
    array = np.asarray(array[None] if array.ndim == 1 else array)
    if array.dtype.kind != "f":
        raise UnskewError(
            f"{origin} holds values of the type {array.dtype}. Give float16, float32 or float64, and scale quantised "
            "embeddings back first."
        )
    if array.ndim != 2 or not array.size:
        raise UnskewError(f"{origin} has the shape {array.shape}. Give rows × width, with one row for each image.")
    return Matrix(origin, array, file, beside)


def _from_frame(frame: pd.DataFrame) -> Matrix:
    origin = "The DataFrame of embeddings"
    try:
        return _from_parquet(
            io.BytesIO(frame.rename(columns=str).to_parquet(compression=None, index=True)), origin, None
        )
    except (ValueError, pa.ArrowException) as error:
        raise UnskewError(f"{origin} cannot be read ({first_line(error)}). Keep only the names and numbers.") from error


def _from_parquet(source: Path | io.BytesIO, origin: str, file: Path | None) -> Matrix:
    parquet = pq.ParquetFile(source, buffer_size=_BUFFER_BYTES, pre_buffer=False)
    schema, count = parquet.schema_arrow, parquet.metadata.num_rows
    if not count:
        raise UnskewError(f"{origin} has no rows.")
    columns, done, width = _embedding_columns(schema, origin), 0, None
    # Parquet can be read only in order, and a fit reads its rows many times and in any order.
    with tempfile.TemporaryFile() as unpacked:
        for batch in parquet.iter_batches(_ROWS_AT_ONCE, columns=columns, use_threads=False):
            if _is_list(batch.schema.field(0).type):
                block = _from_lists(batch.column(0), width, origin, done)
            else:
                block = np.stack([batch.column(name).to_numpy(zero_copy_only=False) for name in columns], axis=1)
            unpacked.write(np.ascontiguousarray(block, dtype=np.float32).data)
            done, width = done + len(block), block.shape[1]
        unpacked.flush()
        array = np.memmap(unpacked, dtype=np.float32, mode="r", shape=(count, width or 0))
    others = [field.name for field in schema if field.name not in columns and not _is_bulky(field.type)]
    frame = parquet.read(others).to_pandas(ignore_metadata=True).reindex(range(count)).set_axis(range(1, count + 1))
    return _checked(array, origin, file, Table(origin, frame, empty_rows=()))


def _from_lists(lists: Any, width: int | None, origin: str, done: int) -> Any:
    lengths = pc.list_value_length(lists).fill_null(0).to_numpy()
    width = width or int(np.bincount(lengths)[1:].argmax() + 1 if lengths.any() else 1)
    if len(odd := np.flatnonzero(lengths != width)):
        raise UnskewError(
            f"{origin}, row {done + odd[0] + 1}: the embedding has {lengths[odd[0]]:,} numbers, and not as many as "
            "the others. Embed that image again, or remove its row."
        )
    return lists.flatten().to_numpy(zero_copy_only=False).reshape(len(lists), width)


def _is_list(kind: Any) -> bool:
    return bool(pa.types.is_list(kind) or pa.types.is_large_list(kind) or pa.types.is_fixed_size_list(kind))


def _is_bulky(kind: Any) -> bool:
    """Whether a column holds images or other numbers by the row, and so no name or label."""
    if _is_list(kind):
        return bool(pa.types.is_floating(kind.value_type))
    return bool(pa.types.is_nested(kind) or pa.types.is_binary(kind) or pa.types.is_large_binary(kind))


def _embedding_columns(schema: Any, origin: str) -> list[str]:
    """The one column of lists of numbers, or else a column for each dimension."""
    lists = [field.name for field in schema if _is_list(field.type) and _is_bulky(field.type)]
    for wanted in (_EMBEDDING_WORDS, {"image", "img"}):
        lists = [name for name in lists if wanted & set(words(name))] or lists
    if len(lists) > 1:
        raise UnskewError(f"{origin} has several columns of embeddings: {listing(lists)}. Keep only the images'.")
    if lists:
        return lists
    numbers = [field.name for field in schema if pa.types.is_floating(field.type)]
    families: defaultdict[str, dict[int, str]] = defaultdict(dict)
    for numbered in filter(None, (re.fullmatch(r"(.*?)(\d+)", name) for name in numbers)):
        families[numbered[1]][int(numbered[2])] = numbered[0]
    *smaller, largest = sorted([dict[int, str](), *families.values()], key=len)
    if len(largest) > 1:
        if len(smaller[-1]) == len(largest):
            firsts = listing(next(iter(each.values())) for each in (smaller[-1], largest))
            raise UnskewError(f"{origin} has several sets of numbered columns, such as {firsts}. Keep the images'.")
        return [largest[number] for number in sorted(largest)]  # some tools put e10 before e2
    if len(numbers) < 2:
        raise UnskewError(
            f"{origin} has no embeddings; its columns are {listing(schema.names)}. Give one column of lists of "
            "floating-point numbers, or a column for each dimension."
        )
    return numbers
