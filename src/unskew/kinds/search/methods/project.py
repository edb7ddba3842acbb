"""Fixing a search on the query side alone, so that an index of image embeddings keeps working.

A query's mean score should be the same in every group. That is a few linear conditions on its embedding, and the fix
moves the embedding until they are met. Where a query asks for a group, the gaps between that attribute's groups are
held as they were.
"""

from collections.abc import Mapping
from functools import cached_property
from typing import Any

import numpy as np

from unskew.arrays import Arrays, Floats, unit
from unskew.engine.embedding import Embeddings
from unskew.kinds.search.methods.asking import Asking
from unskew.kinds.search.methods.base import Evidence, Fit, Groups, QueryMap, SearchMethod
from unskew.kinds.search.methods.from_images import arrays_from_images
from unskew.kinds.search.methods.from_text import arrays_from_text, shares_closed
from unskew.kinds.search.methods.group_texts import anyone, described_groups
from unskew.kinds.search.methods.query_fix import QueryFix
from unskew.results.records import FitReport

# Of each split. The fit holds several copies of their embeddings, and gains little past a few thousand.
_MOST_IMAGES = 25_000
_TEXT_IS_WEAK = "From text alone a fix removes little of the skew. Unlabelled images from the index remove most of it."


class Project(SearchMethod):
    also_uses = ("unlabelled", "labels")

    def fit(self, evidence: Evidence) -> Fit:
        if evidence.has_labelled():
            return Fit(self.fitted_to(*evidence.labelled(with_the_unlabelled=True, most=_MOST_IMAGES)))
        images = evidence.unlabelled(_MOST_IMAGES)
        return Fit(self.fitted_to(images, {}), FitReport(findings=[_TEXT_IS_WEAK] if images is None else []))

    def fitted_to(self, images: Floats | None, groups: Groups) -> QueryFix:
        """The fix from these images and whatever labels they have, or with no images from text alone."""
        task, (descriptions, person, asking) = self.task, self._from_texts
        settings: dict[str, Any] = {
            "attributes": list(task.columns),
            "explicit": [task.explicit.get(column, []) for column in task.columns],
            "group_names": asking.names,
        }
        if images is None:
            arrays = arrays_from_text(descriptions, person, asking.arrays["damping"])
            settings["closed"] = shares_closed(descriptions)
        else:
            arrays = arrays_from_images(images, descriptions, [groups.get(column) for column in task.columns], person)
        stored = {name: np.ascontiguousarray(array, dtype=np.float32) for name, array in arrays.items()}
        return QueryFix({**asking.arrays, **stored}, settings, embedder=self.model)

    @cached_property
    def _from_texts(self) -> tuple[list[Floats], Floats, Asking]:
        """What all of a run's fits share: the groups' descriptions, the direction of "a person", and `Asking`."""
        descriptions = described_groups(self.task, self.model)
        return descriptions, unit(anyone(self.model)), Asking.fit(self.task, descriptions, self.model)

    @classmethod
    def restore(cls, arrays: Arrays, settings: Mapping[str, Any], model: Embeddings) -> QueryMap:
        return QueryFix(arrays, settings, embedder=model)
