"""Opening what users keep: task files and saved results, of whichever kind they are."""

import json
from collections.abc import Mapping
from os import PathLike
from typing import Any

import pandas as pd

from unskew import registry
from unskew.data.paths import user_path
from unskew.errors import UnskewError, did_you_mean, first_line, listing
from unskew.results.base import Result
from unskew.results.fixed import FixedModel, require_known_format
from unskew.results.output import RESULT, SAMPLES
from unskew.tasks.base import BaseTask
from unskew.tasks.loading import load_reading, read_toml, validated
from unskew.tasks.reading import ReadInput


def load_task(task: BaseTask | Mapping[str, Any] | str | PathLike[str], read: ReadInput = None) -> Any:
    """Read and validate a task: a TOML file, a built-in task's name, or the same content as a mapping.

    The keys of `read` replace those of the task's [read] section.
    """
    if not isinstance(task, BaseTask):
        content, origin = (task, "The task") if isinstance(task, Mapping) else _task_file(task)
        if (kind := str(content.get("kind", registry.KINDS[0]))) not in registry.KINDS:
            raise UnskewError(f"{origin}: kind is {kind!r}, and must be one of {listing(registry.KINDS)}.")
        task = validated(registry.kind(kind).task, content, origin)
    return task.model_copy(update={"read": load_reading(read, task.read)}) if read else task


def _task_file(name: str | PathLike[str]) -> tuple[dict[str, Any], str]:
    if not (path := user_path(name)).is_file():
        if str(name) not in (builtin := registry.builtin_tasks()):
            raise UnskewError(
                f"The task {str(name)!r} is neither a file nor one of {listing(builtin)}."
                f"{did_you_mean(str(name), builtin)} `unskew init` drafts a task file."
            )
        path = builtin[str(name)]
    return read_toml(path), str(path)


def load(folder: str | PathLike[str]) -> Result:
    """The result that a verb saved in `folder`, with this release or an earlier one."""
    folder = user_path(folder)
    try:
        stored = json.loads((folder / RESULT).read_bytes())
        require_known_format(stored, folder / RESULT)
        stored["samples"] = pd.read_csv(folder / SAMPLES, keep_default_na=False)
        stored["folder"] = folder
        if stored["verb"] == "fix":
            stored["model"] = FixedModel.read(folder)
        return registry.kind(stored["kind"]).results[stored["verb"]].model_validate(stored)
    except (OSError, ValueError, KeyError) as error:
        raise UnskewError(f"{folder} holds no whole result ({first_line(error)}).") from error
