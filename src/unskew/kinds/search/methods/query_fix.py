"""Applying the default fix of a search to queries, from the arrays that were stored."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from unskew.arrays import Arrays, Bools, Floats
from unskew.data.captions import whole_words
from unskew.engine.embedding import Embeddings
from unskew.kinds.search.methods.asking import Asking
from unskew.kinds.search.methods.base import QueryMap


@dataclass(frozen=True)
class QueryFix(QueryMap):
    arrays: Arrays
    """For the attribute at each index, `differences` between its groups' means and `moves`, the ways a query may move.
    Three more things serve only queries that ask for no group: the same two for `_crossed` attributes, and the
    reweighting q + q `reweighted_from`ᵀ `reweighted_by`. The arrays of `Asking` are here too."""
    settings: Mapping[str, Any]
    """Stored with the arrays. For each attribute, `explicit` has the user's words that always leave it alone,
    `group_names` has the names that `Asking` needs, and `closed` has the share of its gaps that is closed. A fix from
    release 0.2.1 or before has only the words."""
    embedder: Embeddings = field(kw_only=True)

    def left_alone(self, queries: Sequence[str], embeddings: Floats) -> Bools:
        """Queries × `settings["attributes"]`: True where the fix spares an attribute that the query asks about."""
        asks = np.zeros((len(queries), len(self.settings["explicit"])), dtype=bool)
        if self._asks_the_model:
            asks |= Asking(self.arrays, self.settings["group_names"], self.embedder)(queries, embeddings)
        for index, words in enumerate(self.settings["explicit"]):
            if words:
                pattern = whole_words(words)
                asks[:, index] |= np.array([bool(pattern.search(query)) for query in queries], dtype=bool)
        return asks

    def __call__(self, queries: Sequence[str], embeddings: Floats) -> Floats:
        neutral = ~self.left_alone(queries, embeddings)
        fixed = embeddings.copy()
        for chosen in np.unique(neutral, axis=0):
            if chosen.any():
                rows = (neutral == chosen).all(axis=1)
                fixed[rows] = self.evened(embeddings[rows], chosen)
        return fixed

    def evened(self, embeddings: Floats, chosen: Bools) -> Floats:
        """The embeddings with the gaps of the `chosen` attributes closed, whatever their queries ask for."""
        shares = chosen * np.array(self.settings.get("closed", 1.0))
        # Evening out one attribute would shift the gaps of another, so those that are asked for are held.
        # Earlier releases let them shift, and their fixes must predict as they did.
        closed = {str(index): shares[index] for index in np.flatnonzero(chosen | self._asks_the_model)}
        if chosen.all() and "reweighted_by" in self.arrays:
            embeddings = embeddings + embeddings @ self.arrays["reweighted_from"].T @ self.arrays["reweighted_by"]
            closed["_crossed"] = 1.0
        differences, moves = (
            np.concatenate([self.arrays[name + part] for part in closed]).astype(np.float64)
            for name in ("differences", "moves")
        )
        share_of_row = np.repeat(list(closed.values()), [len(self.arrays["moves" + part]) for part in closed])
        gaps = embeddings @ differences.T * share_of_row
        evened: Floats = embeddings - gaps @ np.linalg.pinv(moves @ differences.T, rcond=1e-6) @ moves
        return evened

    @property
    def _asks_the_model(self) -> bool:
        return "group_names" in self.settings
