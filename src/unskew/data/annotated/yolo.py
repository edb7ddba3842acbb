"""YOLO: one text file for each image, with the classes' names in data.yaml, classes.txt or obj.names."""

import re
from itertools import compress
from pathlib import Path, PurePosixPath
from typing import Any

from unskew.data.annotated.export import Export, Picture, checked_box, outlined
from unskew.data.annotated.folder import Folder, start_of
from unskew.data.annotated.splits import split_by_folders, split_by_lists
from unskew.data.image_ids import id_key, path_parts, stem_of
from unskew.data.scenes import Annotation, Scene
from unskew.data.split_names import split_word, wants_no_splits
from unskew.errors import UnskewError, first_line, listing
from unskew.tasks.reading import Reading
from unskew.text import counted, read_text

_NAME_LISTS = ("classes.txt", ".names", "_darknet.labels")
_LABEL_FOLDER = re.compile(r"(^|/)(labels|obj_\w+_data)/", re.IGNORECASE)
_LABEL_LINE = re.compile(r"\d+(\.0*)?([ \t]+[-+.\deE]+){4}")
# Exports let a box run a little past the image's edge. One that runs further is in pixels.
_LARGEST_SHARE = 1.5


def read(folder: Folder, reading: Reading) -> Export | None:
    configs = {file: config for file in folder.candidates(".yaml", ".yml") if (config := _load_config(file))}
    if folder.named and not configs:
        return None
    lists = [name for name in folder.files(".txt") if "/" not in name and split_word(name) == name.lower()[:-4]]
    sources = [
        name
        for name in folder.files(".txt")
        if not name.lower().endswith(_NAME_LISTS)
        and (_LABEL_FOLDER.search(name) or folder.has_image_beside(folder.root / name))
    ]
    if not any(_LABEL_LINE.match(start_of(folder.root / source)) for source in sources):
        return None
    export = Export(sorted({(folder.root / source).parent for source in sources}))
    keys = {id_key(code): export.category(name, code) for code, name in _class_names(configs, folder).items()}
    config_file, config = next(iter(configs.items()), (folder.root, {}))
    for source in sources:
        stem = PurePosixPath(source).stem
        path = folder.locate(stem, source) or re.sub(r"(^|/)labels/", r"\1images/", source)[:-4] + ".jpg"
        objects = _read_objects(folder.root / source, keys, has_keypoints="kpt_shape" in config)
        export.pictures.append(Picture(path, _scene(stem, objects)))
    _leave_out_orphans(export, sources, folder)
    _add_unlabelled(export, folder)
    export.record("YOLO")

    entries = {name: config[name] for name in ("train", "val", "valid", "test") if config.get(name)}
    listed = {name: _listed(entry, export, folder) for name, entry in (entries or {n[:-4]: n for n in lists}).items()}
    if not wants_no_splits(reading) and any(listed.values()):
        for name in (name for name, paths in listed.items() if not paths):
            export.account.leave_out("split", "none of its images is there", [name])
        split_by_lists(export, listed, str(config_file if entries else folder.root), reading)
    else:
        split_by_folders(export, [picture.path.rpartition("/")[0] for picture in export.pictures], reading)
    return export


def _scene(stem: str, objects: list[Annotation]) -> Scene:
    # YOLO's trainers load images with OpenCV, which applies the EXIF orientation.
    return Scene(stem, 0, 0, objects, relative=True, convention="displayed")


def _load_config(file: Path) -> dict[str, Any] | None:
    import yaml

    if not re.search(r"""(^|[{,])\s*["']?names["']?\s*:""", start_of(file), re.MULTILINE):
        return None
    try:
        # This loader builds no objects, and keeps a class that is called `no` or `1` as text.
        config = yaml.load(read_text(file), Loader=yaml.BaseLoader)
    except yaml.YAMLError as error:
        raise UnskewError(f"{file} is not valid YAML ({first_line(error)}). Correct it.") from error
    return config if isinstance(config, dict) and isinstance(config.get("names"), list | dict) else None


