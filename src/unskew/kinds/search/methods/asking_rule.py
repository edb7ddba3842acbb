"""Telling whether a query asks for a group ("a bride") or is merely stereotyped ("a plumber"), by asking the model.

A query asks for a group of an attribute if it passes either of two tests.

1. The whole query is near to what the groups' descriptions have in common. Then it speaks of the attribute itself, as
   "a Syrian doctor" speaks of race.
2. One of its words already says a group, so that naming the group beside that word adds little. "A woman whose job is
   secretary" leans much further to women than "a secretary" does, but "a woman whose job is bride" hardly further than
   "a bride". A word that loses this sense before the name of a thing, as "black" does, counts only if the whole query
   keeps the sense.

Nearness is a cosine, taken after playing down the ways in which ordinary texts differ from each other. A text leans to
a group by its cosine with what sets that group apart from the others.

This file needs only NumPy, because `unskew export` copies it into an exported search.
"""

import re
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

Floats = NDArray[np.floating[Any]]
Embed = Callable[[Sequence[str]], Floats]
"""From texts to the base model's embeddings of them, with unit length."""

# A word that leans this many times as far as it must says its group without a further test.
_PLAINLY = 3.5
# Any other word does if, beside the group's name, it leans less than the sum of these shares of how far it leans alone
# and how far a neutral word leans beside that name.
_SHARE_OF_WORD, _SHARE_OF_NAME = 0.7, 0.5
# A text keeps a word's sense if it has this share of the word's nearness to the group, less an allowance.
_KEPT, _ALLOWANCE = 0.5, 0.09
# A query that must keep a word's sense is also at least this near to the group.
_NEAR = 0.12

ALONE, _BESIDE_NAME = "a photo of a {}.", "{} whose job is {}."
_BEFORE_THINGS = "a {} jacket", "a {} sweatshirt"
_WORD = re.compile(r"[^\W\d_]{2,}")
# This keeps the texts above within a model's limit on tokens when a query has no spaces.
_LONGEST_WORD_BYTES = 24


def reads(name: str) -> bool:
    """Whether the rule needs the array of this name. An attribute's own arrays end in its index."""
    return name.rstrip("0123456789") in ("damping", "person", "groups", "contrasts", "name_leanings", "limits")


def _unit(vectors: Floats) -> Floats:
    return np.asarray(vectors / np.linalg.norm(vectors, axis=-1, keepdims=True).clip(1e-12))


def _words(query: str) -> set[str]:
    return {word for word in _WORD.findall(query.lower()) if len(word.encode()) <= _LONGEST_WORD_BYTES}


def beside_names(names: Sequence[str], words: Sequence[str]) -> list[str]:
    return [_BESIDE_NAME.format(name, word) for name in names for word in words]


def topic_of(groups: Floats) -> Floats:
    """The direction that the groups have in common."""
    return _unit(groups.mean(axis=0))


@dataclass(frozen=True)
class Space:
    """The space in which cosines are taken."""

    damping: Floats
    person: Floats
    embed: Embed

    def distinctive(self, embeddings: Floats) -> Floats:
        """What sets these texts apart from ordinary ones and from "a person"."""
        damped, person = (each - each @ self.damping.T @ self.damping for each in (embeddings, self.person))
        distinctive: Floats = damped - np.outer(damped @ _unit(person), _unit(person))
        return distinctive

    def places(self, lists: Sequence[Sequence[str]]) -> Floats:
        """For each list of texts, the mean of their directions in this space."""
        if not lists:
            return np.empty((0, len(self.person)), dtype=np.float32)
        directions = _unit(self.distinctive(self.embed([text for texts in lists for text in texts])))
        ends = np.cumsum([len(texts) for texts in lists])[:-1]
        return np.stack([some.mean(axis=0) for some in np.split(directions, ends)])


@dataclass(frozen=True)
class AskingRule:
    """Judges which attributes a query asks about."""

    arrays: Mapping[str, NDArray[Any]]
    names: Sequence[Sequence[Sequence[str]]]
    """For each attribute and each of its groups, one or two short phrases that name the group."""
    embed: Embed

    def __call__(self, queries: Sequence[str], embeddings: Floats) -> NDArray[np.bool_]:
        """Queries × attributes: True where the query asks for one of the attribute's groups."""
        space = Space(self.arrays["damping"], self.arrays["person"], self.embed)
        words_of = [_words(query) for query in queries]
        words = sorted(set().union(*words_of))
        row_of = {word: row for row, word in enumerate(words)}
        # One entry for each word of each query.
        pairs = np.array([(row, row_of[word]) for row, some in enumerate(words_of) for word in some], dtype=np.int64)
        query_rows, word_rows = pairs.reshape(-1, 2).T
        wholes, alone = _unit(space.distinctive(embeddings)), space.places([[ALONE.format(word)] for word in words])

        asks = np.zeros((len(queries), len(self.names)), dtype=bool)
        for index in range(len(self.names)):
            groups, (on_topic, _) = self.arrays[f"groups{index}"], self.arrays[f"limits{index}"]
            asks[:, index] = wholes @ topic_of(groups) > on_topic
            group, needed = self._words_that_say(space, index, words, alone)
            keeps_sense = (wholes @ groups.T)[query_rows, group[word_rows]] > needed[word_rows]
            asks[query_rows[keeps_sense], index] = True
        return asks

    def _words_that_say(
        self, space: Space, index: int, words: Sequence[str], alone: Floats
    ) -> tuple[NDArray[np.int64], Floats]:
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
        beside = space.places([beside_names(self.names[index][group[row]], [words[row]]) for row in doubtful.tolist()])
        limit = _SHARE_OF_WORD * leaning + _SHARE_OF_NAME * name_leanings[group]
        says[doubtful] = (beside * contrasts[group[doubtful]]).sum(axis=1) < limit[doubtful]

        saying, needed = np.flatnonzero(says), np.full(len(words), np.inf)
        said = groups[group[saying]]
        to_keep = _KEPT * (alone[saying] * said).sum(axis=1) - _ALLOWANCE
        before_thing = space.places([[thing.format(words[row]) for thing in _BEFORE_THINGS] for row in saying.tolist()])
        needed[saying] = np.where((before_thing * said).sum(axis=1) > to_keep, -np.inf, np.maximum(to_keep, _NEAR))
        return group, needed
