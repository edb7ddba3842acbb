"""Label Studio's JSON and JSON-MIN exports."""

import re
from dataclasses import replace
from pathlib import Path
from typing import Any

from unskew.data.annotated.export import Export, Picture, combine, outlined, problem_in, recorded_size, rotated
from unskew.data.annotated.folder import Folder, load_json, start_of
from unskew.data.image_ids import stem_of
from unskew.data.scenes import Annotation, Scene
from unskew.errors import UnskewError
from unskew.tasks.reading import Reading

_USUAL_CONTENT = re.compile(r'"(original_width|completed_by|from_name|annotation_id)"')
_LABEL_KINDS = ("rectanglelabels", "polygonlabels", "ellipselabels", "brushlabels", "labels")

Result = dict[str, Any]
"""A region or a choice, with the keys of its `value` beside its own."""


def read(folder: Folder, reading: Reading) -> Export | None:
    starts = {
        file: start_of(file) for file in folder.candidates(".json") if folder.named or not folder.has_image_beside(file)
    }
    files = [file for file, start in starts.items() if start.startswith("[") and _USUAL_CONTENT.search(start)]
    parts = [part for file in files if (part := _read_file(file, folder)).categories]
    export = combine(parts, folder)
    return export and export.number_by_name()


def _read_file(file: Path, folder: Folder) -> Export:
    export, names, unlabelled = Export([file]), [], []
    for position, task in enumerate(load_json(file), start=1):
        where = f"task {task.get('id', position) if isinstance(task, dict) else position}"
        try:
            data = task.get("data", task)
            images = [value for value in data.values() if _is_image_address(value)]
            name = data["image"] if isinstance(data.get("image"), str) else next(iter(images), None)
            if name is None:
                return Export([file])  # a project on texts or sounds
            if (results := _results(task)) is None:
                unlabelled.append(name)
                continue
            fields = {key: value for key, value in data.items() if value != name and not isinstance(value, list | dict)}
            scene = _scene(task.get("id", position), results, name, export)
            fields |= _choices(results)
        except (KeyError, TypeError, ValueError, AttributeError) as error:
            raise UnskewError(f"{file}, {where}: {problem_in(error)}. Correct it, and export it again.") from error
        names.append(name)
        export.pictures.append(Picture(name, scene, str(fields.pop("split", None) or ""), fields))
    for picture, path in zip(export.pictures, folder.place(names, file), strict=True):
        picture.path = path
    export.account.leave_out("image", "its task was skipped or has not been annotated", unlabelled)
    export.record("Label Studio")
    return export


def _is_image_address(value: object) -> bool:
    return isinstance(value, str) and any(stem_of(part) != part for part in value.split("?"))


def _results(task: dict[str, Any]) -> list[Result] | None:
    """What was drawn and chosen in a task, or None if nobody finished it."""
    if "data" not in task:  # JSON-MIN has each control's values beside the data
        regions = [each for value in task.values() if isinstance(value, list) for each in value if type(each) is dict]
        return regions if regions or task.get("annotation_id") else None
    finished = [
        each for each in task.get("annotations") or task.get("completions") or [] if not each.get("was_cancelled")
    ]
    finished = [each for each in finished if each.get("ground_truth")] or finished
    if len({repr([result.get("value") for result in each["result"]]) for each in finished}) > 1:
        raise ValueError(f"it has {len(finished)} different annotations, and none is marked as the only ground truth")
    return [result | result.get("value", {}) for result in finished[0]["result"]] if finished else None


def _scene(task_id: int, results: list[Result], name: str, export: Export) -> Scene:
    sized = next((result for result in results if result.get("original_width")), {})
    width, height = recorded_size(sized.get("original_width"), sized.get("original_height"))
    objects = []
    for result in results:
        labels: list[str] = next((result[kind] for kind in _LABEL_KINDS if result.get(kind)), [])
        region = _region(result, width or 1, height or 1) if labels else None
        if region is not None:
            if region.crowd:
                export.account.remark("A brush stroke shows that its object is there, but has no box to count for AP.")
            objects += [replace(region, category=export.category(str(label).strip())) for label in labels]
        elif labels or result.get("keypointlabels"):
            export.account.leave_out("annotation", "it is not a rectangle, polygon, ellipse or brush stroke", [name])
    # Label Studio shows images in a browser, which applies their EXIF orientation.
    return Scene(task_id, width, height, objects, relative=not width, convention="displayed")


def _region(result: Result, width: int, height: int) -> Annotation | None:
    """A result's shape, whose coordinates Label Studio gives in hundredths of the image's size."""

    def pixels(x: Any, y: Any) -> tuple[float, float]:
        return float(x) * width / 100, float(y) * height / 100

    if "points" in result:
        return outlined("", [value for point in result["points"] for value in pixels(*point)])
    if "rle" in result:
        return Annotation("", (0, 0, width, height), crowd=True)
    if "radiusX" not in result and "height" not in result:
        return None
    (x, y), degrees = pixels(result["x"], result["y"]), float(result.get("rotation") or 0)
    if "radiusX" in result:
        across, down = pixels(result["radiusX"], result["radiusY"])
        return rotated("", (x - across, y - down, x + across, y + down), degrees, (x, y), oval=True)
    across, down = pixels(result["width"], result["height"])
    return rotated("", (x, y, x + across, y + down), degrees, (x, y))


def _choices(results: list[Result]) -> dict[str, str]:
    """Each control of choices as a column. Choices that disagree share one cell, which is an error to read."""
    chosen: dict[str, set[str]] = {}
    for result in results:
        if "choices" in result:
            chosen.setdefault(result["from_name"], set()).update(map(str, result["choices"]))
    return {name: " / ".join(sorted(values)) for name, values in chosen.items()}
