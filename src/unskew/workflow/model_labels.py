"""Matching a task's classes with the labels of a model that knows only a fixed list of them."""

import difflib
from collections.abc import Sequence

from unskew.data.scenes import category_key
from unskew.errors import UnskewError, did_you_mean, listing
from unskew.tasks.base import ModelLabels


def match_labels(classes: Sequence[str], mapped: ModelLabels, labels: Sequence[str]) -> list[list[int]]:
    """For each class, the numbers of its labels: those under [model_labels], or else the one with the class's name."""
    given = {category_key(name): some for name, some in mapped.items()}
    whole: dict[str, list[int]] = {}
    synonyms: dict[str, list[int]] = {}
    for number, label in enumerate(labels):
        whole.setdefault(category_key(label), []).append(number)
        for key in {category_key(part) for part in label.split(",")}:  # as in ImageNet's "tabby, tabby cat"
            synonyms.setdefault(key, []).append(number)

    def number_of(label: str | int, name: str) -> int:
        if isinstance(label, int):
            if label >= len(labels):
                raise UnskewError(f"[model_labels] {name}: the model's labels are numbered 0 to {len(labels) - 1}.")
            return label
        found = whole.get(category_key(label)) or synonyms.get(category_key(label), [])
        if len(found) == 1:
            return found[0]
        if found:
            choices = ", ".join(f"{number} for {labels[number]!r}" for number in found[:8])
            raise UnskewError(
                f"Several of the model's labels are called {label!r}. Under [model_labels] in the task, give {name} "
                f"the number of the one that is meant: {choices}."
            )
        whose = f"which [model_labels] gives for {name}" if category_key(name) in given else "a class of the task"
        raise UnskewError(
            f"The model has no label {label!r}, {whose}. {_suggestion(label, labels)} List the model's labels for "
            f'this class in the task, as in [model_labels] "{name}" = ["a label", "another"].'
        )

    matched = [sorted({number_of(label, name) for label in given.get(category_key(name), [name])}) for name in classes]
    owners: dict[int, str] = {}
    for name, numbers in zip(classes, matched, strict=True):
        for number in numbers:
            if owners.setdefault(number, name) != name:
                raise UnskewError(
                    f"The model's label {labels[number]!r} stands for both {owners[number]} and {name}. Give it to "
                    "one of them under [model_labels]."
                )
    return matched


def require_classes(mapped: ModelLabels, classes: Sequence[str]) -> None:
    """Refuse a key of [model_labels] that is no class, since the class that it was meant for would go without it."""
    known = set(map(category_key, classes))
    if unknown := [name for name in mapped if category_key(name) not in known]:
        raise UnskewError(
            f"[model_labels] has {unknown[0]!r}, which is none of the task's classes {listing(classes)}."
            f"{did_you_mean(unknown[0], classes)}"
        )


def _suggestion(wanted: str, labels: Sequence[str]) -> str:
    holding = [label for label in labels if wanted.casefold() in label.casefold().replace(",", " ").split()]
    parts = {part.strip(): label for label in labels for part in label.split(",")}
    close = dict.fromkeys([*holding, *(parts[part] for part in difflib.get_close_matches(wanted, list(parts)))])
    return f"The nearest are {listing(close)}." if close else f"It has {listing(labels)}."
