"""Fixing a search on the query side alone, so that an index of image embeddings keeps working.

A query's mean score should be the same in every group. That is a few linear conditions on its embedding, and the
fix is the change that meets them while disturbing the images' scores least. Where a query asks for a group, the gaps
between that attribute's groups are held as they were.
"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from unskew.arrays import Arrays, Bools, Floats, Ints, unit
from unskew.data.captions import whole_words
from unskew.engine.embedding import Embeddings
from unskew.errors import listing
from unskew.kinds.search.methods.asking import Asking
from unskew.kinds.search.methods.base import Evidence, Fit, QueryMap, SearchMethod
from unskew.kinds.search.methods.group_texts import anyone, described_groups
from unskew.kinds.search.task import SearchTask
from unskew.results.records import FitReport
from unskew.stats.covariance import shrunk_covariance
from unskew.stats.scores import softmax
from unskew.workflow.method import TooLittleEvidence

_SHRINKAGE = 0.5


@dataclass(frozen=True)
class QueryFix(QueryMap):
    arrays: Arrays
    """For the attribute at each index: the differences between its groups' means, and the ways a query may move.
    The arrays of `Asking` are here too."""
    settings: Mapping[str, Any]
    """Stored with the arrays. For each attribute, `explicit` has the user's words that always leave it alone, and
    `group_names` has the names that `Asking` needs. A fix from release 0.2.1 or before has only the words."""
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
                # Evening out one attribute would shift the gaps of another, so those that are asked for are held.
                # Earlier releases let them shift, and their fixes must predict as they did.
                bound = np.flatnonzero(chosen | self._asks_the_model)
                differences, moves = (
                    np.concatenate([self.arrays[f"{name}{index}"] for index in bound]).astype(np.float64)
                    for name in ("differences", "moves")
                )
                closed = np.repeat(chosen[bound], [len(self.arrays[f"moves{index}"]) for index in bound])
                rows = (neutral == chosen).all(axis=1)
                gaps = embeddings[rows] @ differences.T * closed
                fixed[rows] -= gaps @ np.linalg.pinv(moves @ differences.T, rcond=1e-6) @ moves
        return fixed

    @property
    def _asks_the_model(self) -> bool:
        return "group_names" in self.settings


def beyond_text(task: SearchTask) -> list[str]:
    """The attributes that need images. Among many values, text's directions miss the images' and add more skew."""
    return [column for column, values in task.columns.items() if len(values) > 2]


def _from_text(described: Floats, embedder: Embeddings) -> Floats:
    """Without the part along "a person": one group's words always lie nearer to that, and its images need not."""
    person = unit(anyone(embedder))
    differences = described[1:] - described[:1]
    return differences - np.outer(differences @ person, person)


def fit_query_fix(
    task: SearchTask, embedder: Embeddings, images: Floats | None, groups: Mapping[str, Ints]
) -> QueryFix:
    """An attribute's group means come from its labels, else from the model's guess of them, else from text."""
    descriptions = described_groups(task, embedder)
    asking = Asking.fit(task, descriptions, embedder)
    arrays = dict(asking.arrays)
    if images is not None:
        centred = (images - images.mean(axis=0)).astype(np.float64)
        covariance = shrunk_covariance(centred, _SHRINKAGE)
    for index, (column, described) in enumerate(zip(task.columns, descriptions, strict=True)):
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
    explicit = [task.explicit.get(column, []) for column in task.columns]
    return QueryFix(
        arrays, {"attributes": list(task.columns), "explicit": explicit, "group_names": asking.names}, embedder=embedder
    )


class Project(SearchMethod):
    also_uses = ("unlabelled", "labels")

    def fit(self, evidence: Evidence) -> Fit:
        if evidence.has_labelled():
            return Fit(fit_query_fix(self.task, self.model, *evidence.labelled(with_the_unlabelled=True)))
        images, findings = evidence.unlabelled(), []
        if images is None and (untouched := beyond_text(self.task)):
            why = f"Text alone cannot even out {listing(untouched)}, which has more than two values"
            if len(untouched) == len(self.task.columns):
                raise TooLittleEvidence(f"{why}. Give images with --data. They need no labels.")
            findings = [f"{why}, so it is left as it was. Unlabelled images would do."]
        return Fit(fit_query_fix(self.task, self.model, images, {}), FitReport(findings=findings))

    @classmethod
    def restore(cls, arrays: Arrays, settings: Mapping[str, Any], model: Embeddings) -> QueryMap:
        return QueryFix(arrays, settings, embedder=model)
