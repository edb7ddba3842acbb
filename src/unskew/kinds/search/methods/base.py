"""What a method of fixing a search is given, and what it returns."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from unskew.arrays import Arrays, Bools, Floats, Ints
from unskew.engine.embedding import Embeddings
from unskew.kinds.search.task import SearchTask
from unskew.workflow import method


@dataclass(frozen=True)
class QueryMap:
    """A fix that multiplies each query's embedding by `arrays["matrix"]`, so that an existing index keeps working."""

    arrays: Arrays
    settings: Mapping[str, Any] = field(default_factory=dict)

    def __call__(self, queries: Sequence[str], embeddings: Floats) -> Floats:
        """The embeddings to search with, given the queries and the model's own embeddings of them."""
        return np.asarray(embeddings @ self.arrays["matrix"])

    def left_alone(self, queries: Sequence[str], embeddings: Floats) -> Bools | None:
        """Queries × attributes: True where the fix spares an attribute that a query asks about. None for never."""
        return None


Groups = Mapping[str, Ints]
"""For each attribute that labels some image, each image's index among its values, or −1."""
Evidence = method.Evidence[Floats, Groups]
Fit = method.Fit[QueryMap]


class SearchMethod(method.Method[SearchTask, Embeddings, Floats, Groups, QueryMap]):
    """A way to fix a search. `fit` gets unit image embeddings with each attribute's labels, and makes a `QueryMap`.

    `self.model.texts(list)` embeds texts. `self.task` has the `columns`, but not the queries on which it is tested.
    """

    @classmethod
    def restore(cls, arrays: Arrays, settings: Mapping[str, Any], model: Embeddings) -> QueryMap:
        return QueryMap(arrays, settings)
