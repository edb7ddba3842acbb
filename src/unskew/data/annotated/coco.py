"""COCO and LVIS annotation files, with COCO's captions."""

import re
from collections import Counter, defaultdict
from dataclasses import replace
from pathlib import Path
from typing import Any

from unskew.data.account import Source
from unskew.data.annotated.export import (
    Export,
    Picture,
    checked_box,
    combine,
    flag,
    outlined,
    problem_in,
    recorded_size,
)
from unskew.data.annotated.folder import Folder, load_json, start_of
from unskew.data.image_ids import id_key, path_parts
from unskew.data.scenes import Annotation, Frame, Scene
from unskew.data.split_names import split_in_path
from unskew.data.walking import contents
from unskew.errors import UnskewError
from unskew.tasks.reading import Reading
from unskew.text import canonical, counted

# COCO's other annotation files are large, and known by name to hold no boxes of objects.
_OTHER_FILES = ("person_keypoints", "panoptic", "stuff", "image_info", "densepose", "captions")
_USUAL_NAME = re.compile(r"instances|annotations|coco|lvis", re.IGNORECASE)
_USUAL_CONTENT = re.compile(r'"(file_name|category_id|coco_url|licenses|categories)"')
_MALFORMED = (KeyError, TypeError, ValueError, AttributeError)


def read(folder: Folder, reading: Reading) -> Export | None:
    parts, with_scores, others = [], [], []
    for file in folder.candidates(".json"):
        if (content := _load_instances(file, folder)) is None:
            others.append(file)
        elif content["annotations"] and all(_has_score(each) for each in content["annotations"]):
            with_scores.append((file, content))
        else:
            parts.append(_read_instances(file, content, folder, reading))
    # Detections are sometimes saved in the form of annotations, beside the true ones.
    if parts:
        others += [file for file, _ in with_scores]
    else:
        parts = [_read_instances(file, content, folder, reading) for file, content in with_scores]
    if (export := combine(parts, folder)) is not None:
        captions = _add_captions(export, folder)
        unread = [file for file in others if folder.relative(file) not in captions]
        export.account.leave_out("file", "it holds no annotated boxes", unread)
    return export


def _has_score(annotation: Any) -> bool:
    return isinstance(annotation, dict) and "score" in annotation


def _load_instances(file: Path, folder: Folder) -> dict[str, Any] | None:
    """The content of a file of boxes, or None for any other JSON. A damaged file of boxes is an error."""
    if not folder.named and (file.name.lower().startswith(_OTHER_FILES) or folder.has_image_beside(file)):
        return None
    if (start := start_of(file)).startswith("["):
        return None
    try:
        content = load_json(file)
    except UnskewError:
        if folder.named or _USUAL_NAME.search(file.name) or _USUAL_CONTENT.search(start):
            raise
        return None
    keys = ("images", "categories", "annotations")
    if not (isinstance(content, dict) and all(isinstance(content.get(key), list) for key in keys)):
        return None
    return content if content["images"] and content["categories"] else None


def _file_name(image: dict[str, Any]) -> str:
    # LVIS has no file names, only addresses that end in the folder and the name.
    if not image.get("file_name") and "coco_url" in image:
        return "/".join(image["coco_url"].split("/")[-2:])
    return str(image["file_name"])


def _read_instances(file: Path, content: dict[str, Any], folder: Folder, reading: Reading) -> Export:
    export, where = Export([file]), "its categories"
    try:
        keys = _read_categories(export, content)
        where = "its images"
        objects: dict[str, list[Annotation]] = {id_key(image["id"]): [] for image in content["images"]}
        if len(objects) < len(content["images"]):
            raise ValueError("two images have the same id")
        where = "its annotations"
        as_objects = _crowds_are_objects(export, content["annotations"], reading)
        for position, found in enumerate(content["annotations"], start=1):
            where = f"annotation {found.get('id', position)}"
            image, category = id_key(found["image_id"]), id_key(found["category_id"])
            if image not in objects or category not in keys:
                raise UnskewError(
                    f"{file}: {where} names an image or category that the file does not list. Correct or remove it."
                )
            crowd = flag(found.get("iscrowd"), "iscrowd") and not as_objects
            objects[image].append(_annotation(found, keys[category], crowd))
        # Label Studio shows images in a browser, which applies their EXIF orientation.
        convention: Frame | None = "displayed" if "Label Studio" in str(content.get("info")) else None
        names, scenes = [], []
        for image in content["images"]:
            where = f"image {image['id']}"
            names.append(_file_name(image))
            scenes.append(replace(_scene(image, objects[id_key(image["id"])], keys), convention=convention))
    except _MALFORMED as error:
        raise UnskewError(
            f"{file} is not in COCO's format. In {where}, {problem_in(error)}. Correct or remove it."
        ) from error
    for image, path, scene in zip(content["images"], folder.place(names, file), scenes, strict=True):
        # Any other field of an image, such as a group, becomes a column.
        fields = {name: value for name, value in image.items() if canonical(name) not in ("file name", "path", "split")}
        split = next((value for name, value in image.items() if canonical(name) == "split"), None)
        export.pictures.append(Picture(path, scene, "" if split is None else str(split), fields))
    export.record("LVIS" if any(scene.verified_absent is not None for scene in scenes) else "COCO")
    return export


