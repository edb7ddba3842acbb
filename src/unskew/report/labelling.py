"""The page on which a person labels picked images. It needs no network or server, and runs only its own script."""

import base64
import hashlib
import json
from dataclasses import dataclass
from importlib.resources import files
from itertools import islice
from pathlib import Path
from string import ascii_lowercase

from jinja2 import Environment, PackageLoader, StrictUndefined

from unskew.data.images import ImageRef
from unskew.data.paths import on_disk, valid_text
from unskew.report.html import embedded_image, file_link

_DIGITS = "1234567890"
_SHOWN_BY_BROWSERS = frozenset({".jpg", ".jpeg", ".jfif", ".png", ".webp", ".bmp", ".gif", ".avif"})


@dataclass(frozen=True)
class Question:
    """A column that a person fills in."""

    column: str
    values: list[str]
    cells: list[str]
    """What the table holds for each value."""
    known: list[int]
    """For each image, the index of the value that the data gives it already. It is negative where there is none."""


@dataclass(frozen=True)
class Sheet:
    """One round of labelling. The first column of its table is the path, and the questions' columns follow."""

    file: Path
    round: int
    header: list[str]
    rows: list[list[str]]
    images: list[ImageRef]
    questions: list[Question]
    """The first is the one without which an image stays unlabelled."""
    steps: dict[str, str]
    """The commands to run next, by their purpose."""
    account: list[str]
    """What was read and left out, a line for each."""


def keys_for(sizes: list[int]) -> list[list[str]]:
    """What to type for each value of each question. No two are alike, so one key never means two things.

    The first question takes digits and the others letters where they fit. Past 36 values, each has a number.
    """
    first, total = sizes[0], sum(sizes)
    if first <= len(_DIGITS) and total - first <= len(ascii_lowercase):
        keys = iter(_DIGITS[:first] + ascii_lowercase)
    elif total <= len(_DIGITS + ascii_lowercase):
        keys = iter(_DIGITS + ascii_lowercase)
    else:
        keys = (str(number).zfill(len(str(total))) for number in range(1, total + 1))
    return [list(islice(keys, size)) for size in sizes]


def render(sheet: Sheet, *, embed_images: bool) -> str:
    def picture(image: ImageRef) -> str | None:
        if embed_images or not image.file or Path(image.file).suffix.lower() not in _SHOWN_BY_BROWSERS:
            return embedded_image(image)
        return file_link(on_disk(image.file), sheet.file.parent)

    keys = keys_for([len(question.values) for question in sheet.questions])
    content = {
        "name": valid_text(sheet.file.name),
        "header": sheet.header,
        "rows": sheet.rows,
        "questions": [vars(question) | {"keys": some} for question, some in zip(sheet.questions, keys, strict=True)],
    }
    # The browser keeps the work under this name, so it returns only to a page with the same images and questions.
    content["id"] = _hash(json.dumps([str(sheet.file), content]))
    script, style = _asset("labelling.js"), _asset("labelling.css")
    environment = Environment(loader=PackageLoader("unskew.report"), autoescape=True, undefined=StrictUndefined)
    page = environment.get_template("labelling.html").render(
        sheet=sheet,
        content=json.dumps(content),
        questions=content["questions"],
        pictures=[picture(image) for image in sheet.images],
        script=script,
        style=style,
        hash=_hash,
    )
    return valid_text(page)


def _asset(name: str) -> str:
    return files("unskew.report").joinpath("templates", name).read_text(encoding="utf-8")


def _hash(text: str) -> str:
    """As a content-security policy names the one script or style that it allows."""
    return "sha256-" + base64.b64encode(hashlib.sha256(text.encode()).digest()).decode()
