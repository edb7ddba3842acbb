"""Hugging Face data sets: Parquet files with embedded images, and the library's own objects."""

import json
import threading
from collections.abc import Callable, Iterator
from functools import cached_property, lru_cache
from pathlib import Path
from typing import Any, ClassVar

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq

from unskew.data.images import Packed
from unskew.data.path_cells import PATH_COLUMNS
from unskew.data.shards.base import LocalFile, ShardFile, explaining_damage

_ROWS_AT_ONCE = 16
_BUFFER_BYTES = 1 << 20
_OPEN_AT_ONCE = 4
_FORMAT_COLUMNS = ("jpg", "png", "webp")
"""img2dataset names its column of images after their format, and each image after its `key`."""


class _ArrowShard:
    schema: Any
    passed_over: ClassVar[dict[str, list[str]]] = {}

    @cached_property
    def image_columns(self) -> list[str]:
        def is_image(field: Any) -> bool:
            if pa.types.is_struct(field.type):
                kind = self._features.get(field.name, {}).get("_type", "Image")
                return bool(kind == "Image" and field.type.get_field_index("bytes") >= 0)
            return _is_binary(field.type) and field.name.lower() in (*PATH_COLUMNS, *_FORMAT_COLUMNS)

        return [field.name for field in self.schema if is_image(field)]

    @cached_property
    def code_names(self) -> dict[str, list[str]]:
        return {name: each["names"] for name, each in self._features.items() if each.get("_type") == "ClassLabel"}

    @cached_property
    def _features(self) -> dict[str, Any]:
        described = json.loads((self.schema.metadata or {}).get(b"huggingface", "{}")).get("info", {})
        return {name: each for name, each in described.get("features", {}).items() if isinstance(each, dict)}

    @property
    def _label_columns(self) -> list[str]:
        return [field.name for field in self.schema if not (pa.types.is_nested(field.type) or _is_binary(field.type))]

    def _frame(self, labels: Any, count: int, images: Callable[[str], tuple[list[Any], Any]]) -> pd.DataFrame:
        """`images` gives a column's file names, and whether each row holds the file's bytes."""
        frame: pd.DataFrame = labels.to_pandas(ignore_metadata=True).reindex(range(count))
        for column in self.image_columns:
            names, holds = images(column)
            if column in _FORMAT_COLUMNS and "key" in frame and not any(names):
                names = [f"{key}.{column}" if held else None for key, held in zip(frame["key"], holds, strict=True)]
            cells = enumerate(zip(names, holds, strict=True))
            owner: Any = self
            frame[column] = pd.Series(
                [Packed(owner, column, row, name or "") if held else name for row, (name, held) in cells], dtype=object
            )
        return frame


class ParquetShard(_ArrowShard):
    def __init__(self, file: ShardFile) -> None:
        self.file, self.name = file, file.name
        with explaining_damage(file, pa.ArrowException), file.peek() as opened:
            parquet = pq.ParquetFile(opened)
            self.schema, self._groups = parquet.schema_arrow, parquet.num_row_groups

    @property
    def path(self) -> Path:
        return self.file.path

    def rows(self) -> pd.DataFrame:
        with explaining_damage(self.file, pa.ArrowException), self.file.peek(self._groups) as opened:
            # Buffering ahead joins the reads of neighbouring columns, so a row group's labels take one request.
            parquet = pq.ParquetFile(opened, pre_buffer=True)
            kinds = {column: self.schema.field(column).type for column in self.image_columns}
            named = [name for name, kind in kinds.items() if pa.types.is_struct(kind) and "path" in kind.names]
            table = parquet.read([*self._label_columns, *(f"{column}.path" for column in named)], use_threads=False)
            metadata, count = parquet.metadata, parquet.metadata.num_rows

            def images(column: str) -> tuple[list[Any], Any]:
                names = pc.struct_field(table[column], "path").to_pylist() if column in named else [None] * count
                if not self._may_lack_bytes(metadata, column):
                    return names, [True] * count
                whole = pq.ParquetFile(self.path, buffer_size=_BUFFER_BYTES, pre_buffer=False)
                batches = whole.iter_batches(_ROWS_AT_ONCE, columns=[column])
                return names, [held for batch in batches for held in _bytes_of(batch.column(0)).is_valid().to_pylist()]

            return self._frame(table.select(self._label_columns), count, images)

    def read(self, column: str, row: int) -> bytes:
        with explaining_damage(self.file, pa.ArrowException):
            return _cursor(self, column).read(row)

    def _may_lack_bytes(self, metadata: Any, column: str) -> bool:
        """Rows can point at a file instead. Without statistics to say so, only a local shard is worth a scan."""
        leaves = [metadata.schema.column(index).path for index in range(metadata.num_columns)]
        leaf = leaves.index(column if column in leaves else f"{column}.bytes")
        statistics = (metadata.row_group(group).column(leaf).statistics for group in range(metadata.num_row_groups))
        local = isinstance(self.file, LocalFile)
        return any(each.null_count if each is not None and each.has_null_count else local for each in statistics)


class _Cursor:
    """Reads a column forwards, a few rows at a time, since one row group can be larger than memory."""

    def __init__(self, path: Path, column: str) -> None:
        self._file, self._column = pq.ParquetFile(path, buffer_size=_BUFFER_BYTES, pre_buffer=False), column
        sizes = [self._file.metadata.row_group(group).num_rows for group in range(self._file.num_row_groups)]
        self._starts, self._turn = np.cumsum([0, *sizes]), threading.Lock()
        self._group, self._first = -1, 0
        self._batches: Iterator[Any] = iter(())
        self._batch: Any = ()

    def read(self, row: int) -> bytes:
        with self._turn:
            group = int(np.searchsorted(self._starts, row, side="right")) - 1
            if group != self._group or row < self._first:
                self._batches = self._file.iter_batches(_ROWS_AT_ONCE, [group], [self._column], use_threads=False)
                self._group, self._first, self._batch = group, int(self._starts[group]), ()
            while row >= self._first + len(self._batch):
                self._first += len(self._batch)
                self._batch = _bytes_of(next(self._batches).column(0))
            return bytes(self._batch[row - self._first].as_py() or b"")


@lru_cache(_OPEN_AT_ONCE)
def _cursor(shard: ParquetShard, column: str) -> _Cursor:
    return _Cursor(shard.path, column)


class LoadedShard(_ArrowShard):
    """A `datasets.Dataset`, whose table is mapped from disk and so costs no memory."""

    path = None

    def __init__(self, name: str, dataset: Any) -> None:
        self.name, self.schema, self._table = name, dataset.features.arrow_schema, dataset.with_format("arrow")[:]

    def rows(self) -> pd.DataFrame:
        def images(column: str) -> tuple[list[Any], Any]:
            cells = self._table.column(column)
            named = pa.types.is_struct(cells.type)
            names = pc.struct_field(cells, "path").to_pylist() if named else [None] * len(cells)
            return names, _bytes_of(cells).is_valid().to_pylist()

        return self._frame(self._table.select(self._label_columns), len(self._table), images)

    def read(self, column: str, row: int) -> bytes:
        return bytes(_bytes_of(self._table.column(column).slice(row, 1))[0].as_py())


def _is_binary(kind: Any) -> bool:
    return bool(pa.types.is_binary(kind) or pa.types.is_large_binary(kind))


def _bytes_of(cells: Any) -> Any:
    return pc.struct_field(cells, "bytes") if pa.types.is_struct(cells.type) else cells
