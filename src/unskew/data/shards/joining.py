"""One data set from many shards, with an account of whatever in them is not used."""

from collections import defaultdict
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from pathlib import Path, PurePosixPath
from typing import Any

import pandas as pd

from unskew.data import img2dataset
from unskew.data.account import Account
from unskew.data.dataset import Dataset
from unskew.data.images import Packed
from unskew.data.path_cells import OTHER_IMAGE_COLUMNS, PATH_COLUMNS
from unskew.data.shards.base import Shard
from unskew.data.shards.splits import shard_split, with_split_column
from unskew.data.table import Table
from unskew.errors import UnskewError, listing
from unskew.tasks.reading import Reading
from unskew.text import canonical

_READ_AT_ONCE = 8
_NOT_DOWNLOADED = "img2dataset left no image for them"


def read_tables(origin: str, shards: Sequence[Shard]) -> dict[str, Table]:
    """Each shard's rows, by its name."""
    with ThreadPoolExecutor(_READ_AT_ONCE) as pool:
        frames = list(pool.map(lambda shard: shard.rows(), shards))
    for shard, frame in zip(shards, frames, strict=True):
        numbers = range(1, len(frame) + 1)
        frame.index = pd.Index([f"{number} of {shard.name}" for number in numbers] if len(shards) > 1 else numbers)
    return {shard.name: Table(origin, frame, shard.code_names) for shard, frame in zip(shards, frames, strict=True)}


def joined(
    origin: str, shards: Sequence[Shard], tables: dict[str, Table], root: Path, reading: Reading, account: Account
) -> Dataset:
    """Join `shards` into one data set. `tables` has their rows, and those of files found to hold no images."""
    first = shards[0]
    if other := next((shard for shard in shards if shard.code_names != first.code_names), None):
        raise UnskewError(f"{origin}: {first.name} and {other.name} name their classes differently. Use one kind.")
    used = {shard.name: tables[shard.name] for shard in shards}
    _name_unused(origin, used, {name: table for name, table in tables.items() if name not in used}, reading, account)
    members: dict[str, list[str]] = defaultdict(list)
    for shard in shards:
        for reason, names in shard.passed_over.items():
            members[reason] += [f"{name} in {shard.name}" for name in names]
    for reason, names in members.items():
        account.leave_out("file", reason, names)

    frame = pd.concat(with_split_column(origin, used, reading, account))
    table = Table(origin, frame, first.code_names, empty_rows=() if len(shards) == 1 else None)
    image = _image_column(table, {column for shard in shards for column in shard.image_columns}, reading, account)
    if img2dataset.is_log(table):
        failed = table.frame[image].isna()
        account.leave_out("row", _NOT_DOWNLOADED, table.text("key")[failed])
        table = table.take(~failed.to_numpy())
    table = table.assign({image: _with_distinct_names(table.frame[image], account)})
    if len(shards) > 1:
        account.remark(f"The rows come from {len(shards):,} shards: {listing(used)}.")
    return replace(Dataset.from_table(table, root, image), account=account)


def _name_unused(
    origin: str, used: dict[str, Table], unused: dict[str, Table], reading: Reading, account: Account
) -> None:
    """Account for files without images. Beside each tar, img2dataset logs every download, the failed ones too."""
    by_stem = {PurePosixPath(name).with_suffix(""): table for name, table in used.items()}
    splits = {shard_split(name, reading) for name in used}
    failed, others = [], []
    for name, table in unused.items():
        if img2dataset.is_log(table):
            shard, keys = by_stem.get(PurePosixPath(name).with_suffix("")), table.text("key")
            failed += list(keys if shard is None or "key" not in shard.frame else keys[~keys.isin(shard.text("key"))])
            continue
        # To pass over a whole split could leave the training images to be scored.
        if None not in splits and shard_split(name, reading) not in (None, *splits):
            raise UnskewError(
                f"{origin}: {name} is named for a split, but has no images inside it. Replace it, or leave it out "
                f"with --read ignore={PurePosixPath(name).name}."
            )
        others.append(name)
    account.leave_out("row", _NOT_DOWNLOADED, failed)
    account.leave_out("file", "they have no images inside them", others)


def _image_column(table: Table, holding_images: set[str], reading: Reading, account: Account) -> str:
    columns = [column for column in table.columns if column in holding_images]
    own = [column for column in columns if canonical(column) not in OTHER_IMAGE_COLUMNS] or columns
    best = [column for column in own if column.lower() in PATH_COLUMNS] or own
    if reading.path is None and len(best) > 1:
        raise UnskewError(
            f"{table.origin} has several columns of images: {listing(best)}. Name the one to use with "
            f"--read path={best[0]}."
        )
    image = table.chosen(reading.path, "path") if reading.path else best[0]
    account.leave_out("column", f"the images are read from {image!r}", (each for each in own if each != image))
    return image


def _with_distinct_names(cells: "pd.Series[Any]", account: Account) -> list[Any]:
    """Rows are matched with predictions by name, so names that are missing or shared give way to row numbers."""
    names = [cell.name for cell in cells if isinstance(cell, Packed)]
    if all(names) and len(set(names)) == len(names):
        return list(cells)
    account.remark("The images in the shards do not each have a name of their own, so they go by their rows.")
    return [replace(cell, name=f"row {row}") if isinstance(cell, Packed) else cell for row, cell in cells.items()]
