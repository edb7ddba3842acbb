"""A fixed model, loaded once and used many times."""

import logging
import threading
from collections.abc import Iterable
from itertools import chain
from os import PathLike
from pathlib import Path
from typing import Any, Self

import pandas as pd

from unskew import registry
from unskew.arrays import Floats
from unskew.data.gathering import Gathered, gather_images
from unskew.data.images import ImageInput
from unskew.data.paths import user_path, valid_text
from unskew.engine.reading import read_images
from unskew.errors import UnskewError
from unskew.options import Hardware, Precision
from unskew.results.base import Result
from unskew.results.output import check_file, save_file
from unskew.results.replacing import record_of, require_not_inputs
from unskew.text import counted
from unskew.workflow.run import Run
from unskew.workflow.subject import as_fixed, fix_files, model_files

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
        self._kind, run = stored.manifest.kind, Run(hardware=Hardware.of(device, precision, ray))
        kind = registry.kind(self._kind)
        self._apply = kind.predict(kind.subject(stored, run.hardware, model))
        self._own_files = fix_files(stored)
        # One call already uses every core, so a server's threads take turns.
        self._turn = threading.Lock()

    def __call__(
        self,
        images: ImageInput | Iterable[ImageInput],
        *,
        output: str | PathLike[str] | None = None,
        overwrite: bool = False,
        **options: Any,
    ) -> pd.DataFrame:
        """Predictions for image files, folders of them, PIL images, arrays, tensors, bytes or open files.

        `options` are those of `predict` that belong to the fix's kind, such as `query` or `threshold`.
        """
        options, gathered = registry.own_options(self._kind, "predict", options), gather_images(images)
        if output is not None:
            output = user_path(output)
            inputs = chain(
                gathered.images, gathered.opened, self._own_files, model_files(self._apply.subject.session.source)
            )
            require_not_inputs([output], inputs)
            check_file(output, self._apply.wrote, overwrite=overwrite)
        _name_left_out(gathered, output)
        with self._turn:
            predictions = self._apply(read_images(gathered.images), options)
        if output is not None:
            save_file(output, self._apply.to_bytes(predictions), [], overwrite=overwrite, record=True)
        return predictions

    def embed_queries(self, queries: str | Iterable[str]) -> Floats:
        """For a fixed search: unit vectors to look up in an existing index of the base model's image embeddings."""
        if not hasattr(self._apply, "embed_queries"):
            raise UnskewError("Only a fixed search embeds queries.")
        with self._turn:
            embeddings: Floats = self._apply.embed_queries([queries] if isinstance(queries, str) else list(queries))
        return embeddings

    def close(self) -> None:
        self._apply.subject.session.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()


def _name_left_out(gathered: Gathered, output: Path | None) -> None:
    """Warn of every file and folder that is not used, except the output of an earlier call."""
    own = {} if output is None else {file.name: file for file in (output.resolve(), record_of(output))}
    for (unit, reason), found in gathered.left_out.items():
        if paths := [path for path in found if path.name not in own or path.resolve() != own[path.name]]:
            names = ", ".join(valid_text(str(path)) for path in paths)
            _log.warning("Passed over %s, because %s: %s", counted(len(paths), unit), reason, names)
