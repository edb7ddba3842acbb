"""Reading a task file, and explaining what is wrong with one."""

import tomllib
from collections.abc import Mapping
from pathlib import Path
from typing import Any, TypeVar

import tomlkit
from pydantic import BaseModel, ValidationError
from pydantic_core import ErrorDetails

from unskew.errors import UnskewError, did_you_mean, listing
from unskew.tasks.base import BaseTask
from unskew.tasks.reading import RECOGNISE, Reading, ReadInput, as_section
from unskew.text import read_text

MAX_FILE_BYTES = 50_000_000
Task = TypeVar("Task", bound=BaseTask)


def load_reading(read: ReadInput, base: Reading = RECOGNISE) -> Reading:
    try:
        return Reading.model_validate(base.model_dump(exclude_unset=True) | as_section(read))
    except ValidationError as error:
        problem = _explain(error.errors()[0], Reading).rstrip(".")
        keys = listing(Reading.model_fields, most=30)
        raise UnskewError(f"--read: {problem}{'' if problem.endswith('?') else '.'} The keys are {keys}.") from error


def read_section(reading: Reading) -> str:
    """The [read] section that says the same, for the end of a task file."""
    named = reading.model_dump(exclude_defaults=True)
    return "\n" + tomlkit.dumps({"read": named}) if named else ""


def read_toml(path: Path) -> dict[str, Any]:
    """A task file's content, named after the file unless it names itself."""
    if path.stat().st_size > MAX_FILE_BYTES:
        raise UnskewError(f"{path} is past the limit of {MAX_FILE_BYTES // 10**6} MB for a task file.")
    try:
        content = tomllib.loads(read_text(path))
    except (tomllib.TOMLDecodeError, UnicodeError) as error:
        raise UnskewError(f"{path} is not valid TOML: {error}.") from error
    return {"name": path.stem} | content


def validated(schema: type[Task], content: Mapping[str, Any], origin: str) -> Task:
    try:
        return schema.model_validate(content)
    except ValidationError as error:
        problems = "; ".join(_explain(problem, schema) for problem in error.errors()[:5])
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