def _read_categories(export: Export, content: dict[str, Any]) -> dict[str, str]:
    """Returns the key of the category that each id stands for."""
    categories, keys = content["categories"], dict[str, str]()
    parents = {str(category.get("supercategory")) for category in categories}
    used = {id_key(found.get("category_id")) for found in content["annotations"] if isinstance(found, dict)}
    for category in categories:
        code, name = id_key(category["id"]), category.get("name")
        if not isinstance(name, str | int | float) or not str(name).strip():
            raise ValueError(f"the category with the id {code} has no name")
        name = str(name).strip()
        if category.get("supercategory") == "none" and name in parents and code not in used:
            # Roboflow lists the project itself as a category above the real ones.
            export.account.leave_out("category", "it is only the parent of the others and has no annotation", [name])
            continue
        wider = str(category.get("supercategory") or "").strip() or None
        if keys.setdefault(code, key := export.category(name, code, category.get("frequency"), wider)) != key:
            raise ValueError(f"two categories have the id {code}")
    return keys


def _crowds_are_objects(export: Export, annotations: list[dict[str, Any]], reading: Reading) -> bool:
    """Whether `iscrowd` marks ordinary objects, as it does from tools that save every mask as run lengths."""
    marked = [found for found in annotations if id_key(found.get("iscrowd")).lower() in ("1", "true")]
    if not marked:
        return False
    if reading.crowds:
        as_objects, reason = reading.crowds == "objects", "as crowds says"
    elif len(marked) == len(annotations):
        as_objects, reason = True, "since the file has no others. --read crowds=crowds keeps them as crowds"
    else:
        as_objects = all(map(_is_mask_from_cvat, marked))
        reason = "since CVAT marks every mask so. --read crowds=crowds keeps them as crowds"
    meaning = f"ordinary objects, {reason}" if as_objects else "crowds, which show an object but do not count for AP"
    export.account.remark(f"{export.origin} marks {counted(len(marked), 'annotation')} iscrowd, read as {meaning}.")
    return as_objects


def _is_mask_from_cvat(found: dict[str, Any]) -> bool:
    attributes = found.get("attributes")
    from_cvat = isinstance(attributes, dict) and "occluded" in attributes and not attributes.get("is_crowd")
    return from_cvat and isinstance(found.get("segmentation"), dict)


def _annotation(found: dict[str, Any], category: str, crowd: bool) -> Annotation:
    segmentation = found.get("segmentation")
    if not found.get("bbox") and segmentation and isinstance(segmentation, list):
        box = outlined(category, [float(value) for polygon in segmentation for value in polygon]).box
    elif not isinstance(found["bbox"], list) or len(found["bbox"]) != 4 or None in found["bbox"]:
        raise ValueError(f"its bbox is {found['bbox']!r}, and must be four numbers")
    else:
        x, y, width, height = map(float, found["bbox"])
        box = checked_box(x, y, x + width, y + height)
    return Annotation(category, box, crowd, segmentation=segmentation)


def _scene(image: dict[str, Any], objects: list[Annotation], keys: dict[str, str]) -> Scene:
    def named(field: str) -> frozenset[str]:
        return frozenset(keys[code] for code in map(id_key, image.get(field, [])) if code in keys)

    return Scene(
        image["id"],
        *recorded_size(image.get("width"), image.get("height")),
        objects,
        verified_absent=named("neg_category_ids") if "neg_category_ids" in image else None,
        not_exhaustive=named("not_exhaustive_category_ids"),
    )


def _add_captions(export: Export, folder: Folder) -> list[str]:
    """Give each picture the captions under its file's name. Returns the files that were read."""
    places = {folder.root, *contents(folder.root)[0], *(file.parent for file in export.files)}
    found = [file for place in places for file in place.glob("[Cc]aptions*.json")]
    names = Counter(path_parts(picture.path)[-1] for picture in export.pictures)
    captions: dict[str, dict[int | None, list[str]]] = defaultdict(lambda: defaultdict(list))
    sources = []
    for source, file in sorted({folder.relative(file): file for file in found}.items()):
        listed = _read_captions(file)
        used = [(name, caption) for name, caption in listed if name in names]
        if used:
            sources.append(source)
            export.account.read(
                Source(
                    origin=str(file), read_as="COCO captions", count=len(listed), unit="caption", matched_by="file name"
                )
            )
            unused = (name for name, _ in listed if name not in names)
            export.account.leave_out("caption", "its image has no entry among the annotations", unused)
        for name, caption in used:
            captions[name][split_in_path(source)].append(caption)
    own_split = split_in_path(folder.relative(export.files[0]))
    for picture in export.pictures:
        name = path_parts(picture.path)[-1]
        by_split = captions.get(name, {})
        # Where splits use the same file names, each takes only its own captions.
        if names[name] > 1 or len(by_split) > 1:
            split = split_in_path(picture.split) if len(export.files) > 1 else own_split
            by_split = {key: texts for key, texts in by_split.items() if None in (key, split) or key == split}
        picture.scene = replace(picture.scene, captions=[text for texts in by_split.values() for text in texts])
    return sources


def _read_captions(file: Path) -> list[tuple[str, str]]:
    """Each caption after its image's file name. A file in some other form has none."""
    content = load_json(file)
    if not (isinstance(content, dict) and "annotations" in content):
        return []
    try:
        names = {id_key(image["id"]): path_parts(_file_name(image))[-1] for image in content["images"]}
        return [(names[id_key(each["image_id"])], str(each["caption"])) for each in content["annotations"]]
    except _MALFORMED as error:
        raise UnskewError(f"{file} is not in COCO's format for captions: {problem_in(error)}.") from error
