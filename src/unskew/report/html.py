"""One page that needs no network and runs no script."""

import base64
import io
import os
from pathlib import Path
from urllib.parse import quote

from jinja2 import Environment, PackageLoader, StrictUndefined

from unskew.data.images import ImageRef
from unskew.data.paths import on_disk, valid_text
from unskew.errors import UnskewError
from unskew.report.parts import Report

_THUMBNAIL = (360, 360)


def render(report: Report, folder: Path | None, *, embed_images: bool) -> str:
    def picture(image: ImageRef) -> str | None:
        if embed_images:
            return embedded_image(image)
        return file_link(on_disk(image.file), folder) if image.file and folder else None

    environment = Environment(
        loader=PackageLoader("unskew.report"),
        autoescape=True,
        undefined=StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    # An image's name is an absolute path where the data gives one.
    environment.globals |= {
        "picture": picture,
        "named": lambda name: Path(name).name if Path(name).is_absolute() else name,
    }
    return valid_text(environment.get_template("report.html").render(report=report))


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
