"""Images with annotated objects, in any of the supported formats.

The readers are written here because no kept library serves. supervision 0.34 has none for CVAT, Label Studio or
Open Images, decodes every image of a VOC set, takes an image that lacks its XML file for an empty one, and drops
`difficult`. datumaro 1.13 has none for Label Studio, needs OpenCV, and holds pandas below 3 and Pillow below 13.
"""

from collections import Counter
from collections.abc import Callable
from dataclasses import replace
from pathlib import Path

import pandas as pd

from unskew.data.annotated import coco, cvat, label_studio, open_images, voc, yolo
from unskew.data.annotated.export import Export
from unskew.data.annotated.folder import Folder
from unskew.data.annotated.side_tables import SideTables, side_tables_in
from unskew.data.dataset import Dataset
from unskew.data.image_ids import natural_order
from unskew.data.split_names import split_of_folder, split_word
from unskew.data.table import TABLE_SUFFIXES, Table, table_format
from unskew.errors import UnskewError, listing
from unskew.tasks.base import BaseTask
from unskew.tasks.reading import RECOGNISE, Reading

_READERS: dict[str, Callable[[Folder, Reading], Export | None]] = {
    "coco": coco.read,
    "voc": voc.read,
    "cvat": cvat.read,
    "label-studio": label_studio.read,
    "yolo": yolo.read,
    "open-images": open_images.read,
}


def read_annotated(path: Path, task: BaseTask | None = None, reading: Reading | None = None) -> Dataset | None:
    """Read a folder, an annotation file or a table beside annotations. Returns None if there are no annotations."""
    reading = reading or (task.read if task else RECOGNISE)
    is_table = path.is_file() and table_format(path) in TABLE_SUFFIXES and not open_images.holds_boxes(path)
    if is_table and task is not None and task.tables_stand_alone:
        return None
    folder = Folder(path.parent if is_table else path, reading.images)
    try:
        export = _read_export(folder, reading)
    except UnskewError:
        # Without a task a table is most likely a classifier's, and what lies around it is not its concern.
        if is_table and task is None:
            return None
        raise
    if export is None:
        return None
    wanted = [name for each in task.columns for name in (each, task.source(each).column or each)] if task else []
    tables = SideTables(_as_dataset(export, folder), reading, wanted)
    if is_table:
        tables.join(path, named=True)
        # Numbered files of another data set can pass for a few of the annotated images.
        return tables.dataset if tables.joined and (task is not None or tables.share_matched > 0.5) else None
    _join_nearby(tables, export, folder, wanted)
    tables.split_by_tables()
    # A folder of labelled images may hold some other project's annotations, whose images are elsewhere.
    foreign = task is None and not folder.named and not tables.joined and not export.has_images(folder)
    return None if foreign and folder.images else tables.dataset


def objects_to_draft(dataset: Dataset) -> list[str]:
    """The names of the data's categories, in the order of their numbers."""
    return [category.name for category in sorted(dataset.categories.values(), key=lambda each: each.id)]


def _read_export(folder: Folder, reading: Reading) -> Export | None:
    """The one export in a folder. Several formats may lie together if they say the same."""
    exports: dict[str, Export] = {}
    errors: dict[str, UnskewError] = {}
    for name in [reading.format] if reading.format else _READERS:
        try:
            if (export := _READERS[name](folder, reading)) is not None and export.categories:
                exports[name] = export
        except UnskewError as error:
            errors[name] = error
    present = {name: export for name, export in exports.items() if export.has_images(folder)}
    if errors and not present:
        raise next(iter(errors.values()))
    if not exports:
        if reading.format:
            raise UnskewError(f"{folder.named or folder.root} holds no annotations in the format {reading.format}.")
        return None
    first, *others = (present or exports).values()
    if any(_contents(other) != _contents(first) for other in others):
        raise UnskewError(
            f"{folder.root} holds different annotations in the formats {listing(present or exports)}. Choose with "
            "--read format=NAME, or give one file as --data."
        )
    for export in exports.values():
        if export is not first:
            reason = "it repeats the annotations that were read" if export in others else "its images are not there"
            first.account.leave_out("file", reason, export.files)
    for name, problem in errors.items():
        first.account.leave_out("export", f"it cannot be read: {str(problem).rstrip('.')}", [name])
    return first


def _contents(export: Export) -> dict[str, Counter[str]]:
    """How many objects of each category each image has, less those that not every format can hold."""
    objects = {picture.path: picture.scene.objects for picture in export.pictures}
    counts = {path: Counter(each.category for each in found if not each.crowd) for path, found in objects.items()}
    return {path: count for path, count in counts.items() if count}


def _as_dataset(export: Export, folder: Folder) -> Dataset:
    # In a fixed order, so that seeded samples and tests do not depend on how the files happen to be arranged.
    pictures = sorted(export.pictures, key=lambda picture: natural_order(picture.path))
    paths = Counter(picture.path for picture in pictures)
    repeats = Counter((picture.path, picture.split) for picture in pictures)
    if repeated := [path for (path, _), count in repeats.items() if count > 1]:
        raise UnskewError(f"{export.origin} annotates {listing(repeated, 3)} more than once. Keep one of each.")
    boxes = [each.box for picture in pictures if not picture.scene.relative for each in picture.scene.objects]
    if all(max(box) <= 1 for box in boxes) and any(value % 1 for box in boxes for value in box):
        raise UnskewError(
            f"{export.origin} has no box larger than one pixel. Write its boxes in pixels, not as shares."
        )
    places = {path.rpartition("/")[0] for path in paths}
    named = {name for entry in export.account.left_out for name in entry.names}
    beside = folder.images_in(places)
    export.account.leave_out(
        "image", "no annotation file lists it", (p for p in beside if p not in paths and p not in named)
    )

    # As objects, so that a column of whole numbers with gaps is not turned into floats.
    frame = pd.DataFrame([picture.fields for picture in pictures], index=range(1, len(pictures) + 1), dtype=object)
    frame["path"] = [picture.path for picture in pictures]
    if any(picture.split for picture in pictures):
        frame["split"] = [picture.split for picture in pictures]
    dataset = Dataset.from_table(Table(export.origin, frame), folder.root, "path")
    scenes = [picture.scene for picture in pictures]
    return replace(dataset, scenes=scenes, categories=export.categories, account=export.account)


def _join_nearby(tables: SideTables, export: Export, folder: Folder, wanted: list[str]) -> None:
    """Join the same tables whether the folder or a file in it was named."""
    places = [folder.root, *(file if file.is_dir() else file.parent for file in export.files)]
    places += [place.parent for place in places[1:] if place != folder.root and split_word(place.parent.name)]
    if split_of_folder(folder.root.absolute().name) is not None:
        places.append(folder.above(folder.root))
    read = {source.origin for source in export.account.sources}
    files = side_tables_in(places)
    for file in files:
        if str(file) not in read and not open_images.holds_boxes(file):
            tables.join(file)
    dataset = tables.dataset
    has_groups = any(scene.captions for scene in dataset.scenes or ()) or dataset.table.find(*wanted)
    if folder.named and wanted and not has_groups and folder.root == folder.named.parent:
        for file in side_tables_in([folder.above(folder.root)]):
            if file not in files:
                tables.join(file)
