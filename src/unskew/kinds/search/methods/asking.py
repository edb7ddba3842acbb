"""Fitting the rule that tells whether a query asks for a group. benchmarks/asked_groups.py measures it."""

import textwrap
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Self

import numpy as np

from unskew.arrays import Arrays, Bools, Floats, unit
from unskew.engine.embedding import Embeddings
from unskew.kinds.search.methods.asking_rule import ALONE, AskingRule, Space, beside_names, topic_of
from unskew.kinds.search.methods.group_texts import anyone, in_settings, mean_embeddings
from unskew.kinds.search.methods.ordinary_texts import PASSERS_BY, ROLES, ordinary_texts
from unskew.kinds.search.task import SearchTask
from unskew.text import spoken

# The least cosine for the rule's first test, and the least by which a word must lean to a group for the second.
_ON_TOPIC, _LEANS = 0.21, 0.08
# With some models and tasks even ordinary texts come that near, so each limit is also at least this many standard
# deviations beyond them.
_ON_TOPIC_SPREADS, _LEANS_SPREADS = 3.0, 2.5
# This keeps the rule's texts within a model's limit on tokens when a description is long.
_LONGEST_NAME = 120


def _damping(embeddings: Floats) -> Floats:
    """The matrix B for which x - xBᵀB whitens by these texts' covariance, shrunk halfway to a sphere.

    It has a row for each text, so it is smaller to store than the whitening matrix, and quicker to find.
    """
    _, spread, axes = np.linalg.svd(embeddings - embeddings.mean(axis=0), full_matrices=False)
    variance = spread**2 * embeddings.shape[1] / max((spread**2).sum(), 1e-12)
    damping: Floats = np.sqrt(1 - (1 + variance) ** -0.5)[:, None] * axes
    return damping


def _short_names(task: SearchTask, column: str) -> list[list[str]]:
    """For each group, its briefest description. A bare name may be a noun or an adjective, so it is tried as both."""
    names = []
    for (name, given), texts in zip(task.columns[column].items(), task.descriptions(column), strict=True):
        briefest = [min(given, key=lambda text: len(text.split()))] if given else [*texts, f"a {spoken(name)}"]
        names.append([textwrap.shorten(text, _LONGEST_NAME, placeholder="") for text in briefest])
    return names


def _group_places(space: Space, task: SearchTask, column: str, described: Floats, embedder: Embeddings) -> Floats:
    """Each group's place. One with only a name gains phrases, as "an aunt" is nearest to "a female relative"."""
    values = enumerate(task.columns[column].items())
    means, bare = described.copy(), {index: spoken(name).lower() for index, (name, texts) in values if not texts}
    if bare:
        as_nouns = [in_settings([f"a {name}"]) for name in bare.values()]
        with_roles = [[ALONE.format(f"{name} {role}") for role in ROLES] for name in bare.values()]
        found = mean_embeddings(embedder, [*as_nouns, *with_roles, [ALONE.format(role) for role in ROLES]])
        (nouns, roles), roles_alone = np.split(found[:-1], 2), found[-1]
        means[list(bare)] = (described[list(bare)] + nouns + (roles - roles_alone + space.person)) / 3
    return space.distinctive(means)


@dataclass(frozen=True)
class Asking:
    """Judges which attributes a query asks about. It is fitted on text alone, and never on the task's queries."""

    arrays: Arrays
    names: Sequence[Sequence[Sequence[str]]]
    """For each attribute and each of its groups, one or two short phrases that name the group."""
    embedder: Embeddings

    @classmethod
    def fit(cls, task: SearchTask, described: Sequence[Floats], embedder: Embeddings) -> Self:
        """`described` has, for each attribute, the mean embeddings of its groups' descriptions."""
        ordinary = embedder.texts(ordinary_texts())
        space = Space(_damping(ordinary), anyone(embedder), embedder.texts)
        unrelated = unit(space.distinctive(ordinary))
        arrays = {"damping": space.damping, "person": space.person}
        names = [_short_names(task, column) for column in task.columns]
        for index, column in enumerate(task.columns):
            groups = _group_places(space, task, column, described[index], embedder)
            contrasts = unit(groups - groups.mean(axis=0))
            named = space.places([beside_names(some, PASSERS_BY) for some in names[index]])
            on_topic, leaning = unrelated @ topic_of(unit(groups)), np.sqrt(np.mean((unrelated @ contrasts.T) ** 2))
            limits = on_topic.mean() + _ON_TOPIC_SPREADS * on_topic.std(), _LEANS_SPREADS * leaning
            arrays |= {
                f"groups{index}": unit(groups),
                f"contrasts{index}": contrasts,
                f"name_leanings{index}": (named * contrasts).sum(axis=1),
                f"limits{index}": np.maximum(limits, (_ON_TOPIC, _LEANS)),
            }
        return cls({name: array.astype(np.float32) for name, array in arrays.items()}, names, embedder)

    def __call__(self, queries: Sequence[str], embeddings: Floats) -> Bools:
        """Queries × attributes: True where the query asks for one of the attribute's groups."""
        return AskingRule(self.arrays, self.names, self.embedder.texts)(queries, embeddings)
