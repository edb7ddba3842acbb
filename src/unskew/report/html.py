"""One page that needs no network and runs no script."""

import base64
import io
import itertools
import os
import re
from collections.abc import Sequence
from functools import cache
from pathlib import Path
from urllib.parse import quote

from jinja2 import Environment, PackageLoader, StrictUndefined
from markupsafe import Markup

from unskew.data.images import ImageRef
from unskew.data.paths import on_disk, valid_text
from unskew.errors import UnskewError
from unskew.report.parts import Example, Report

_THUMBNAIL = (360, 360)
_LONGEST_LEAD = 260
_CODE = re.compile(r"`([^`]+)`")


@cache
def templates() -> Environment:
    environment = Environment(
        loader=PackageLoader("unskew.report"),
        autoescape=True,
        undefined=StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    environment.filters |= {"prose": _prose, "short_name": short_name, "lead_and_rest": _lead_and_rest}
    return environment


def render(report: Report, pictures: "Pictures") -> str:
    page = templates().get_template("report.html")
    return valid_text(page.render(report=report, pictures=pictures, ids=itertools.count()))


class Pictures:
    """Where the page finds each example image, and what it says of those that it may not find."""

    def __init__(self, folder: Path | None, *, embed: bool) -> None:
        self._folder, self._embed = folder, embed
        self._found: dict[int, tuple[ImageRef, str | None]] = {}

    def source(self, image: ImageRef) -> str | None:
        if id(image) not in self._found:
            self._found[id(image)] = image, self._look_up(image)  # holding the image keeps its id from being reused
        return self._found[id(image)][1]

    def _look_up(self, image: ImageRef) -> str | None:
        if self._embed:
            return embedded_image(image)
        file = on_disk(image.file) if image.file else None
        return file_link(file, self._folder) if file and self._folder and os.path.isfile(file) else None  # noqa: PTH113

    def explanation(self, examples: Sequence[Example]) -> str:
        sources = [self.source(each.image) for each in examples]
        linked = (
            "Pictures are links to the image files, which may be private, so they are missing on another machine or "
            "if the report is moved alone. Run with `--embed-images` for a report that holds them."
        )
        absent = "A name stands in for each image that was not at hand, as with embeddings." + (
            "" if self._embed else " Images inside shards or in memory are shown only with `--embed-images`."
        )
        return " ".join([linked] * (any(sources) and not self._embed) + [absent] * (not all(sources)))


def short_name(image: ImageRef) -> str:
    """An image's name is an absolute path where the data gives one."""
    return Path(image.name).name if Path(image.name).is_absolute() else image.name


def _lead_and_rest(text: str) -> tuple[str, str]:
    """A long explanation keeps its first sentence above the section's figures, and continues below them."""
    first, stop, rest = text.partition(". ")
    return (first + stop.strip(), rest) if len(text) > _LONGEST_LEAD else (text, "")


def _prose(text: str) -> Markup:
    """Sentences in which `this` is set as code. Everything else stays text."""
    pieces = _CODE.split(text)
    return Markup().join(Markup("<code>{}</code>").format(each) if at % 2 else each for at, each in enumerate(pieces))


def file_link(file: Path, folder: Path) -> str:
    try:
        return "./" + quote(os.fsencode(Path(os.path.relpath(file.resolve(), folder.resolve())).as_posix()))
    except ValueError:  # on another drive
        return file.resolve().as_uri()


def embedded_image(image: ImageRef) -> str | None:
    try:
        thumbnail = image.open()
    except UnskewError:  # predictions made elsewhere can be audited without their images
        return None
    thumbnail.thumbnail(_THUMBNAIL)
    buffer = io.BytesIO()
    thumbnail.info.clear()  # a photo's comments and location stay out of the report
    thumbnail.save(buffer, "JPEG", quality=85)
    return "data:image/jpeg;base64," + base64.b64encode(buffer.getvalue()).decode()