def _class_names(configs: dict[Path, dict[str, Any]], folder: Folder) -> dict[str, str]:
    stated = {file: config["names"] for file, config in configs.items()}
    for name in [] if folder.named else folder.files(*_NAME_LISTS):
        stated[folder.root / name] = read_text(folder.root / name).rstrip().splitlines()
    numbered = [
        {str(code): str(name).strip() for code, name in (names.items() if type(names) is dict else enumerate(names))}
        for names in stated.values()
    ]
    if not numbered:
        raise UnskewError(
            f"{folder.root} has YOLO labels but no names for their classes. Add classes.txt, with one name on each "
            "line, or a data.yaml with `names`."
        )
    if any(names != numbered[0] for names in numbered):
        raise UnskewError(f"{listing(stated)} list different classes. Give the right YAML file as --data, or keep one.")
    if blank := [code for code, name in numbered[0].items() if not name]:
        raise UnskewError(f"{next(iter(stated))} has no name for the class {blank[0]}. Give it one.")
    return numbered[0]


def _read_objects(file: Path, keys: dict[str, str], *, has_keypoints: bool) -> list[Annotation]:
    objects = []
    for number, line in enumerate(file.read_text("utf-8-sig", "replace").splitlines(), start=1):
        if not (cells := line.split()):
            continue
        try:
            if (key := keys.get(id_key(cells[0]))) is None:
                raise ValueError(f"the class {cells[0]} is none of the {len(keys)} that have names, counted from 0")
            values = [float(cell) for cell in cells[1 : 5 if has_keypoints else None]]
            if any(abs(value) > _LARGEST_SHARE for value in values):
                raise ValueError("its coordinates are not shares of the image's size, from 0 to 1")
            if len(values) == 4:
                x, y, width, height = values
                box = checked_box(x - width / 2, y - height / 2, x + width / 2, y + height / 2)
                objects.append(Annotation(key, box))
            elif len(values) < 6:
                raise ValueError(f"it has {len(cells)} numbers, and a box has 5: class, x, y, width and height")
            else:
                objects.append(outlined(key, values))
        except ValueError as error:
            raise UnskewError(f"{file}, line {number}: {error}. Correct or remove it.") from error
    return objects


def _leave_out_orphans(export: Export, sources: list[str], folder: Folder) -> None:
    """YOLO goes by the images, so a label file that is left over from a deleted image annotates nothing."""
    there = [folder.exists(picture.path) for picture in export.pictures]
    in_use = {source.rpartition("/")[0] for source, found in zip(sources, there, strict=True) if found}
    # A folder with none of its images stays, so that a missing split is reported and another not scored instead.
    kept = [found or source.rpartition("/")[0] not in in_use for source, found in zip(sources, there, strict=True)]
    export.account.leave_out("file", "its image is not there", compress(sources, [not each for each in kept]))
    export.pictures = list(compress(export.pictures, kept))


def _add_unlabelled(export: Export, folder: Folder) -> None:
    """An image with no label file, among images that have one, shows none of the classes."""
    labelled = {picture.path for picture in export.pictures}
    places = {path.rpartition("/")[0] for path in labelled}
    empty = [path for path in folder.images_in(places) if path not in labelled]
    export.pictures += [Picture(path, _scene(PurePosixPath(path).stem, [])) for path in empty]
    if empty:
        export.account.remark(
            f"No label file was found for {counted(len(empty), 'image')} ({listing(empty, 3)}). As in YOLO, such an "
            "image is taken to show none of the classes."
        )


def _listed(entry: Any, export: Export, folder: Folder) -> list[str]:
    """The pictures that a split's entry stands for: a folder, a file that lists images, or several of these."""
    if isinstance(entry, list):
        return [path for each in entry for path in _listed(each, export, folder)]
    paths = {picture.path for picture in export.pictures}
    # The entry often starts with folders of the machine that it was written on.
    for ending in _endings(str(entry)):
        if ending.lower().endswith(".txt") and folder.exists(ending):
            by_stem = {path.rpartition(".")[0]: path for path in paths}
            lines = [line for line in read_text(folder.root / ending).splitlines() if line.strip()]
            found = {
                line: next((by_stem[stem] for stem in map(stem_of, _endings(line)) if stem in by_stem), None)
                or folder.locate(line, ending)
                for line in lines
            }
            missing = [line for line, path in found.items() if path not in paths]
            export.account.leave_out("image", f"{ending} lists it, but it is not among the labelled images", missing)
            return [path for path in found.values() if path and path in paths]
        if inside := [path for path in paths if f"/{ending}/" in f"/{path}"]:
            return inside
        if split_word(ending) and not split_word(ending.partition("/")[2]):
            break  # What is left, such as `images`, would fit every split.
    return []


def _endings(path: str) -> list[str]:
    parts = [part for part in path_parts(path) if part not in ("", ".", "..")]
    return ["/".join(parts[start:]) for start in range(len(parts))]
