"""Data whose images lie inside a few large files: Hugging Face's Parquet, and WebDataset's tar.

Only the labels are held in memory. An image is read from its shard when it is needed.
"""

import glob
from collections.abc import Mapping, Sequence
from dataclasses import replace
from os.path import commonpath
from pathlib import Path
from typing import Any

from braceexpand import braceexpand

from unskew.data.account import Account
from unskew.data.dataset import Dataset
from unskew.data.shards import hub
from unskew.data.shards.arrow import LoadedShard, ParquetShard
from unskew.data.shards.base import SUFFIXES, LocalFile, Shard, ShardFile
from unskew.data.shards.joining import joined, read_tables
from unskew.data.shards.splits import missing_shards, names_of, require_one_version
from unskew.data.shards.tar import TarShard
from unskew.data.split_names import is_ignored
from unskew.data.walking import walk
from unskew.errors import UnskewError
from unskew.tasks.reading import RECOGNISE, Reading
from unskew.text import legible

_IGNORED = "--read ignore names them"


def read_address(address: str, reading: Reading = RECOGNISE) -> Dataset | None:
    """Read a data set on the hub, or a pattern such as `shards/train-{00..15}.tar`. None if it is neither."""
    if address.startswith(hub.PREFIX):
        origin, listed = hub.list_files(address)
        chosen = glob.has_magic(address) or address.lower().endswith(SUFFIXES)
        if (dataset := _read_files(origin, listed, reading, chosen=chosen)) is None:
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
    return _read_files(address, files, reading, chosen=True)


def read_path(path: Path, reading: Reading = RECOGNISE) -> Dataset | None:
    """Read one shard or a folder of them. Returns None where no file has images inside it."""
    if path.is_file():
        return _read_files(str(path), [LocalFile(path.parent, path.name)], reading, chosen=True)
    found = walk(path)
    files = [LocalFile(path, file.relative_to(path).as_posix()) for file in sorted(found.others + found.images)]
    if (dataset := _read_files(str(path), files, reading, chosen=False)) is not None:
        replace(found, others=[]).record(dataset.account)
    return dataset


def is_parquet_shard(path: Path) -> bool:
    is_parquet = path.suffix.lower() == ".parquet" and path.is_file()
    return is_parquet and bool(ParquetShard(LocalFile(path.parent, path.name)).image_columns)


def read_loaded(data: Any, reading: Reading = RECOGNISE) -> Dataset:
    """Read a `datasets.Dataset`, or a `DatasetDict` of splits."""
    parts, origin, account = data if isinstance(data, Mapping) else {"": data}, "The data set", Account()
    if not all(hasattr(part, "__len__") for part in parts.values()):
        raise UnskewError("An IterableDataset can be read only once. Give its address, as hf://datasets/OWNER/NAME.")
    ignored = [name for name in parts if name and is_ignored(names_of(str(name)), reading)]
    account.leave_out("split", _IGNORED, ignored)
    shards = [LoadedShard(str(name), part) for name, part in parts.items() if name not in ignored]
    if not (shards and all(shard.image_columns for shard in shards)):
        raise UnskewError("The data set has no column of images. Give it as a DataFrame with a column 'path'.")
    return joined(origin, shards, read_tables(origin, shards), Path(), reading, account)


def _read_files(origin: str, files: Sequence[ShardFile], reading: Reading, *, chosen: bool) -> Dataset | None:
    """Read the shards among `files`. `chosen` says that the user named these very files, and not just their folder."""
    account, packed = Account(), [file for file in files if file.name.lower().endswith(SUFFIXES)]
    others = [legible(file.name) for file in files if not file.name.lower().endswith(SUFFIXES)]
    account.leave_out("file", "they are neither Parquet nor tar", others)
    ignored = {file.name for file in packed if is_ignored(names_of(file.name), reading)}
    account.leave_out("shard", _IGNORED, sorted(ignored))
    wanted = (file for file in packed if file.name not in ignored)
    shards: list[Shard] = [
        (ParquetShard if file.name.lower().endswith(".parquet") else TarShard)(file) for file in wanted
    ]
    if not (likely := [shard.name for shard in shards if isinstance(shard, TarShard) or shard.image_columns]):
        return None
    # Only reading a tar file shows whether it holds images, but from the hub that means fetching all of it.
    if not chosen and isinstance(files[0], hub.HubFile):
        require_one_version(origin, likely, reading)
    tables = read_tables(origin, shards)
    if not (used := [shard for shard in shards if shard.image_columns and len(tables[shard.name].frame)]):
        return None
    if not chosen:
        require_one_version(origin, [shard.name for shard in used], reading)
        account.leave_out("shard", "they are missing, though the others' names count them", missing_shards(likely))
    return joined(origin, used, tables, files[0].root, reading, account)
