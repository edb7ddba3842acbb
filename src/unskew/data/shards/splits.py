"""The split that each shard belongs to, going by the names of its file and folders."""

import re
from collections import defaultdict
from collections.abc import Sequence
from pathlib import PurePosixPath

import pandas as pd

from unskew.data.account import Account
from unskew.data.shards.base import SUFFIXES
from unskew.data.split_names import IGNORED, named_splits, split_name, split_of
from unskew.data.splits import HOW_TO_CHOOSE
from unskew.data.table import Table
from unskew.errors import UnskewError, listing
from unskew.tasks.reading import Reading
from unskew.text import canonical

BY_NAME = "shard"
"""As `--read split`, it takes the splits from the shards' names whatever their columns say."""

_SUFFIX = re.compile(f"({'|'.join(map(re.escape, SUFFIXES))})$", re.IGNORECASE)
# What tells the shards of one series apart: counters, as in 00003-of-00008, and hashes.
_NUMBERING = re.compile(r"(?:^|[-_. ])(?:\d+-of-\d+|(?=[a-f]*\d)[0-9a-f]{4,}|\d+)(?=$|[-_. ])|\d+$")
_COUNTED = re.compile(r"(.*?)(\d+)-of-(\d+)")


def shard_split(shard: str, reading: Reading) -> int | None:
    return split_of(split_name(names_of(shard), reading) or "", reading)


def require_one_version(origin: str, shards: Sequence[str], reading: Reading) -> None:
    """Refuse shards that may be several versions of one data set, as a folder or a hub repository often holds."""
    folders = {
        "/".join(part for part in PurePosixPath(shard).parent.parts if split_of(part, reading) is None)
        for shard in shards
    }
    if len(folders) > 1 and not reading.split:
        raise UnskewError(
            f"{origin} has shards in several folders: {listing(sorted(folder or '.' for folder in folders))}. Give "
            f"the one to use as --data, unless they are splits. {HOW_TO_CHOOSE}."
        )
    first_of: dict[str, str] = {}
    for shard in shards:
        counted = _COUNTED.match(shard)
        place = f"{counted[1]}{int(counted[2])}" if counted else _SUFFIX.sub("", shard)
        if (first := first_of.setdefault(place, shard)) != shard:
            raise UnskewError(
                f"{origin}: {first} and {shard} may hold the same images. Remove one, or choose with a pattern."
            )


def missing_shards(shards: Sequence[str]) -> list[str]:
    """The shards that names such as train-00003-of-00008 promise, and that are not there."""
    found = defaultdict(set)
    for counted in filter(None, map(_COUNTED.match, shards)):
        found[counted[1], counted[3]].add(int(counted[2]))
    missing = []
    for (start, total), numbers in found.items():
        first = int(int(total) in numbers)  # most writers count from 0, and some from 1
        absent = (number for number in range(first, first + min(int(total), 10**5)) if number not in numbers)
        missing += [f"{start}{number:0{len(total)}}-of-{total}" for number in absent]
    return missing


def with_split_column(origin: str, tables: dict[str, Table], reading: Reading, account: Account) -> list[pd.DataFrame]:
    """Each shard's rows, with its split in a column where only its name gives one."""
    frames = [table.frame for table in tables.values()]
    by_name = canonical(reading.split or "") == BY_NAME and not any(table.find(BY_NAME) for table in tables.values())
    if reading.split and not by_name:
        return frames
    names = {shard: split_name(names_of(shard), reading) for shard in tables}
    columns = {shard: None if by_name else _own_column(table) for shard, table in tables.items()}
    series = {names[shard] or (PurePosixPath(shard).parent, names_of(shard)[0]) for shard in tables}
    if len(series) == 1 and not by_name:
        only = next(iter(names.values()))
        if only is None or any(columns.values()):
            return frames
        if canonical(only) not in named_splits(reading):
            account.remark(f"Every shard is named for the split {only!r}, so they are read as data without splits.")
            return frames

    frames = []
    for shard, table in tables.items():
        if (column := columns[shard]) is not None:
            _require_agreement(table, column, shard, names[shard], reading)
            frames.append(table.frame.rename(columns={column: next(filter(None, columns.values()))}))
        elif names[shard] is None:
            unknown = sorted({names_of(each)[0] or names_of(each)[-1] for each in tables if names[each] is None})
            raise UnskewError(
                f"{origin}: the name of {shard} has no split in it, and the shards are not all named alike, so "
                f"{listing(unknown)} may be splits. {HOW_TO_CHOOSE}."
            )
        else:
            column = BY_NAME if by_name else next(filter(None, columns.values()), table.find("split") or "split")
            frames.append(table.frame.assign(**{column: names[shard]}))
            account.remark("The splits come from the shards' names. --read split=none ignores them.")
    return frames


def names_of(shard: str) -> list[str]:
    """What a shard can be called by: its series, its file's name, and its folders from the nearest."""
    path = PurePosixPath(shard)
    stem = _SUFFIX.sub("", path.name)
    series = stem if stem == path.name else _NUMBERING.sub("", stem).strip("-_. ")  # a loaded split has no suffix
    return [series, stem, path.name, shard, *reversed(path.parent.parts)]


def _own_column(table: Table) -> str | None:
    column = table.split_column()
    return column if column is not None and table.text(column).astype(bool).any() else None


def _require_agreement(table: Table, column: str, shard: str, name: str | None, reading: Reading) -> None:
    for cell in table.named().text(column).unique() if name else ():
        if split_of(cell, reading) not in (None, IGNORED, split_of(name or "", reading)):
            raise UnskewError(
                f"{table.origin}: {shard} is named for one split, but its column {column!r} says {cell!r}. Choose "
                f"the column with --read split={column}, or the shards' names with --read split={BY_NAME}."
            )
