"""PASCAL VOC: one XML file for each image, and lists of the images in each split."""

import re
from collections import defaultdict
from dataclasses import replace
from pathlib import Path, PurePosixPath
from xml.etree import ElementTree

from unskew.data.annotated.export import Export, Picture, checked_box, flag, recorded_size
from unskew.data.annotated.folder import Folder, start_of
from unskew.data.annotated.splits import split_by_folders, split_by_lists
from unskew.data.image_ids import path_parts, stem_of
from unskew.data.scenes import Annotation, Category, Scene, category_key
from unskew.data.split_names import named_splits, split_word, wants_no_splits
from unskew.errors import UnskewError, first_line
from unskew.tasks.reading import Reading
from unskew.text import canonical, read_text

# The format lists no categories, so one that a subset happens to lack would otherwise pass for unannotated.
_VOC_CATEGORIES = (
    "aeroplane", "bicycle", "bird", "boat", "bottle", "bus", "car", "cat", "chair", "cow", "dining table", "dog",
    "horse", "motorbike", "person", "potted plant", "sheep", "sofa", "train", "tv monitor",
)  # fmt: skip
_ROOT_ELEMENT = re.compile(r"<annotation[\s>]")
_LIST = re.compile(r"((?:.*/)?)ImageSets/(?:Main/)?([^/]+)\.txt", re.IGNORECASE)


def load_xml(file: Path) -> ElementTree.Element:
    try:
        return ElementTree.parse(file).getroot()
    except (ElementTree.ParseError, ValueError, LookupError, OSError) as error:
        raise UnskewError(f"{file} cannot be read as XML ({first_line(error)}). Export it again.") from error


def read(folder: Folder, reading: Reading) -> Export | None:
    by_folder = defaultdict(list)
    for source in [] if folder.named else folder.files(".xml"):
        by_folder[source.rpartition("/")[0]].append(source)
    found = [
        place
        for place, sources in by_folder.items()
        if any(_ROOT_ELEMENT.search(start_of(folder.root / source)) for source in sources)
    ]
    places = [place for place in found if "annotations" in place.lower().split("/")] or found
    if not places:
        return None
    export, sources = Export([folder.root / place for place in places]), []
    unread = [folder.root / place for place in found if place not in places]
    export.account.leave_out("folder", "its XML files lie outside the folder of annotations", unread)
    others = []
    for source in (source for place in places for source in by_folder[place]):
        if (tree := load_xml(folder.root / source)).tag == "annotation":
            export.pictures.append(_read_picture(tree, source, folder, export))
            sources.append(source)
        else:
            others.append(source)
    export.account.leave_out("file", "it is not a VOC annotation", others)
    _complete_categories(export, folder)
    export.record("VOC")

    if not wants_no_splits(reading) and (lists := _read_lists(export, sources, folder, reading)):
        split_by_lists(export, lists, "ImageSets", reading)
    else:
        split_by_folders(export, [source.rpartition("/")[0] for source in sources], reading)
    return export


def _read_picture(tree: ElementTree.Element, source: str, folder: Folder, export: Export) -> Picture:
    def text(element: ElementTree.Element, path: str) -> str:
        if not (found := element.findtext(path, "").strip()):
            raise ValueError(f"an object has no <{path}>")
        return found

    objects = []
    try:
        for element in tree.findall("object"):  # not the heads and hands nested inside them
            corners = (float(text(element, f"bndbox/{side}")) for side in ("xmin", "ymin", "xmax", "ymax"))
            left, top, right, bottom = checked_box(*corners)
            box = max(left - 1, 0), max(top - 1, 0), right, bottom  # VOC counts pixels from 1
            difficult = flag(element.findtext("difficult", "").lower().replace("unspecified", ""), "<difficult>")
            objects.append(Annotation(export.category(text(element, "name")), box, difficult=difficult))
        size = recorded_size(*(tree.findtext(f"size/{side}", "").strip() for side in ("width", "height")))
    except ValueError as error:
        raise UnskewError(f"{folder.root / source} is not a whole VOC annotation: {error}. Correct it.") from error
    # The XML's own name comes first, since <filename> is often left as it was before a renaming.
    file = PurePosixPath(source)
    written = path_parts(tree.findtext("filename", ""))[-1] or file.stem
    name = file.stem + (written.removeprefix(stem_of(written)) or ".jpg")
    usual = file.parent.parent / "JPEGImages" if file.parent.name.lower() == "annotations" else file.parent
    path = folder.locate(name, source) or folder.locate(written, source) or str(usual / name)
    return Picture(path, Scene(file.stem, *size, objects))


def _complete_categories(export: Export, folder: Folder) -> None:
    standard = {category_key(name): Category(number, name) for number, name in enumerate(_VOC_CATEGORIES, start=1)}
    # CVAT lists its labels in labelmap.txt, each before a colon.
    label_map = folder.root / "labelmap.txt"
    for line in read_text(label_map).splitlines() if label_map.is_file() else ():
        if ":" in line and (name := line.partition(":")[0].strip()) not in ("", "background") and name[0] != "#":
            export.category(name)
    if not export.categories.keys() <= standard.keys():
        export.number_by_name()
    else:
        export.categories = {key: replace(category, customary=True) for key, category in standard.items()}


def _read_lists(export: Export, sources: list[str], folder: Folder, reading: Reading) -> dict[str, list[str]]:
    """For each split in ImageSets, the paths of its pictures."""
    lists: dict[str, list[str]] = defaultdict(list)
    unread = []
    for found in filter(None, map(_LIST.fullmatch, folder.files(".txt"))):
        file, base, name = found[0], found[1], found[2]
        # Files such as dog_train.txt say which images of a split show one class.
        if split_word(name) != name.lower() and canonical(name) not in named_splits(reading):
            unread.append(file)
            continue
        paths = {}
        for source, picture in zip(sources, export.pictures, strict=True):
            if source.startswith(base):
                inside = re.sub(r"(?i)^annotations/", "", source.removeprefix(base)).rpartition(".")[0]
                paths[inside] = paths[inside.rpartition("/")[2]] = picture.path
        lines = [line.strip().strip('"') for line in read_text(folder.root / file).splitlines() if line.strip()]
        entries = {line: paths.get(line) or paths.get(stem_of(path_parts(line.split()[0])[-1])) for line in lines}
        missing = [line for line, path in entries.items() if path is None]
        export.account.leave_out("image", f"{file} lists it, but it has no annotation file", missing)
        lists[name] += [path for path in entries.values() if path]
    export.account.leave_out("file", "its name is not that of a split", unread)
    return lists if any(lists.values()) else {}
