"""Texts that stand in for images: as many for each group, labelled by how they were put together."""

import itertools
import random
from dataclasses import dataclass

import numpy as np

from unskew.arrays import Ints
from unskew.kinds.classify.task import ClassifyTask
from unskew.text import spoken


@dataclass(frozen=True)
class GroupedTexts:
    texts: list[str]
    groups: Ints
    """Each text's index into `combinations(task)`."""
    class_descriptions: list[str]
    """The description of the class that each text holds."""


def combinations(task: ClassifyTask) -> Ints:
    """Every class with every value of every attribute, as rows of indices with the class first."""
    sizes = [len(task.columns[column]) for column in (task.target, *task.attributes)]
    return np.array(list(itertools.product(*map(range, sizes))))


def group_prompts(task: ClassifyTask, opening: str) -> list[str]:
    """The multi-target prompts, which name the class and then each attribute."""
    names = [[spoken(value) for value in task.columns[column]] for column in (task.target, *task.attributes)]
    return [f"{opening} {', '.join(group)}." for group in itertools.product(*names)]


def balanced_texts(task: ClassifyTask, count: int, details_per_text: int, seed: int) -> GroupedTexts:
    """About `count` texts, each one description of the class and one of each attribute.

    Where the task lists details, a few join in and the parts are shuffled, as the paper does for faces.
    """
    rng = random.Random(seed)
    descriptions = [task.descriptions(column) for column in (task.target, *task.attributes)]
    details = list(task.details.values())
    groups = combinations(task)
    each = max(1, round(count / len(groups)))
    texts, class_descriptions = [], []
    for group in groups.tolist():
        for _ in range(each):
            parts = [rng.choice(column[value]) for column, value in zip(descriptions, group, strict=True)]
            class_descriptions.append(parts[0])
            if details:
                parts += [rng.choice(kind) for kind in rng.sample(details, min(details_per_text, len(details)))]
                rng.shuffle(parts)
            texts.append(", ".join(part.rstrip(". ") for part in parts) + ".")
    return GroupedTexts(texts, np.repeat(np.arange(len(groups)), each), class_descriptions)
