"""Task files: their schema, and the ones that ship with the package."""

import tomllib
from collections.abc import Mapping
from os import PathLike
from pathlib import Path
from typing import Any

from pydantic import BaseModel, ValidationError
from pydantic_core import ErrorDetails

from unskew.errors import UnskewError, did_you_mean, listing
from unskew.tasks.classify import ClassifyTask
from unskew.tasks.detect import DetectTask
from unskew.tasks.reading import RECOGNISE, Reading, ReadInput, as_section
from unskew.tasks.search import SearchTask
from unskew.text import read_text

__all__ = ["ClassifyTask", "DetectTask", "SearchTask", "Task", "TaskInput", "builtin_tasks", "concepts", "load_task"]

Task = ClassifyTask | DetectTask | SearchTask
TaskInput = Task | Mapping[str, Any] | str | PathLike[str]

MAX_FILE_BYTES = 50_000_000
_KINDS: dict[str, type[Task]] = {"classify": ClassifyTask, "detect": DetectTask, "search": SearchTask}


def builtin_tasks() -> dict[str, Path]:
    return {path.stem: path for path in sorted(Path(__file__).with_name("builtin").glob("*.toml"))}


def concepts() -> dict[str, list[str]]:
    """The attributes that an audit looks for when the data labels none."""
    return tomllib.loads(Path(__file__).with_name("concepts.toml").read_text(encoding="utf-8"))


def load_task(task: TaskInput, read: ReadInput = None) -> Task:
    """Read and validate a task: a TOML file, a built-in task's name, or the same content as a mapping.

    The keys of `read` replace those of the task's [read] section.
    """
    loaded = _load(task)
    return loaded.model_copy(update={"read": load_reading(read, loaded.read)}) if read else loaded


def load_reading(read: ReadInput, base: Reading = RECOGNISE) -> Reading:
    try:
        return Reading.model_validate(base.model_dump(exclude_unset=True) | as_section(read))
    except ValidationError as error:
        problem = _explain(error.errors()[0], Reading).rstrip(".")
        keys = listing(Reading.model_fields, most=30)
        raise UnskewError(f"--read: {problem}{'' if problem.endswith('?') else '.'} The keys are {keys}.") from error


def _load(task: TaskInput) -> Task:
    if isinstance(task, Task):
        return task
    if isinstance(task, Mapping):
        return _validate(task, "The task")
    path = Path(task).expanduser()
    if not path.is_file():
        builtin = builtin_tasks()
        if str(task) not in builtin:
            raise UnskewError(
                f"The task {str(task)!r} is neither a file nor one of {listing(builtin)}."
                f"{did_you_mean(str(task), builtin)} `unskew init` drafts a task file."
            )
        path = builtin[str(task)]
    if path.stat().st_size > MAX_FILE_BYTES:
        raise UnskewError(f"{path} is past the limit of {MAX_FILE_BYTES // 10**6} MB for a task file.")
    try:
        content = tomllib.loads(read_text(path))
    except (tomllib.TOMLDecodeError, UnicodeError) as error:
        raise UnskewError(f"{path} is not valid TOML: {error}.") from error
    return _validate({"name": path.stem} | content, str(path))


def _validate(content: Mapping[str, Any], origin: str) -> Task:
    kind = str(content.get("kind", "classify"))
    if kind not in _KINDS:
        raise UnskewError(f"{origin}: kind is {kind!r}, and must be one of {listing(_KINDS)}.")
    try:
        return _KINDS[kind].model_validate(content)
    except ValidationError as error:
        problems = "; ".join(_explain(problem, _KINDS[kind]) for problem in error.errors()[:5])
        raise UnskewError(f"{origin}: {problems}" + ("" if problems.endswith((".", "?")) else ".")) from error


def _explain(problem: ErrorDetails, schema: type[BaseModel]) -> str:
    where = ".".join(str(part) for part in problem["loc"])
    match problem["type"]:
        case "value_error":
            return str(problem["ctx"]["error"])
        case "missing":
            return f"the key {where!r} is missing"
        case "extra_forbidden":
            nested = schema.model_json_schema().get("$defs", {}).values()
            keys = [*schema.model_fields, *(key for part in nested for key in part.get("properties", ()))]
            return f"{where!r} is not a known key.{did_you_mean(str(problem['loc'][-1]), keys)}"
        case _:
            return f"{where}: {problem['msg']}"
