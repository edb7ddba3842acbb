"""Texts that stand in for images: as many for each group, labelled by how they were put together."""

import itertools
import math
import random
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import numpy as np

from unskew.arrays import Floats, Ints
from unskew.engine.embedding import Embeddings
from unskew.kinds.classify.methods.base import mean_of_templates
from unskew.kinds.classify.task import ClassifyTask
from unskew.text import fill

# With very many groups, only the first of an ensemble's templates are filled for each.
_MOST_PROMPTS = 10_000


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


def group_phrases(task: ClassifyTask) -> list[tuple[str, ...]]:
    """For each row of `combinations`, the words for its class and for each of its attribute values."""
    return list(itertools.product(*map(task.phrases, (task.target, *task.attributes))))


def group_prompt(template: str, phrases: Sequence[str]) -> str:
    """A multi-target prompt: the template with the class in it, and then each attribute value before any period."""
    body = template.removesuffix(".")
    return ", ".join([fill(body, phrases[0]), *phrases[1:]]) + template[len(body) :]


def embed_groups(task: ClassifyTask, model: Embeddings, groups: Sequence[Sequence[str]], *, exact: bool) -> Floats:
    """For each group's phrases, the mean embedding of its multi-target prompts."""
    templates = task.templates[: max(1, _MOST_PROMPTS // len(groups))]
    prompts = [group_prompt(template, phrases) for phrases in groups for template in templates]
    return mean_of_templates(model.texts(prompts, exact=exact), len(templates))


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
            texts.append(_joined(parts, details, details_per_text, rng))
    return GroupedTexts(texts, np.repeat(np.arange(len(groups)), each), class_descriptions)


def matched_texts(task: ClassifyTask, count: int, details_per_text: int, seed: int) -> GroupedTexts:
    """Up to about `count` texts as in `balanced_texts`, but with the descriptions dealt out in turn, not drawn.

    Two groups' nth texts differ only where the groups do, so few texts give the difference between their means.
    """
    rng, groups = random.Random(seed), combinations(task)
    columns = (task.descriptions(column) for column in (task.target, *task.attributes))
    decks = [[rng.sample(value, len(value)) for value in column] for column in columns]
    details, each = list(task.details.values()), max(1, round(count / len(groups)))
    turns = [rng.random() for _ in range(each)]
    made: dict[tuple[int, str], str] = {}
    for number, group in enumerate(groups.tolist()):
        own = [column[value] for column, value in zip(decks, group, strict=True)]
        is_small = math.prod(map(len, own)) <= each
        dealt = itertools.cycle(itertools.product(*own)) if is_small else _dealt(own)
        for turn, parts in zip(turns, dealt, strict=False):
            made[number, _joined(list(parts), details, details_per_text, random.Random(turn))] = parts[0]
    return GroupedTexts([text for _, text in made], np.array([number for number, _ in made]), list(made.values()))


def _dealt(decks: list[list[str]]) -> Iterator[tuple[str, ...]]:
    """One text from each deck in turn. Where the combinations would start to repeat, each deck skips ahead."""
    period = math.lcm(*map(len, decks))
    for turn in itertools.count():
        yield tuple(deck[(turn + column * (turn // period)) % len(deck)] for column, deck in enumerate(decks))


def _joined(parts: list[str], details: list[list[str]], details_per_text: int, rng: random.Random) -> str:
    if details:
        parts = parts + [rng.choice(kind) for kind in rng.sample(details, min(details_per_text, len(details)))]
        rng.shuffle(parts)
    return ", ".join(part.rstrip(". ") for part in parts) + "."
