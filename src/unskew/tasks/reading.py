"""The user's own word on how to read the data, in place of what would be recognised."""

import codecs
from collections.abc import Iterable, Mapping
from typing import Annotated, Any, Literal

from pydantic import BaseModel, BeforeValidator, ConfigDict, field_validator

from unskew.errors import UnskewError
from unskew.text import canonical

NONE = "none"
"""As `split`, it says that the data has no splits."""
BLANK = "blank"
"""In a list of values, it stands for an empty cell."""


def _as_list(value: Any) -> Any:
    if isinstance(value, str):
        return [part.strip() for part in value.split(",")]
    return [value] if isinstance(value, int | float) else value


def _as_pairs(value: Any) -> Any:
    return [f"{name}:{number}" for name, number in value.items()] if isinstance(value, Mapping) else value


Values = Annotated[list[str], BeforeValidator(_as_list)]
ReadInput = Mapping[str, Any] | str | Iterable[str] | None
"""A mapping with the keys of `Reading`, or texts of the form KEY=VALUE."""


class Reading(BaseModel):
    """A task's [read] section, which `--read KEY=VALUE` and Python's `read=` add to."""

    model_config = ConfigDict(extra="forbid", frozen=True, coerce_numbers_to_str=True)

    path: str | None = None
    """The data's column of image paths or ids."""
    images: str | None = None
    """The folder that a table's relative paths start from."""
    sheet: str | None = None
    encoding: str | None = None
    split: str | None = None
    """The column of splits, or NONE."""
    train: Values = []
    """The values, folders, files or sheets that make up this split."""
    validation: Values = []
    test: Values = []
    ignore: Values = []
    """The splits, folders, files or sheets to leave out."""
    unknown: Values = []
    """Codes that stand for no label, each as CODE or COLUMN:CODE."""
    prediction: str | None = None
    """The predictions' column of predicted classes."""
    prediction_path: str | None = None
    prediction_sheet: str | None = None
    classes: Values = []
    """The classes that the predictions 0, 1, 2 and so on stand for."""
    match: Literal["path", "name", "order"] = "path"
    """How a classifier's predictions find their images."""
    format: Literal["coco", "voc", "yolo", "cvat", "label-studio", "open-images"] | None = None
    """The format of the annotations to read, where a folder holds several."""
    boxes_on: Literal["displayed", "stored"] | None = None
    """Whether boxes were drawn after an image's EXIF orientation was applied, or before."""
    crowds: Literal["crowds", "objects"] | None = None
    """What COCO's annotations that are marked `iscrowd` are."""
    image_ids: Literal["id", "stem"] | None = None
    """Whether detections and tables name an image by its id in the annotations or by its file's name."""
    category_ids: Annotated[Values, BeforeValidator(_as_pairs)] = []
    """The detections' classes, each as NAME:NUMBER or as NAME in order from 0. Or `data`, or `names`."""
    detection_boxes: Literal["xywh", "xyxy"] | None = None

    def unknown_codes(self, *column_names: str) -> tuple[set[str], set[str]]:
        """The canonical codes for no label: those given for every column, and those given for this one."""
        names = {canonical(name) for name in column_names}
        pairs = [code.rpartition(":") for code in self.unknown]
        return (
            {as_cell(code) for column, _, code in pairs if not column},
            {as_cell(code) for column, _, code in pairs if canonical(column) in names},
        )

    @field_validator("encoding")
    @classmethod
    def _check_encoding(cls, name: str | None) -> str | None:
        try:
            return name and codecs.lookup(name).name
        except LookupError:
            raise ValueError(f"{name!r} is not the name of an encoding, such as utf-8 or cp1251") from None


RECOGNISE = Reading()
"""Nothing is named, so everything is recognised from the files."""


def as_cell(value: str) -> str:
    """The canonical form of the cells that one of a list's values stands for."""
    return "" if canonical(value) == BLANK else canonical(value)


def as_section(read: ReadInput) -> dict[str, Any]:
    """The content of a [read] section. A key that takes several values may be given several times."""
    if read is None or isinstance(read, Mapping):
        return dict(read or {})
    section: dict[str, str] = {}
    for pair in [read] if isinstance(read, str) else read:
        key, equals, value = pair.partition("=")
        if not equals:
            raise UnskewError(f"--read takes KEY=VALUE, such as --read path=file, and was given {pair!r}.")
        key = key.strip().replace("-", "_")
        if key in section and not isinstance(getattr(RECOGNISE, key, None), list):
            raise UnskewError(f"--read {key} is given twice. Keep one.")
        section[key] = f"{section[key]},{value}" if key in section else value
    return section
