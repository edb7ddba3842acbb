"""A model, loaded once and used many times."""

import logging
import threading
from collections.abc import Iterable, Mapping
from itertools import chain
from os import PathLike
from pathlib import Path
from typing import Any, Self

import pandas as pd

from unskew import registry
from unskew.arrays import Floats
from unskew.data import Dataset, load_data
from unskew.data.gathering import Gathered, gather_images
from unskew.data.images import ImageInput
from unskew.data.paths import user_path, valid_text
from unskew.engine.embedding import images_of
from unskew.engine.reading import read_images
from unskew.errors import UnskewError, listing
from unskew.options import Hardware, Precision
from unskew.results.base import Result
from unskew.results.output import check_file, save_file
from unskew.results.replacing import record_of, require_not_inputs
from unskew.stored import load_task
from unskew.tasks.base import BaseTask
from unskew.tasks.loading import load_reading
from unskew.tasks.reading import NONE, RECOGNISE, Reading, ReadInput
from unskew.text import counted
from unskew.workflow.run import Run
from unskew.workflow.subject import as_fixed, fix_files, model_files, require_takes_embeddings

_log = logging.getLogger("unskew")


class Predictor:
    """Applies a fix, given as its folder or its result, or else a task's unfixed model.

    With a task, `model` is the model to use, as in `audit`. With a fix it is the base model, if that has moved.
    """

    def __init__(
        self,
        fixed: Result | BaseTask | Mapping[str, Any] | str | PathLike[str],
        *,
        model: Any = None,
        device: str = "auto",
        precision: Precision = "auto",
        ray: bool | str | None = None,
    ) -> None:
        hardware = Run(hardware=Hardware.of(device, precision, ray)).hardware
        if (stored := as_fixed(fixed)) is not None:
            self._kind, task = stored.manifest.kind, None
            kind = registry.kind(self._kind)
            subject = kind.subject(stored, hardware, model)
        else:
            task = _task(fixed)
            self._kind, kind = task.kind, registry.kind(task.kind)
            kind = kind.for_task(task) or kind
            subject = kind.subject(model, hardware)
        if subject.fixed is not None and subject.fixed.manifest.decision == "worse":
            _log.warning("This fix tested worse than the unfixed model. Read its report before you rely on it.")
        self._apply, self._own_files = kind.predict(subject, task), [fixed, *fix_files(subject.fixed)]
        # One call already uses every core, so a server's threads take turns.
        self._turn = threading.Lock()

    def __call__(
        self,
        images: ImageInput | Iterable[ImageInput] | pd.DataFrame | None = None,
        *,
        data: Any = None,
        read: ReadInput = None,
        embeddings: Any = None,
        output: str | PathLike[str] | None = None,
        overwrite: bool = False,
        **options: Any,
    ) -> pd.DataFrame:
        """Predictions for image files, folders of them, PIL images, arrays, tensors, bytes or open files.

        `data` is a table that lists the images instead. With `embeddings`, one for each image, none is opened, and
        they may be left out. `options` are those of `predict` that belong to this kind of task, such as
        `query` or `threshold`.
        """
        options, rows = registry.own_options(self._kind, "predict", options), self._rows(images, data, read, embeddings)
        gathered = gather_images(images) if rows is None else Gathered()
        if output is not None:
            output = user_path(output)
            inputs = chain(
                gathered.images,
                gathered.opened,
                self._own_files,
                [rows, embeddings],
                model_files(self._apply.subject.session.source),
            )
            require_not_inputs([output], inputs)
            check_file(output, self._apply.wrote, overwrite=overwrite)
        _name_left_out(gathered, output)
        with self._turn:
            predictions = self._apply(read_images(gathered.images) if rows is None else images_of(rows), options)
        if output is not None:
            save_file(output, self._apply.to_bytes(predictions), [], overwrite=overwrite, record=True)
        return predictions

    def _rows(self, images: Any, data: Any, read: ReadInput, embeddings: Any) -> Dataset | None:
        """Every row of a table or of the embeddings, in their order. None where the images themselves are given."""
        images = None if isinstance(images, list) and not images else images
        if images is not None and data is not None:
            raise UnskewError("Give either images or --data, not both.")
        if data is None and embeddings is None:
            if images is None:
                raise UnskewError("No image was given. Name images or folders, or give --data or --embeddings.")
            return None
        known = self._apply.task.read if self._apply.task else RECOGNISE
        # Splits only choose which rows are scored or fitted on, and here each row gets its answer.
        reading = load_reading(
            read, Reading(path=known.path, images=known.images, sheet=known.sheet, encoding=known.encoding, split=NONE)
        )
        if embeddings is None:
            rows = load_data(data, reading=reading)
        else:
            from unskew.data.embedded.listed import rows_to_predict

            require_takes_embeddings(type(self._apply.subject))
            rows = rows_to_predict(data if images is None else images, embeddings, reading)
        for entry in rows.account.left_out:
            _log.warning(
                "Passed over %s, because %s: %s", counted(entry.count, entry.unit), entry.reason, listing(entry.names)
            )
        return rows

    def embed_queries(self, queries: str | Iterable[str]) -> Floats:
        """For a search: unit vectors to look up in an existing index of the base model's image embeddings."""
        if not hasattr(self._apply, "embed_queries"):
            raise UnskewError("Only a search embeds queries.")
        with self._turn:
            embeddings: Floats = self._apply.embed_queries([queries] if isinstance(queries, str) else list(queries))
        return embeddings

    def close(self) -> None:
        self._apply.subject.session.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()


def _task(given: Any) -> Any:
    """The task that `given` stands for, now that it is known to be no fix."""
    is_path = isinstance(given, str | PathLike)
    if is_path and not (user_path(given).is_file() or str(given) in registry.builtin_tasks()):
        raise UnskewError(
            f"{given} is not a fixed model or a task. Give a folder that `unskew fix` wrote, a task file, or one of "
            f"{listing(registry.builtin_tasks())}."
        )
    if not is_path and not isinstance(given, BaseTask | Mapping):
        what = "This result" if isinstance(given, Result) else f"A {type(given).__name__}"
        raise UnskewError(f"{what} is not a fixed model or a task. Give a fix's result or folder, or a task.")
    return load_task(given)


def _name_left_out(gathered: Gathered, output: Path | None) -> None:
    """Warn of every file and folder that is not used, except the output of an earlier call."""
    own = {} if output is None else {file.name: file for file in (output.resolve(), record_of(output))}
    for (unit, reason), found in gathered.left_out.items():
        if paths := [path for path in found if path.name not in own or path.resolve() != own[path.name]]:
            names = ", ".join(valid_text(str(path)) for path in paths)
            _log.warning("Passed over %s, because %s: %s", counted(len(paths), unit), reason, names)
