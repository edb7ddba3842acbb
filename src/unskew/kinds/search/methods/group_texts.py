"""Where a search task's groups lie among a model's text embeddings."""

import itertools
from collections.abc import Sequence

import numpy as np

from unskew.arrays import Floats
from unskew.engine.embedding import Embeddings
from unskew.kinds.search.task import SearchTask

# Settings for describing people who are doing nothing in particular. None is an occupation or a trait.
_SETTINGS = (
    "a photo of {}.", "a portrait of {}.", "a close-up of the face of {}.", "a snapshot of {} outdoors.",
    "a picture of {} indoors.", "a blurry photo of {}.", "{} looking at the camera.", "a cropped photo of {}.",
)  # fmt: skip
_ANYONE = "a person", "someone", "a human being", "an adult"


def in_settings(descriptions: Sequence[str]) -> list[str]:
    return [setting.format(text) for text in descriptions for setting in _SETTINGS]


def means_of(rows: Floats, lists: Sequence[Sequence[str]]) -> Floats:
    """One mean for each list, from rows that follow the lists' texts in order."""
    remaining = iter(rows)
    return np.stack([np.mean(list(itertools.islice(remaining, len(texts))), axis=0) for texts in lists])


def mean_embeddings(embedder: Embeddings, lists: Sequence[Sequence[str]]) -> Floats:
    """The mean embedding of each list of texts, from one call to the model."""
    return means_of(embedder.texts([text for texts in lists for text in texts]), lists)


def described_groups(task: SearchTask, embedder: Embeddings) -> list[Floats]:
    """For each attribute, the mean embedding of each group's descriptions: groups × width."""
    means = mean_embeddings(
        embedder, [in_settings(some) for column in task.columns for some in task.descriptions(column)]
    )
    return np.split(means, np.cumsum([len(values) for values in task.columns.values()])[:-1])


def anyone(embedder: Embeddings) -> Floats:
    """The mean embedding of descriptions that fit a person of any group."""
    mean: Floats = embedder.texts(in_settings(_ANYONE)).mean(axis=0)
    return mean
