"""Drafting and opening what users keep: task files and saved results, of whichever kind they are."""

import json
from collections.abc import Mapping
from os import PathLike
from typing import Any

import pandas as pd

from unskew import registry
from unskew.data.dataset import Dataset
from unskew.data.paths import user_path
from unskew.errors import UnskewError, did_you_mean, first_line, listing
from unskew.options import Names
from unskew.results.base import Result
from unskew.results.fixed import FixedModel, require_known_format
from unskew.results.output import RESULT, SAMPLES
from unskew.tasks.base import BaseTask
from unskew.tasks.loading import load_reading, read_section, read_toml, validated
from unskew.tasks.reading import Reading, ReadInput
from unskew.workflow.run import as_list


def load_task(task: BaseTask | Mapping[str, Any] | str | PathLike[str], read: ReadInput = None) -> Any:
    """Read and validate a task: a TOML file, a built-in task's name, or the same content as a mapping.

    The keys of `read` replace those of the task's [read] section.
    """
    if not isinstance(task, BaseTask):
        content, origin = (task, "The task") if isinstance(task, Mapping) else _task_file(task)
        if (kind := str(content.get("kind", registry.KINDS[0]))) not in registry.KINDS:
            raise UnskewError(f"{origin}: kind is {kind!r}, and must be one of {listing(registry.KINDS)}.")
        task = validated(registry.kind(kind).task.schema_for(content), content, origin)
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


def draft_task(
    kind: str | None, dataset: Dataset | None, reading: Reading, attributes: Names, options: Mapping[str, Any]
) -> str:
    """A first task file. Without a `kind`, an option that only one kind takes decides, and otherwise the data does."""
    owners = registry.kind_options("init")
    given = [owners[option] for option, value in options.items() if value and option in owners]
    if kind is None and given and len(given[0]) == 1:
        (kind,) = given[0]
    # The first kind drafts from any table, so it is asked last.
    for name in [kind] if kind is not None else registry.KINDS[::-1]:
        write = registry.kind(name).draft
        if kind is None and not all(name in each for each in given):
            continue
        own = registry.own_options(name, "init", options) | {"kind": kind, "attribute": as_list(attributes)}
        if write is not None and (draft := write(dataset, reading, own)):
            return draft + read_section(reading)
    raise UnskewError(f"No task{f' of kind {kind!r}' if kind else ''} can be drafted from this data. See --kind.")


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
        form = f"{stored['verb']} of several labels" if "labels" in stored else stored["verb"]
        return registry.kind(stored["kind"]).results[form].model_validate(stored)
    except (OSError, ValueError, KeyError) as error:
        raise UnskewError(f"{folder} holds no whole result ({first_line(error)}).") from error
