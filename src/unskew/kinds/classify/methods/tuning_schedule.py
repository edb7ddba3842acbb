"""The order of TOD's training steps. They run in short stretches whose results are cached, so a killed run resumes.

Every stretch starts from the arrays that the cache gave back, so a resumed run cannot differ from an unbroken one.
Only a stretch that the cache lacks imports torch.
"""

import hashlib
import itertools
import math
from collections.abc import Callable, Sequence
from dataclasses import astuple, dataclass
from functools import partial
from typing import Any, Self

import numpy as np

from unskew.arrays import Arrays, Floats, Ints
from unskew.engine.progress import progress
from unskew.errors import UnskewError
from unskew.kinds.classify.methods.ranking import ranking_loss
from unskew.kinds.classify.methods.texts import group_prompt
from unskew.kinds.classify.task import TodSettings
from unskew.models.base import DualEncoder
from unskew.tasks.templates import FIELD
from unskew.text import fill

# A stretch has as many steps as put about this many prompts through the text encoder, and ends with its epoch.
_PROMPTS_PER_STRETCH = 2000
_FEWEST_STEPS_PER_STRETCH = 5
_INPUTS_AT_ONCE = 4096

Remember = Callable[[object, Callable[[DualEncoder, Any], Arrays]], Arrays]
"""Gives what a function makes of the model and its precision, from the cache if it is there under the recipe."""


@dataclass(frozen=True)
class GroupPrompts:
    """One template's prompt for each group."""

    opening: str
    """The words before the class's name that all the prompts share. These are tuned."""
    prompts: list[str]
    cut_prompts: list[str]
    """For Grad-CAM: each prompt, cut after the class and after each attribute value."""

    @classmethod
    def of(cls, template: str, groups: Sequence[Sequence[str]]) -> Self:
        before = template.partition(FIELD)[0]
        to_class = {group[0]: fill(before + FIELD, group[0]) for group in groups}
        openings = zip(*(text.removesuffix(name).split(" ")[:-1] for name, text in to_class.items()), strict=False)
        shared = [words[0] for words in itertools.takewhile(lambda words: len(set(words)) == 1, openings)]
        cut = [
            group_prompt(template.removesuffix("."), group[: count + 1]) if count else to_class[group[0]]
            for group in groups
            for count in range(len(group))
        ]
        return cls(" ".join(shared), [group_prompt(template, group) for group in groups], cut)


def learning_rate(settings: TodSettings, epoch: int) -> float:
    """Constant through the warm-up, then a cosine."""
    assert settings.learning_rate and settings.warmup_learning_rate
    if epoch < settings.warmup_epochs:
        return settings.warmup_learning_rate
    return settings.learning_rate * (1 + math.cos(math.pi * (epoch - settings.warmup_epochs) / settings.epochs)) / 2


def tune_prompts(
    remember: Remember,
    templates: Sequence[GroupPrompts],
    inputs: Floats,
    groups: Ints,
    settings: TodSettings,
    seed: int,
) -> Arrays:
    """The groups' embeddings and the loss on `inputs`, before training and after each epoch.

    `words` is the text encoder's output at the last token of each cut prompt, where the model can give it.
    """
    about = repr(
        [[astuple(each) for each in templates], settings.model_dump(exclude={"overlay_losses"}), seed]
    ).encode()
    digest = hashlib.sha256(about + inputs.tobytes() + groups.tobytes()).hexdigest()
    steps = max(_FEWEST_STEPS_PER_STRETCH, _PROMPTS_PER_STRETCH // sum(len(each.prompts) for each in templates))
    rng, size = np.random.default_rng(seed), steps * settings.batch_size
    states = [state := remember(["tod", digest], partial(_start, templates))]
    losses = [_loss(state["embeddings"], inputs, groups, settings)]
    with progress("Tuning prompts", settings.epochs * math.ceil(len(inputs) / settings.batch_size)) as advance:
        for epoch in range(settings.epochs):
            order, rate = rng.permutation(len(inputs)), learning_rate(settings, epoch)
            for first in range(0, len(order), size):
                some, last = order[first : first + size], first + size >= len(order)
                stretch = partial(_train, templates, state, inputs[some], groups[some], settings, rate, last)
                state = remember(["tod", digest, epoch, first, size], stretch)
                advance(math.ceil(len(some) / settings.batch_size))
            states.append(state)
            losses.append(_loss(state["embeddings"], inputs, groups, settings))
    kept = [name for name in ("embeddings", "words") if name in state]
    return {name: np.array([each[name] for each in states]) for name in kept} | {"losses": np.array(losses)}


def _loss(rows: Floats, inputs: Floats, groups: Ints, settings: TodSettings) -> float:
    blocks = [slice(start, start + _INPUTS_AT_ONCE) for start in range(0, len(inputs), _INPUTS_AT_ONCE)]
    total = sum(len(groups[at]) * ranking_loss(inputs[at] @ rows.T, groups[at], settings)[0] for at in blocks)
    if not math.isfinite(total):
        raise UnskewError("TOD's loss is no longer finite. Lower learning_rate under [tod] in the task.")
    return total / len(inputs)


def _start(*arguments: Any) -> Arrays:
    from unskew.kinds.classify.methods.prompt_tuning import start

    return start(*arguments)


def _train(*arguments: Any) -> Arrays:
    from unskew.kinds.classify.methods.prompt_tuning import train

    return train(*arguments)
