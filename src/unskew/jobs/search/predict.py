"""Ranking new images with a fixed search."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import pandas as pd

from unskew.arrays import Floats
from unskew.data.images import ImageSet
from unskew.errors import UnskewError
from unskew.jobs.classify.model import Subject
from unskew.jobs.run import Ask, Run
from unskew.jobs.search.audit import stored_rewrite
from unskew.models.classifier import unit
from unskew.results.fixed import FixedModel
from unskew.results.output import csv_bytes, path_column


class Predict:
    def __init__(self, fixed: FixedModel, run: Run, base: Any) -> None:
        subject = Subject.open(run, base, kind="search")
        self.session, self._rewrite = subject.embedder, stored_rewrite(subject)

    def embed_queries(self, queries: Sequence[str]) -> Floats:
        return unit(self._rewrite(queries, self.session.texts(queries)))

    def __call__(self, images: ImageSet, ask: Ask) -> pd.DataFrame:
        if not ask.queries or ask.threshold is not None:
            raise UnskewError("A search needs --query TEXT, and takes no --threshold.")
        paths, rankings = np.array([ref.name for ref in images.refs], dtype=object), []
        for query, scores in zip(
            ask.queries, self.embed_queries(ask.queries) @ self.session.images(images, exact=True).T, strict=True
        ):
            order = np.argsort(-scores, kind="stable")
            rankings.append(
                pd.DataFrame(
                    {
                        "path": path_column(paths[order].tolist()),
                        "query": query,
                        "rank": np.arange(1, len(order) + 1),
                        "score": scores[order],
                    }
                )
            )
        return pd.concat(rankings, ignore_index=True)

    to_bytes = staticmethod(csv_bytes)

    @staticmethod
    def wrote(start_of_file: bytes) -> bool:
        return start_of_file.startswith(b"path,query,rank,score")
