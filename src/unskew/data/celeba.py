"""CelebA, as its authors, torchvision and Kaggle lay it out."""

import io
from dataclasses import replace
from pathlib import Path

import pandas as pd

from unskew.data.account import Account, Source
from unskew.data.dataset import Dataset
from unskew.data.table import Table, read_table
from unskew.errors import UnskewError, first_line
from unskew.text import read_text


def read(folder: Path, account: Account) -> Dataset | None:
    attributes = _find(folder, "list_attr_celeba.*")
    if attributes is None:
        return None
    frame = _read_list(attributes, header=True)
    account.read(Source(origin=str(attributes), read_as="CelebA's attributes", count=len(frame), unit="row"))
    if partition := _find(folder, "list_eval_partition.*"):
        splits = _read_partition(partition)
        account.read(
            Source(
                origin=str(partition), read_as="CelebA's splits", count=len(splits), unit="line", matched_by="file name"
            )
        )
        unmatched = splits.index[~splits.index.isin(frame["path"])]
        account.leave_out("line", f"{attributes.name} lacks their images", unmatched)
        frame["split"] = frame["path"].map(splits).replace({"0": "train", "1": "validation", "2": "test"})
        if (missing := frame["split"].isna()).any():
            raise UnskewError(f"{partition} has no line for {frame['path'][missing].iloc[0]}. Add one.")
    images = _find(folder, "img_align_celeba/img_align_celeba") or _find(folder, "img_align_celeba")
    if images is None:
        raise UnskewError(f"{folder} has no folder img_align_celeba. Unpack img_align_celeba.zip there.")
    frame["path"] = images.relative_to(folder).as_posix() + "/" + frame["path"]
    return replace(Dataset.from_table(Table(str(attributes), frame, empty_rows=()), folder), account=account)


def _read_partition(path: Path) -> "pd.Series[str]":
    """The split of each file name."""
    lines = _read_list(path, header=False).drop_duplicates()
    if (again := lines["path"].duplicated()).any():
        raise UnskewError(
            f"{path}, row {again.idxmax()} puts {lines['path'][again].iloc[0]} in a second split. Keep one."
        )
    return lines.set_index("path").iloc[:, 0]


def _find(folder: Path, pattern: str) -> Path | None:
    places = ("", "Anno/", "Eval/", "Img/", "celeba/")
    return next((path for place in places for path in sorted(folder.glob(place + pattern))), None)


def _read_list(path: Path, *, header: bool) -> pd.DataFrame:
    if path.suffix.lower() != ".txt":
        table = read_table(path)
        return table.frame.rename(columns={table.require("image_id"): "path"})
    lines = io.StringIO(read_text(path))
    names = ["path", "split"]
    if header:
        lines.readline()  # the number of images
        names = ["path", *lines.readline().split()]
    try:
        frame = pd.read_csv(lines, sep=r"\s+", names=names, dtype=str, keep_default_na=False)
    except ValueError as error:
        raise UnskewError(f"{path} is damaged ({first_line(error)}). Download it again.") from error
    frame.index = pd.RangeIndex(len(frame)) + (3 if header else 1)
    if (short := frame[names[-1]] == "").any():
        raise UnskewError(f"{path}, row {short.idxmax()} is cut short. Download the file again.")
    return frame
