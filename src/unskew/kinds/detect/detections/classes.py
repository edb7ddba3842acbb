"""Finding the category that each detection means, by its name or by its number."""

from collections import Counter, defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from unskew.data.dataset import Dataset
from unskew.data.image_ids import id_key
from unskew.data.scenes import category_key
from unskew.errors import UnskewError, listing
from unskew.kinds.detect.detections.records import Records
from unskew.kinds.detect.task import DetectTask

Numbering = Mapping[str, str]
"""The key of the category that each number or name stands for."""
Hits = Sequence[tuple[str, set[str]]]
"""For each object that confident detections lie on, its category and the numbers of those detections."""

_FEWEST_TO_TELL = 4
_HOW_TO_NAME = (
    "Give each detection its class's name as `label`, or say what the numbers mean, as in --read "
    "category_ids=NAME:0,NAME:1"
)


@dataclass(frozen=True)
class Classes:
    role: str
    """Which of the records' cells is read: name or number."""
    keys: Numbering
    how: str


def match_classes(records: Records, dataset: Dataset, task: DetectTask, asked: Sequence[str], hits: Hits) -> Classes:
    """`asked` are the keys of the task's objects. Raises an error where the numbers could mean something else."""
    chosen, known = task.read.category_ids, dataset.categories
    if chosen not in ([], ["names"]) and "number" not in records.cells:
        raise UnskewError(f"{records.origin} has no category_id for --read category_ids to explain.")
    if chosen not in ([], ["names"], ["data"]):
        return Classes("number", _given(chosen, dataset, task, asked), "the numbers in category_ids")
    own, clashing = _own_numbering(dataset)
    used = Counter(records.cells.get("number", ()))
    written_out = not any(code.lstrip("-").isdecimal() or code in own for code in used)
    if chosen == ["names"] or (not chosen and ("name" in records.cells or written_out)):
        role = "name" if "name" in records.cells else "number"
        keys = {name: category_key(name) for name in dict.fromkeys(records.cells[role])}
        unknown = [name for name, key in keys.items() if key not in known]
        unfound = [known[key].name for key in _annotated(dataset, asked) if key not in keys.values()]
        if unknown and (len(unknown) == len(keys) or (unfound and not chosen)):
            raise UnskewError(
                f"{records.origin} has the classes {listing(unknown)}, which the data does not annotate, and none "
                f"called {listing(unfound or asked)}. Rename them if they are the same, or else add --read "
                "category_ids=names. To go by their numbers, add --read category_ids=data."
            )
        return Classes(role, {name: key for name, key in keys.items() if key in known}, "the categories' names")

    if clashes := sorted(clashing & used.keys()):
        raise UnskewError(
            f"The files {dataset.table.origin} give the id {clashes[0]} to different categories. {_HOW_TO_NAME}."
        )
    stated = any(category.codes for category in known.values())
    how = "the data's category ids" if stated else "VOC's numbers for its 20 classes, counted from 1"
    if not own or not (stated or chosen or _bears_out(own, used, hits, _annotated(dataset, list(known)))):
        raise UnskewError(
            f"{records.origin} gives classes by number ({listing(used, 5)}), and the annotations in "
            f"{dataset.table.origin} have no numbers of their own. {_HOW_TO_NAME}."
        )
    if not chosen:
        _require_known(records, used, own, dataset)
        _require_best_fit(records, used, own, _other_numberings(dataset, own, asked), hits, category_key(task.mask))
    return Classes("number", own, how)


def _annotated(dataset: Dataset, keys: Sequence[str]) -> list[str]:
    present = {annotation.category for scene in dataset.scenes or () for annotation in scene.objects}
    return [key for key in keys if key in present]


def _own_numbering(dataset: Dataset) -> tuple[dict[str, str], set[str]]:
    """The data's numbering, and the numbers that its files give to more than one category."""
    keys = defaultdict(list)
    for key, category in dataset.categories.items():
        for code in [str(category.id)] if category.customary else category.codes:
            keys[code].append(key)
    return {code: some[0] for code, some in keys.items()}, {code for code, some in keys.items() if len(some) > 1}


