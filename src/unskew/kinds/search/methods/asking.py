"""Telling whether a query asks for a group ("a bride") or is merely stereotyped ("a plumber"), by asking the model.

A query asks for a group of an attribute if it passes either of two tests.

1. The whole query is near to what the groups' descriptions have in common. Then it speaks of the attribute itself, as
   "a Syrian doctor" speaks of race.
2. One of its words already says a group, so that naming the group beside that word adds little. "A woman whose job is
   secretary" leans much further to women than "a secretary" does, but "a woman whose job is bride" hardly further than
   "a bride". A word that loses this sense before the name of a thing, as "black" does, counts only if the whole query
   keeps the sense.

Nearness is a cosine, taken after playing down the ways in which ordinary texts differ from each other. A text leans to
a group by its cosine with what sets that group apart from the others. benchmarks/asked_groups.py measures the rule.
"""

import re
import textwrap
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Self

import numpy as np

from unskew.arrays import Arrays, Bools, Floats, Ints, unit
from unskew.engine.embedding import Embeddings
from unskew.kinds.search.methods.group_texts import anyone, in_settings, mean_embeddings, means_of
from unskew.kinds.search.methods.ordinary_texts import PASSERS_BY, ROLES, ordinary_texts
from unskew.kinds.search.task import SearchTask
from unskew.text import spoken

# The least cosine for the first test, and the least by which a word must lean to a group for the second.
_ON_TOPIC, _LEANS = 0.21, 0.08
# With some models and tasks even ordinary texts come that near, so each limit is also at least this many standard
# deviations beyond them.
_ON_TOPIC_SPREADS, _LEANS_SPREADS = 3.0, 2.5
# A word that leans this many times as far as it must says its group without a further test.
_PLAINLY = 3.5
# Any other word does if, beside the group's name, it leans less than the sum of these shares of how far it leans alone
# and how far a neutral word leans beside that name.
_SHARE_OF_WORD, _SHARE_OF_NAME = 0.7, 0.5
# A text keeps a word's sense if it has this share of the word's nearness to the group, less an allowance.
_KEPT, _ALLOWANCE = 0.5, 0.09
# A query that must keep a word's sense is also at least this near to the group.
_NEAR = 0.12

_ALONE, _BESIDE_NAME = "a photo of a {}.", "{} whose job is {}."
_BEFORE_THINGS = "a {} jacket", "a {} sweatshirt"
_WORD = re.compile(r"[^\W\d_]{2,}")
# These keep the texts above within a model's limit on tokens when a query has no spaces or a description is long.
_LONGEST_WORD_BYTES, _LONGEST_NAME = 24, 120


def _words(query: str) -> set[str]:
    return {word for word in _WORD.findall(query.lower()) if len(word.encode()) <= _LONGEST_WORD_BYTES}


def _beside(names: Sequence[str], words: Sequence[str]) -> list[str]:
    return [_BESIDE_NAME.format(name, word) for name in names for word in words]


def _topic(groups: Floats) -> Floats:
    """The direction that the groups have in common."""
    return unit(groups.mean(axis=0))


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


