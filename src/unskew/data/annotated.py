"""Images with annotated objects, in any of the supported layouts."""

from functools import reduce
from pathlib import Path

from unskew.data import coco, shards, voc
from unskew.data.dataset import Dataset
from unskew.data.images import is_hidden
from unskew.data.side_tables import join_table
from unskew.data.table import TABLE_SUFFIXES, read_table
from unskew.tasks.detect import DetectTask


def read_annotated(path: Path, task: DetectTask | None = None) -> Dataset | None:
    """Read a folder, an annotation file or a table beside one. Returns None if there are no annotations."""
    named_table = path.suffix.lower() in TABLE_SUFFIXES
    for read in (coco.read, voc.read):
        if (dataset := read(path.parent if named_table else path)) is not None:
            tables = [path] if named_table else _tables(path if path.is_dir() else path.parent)
            return reduce(join_table, map(read_table, tables), dataset)
    return None


def objects_to_draft(dataset: Dataset) -> list[str]:
    """The names of the categories that a first task should list."""
    return [category.name for category in dataset.categories.values()]


def _tables(folder: Path) -> list[Path]:
    return sorted(
        file
        for file in folder.iterdir()
        if file.suffix.lower() in TABLE_SUFFIXES and not is_hidden(file.name) and not shards.is_parquet_shard(file)
    )
