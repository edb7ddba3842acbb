"""A first task file for a detector, drafted from the data's annotations."""

from collections.abc import Mapping
from typing import Any

from unskew.data.annotated import objects_to_draft
from unskew.data.dataset import Dataset
from unskew.errors import UnskewError
from unskew.tasks.reading import Reading
from unskew.workflow.drafting import DraftColumns, toml_list

_EXAMPLE_OBJECTS = "handbag", "snowboard", "person"
_BY_CAPTIONS = [
    "",
    "# The groups come from the data's column of this name, or else from these words in its captions.",
    "[columns.gender]",
    'man = ["man"]',
    'woman = ["woman"]',
]


def draft_task(dataset: Dataset | None, reading: Reading, options: Mapping[str, Any]) -> str | None:
    """None where the data has no annotated objects and no detector's task was asked for."""
    if options["kind"] is None and (dataset is None or dataset.scenes is None):
        return None
    if dataset is not None and dataset.scenes is None:
        raise UnskewError(
            f"A detector is scored on annotated objects, and {dataset.table.origin} has none. Give a folder in a "
            "format such as COCO, VOC or YOLO as --data."
        )
    if len(options["attribute"]) > 1:
        raise UnskewError("A detector's task compares the groups of one column. Give --attribute once.")
    groups = _BY_CAPTIONS
    if options["attribute"]:
        columns = DraftColumns.read(dataset, reading)
        groups = columns.sections(columns.attributes(options["attribute"]))
    objects = toml_list("objects", _EXAMPLE_OBJECTS if dataset is None else objects_to_draft(dataset))
    mask = 'mask = "person"  # the category that shows the attribute'
    return "\n".join(['kind = "detect"', *objects, mask, *groups]) + "\n"