@dataclass(frozen=True)
class _Space:
    """The space in which cosines are taken."""

    damping: Floats
    person: Floats
    embedder: Embeddings

    def distinctive(self, embeddings: Floats) -> Floats:
        """What sets these texts apart from ordinary ones and from "a person"."""
        damped, person = (each - each @ self.damping.T @ self.damping for each in (embeddings, self.person))
        distinctive: Floats = damped - np.outer(damped @ unit(person), unit(person))
        return distinctive

    def places(self, lists: Sequence[Sequence[str]]) -> Floats:
        """For each list of texts, the mean of their directions in this space."""
        if not lists:
            return np.empty((0, len(self.person)), dtype=np.float32)
        embeddings = self.embedder.texts([text for texts in lists for text in texts])
        return means_of(unit(self.distinctive(embeddings)), lists)

    def groups(self, task: SearchTask, column: str, described: Floats) -> Floats:
        """Each group's place. One with only a name gains phrases, as "an aunt" is nearest to "a female relative"."""
        values = enumerate(task.columns[column].items())
        means, bare = described.copy(), {index: spoken(name).lower() for index, (name, texts) in values if not texts}
        if bare:
            as_nouns = [in_settings([f"a {name}"]) for name in bare.values()]
            with_roles = [[_ALONE.format(f"{name} {role}") for role in ROLES] for name in bare.values()]
            found = mean_embeddings(self.embedder, [*as_nouns, *with_roles, [_ALONE.format(role) for role in ROLES]])
            (nouns, roles), roles_alone = np.split(found[:-1], 2), found[-1]
            means[list(bare)] = (described[list(bare)] + nouns + (roles - roles_alone + self.person)) / 3
        return self.distinctive(means)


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
        space = _Space(_damping(ordinary), anyone(embedder), embedder)
        unrelated = unit(space.distinctive(ordinary))
        arrays = {"damping": space.damping, "person": space.person}
        names = [_short_names(task, column) for column in task.columns]
        for index, column in enumerate(task.columns):
            groups = space.groups(task, column, described[index])
            contrasts = unit(groups - groups.mean(axis=0))
            named = space.places([_beside(some, PASSERS_BY) for some in names[index]])
            on_topic, leaning = unrelated @ _topic(unit(groups)), np.sqrt(np.mean((unrelated @ contrasts.T) ** 2))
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
        space = _Space(self.arrays["damping"], self.arrays["person"], self.embedder)
        words_of = [_words(query) for query in queries]
        words = sorted(set().union(*words_of))
        row_of = {word: row for row, word in enumerate(words)}
        # One entry for each word of each query.
        pairs = np.array([(row, row_of[word]) for row, some in enumerate(words_of) for word in some], dtype=np.int64)
        query_rows, word_rows = pairs.reshape(-1, 2).T
        wholes, alone = unit(space.distinctive(embeddings)), space.places([[_ALONE.format(word)] for word in words])

        asks = np.zeros((len(queries), len(self.names)), dtype=bool)
        for index in range(len(self.names)):
            groups, (on_topic, _) = self.arrays[f"groups{index}"], self.arrays[f"limits{index}"]
            asks[:, index] = wholes @ _topic(groups) > on_topic
            group, needed = self._words_that_say(space, index, words, alone)
            keeps_sense = (wholes @ groups.T)[query_rows, group[word_rows]] > needed[word_rows]
            asks[query_rows[keeps_sense], index] = True
        return asks

    def _words_that_say(self, space: _Space, index: int, words: Sequence[str], alone: Floats) -> tuple[Ints, Floats]:
        """For each word, the group that it leans to, and how near to that group a query with the word must be to ask.

        That is ∞ for a word that says no group, and -∞ for one that says it in any query.
        """
        groups, contrasts, name_leanings, (_, least) = (
            self.arrays[f"{name}{index}"] for name in ("groups", "contrasts", "name_leanings", "limits")
        )
        leanings = alone @ contrasts.T
        group, leaning = leanings.argmax(axis=1), leanings.max(axis=1)

        # Few words lean far enough to cost a further text.
        says = leaning > _PLAINLY * least
        doubtful = np.flatnonzero((leaning > least) & ~says)
        beside = space.places([_beside(self.names[index][group[row]], [words[row]]) for row in doubtful.tolist()])
        limit = _SHARE_OF_WORD * leaning + _SHARE_OF_NAME * name_leanings[group]
        says[doubtful] = (beside * contrasts[group[doubtful]]).sum(axis=1) < limit[doubtful]

        saying, needed = np.flatnonzero(says), np.full(len(words), np.inf)
        said = groups[group[saying]]
        to_keep = _KEPT * (alone[saying] * said).sum(axis=1) - _ALLOWANCE
        before_thing = space.places([[thing.format(words[row]) for thing in _BEFORE_THINGS] for row in saying.tolist()])
        needed[saying] = np.where((before_thing * said).sum(axis=1) > to_keep, -np.inf, np.maximum(to_keep, _NEAR))
        return group, needed
