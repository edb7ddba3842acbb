"""img2dataset's `files` output: numbered folders of images, each with a Parquet log or a JSON file for each image."""

import json
from pathlib import Path

import pandas as pd

from unskew.data.account import Account, Source
from unskew.data.images import is_image
from unskew.data.table import Table, join, read_table
from unskew.data.walking import contents
from unskew.errors import UnskewError
from unskew.text import read_text


def is_log(table: Table) -> bool:
    return {"key", "url", "status", "error_message"} <= set(table.columns)


def read(folder: Path, account: Account) -> Table | None:
    """One table of every image that was downloaded. None if the folder is not img2dataset's."""
    tables = {}
    for part in (each for each in contents(folder)[0] if len(each.name) >= 5 and each.name.isdigit()):
        images = {Path(name).stem: part / name for name in contents(part)[1] if is_image(name)}
        log = part.with_suffix(".parquet")
        table = read_table(log) if log.is_file() else _from_json_files(part, images)
        if table is None or not table.find("key"):
            return None
        keys = table.text(table.require("key"))
        account.read(Source(origin=table.origin, read_as="img2dataset's labels", count=len(keys), unit="row"))
        paths = keys.map({key: f"{part.name}/{file.name}" for key, file in images.items()})
        account.leave_out("row", f"img2dataset left no image for them in {part.name}", keys[paths.isna()])
        account.leave_out("image", f"{table.origin} has no row for them", sorted(images.keys() - set(keys)))
        tables[part.name] = Table(table.origin, table.frame.assign(path=paths)[paths.notna()].sort_values("path"))
    return join(tables, {}, str(folder)) if tables else None


def _from_json_files(part: Path, images: dict[str, Path]) -> Table | None:
    records = []
    for key, image in images.items():
        if (file := image.with_suffix(".json")).is_file():
            try:
                records.append(json.loads(read_text(file)) | {"key": key})
            except (ValueError, TypeError) as error:
                raise UnskewError(f"{file} is not a JSON record ({error}). Download the image again.") from error
    return Table(str(part), pd.DataFrame(records, range(1, len(records) + 1), dtype=object)) if records else None
