"""Open Images: CSV files of boxes, of class names and of the labels that were verified for each image."""

from collections import defaultdict
from pathlib import Path
from typing import Any

import pandas as pd

from unskew.data.account import Source
from unskew.data.annotated.export import Export, Picture, checked_box, combine
from unskew.data.annotated.folder import Folder, start_of
from unskew.data.scenes import Annotation, Scene
from unskew.data.split_names import split_in_path
from unskew.errors import UnskewError, first_line
from unskew.tasks.reading import Reading

_CORNERS = ["XMin", "YMin", "XMax", "YMax"]
_BOX_COLUMNS = {"ImageID", "LabelName", *_CORNERS}
_LABEL_COLUMNS = {"ImageID", "LabelName", "Confidence"}


def holds_boxes(file: Path) -> bool:
    """Whether the file is a table of annotated boxes. One with scores holds detections."""
    header = _header(file)
    return header >= _BOX_COLUMNS and "Score" not in header


def read(folder: Folder, reading: Reading) -> Export | None:
    files = [file for file in folder.candidates(".csv") if holds_boxes(file)]
    if not files:
        return None
    tables = [folder.root / name for name in folder.files(".csv")]
    labels = [
        file for file in tables if (header := _header(file)) >= _LABEL_COLUMNS and not header & {"XMin", "BoxXMin"}
    ]
    # Labels that a model gave were verified by nobody.
    labels = [file for file in labels if "machine" not in file.name.lower()]
    descriptions = [file for file in tables if "class-descriptions" in file.name or file.name == "classes.csv"]
    names = {
        code: name
        for file in descriptions
        for code, name, *_ in _load(file, header=None).itertuples(index=False)
        if code != "LabelName"
    }
    parts = []
    for file in files:
        split = split_in_path(folder.relative(file))
        own = [each for each in labels if split_in_path(folder.relative(each)) in (split, None)]
        parts.append(_read_file(file, own, names, folder))
    if (export := combine(parts, folder)) is not None:
        export.number_by_name()
        for file in descriptions:
            export.account.read(Source(origin=str(file), read_as="names of classes", count=len(names), unit="row"))
    return export


def _header(file: Path) -> set[str]:
    return {name.strip('"\r ') for name in start_of(file).partition("\n")[0].split(",")}


def _load(file: Path, **options: Any) -> pd.DataFrame:
    try:
        frame: pd.DataFrame = pd.read_csv(file, dtype=str, keep_default_na=False, **options)
    except ValueError as error:
        raise UnskewError(f"{file} cannot be read as a table ({first_line(error)}). Export it again.") from error
    if len(frame.columns) < 2:
        raise UnskewError(f"{file} has only one column. It needs each class's code and its name.")
    return frame


def _read_file(file: Path, label_files: list[Path], names: dict[str, str], folder: Folder) -> Export:
    export, source = Export([file]), folder.relative(file)
    boxes = _load(file, usecols=lambda name: name in {*_BOX_COLUMNS, "IsGroupOf"})
    labels = [_load(each, usecols=sorted(_LABEL_COLUMNS)) for each in label_files]
    listed = sorted({image for table in (boxes, *labels) for image in table["ImageID"].unique()})
    # Few users download every image that these files cover.
    paths = {image: path for image in listed if (path := folder.locate(image, source))}
    paths = paths or {image: f"{image}.jpg" for image in listed}
    export.account.leave_out("image", "its file is not there", (image for image in listed if image not in paths))

    def category(code: str) -> str:
        if code not in names and code.startswith(("/m/", "/g/")):
            raise UnskewError(f"{file} uses the class {code}, which has no name. Put class-descriptions.csv beside it.")
        return export.category(names.get(code, code), code)

    boxed = {code: category(code) for code in boxes["LabelName"].unique()}
    objects, absent = defaultdict(list), defaultdict(set)
    for number, row in boxes[boxes["ImageID"].isin(paths)].to_dict("index").items():
        try:
            box = checked_box(*(float(row[side]) for side in _CORNERS))
            if max(box) > 1.01:
                raise ValueError("its coordinates are not shares of the image's size, from 0 to 1")
        except ValueError as error:
            raise UnskewError(f"{file}, row {int(str(number)) + 2}: {error}. Correct or remove it.") from error
        objects[row["ImageID"]].append(Annotation(boxed[row["LabelName"]], box, crowd=row.get("IsGroupOf") == "1"))
    for label_file, table in zip(label_files, labels, strict=True):
        denied = table[(pd.to_numeric(table["Confidence"], errors="coerce") == 0) & table["LabelName"].isin(boxed)]
        for image, code in zip(denied["ImageID"], denied["LabelName"], strict=True):
            absent[image].add(boxed[code])
        export.account.read(Source(origin=str(label_file), read_as="verified labels", count=len(table), unit="row"))
    if not absent:
        export.account.remark(
            f"No image-level labels that deny a class lie beside {file}, so an object with no box is taken to be "
            "absent. Open Images itself boxes only the classes that were verified for each image."
        )
    for image, path in paths.items():
        verified = frozenset(absent.get(image, ())) if absent else None
        scene = Scene(image, 0, 0, objects[image], verified_absent=verified, relative=True)
        export.pictures.append(Picture(path, scene))
    export.record("Open Images")
    return export
