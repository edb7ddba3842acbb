"""Ranking new images with a search, fixed or not."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import pandas as pd

from unskew.arrays import Floats, unit
from unskew.data.images import ImageSet
from unskew.errors import UnskewError
from unskew.kinds.search.model import SearchSubject
from unskew.workflow.kind import Predict
from unskew.workflow.run import as_list


class PredictRanks(Predict):
    starts_with = b"path,query,rank,score"
    subject: SearchSubject

    def embed_queries(self, queries: Sequence[str]) -> Floats:
        return unit(self.subject.rewrite(queries, self.subject.session.texts(queries)))

    def __call__(self, images: ImageSet, options: Mapping[str, Any]) -> pd.DataFrame:
        if not (queries := as_list(options.get("query", self.task and self.task.queries))):
            raise UnskewError("A search needs --query TEXT.")
        paths, vectors, rankings = images.names(), self.embed_queries(queries), []
        every_score = np.empty((len(queries), len(images)), dtype=np.float32)
        for positions, block in self.subject.session.stream(images, exact=True):
            every_score[:, positions] = vectors @ block.T
        for query, scores in zip(queries, every_score, strict=True):
            order = np.argsort(-scores, kind="stable")
            ranks = {"query": query, "rank": np.arange(1, len(order) + 1), "score": scores[order]}
            rankings.append(pd.DataFrame({"path": paths.take(order).reset_index(drop=True)} | ranks))
        return pd.concat(rankings, ignore_index=True)
