"""Reading and checking a file of detections, before anything in it is matched to the data."""

import math
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from unskew.arrays import Floats
from unskew.data.annotated.export import problem_in
from unskew.data.annotated.folder import load_json
from unskew.data.image_ids import id_key
from unskew.errors import UnskewError

_FILE_FIELDS = ("path", "file_name", "filename", "image_path")
_NAME_FIELDS = ("label", "category_name", "category", "class_name", "name")
_FORM = "Each needs an image_id, a category_id or label, a bbox of x, y, width and height, and a score"


@dataclass(frozen=True)
class Records:
    origin: str
    fields: dict[str, str]
    """For each role that every detection fills (image, file, number or name), the field that fills it."""
    cells: dict[str, list[str]]
    """For each of those roles, every detection's value."""
    boxes: Floats
    """As they are written."""
    scores: Floats

    @property
    def made_here(self) -> bool:
        """Whether `predict` wrote them, in which case the boxes are in the pixels of the displayed image."""
        return self.fields.get("file") == "path" and self.fields.get("name") == "label"

    def named(self, positions: Iterable[int], role: str) -> Iterator[str]:
        return (f"no. {position + 1} ({self.cells[role][position]})" for position in positions)


def read_records(source: Path | pd.DataFrame) -> Records:
    origin = "The DataFrame of detections" if isinstance(source, pd.DataFrame) else str(source)
    found = source.to_dict("records") if isinstance(source, pd.DataFrame) else _listed(load_json(source))
    if not isinstance(found, list) or not all(isinstance(each, dict) for each in found):
        raise UnskewError(f"{origin} is not a list of COCO results. {_FORM}.")
    if not found:
        raise UnskewError(f"{origin} holds no detection. Give the detections made on this data.")

    def filled(*names: str, kind: Any = str | int | float) -> str | None:
        return next((name for name in names if all(isinstance(each.get(name), kind) for each in found)), None)

    roles = {
        "image": filled("image_id"),
        "file": filled(*_FILE_FIELDS, kind=str),
        "number": filled("category_id") or filled("label", kind=int),
        "name": filled(*_NAME_FIELDS, kind=str),
    }
    fields = {role: name for role, name in roles.items() if name}
    rows = []
    for number, each in enumerate(found, start=1):
        try:
            for name, others in (("image_id", ("image", "file")), ("category_id", ("number", "name"))):
                if fields.keys().isdisjoint(others) and not isinstance(each.get(name), str | int | float):
                    raise KeyError(name)
            rows.append(_box_and_score(each))
        except (KeyError, TypeError, ValueError) as error:
            raise UnskewError(f"{origin}, detection {number}: {problem_in(error)}. {_FORM}.") from error
    cells = {role: [_text(each[name], role) for each in found] for role, name in fields.items()}
    table = np.array(rows, dtype=np.float64)
    return Records(origin, fields, cells, table[:, :4], table[:, 4])


def _text(value: object, role: str) -> str:
    # An image's id keeps its zeros, since it may be a file's stem.
    return id_key(value) if role == "number" or isinstance(value, float) else str(value).strip()


def _listed(content: Any) -> Any:
    """Detections that were saved in the form of annotations, each with its own image's and category's name."""
    if not isinstance(content, dict) or not isinstance(content.get("annotations"), list):
        return content
    try:
        files = {id_key(image["id"]): image.get("file_name") for image in content.get("images", [])}
        names = {id_key(category["id"]): str(category["name"]) for category in content.get("categories", [])}
        return [
            {"file_name": files.get(id_key(each["image_id"])), "category_name": names.get(id_key(each["category_id"]))}
            | each
            for each in content["annotations"]
        ]
    except (KeyError, TypeError, AttributeError):
        return content["annotations"]


def _box_and_score(found: dict[Any, Any]) -> list[float]:
    score, box = found["score"], found["bbox"]
    if score is None or not 0 <= float(score) <= 1:
        raise ValueError(f"the score {score} is not between 0 and 1")
    numbers = [float(value) for value in box if value is not None] if isinstance(box, list | tuple | np.ndarray) else []
    if len(numbers) != 4 or len(box) != 4 or not all(map(math.isfinite, numbers)) or min(numbers[2:]) < 0:
        raise ValueError(f"the bbox {box} is not four finite numbers with a width and height of 0 or more")
    return [*numbers, float(score)]
