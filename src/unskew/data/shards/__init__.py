"""Data whose images lie inside a few large files: Hugging Face's Parquet, and WebDataset's tar.

Only the labels are held in memory. An image is read from its shard when it is needed.
"""

import glob
from collections.abc import Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from os.path import commonpath
from pathlib import Path, PurePosixPath
from typing import Any

import pandas as pd
from braceexpand import braceexpand

from unskew.data.dataset import Dataset, split_in
from unskew.data.images import Packed, is_hidden
from unskew.data.shards import hub
from unskew.data.shards.arrow import LoadedShard, ParquetShard
from unskew.data.shards.base import LocalFile, Shard, ShardFile
from unskew.data.shards.tar import TAR_SUFFIXES, TarShard
from unskew.data.table import PATH_COLUMNS, Table
from unskew.errors import UnskewError, listing
from unskew.text import canonical

_SUFFIXES = (".parquet", *TAR_SUFFIXES)
_DEEPEST = 3
_READ_AT_ONCE = 8
_NOT_THE_IMAGE = ("mask", "counterfactual")


def read_address(address: str) -> Dataset | None:
    """A data set on the hub, or a pattern such as `shards/train-{00..15}.tar`. None if it is neither."""
    if address.startswith(hub.PREFIX):
        origin, listed = hub.list_files(address, _SUFFIXES)
        if (dataset := _read_files(origin, listed, chosen=glob.has_magic(address))) is None:
            raise UnskewError(f"{address} has no images inside its files. Download it, and give its folder.")
        return replace(dataset, remote=True)
    try:
        patterns = list(braceexpand(address, escape=False))
    except ValueError:  # a brace without its partner
        return None
    if patterns == [address] and not glob.has_magic(address):
        return None
    paths: list[str] = []
    for pattern in patterns:
        if not (found := sorted(glob.glob(pattern, recursive=True))):  # noqa: PTH207
            raise UnskewError(f"There is no file at {pattern}. Correct the pattern.")
        paths += found
    root = Path(commonpath([Path(path).absolute().parent for path in paths]))
    files = [LocalFile(root, Path(path).absolute().relative_to(root).as_posix()) for path in dict.fromkeys(paths)]
    return _read_files(address, [file for file in files if file.name.lower().endswith(_SUFFIXES)], chosen=True)


def read_path(path: Path) -> Dataset | None:
    """One shard, or a folder of them. None where no file has images inside it."""
    if path.is_file():
        found, root = [path], path.parent
    else:
        found, root = [file for depth in range(_DEEPEST) for file in sorted(path.glob("*/" * depth + "*"))], path
    names = (file.relative_to(root) for file in found if file.name.lower().endswith(_SUFFIXES))
    files = [LocalFile(root, name.as_posix()) for name in names if not any(map(is_hidden, name.parts))]
    return _read_files(str(path), files, chosen=False)


def is_parquet_shard(path: Path) -> bool:
    return path.suffix.lower() == ".parquet" and ParquetShard(LocalFile(path.parent, path.name)).has_images


def read_loaded(data: Any) -> Dataset:
    """A `datasets.Dataset`, or a `DatasetDict` of splits."""
    parts = data if isinstance(data, Mapping) else {"": data}
    if not all(hasattr(part, "__len__") for part in parts.values()):
        raise UnskewError("An IterableDataset can be read only once. Give its address, as hf://datasets/OWNER/NAME.")
    shards = [LoadedShard(str(name), part) for name, part in parts.items()]
    if not (shards and all(shard.has_images for shard in shards)):
        raise UnskewError("The data set has no column of images. Give it as a DataFrame with a column 'path'.")
    return _joined("The data set", shards, Path())


def _read_files(origin: str, files: Sequence[ShardFile], *, chosen: bool) -> Dataset | None:
    """Files that no pattern has `chosen` could be several versions of one data set, as the hub's often are."""
    shards = [ParquetShard(file) if file.name.lower().endswith(".parquet") else TarShard(file) for file in files]
    shards = [shard for shard in shards if shard.has_images]
    folders = {
        "/".join(part for part in PurePosixPath(shard.name).parent.parts if split_in(part) is None) for shard in shards
    }
    if len(folders) > 1 and not chosen:
        raise UnskewError(f"{origin} has shards in several folders: {listing(sorted(folders))}. Name the one to use.")
    return _joined(origin, shards, files[0].root) if shards else None


def _joined(origin: str, shards: Sequence[Shard], root: Path) -> Dataset:
    with ThreadPoolExecutor(_READ_AT_ONCE) as pool:
        frames = list(pool.map(lambda shard: shard.rows(), shards))
    if other := next((shard for shard in shards if shard.code_names != shards[0].code_names), None):
        raise UnskewError(f"{origin}: {shards[0].name} and {other.name} name their classes differently. Use one kind.")
    splits = [split_in(shard.name) for shard in shards]
    if len(set(splits)) > 1 and not Table(origin, frames[0]).find("split", "partition"):
        if None in splits:
            raise UnskewError(
                f"{origin}: the name of {shards[splits.index(None)].name} has no split in it, though others have. "
                "Rename it, or leave it out with a pattern."
            )
        frames = [frame.assign(split=split) for frame, split in zip(frames, splits, strict=True)]
    for shard, frame in zip(shards, frames, strict=True):
        numbers = range(1, len(frame) + 1)
        frame.index = pd.Index([f"{number} of {shard.name}" for number in numbers] if len(shards) > 1 else numbers)
    frame = pd.concat(frames)
    columns = [column for column in frame if column in shards[0].image_columns] or PATH_COLUMNS[:1]
    image = min(columns, key=lambda name: (canonical(name) in _NOT_THE_IMAGE, name.lower() not in PATH_COLUMNS))
    if image in frame:
        frame[image] = _named_apart(frame[image])
    return Dataset.from_table(Table(origin, frame, shards[0].code_names), root, image)


def _named_apart(cells: "pd.Series[Any]") -> list[Any]:
    """Rows are matched with predictions by name, so names that are missing or shared give way to row numbers."""
    names = [cell.name for cell in cells if isinstance(cell, Packed)]
    if all(names) and len(set(names)) == len(names):
        return list(cells)
    return [replace(cell, name=f"row {row}") if isinstance(cell, Packed) else cell for row, cell in cells.items()]
