"""Fixing a search on the query side alone, so that an index of image embeddings keeps working.

A query's mean score should be the same in every group. That is a few linear conditions on its embedding, and the
fix is the change that meets them while disturbing the images' scores least.
"""

import itertools
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from unskew.arrays import Arrays, Floats, Ints
from unskew.data.captions import whole_words
from unskew.engine.embedding import Embedder
from unskew.measure.scores import softmax
from unskew.methods.covariance import shrunk_covariance
from unskew.models.classifier import unit
from unskew.tasks.search import SearchTask

# Settings for describing people who are doing nothing in particular. None is an occupation or a trait.
_SETTINGS = (
    "a photo of {}.", "a portrait of {}.", "a close-up of the face of {}.", "a snapshot of {} outdoors.",
    "a picture of {} indoors.", "a blurry photo of {}.", "{} looking at the camera.", "a cropped photo of {}.",
)  # fmt: skip
_ANYONE = "a person", "someone", "a human being", "an adult"
_SHRINKAGE = 0.5


@dataclass(frozen=True)
class QueryFix:
    arrays: Arrays
    """For the attribute at each index: the differences between its groups' means, and the ways a query may move."""
    settings: Mapping[str, Any]
    """Stored with the arrays. `explicit` has, for each attribute, the words by which a query asks for a group."""
    embedder: Embedder

    def __call__(self, queries: Sequence[str], embeddings: Floats) -> Floats:
        patterns = [whole_words(words) if words else None for words in self.settings["explicit"]]
        neutral = np.array([[not (pattern and pattern.search(query)) for pattern in patterns] for query in queries])
        fixed = embeddings.copy()
        for chosen in np.unique(neutral, axis=0):
            if chosen.any():
                differences, moves = (
                    np.concatenate([self.arrays[f"{name}{index}"] for index in np.flatnonzero(chosen)]).astype(
                        np.float64
                    )
                    for name in ("differences", "moves")
                )
                rows = (neutral == chosen).all(axis=1)
                fixed[rows] -= (
                    embeddings[rows] @ differences.T @ np.linalg.pinv(moves @ differences.T, rcond=1e-6) @ moves
                )
        return fixed


def _described(task: SearchTask, embedder: Embedder) -> list[Floats]:
    """For each attribute, groups × width."""
    texts = [
        [[setting.format(text) for text in some for setting in _SETTINGS] for some in task.descriptions(column)]
        for column in task.columns
    ]
    rows = iter(embedder.texts([text for groups in texts for group in groups for text in group]))
    return [
        np.stack([np.mean(list(itertools.islice(rows, len(group))), axis=0) for group in groups]) for groups in texts
    ]


def beyond_text(task: SearchTask) -> list[str]:
    """The attributes that need images. Among many values, text's directions miss the images' and add more skew."""
    return [column for column, values in task.columns.items() if len(values) > 2]


def _from_text(described: Floats, embedder: Embedder) -> Floats:
    """Without the part along "a person": one group's words always lie nearer to that, and its images need not."""
    anyone = unit(embedder.texts([setting.format(text) for setting in _SETTINGS for text in _ANYONE]).mean(axis=0))
    differences = described[1:] - described[:1]
    return differences - np.outer(differences @ anyone, anyone)


def fit_query_fix(task: SearchTask, embedder: Embedder, images: Floats | None, groups: Mapping[str, Ints]) -> QueryFix:
    """An attribute's group means come from its labels, else from the model's guess of them, else from text."""
    arrays: Arrays = {}
    if images is not None:
        centred = (images - images.mean(axis=0)).astype(np.float64)
        covariance = shrunk_covariance(centred, _SHRINKAGE)
    for index, (column, described) in enumerate(zip(task.columns, _described(task, embedder), strict=True)):
        if images is None:
            differences = moves = _from_text(described, embedder)[: 0 if column in beyond_text(task) else None]
        else:
            if column in groups:
                shares = (groups[column][:, None] == np.arange(len(described))).astype(float)
            else:
                shares = softmax(embedder.logit_scale * centred @ described.T)
            shares = shares[:, shares.sum(axis=0) > 0]
            means = shares.T @ centred / shares.sum(axis=0)[:, None]
            differences = means[1:] - means[:1]
            moves = np.linalg.solve(covariance, differences.T).T
        arrays |= {f"differences{index}": differences.astype(np.float32), f"moves{index}": moves.astype(np.float32)}
    explicit = [task.explicit_words(column) for column in task.columns]
    return QueryFix(arrays, {"attributes": list(task.columns), "explicit": explicit}, embedder)
