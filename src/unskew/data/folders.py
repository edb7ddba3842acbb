"""Class folders: [split/]class/[attribute/...]image. A folder whose images are in no classes is unlabelled data."""

from dataclasses import replace
from pathlib import Path

import pandas as pd

from unskew.data.account import Account, Source
from unskew.data.dataset import Dataset
from unskew.data.split_names import IGNORED, named_splits, split_of, wants_no_splits
from unskew.data.splits import HOW_TO_CHOOSE
from unskew.data.table import TABLE_SUFFIXES, Table, table_format
from unskew.data.walking import walk
from unskew.errors import UnskewError, listing
from unskew.tasks.base import BaseTask
from unskew.tasks.reading import Reading
from unskew.text import canonical, legible


def read(folder: Path, task: BaseTask | None, reading: Reading, account: Account) -> Dataset | None:
    found = walk(folder)
    images = [file.relative_to(folder) for file in found.images]
    ignored = {name for name, split in named_splits(reading).items() if split == IGNORED}
    unwanted = {file for file in images if ignored & set(map(canonical, file.parts))} if ignored else set()
    loose = [file for file in images if len(file.parts) == 1 and file not in unwanted]
    paths = [file for file in images if len(file.parts) > 1 and file not in unwanted]
    if task is not None and not task.needs_annotations and not _are_sorted(paths, task, reading):
        paths, loose = sorted(paths + loose), []
    if not paths:
        return None
    if len(loose) >= len(paths):
        raise UnskewError(f"{folder / loose[0]} is in no class folder. Move it into one, or out of {folder}.")
    account.leave_out("image", "they are in no class folder", loose)
    account.leave_out("image", "--read ignore names them or their folder", sorted(unwanted))
    # Tables are accounted for by the reader that looked into them.
    replace(found, others=[file for file in found.others if table_format(file) not in TABLE_SUFFIXES]).record(account)

    names = [path.as_posix() for path in paths]
    frame = pd.DataFrame({"path": [legible(name) for name in names]}, index=range(1, len(paths) + 1))
    levels: dict[str, str] = {}
    unused: dict[int, list[str]] = {}
    for depth in range(max(len(path.parts) for path in paths) - 1):
        cells = [legible("".join(path.parts[:-1][depth : depth + 1])) for path in paths]
        if column := _column_for(set(cells), list(frame.columns), task, reading):
            frame[column], levels[column] = cells, f"folder level {depth + 1}"
            if column != "split" and set(levels) == {column}:
                _require_no_splits(folder, unused, reading)
        elif len(set(cells) - {""}) > 1:
            unused[depth] = sorted(set(cells) - {""})
    for level in unused.values() if levels else ():
        account.remark(
            f"The folders {listing(level, most=4)} name no column of the task, so their images are taken together."
        )
    read_as = "class folders" if levels else "images without labels"
    account.read(Source(origin=str(folder), read_as=read_as, count=len(paths), unit="image", columns=levels))
    dataset = Dataset.from_table(Table(legible(f"The folders of {folder}"), frame), folder)
    return replace(
        dataset, partial=True, account=account, on_disk={legible(name): name for name in names if legible(name) != name}
    )


def _are_sorted(paths: list[Path], task: BaseTask, reading: Reading) -> bool:
    """Whether any of these images lies in a folder that is named after a split or after one of the task's values."""
    values = {value for column in task.columns for value in task.spellings(column)}
    names = {legible(name) for folder in {path.parent for path in paths} for name in folder.parts}
    return any(canonical(name) in values or split_of(name, reading) is not None for name in names)


def _column_for(cells: set[str], taken: list[str], task: BaseTask | None, reading: Reading) -> str | None:
    """What one level of folders stands for, going by their names."""
    names = {canonical(cell) for cell in cells} - {""}
    free = [column for column in task.columns if column not in taken] if task else []
    known = {column: len(names & task.spellings(column).keys()) for column in free} if task else {}
    best = max(known, key=lambda column: known[column], default=None)
    if best is not None and known[best] == len(names):
        return best
    splits = {split_of(cell, reading) for cell in cells if cell}
    # Without a task, one folder called train among others may as well hold pictures of trains.
    plain = (
        None not in splits
        or len(splits - {None}) > 1
        or (task is not None and splits != {None} and not any(known.values()))
    )
    if "split" not in taken and plain and (None not in splits or set(taken) == {"path"} or len(splits) > 2):
        return "split"
    if task is None:
        named = len(set(taken) - {"path", "split"})
        return f"attribute{named}" if named else "label"
    return best if best is not None and known[best] else None


def _require_no_splits(folder: Path, above: dict[int, list[str]], reading: Reading) -> None:
    """Folders above the classes usually are splits, and to pool them would score the training images."""
    if above and not wants_no_splits(reading):
        raise UnskewError(
            f"{folder} has the folders {listing(next(iter(above.values())))} above its classes, and they may be "
            f"splits. {HOW_TO_CHOOSE}."
        )
