"""CVAT's own XML for images."""

import re
from pathlib import Path
from xml.etree.ElementTree import Element

from unskew.data.annotated.export import Export, Picture, combine, outlined, problem_in, recorded_size, rotated
from unskew.data.annotated.folder import Folder, start_of
from unskew.data.annotated.voc import load_xml
from unskew.data.scenes import Annotation, Scene
from unskew.errors import UnskewError
from unskew.tasks.reading import Reading

_ROOT_ELEMENT = re.compile(r"<annotations[\s>]")
_WITH_AREA = ("box", "polygon", "ellipse", "mask")


def read(folder: Folder, reading: Reading) -> Export | None:
    files = [file for file in folder.candidates(".xml") if _ROOT_ELEMENT.search(start_of(file))]
    export = combine([_read_file(file, folder) for file in files], folder)
    return export and export.number_by_name()


def _read_file(file: Path, folder: Folder) -> Export:
    tree, export = load_xml(file), Export([file])
    if tree.find("track") is not None:
        raise UnskewError(f"{file} holds the tracks of a video. Export it again as 'CVAT for images'.")
    images = tree.findall("image")
    shapes = [shape for image in images for shape in image]
    boxed = {shape.get("label") for shape in shapes if shape.tag in _WITH_AREA}
    unboxed = {shape.get("label") for shape in shapes} - boxed
    for label in tree.findall("meta//labels/label"):
        name, kind = label.findtext("name", "").strip(), label.findtext("type", "any")
        if name and name not in unboxed and kind in ("any", "rectangle", "bbox", *_WITH_AREA):
            export.category(name)

    subsets = [image.get("subset", "") for image in images]
    subsets = subsets if len(set(subsets)) > 1 else [""] * len(images)
    # A project's export keeps each subset's images in a folder of its own.
    names = [
        f"{subset}/{image.get('name', '')}" if subset else image.get("name", "")
        for image, subset in zip(images, subsets, strict=True)
    ]
    without_area = []
    for image, subset, path in zip(images, subsets, folder.place(names, file), strict=True):
        try:
            objects = [_annotation(shape, export) for shape in image if shape.tag in _WITH_AREA]
            size = recorded_size(image.get("width"), image.get("height"))
            # CVAT shows images with their EXIF orientation applied.
            scene = Scene(image.attrib["id"], *size, objects, convention="displayed")
        except (KeyError, ValueError) as error:
            raise UnskewError(f"{file}, image {image.get('name')}: {problem_in(error)}. Correct it.") from error
        export.pictures.append(Picture(path, scene, subset, _tags(image)))
        without_area += [f"{shape.tag} in {path}" for shape in image if shape.tag not in (*_WITH_AREA, "tag")]
    export.account.leave_out("annotation", "it is not a box, polygon, ellipse or mask", without_area)
    export.record("CVAT")
    return export


def _annotation(shape: Element, export: Export) -> Annotation:
    def numbers(*names: str) -> list[float]:
        return [float(shape.attrib[name]) for name in names]

    category = export.category(shape.attrib["label"].strip())
    match shape.tag:
        case "polygon":
            return outlined(category, [float(value) for value in re.split("[,;]", shape.attrib["points"])])
        case "ellipse":
            x, y, across, down = numbers("cx", "cy", "rx", "ry")
            left, top, right, bottom = x - across, y - down, x + across, y + down
        case "mask":
            left, top, width, height = numbers("left", "top", "width", "height")
            right, bottom = left + width, top + height
        case _:
            left, top, right, bottom = numbers("xtl", "ytl", "xbr", "ybr")
    centre, degrees = ((left + right) / 2, (top + bottom) / 2), float(shape.get("rotation", 0))
    return rotated(category, (left, top, right, bottom), degrees, centre, oval=shape.tag == "ellipse")


def _tags(image: Element) -> dict[str, str]:
    """The labels of an image's tags as the column `tag`, and each of their attributes as a column of its own."""
    tags = image.findall("tag")
    attributes = {each.get("name", ""): each.text or "" for tag in tags for each in tag.findall("attribute")}
    return {"tag": " / ".join(sorted(tag.get("label", "") for tag in tags))} | attributes if tags else {}