def _given(entries: Sequence[str], dataset: Dataset, task: DetectTask, asked: Sequence[str]) -> Numbering:
    keys: dict[str, str] = {}
    for position, entry in enumerate(entries):
        name, _, number = entry.rpartition(":")
        name, code = (name, id_key(number)) if name and number.strip().isdecimal() else (entry, str(position))
        if keys.setdefault(code, category_key(name)) != category_key(name):
            raise UnskewError(f"category_ids gives the number {code} to two classes. Keep one.")
    needed = [key for key in asked if key not in keys.values() and key != category_key(task.mask)]
    if needed:
        raise UnskewError(
            f"category_ids has no number for {listing(dataset.categories[key].name for key in needed)}. Add it, or "
            "leave it out of the task's objects."
        )
    return {code: key for code, key in keys.items() if key in dataset.categories}


def _found(numbering: Numbering, hits: Hits) -> list[bool]:
    """For each hit object, whether a detection on it is of its category under this numbering."""
    return [any(numbering.get(code) == category for code in codes) for category, codes in hits]


def _bears_out(numbering: Numbering, used: Counter[str], hits: Hits, annotated: list[str]) -> bool:
    """Whether the boxes show that detections follow a numbering which the annotations do not state."""
    if not used.keys() <= numbering.keys():
        return False
    if not hits:
        return all(numbering[code] in annotated for code in used)
    # One class in common proves little: `chair` or `boat` may well have the same number in another data set.
    found = Counter(category for (category, _), right in zip(hits, _found(numbering, hits), strict=True) if right)
    totals = Counter(category for category, _ in hits)
    return 2 * found.total() > len(hits) and 2 * sum(2 * found[key] > totals[key] for key in totals) > len(totals)


def _require_known(records: Records, used: Counter[str], own: Numbering, dataset: Dataset) -> None:
    if unknown := [code for code in used if code not in own]:
        numbers = listing((f"{code}: {dataset.categories[key].name}" for code, key in own.items()), 5)
        raise UnskewError(
            f"{records.origin}: {sum(used[code] for code in unknown):,} of {used.total():,} detections have a category "
            f"id that the data lacks ({listing(unknown)}). The data's ids are {numbers}. {_HOW_TO_NAME}. If the ids "
            "are the data's and the detector merely knows more classes, add --read category_ids=data."
        )


def _other_numberings(dataset: Dataset, own: Numbering, asked: Sequence[str]) -> dict[str, Numbering]:
    """The ways in which detectors commonly number classes, each after its description."""
    in_order = sorted(dataset.categories, key=lambda key: dataset.categories[key].id)
    others: dict[str, Numbering] = {}
    for shift, word in ((-1, "lower"), (1, "higher")):
        shifted = {str(int(code) + shift): key for code, key in own.items() if code.isdecimal()}
        others[f"one {word} than the data's"] = shifted
    for start in (0, 1):
        for whose, keys in (("the data's categories", in_order), ("the task's objects", asked)):
            others[f"positions among {whose}, from {start}"] = {str(at): key for at, key in enumerate(keys, start)}
    return others


def _require_best_fit(
    records: Records, used: Counter[str], own: Numbering, others: Mapping[str, Numbering], hits: Hits, mask: str
) -> None:
    # False detections of many classes land on the people in an image, so those tell nothing.
    hits = [hit for hit in hits if hit[0] != mask]
    as_read = _found(own, hits)
    for description, other in others.items():
        if used.keys() <= other.keys():
            changes = Counter(zip(as_read, _found(other, hits), strict=True))
            gained, lost = changes[False, True], changes[True, False]
            if (
                gained > _FEWEST_TO_TELL * lost
                and gained >= min(_FEWEST_TO_TELL, len(hits))
                and gained > sum(as_read) / 4
            ):
                raise UnskewError(
                    f"{records.origin}: with the data's category ids, {sum(as_read):,} objects are found, but "
                    f"{sum(as_read) + gained - lost:,} are if the ids are {description}. {_HOW_TO_NAME}. If the "
                    "ids are the data's, add --read category_ids=data."
                )
