"""A fixed model, loaded once and used many times."""

import logging
import threading
from collections.abc import Iterable
from os import PathLike
from pathlib import Path
from typing import Any, Self

import pandas as pd
from PIL.Image import Image

from unskew.arrays import Floats
from unskew.data.images import ImageInput, gather_images
from unskew.engine.reading import read_images
from unskew.errors import UnskewError, listing
from unskew.jobs import job
from unskew.jobs.fixes import as_fixed
from unskew.jobs.run import Ask, Run, as_names
from unskew.options import Hardware, Precision
from unskew.results.base import Result
from unskew.results.output import check_file, write_file
from unskew.text import counted

_log = logging.getLogger("unskew")


class Predictor:
    """Applies a fix, given as its folder or its result. `model` is its base model, if that has moved."""

    def __init__(
        self,
        fixed: Result | str | PathLike[str],
        *,
        model: Any = None,
        device: str = "auto",
        precision: Precision = "auto",
        ray: bool | str | None = None,
    ) -> None:
        stored = as_fixed(fixed)
        if stored is None:
            what = "This result" if isinstance(fixed, Result) else str(fixed)
            raise UnskewError(f"{what} is not a fixed model. Give a folder that `unskew fix` wrote.")
        if stored.manifest.decision == "worse":
            _log.warning("This fix tested worse than the unfixed model. Read its report before you rely on it.")
        self._apply = job(stored.manifest.kind, "predict").Predict(
            stored, Run(stored, hardware=Hardware.of(device, precision, ray)), model
        )
        # One call already uses every core, so a server's threads take turns.
        self._turn = threading.Lock()

    def __call__(
        self,
        images: ImageInput | Iterable[ImageInput],
        *,
        threshold: float | None = None,
        query: str | Iterable[str] | None = None,
        output: str | PathLike[str] | None = None,
        overwrite: bool = False,
    ) -> pd.DataFrame:
        """Predictions for image files, folders of them, or PIL images."""
        if output is not None:
            check_file(Path(output), self._apply.wrote, overwrite=overwrite)
        refs, others = gather_images([images] if isinstance(images, str | PathLike | Image) else images)
        if others:
            _log.warning(
                "Passed over %s with no image's extension: %s.",
                counted(len(others), "file"),
                listing(others, 3),
            )
        with self._turn:
            predictions: pd.DataFrame = self._apply(read_images(refs), Ask(threshold, as_names(query)))
        if output is not None:
            write_file(Path(output), self._apply.to_bytes(predictions))
        return predictions

    def embed_queries(self, queries: str | Iterable[str]) -> Floats:
        """For a fixed search: unit vectors to look up in an existing index of the base model's image embeddings."""
        if not hasattr(self._apply, "embed_queries"):
            raise UnskewError("Only a fixed search embeds queries.")
        with self._turn:
            embeddings: Floats = self._apply.embed_queries([queries] if isinstance(queries, str) else list(queries))
        return embeddings

    def close(self) -> None:
        self._apply.session.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()
