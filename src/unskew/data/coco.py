"""COCO and LVIS annotation files, with COCO's captions."""

import json
from collections import defaultdict
from dataclasses import replace
from pathlib import Path
from typing import Any

import pandas as pd

from unskew.data.dataset import Dataset, split_in
from unskew.data.scenes import Annotation, Category, Scene, category_key
from unskew.data.table import Table
from unskew.errors import UnskewError, first_line, listing

# COCO's other annotation files are large, and known by name to hold no boxes of objects.
_OTHER_FILES = ("person_keypoints", "panoptic", "stuff", "image_info", "densepose", ".")


def read(path: Path) -> Dataset | None:
    """From a folder, or from one annotation file that the user names."""
    if path.is_file() and path.suffix.lower() != ".json":
        return None
    folder = path if path.is_dir() else path.parent
    root = folder.parent if folder.name.lower() == "annotations" else folder
    files = [path] if path.is_file() else _annotation_files(root)
    parts = {file: part for file in files if (part := _read_instances(file, root)) is not None}
    if not parts:
        return None
    # COCO's archive of annotations covers splits whose images most users never download.
    parts = {file: part for file, part in parts.items() if part.has_images()} or parts
    splits = _splits(list(parts))

    captions = _read_captions(root)
    frames = [part.frame.assign(**({"split": splits[file]} if splits else {})) for file, part in parts.items()]
    scenes = [
        replace(scene, captions=captions.get(Path(name).name, []))
        for part in parts.values()
        for name, scene in zip(part.frame["path"], part.scenes, strict=True)
    ]
    frame = pd.concat(frames).set_axis(range(1, len(scenes) + 1))
    dataset = Dataset.from_table(Table(", ".join(map(str, parts)), frame), root)
    categories = {key: category for part in parts.values() for key, category in part.categories.items()}
    return replace(dataset, scenes=scenes, categories=categories)


def _json_files(root: Path) -> list[Path]:
    return sorted(file for pattern in ("*.json", "*/*.json") for file in root.glob(pattern))


def _annotation_files(root: Path) -> list[Path]:
    return [file for file in _json_files(root) if not file.name.lower().startswith((*_OTHER_FILES, "captions"))]


def _load(file: Path) -> Any:
    try:
        return json.loads(file.read_bytes())
    except ValueError as error:
        raise UnskewError(f"{file} is not valid JSON ({first_line(error)}). Export it again.") from error


def _file_name(image: dict[str, Any]) -> str:
    # LVIS has no file names, only addresses that end in the folder and the name.
    name: str = image.get("file_name") or "/".join(image["coco_url"].split("/")[-2:])
    return name.replace("\\", "/")


class _Instances:
    def __init__(self, file: Path, content: dict[str, Any], root: Path) -> None:
        self.root = root
        keys = {category["id"]: category_key(category["name"]) for category in content["categories"]}
        self.categories = {
            keys[category["id"]]: Category(category["id"], category["name"], category.get("frequency"))
            for category in content["categories"]
        }
        objects: dict[Any, list[Annotation]] = {image["id"]: [] for image in content["images"]}
        if len(objects) < len(content["images"]):
            raise UnskewError(f"{file} gives two images the same id. Export it again.")
        for found in content["annotations"]:
            if found["image_id"] not in objects or found["category_id"] not in keys:
                raise UnskewError(
                    f"{file}: annotation {found.get('id')} names an image or category that the file does not "
                    "list. Correct or remove it."
                )
            x, y, width, height = map(float, found["bbox"])
            box, crowd = (x, y, x + width, y + height), bool(found.get("iscrowd"))
            objects[found["image_id"]].append(
                Annotation(keys[found["category_id"]], box, crowd, segmentation=found.get("segmentation"))
            )

        def named(ids: list[Any]) -> frozenset[str]:
            return frozenset(keys[each] for each in ids if each in keys)

        self.scenes = [
            Scene(
                image["id"],
                max(1, int(image["width"])),
                max(1, int(image["height"])),
                objects[image["id"]],
                verified_absent=named(image["neg_category_ids"]) if "neg_category_ids" in image else None,
                not_exhaustive=named(image.get("not_exhaustive_category_ids", [])),
            )
            for image in content["images"]
        ]
        names = [_file_name(image) for image in content["images"]]
        folder = _image_folder(file, root, names)
        # Any other field of an image, such as a group, becomes a column.
        extra = pd.DataFrame(content["images"]).drop(columns=["file_name", "path", "split"], errors="ignore")
        self.frame = extra.assign(path=[(folder / name).as_posix() for name in names])

    def has_images(self) -> bool:
        return any((self.root / path).is_file() for path in self.frame["path"][:20])


def _read_instances(file: Path, root: Path) -> _Instances | None:
    content = _load(file)
    if not (
        isinstance(content, dict) and content.get("images") and content.get("categories") and "annotations" in content
    ):
        return None
    try:
        return _Instances(file, content, root)
    except (KeyError, TypeError, ValueError) as error:
        raise UnskewError(
            f"{file} is not in COCO's format: the field or value {first_line(error)} is missing or wrong. Every "
            "image needs an id, file_name, width and height, and every annotation a bbox."
        ) from error


def _image_folder(file: Path, root: Path, names: list[str]) -> Path:
    part = file.stem.rpartition("_")[2]
    folders = [Path(part), Path("images", part), file.parent.relative_to(root), Path(), Path("images"), Path("data")]
    found = (folder for folder in folders if any((root / folder / name).is_file() for name in names[:20]))
    return next(found, folders[0])


def _splits(files: list[Path]) -> dict[Path, str]:
    """From the files' names. One file alone has no splits, and validation is tested on if nothing else is."""
    if len(files) == 1:
        return {}
    named = {file: split_in(f"{file.parent.name}/{file.stem}") or "" for file in files}
    if "" in named.values() or len(set(named.values())) < len(files):
        raise UnskewError(f"There are several annotation files: {listing(files)}. Give one of them as --data.")
    return named if "test" in named.values() else {f: s.replace("validation", "test") for f, s in named.items()}


def _read_captions(root: Path) -> dict[str, list[str]]:
    captions = defaultdict(list)
    for file in _json_files(root):
        if file.name.lower().startswith("captions"):
            content = _load(file)
            try:
                names = {image["id"]: Path(_file_name(image)).name for image in content["images"]}
                for caption in content["annotations"]:
                    captions[names[caption["image_id"]]].append(str(caption["caption"]))
            except (KeyError, TypeError) as error:
                raise UnskewError(f"{file} is not in COCO's format for captions: it lacks {error}.") from error
    return captions
