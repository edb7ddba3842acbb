"""Writing a task file whose values have descriptions from a language model."""

from functools import cache
from itertools import chain
from pathlib import Path
from typing import Any, TypeVar

import tomlkit

from unskew.engine.runtime import Runtime
from unskew.errors import UnskewError
from unskew.kinds.classify.multilabel.task import MultiLabelTask
from unskew.kinds.classify.recipes import Writer
from unskew.kinds.classify.task import ClassifyTask
from unskew.llm.chat import Chat, endpoint_chat, local_chat
from unskew.options import Hardware, Recipe
from unskew.results.output import write_file
from unskew.results.replacing import is_replaceable
from unskew.tasks.loading import read_toml, validated

Task = TypeVar("Task", ClassifyTask, MultiLabelTask)
_HEADER = "# The descriptions are model-written. Read them, and correct or remove any that is untrue.\n"


def describe(
    task: Task, output: Path, llm: str, endpoint: str | None, recipe: Recipe, count: int, seed: int, device: str
) -> Task:
    untouched = is_replaceable(output)
    if output.is_dir() or not (untouched or output.read_bytes().startswith(_HEADER.encode())):
        raise UnskewError(f"{output} already exists. Choose another name.")
    if output.is_file() and output.stat().st_size:
        earlier = validated(type(task), read_toml(output), str(output))
        if _shape(earlier) != _shape(task):
            raise UnskewError(f"{output} holds descriptions for another task. Choose another name.")
        task = earlier  # with the user's edits, and whatever is still missing asked for

    @cache
    def chat() -> Chat:
        """Started at the first question, so a file that lacks nothing is left alone whatever it holds."""
        if not untouched:
            raise UnskewError(
                f"{output} may have been edited, and is not replaced. To keep its texts and add the missing ones, "
                "give it as the task and choose another output."
            )
        return endpoint_chat(llm, endpoint) if endpoint else local_chat(llm, Runtime.choose(Hardware(device)).device)

    writer = Writer(task, chat, seed)
    for _ in chain(writer.descriptions(count), writer.details() if recipe == "attributes" else ()):
        write_file(output, _as_toml(writer.content), record=True)
    if not output.is_file() or not output.stat().st_size:
        write_file(output, _as_toml(writer.content), record=True)
    return validated(type(task), read_toml(output), str(output))


def _shape(task: ClassifyTask | MultiLabelTask) -> dict[str, list[str]]:
    return {column: task.values(column) for column in task.columns}


def _as_toml(content: dict[str, Any]) -> bytes:
    def lists(values: dict[str, list[str]]) -> dict[str, Any]:
        return {name: tomlkit.item(texts).multiline(bool(texts)) for name, texts in values.items()}

    written: dict[str, Any] = content | {
        "columns": {column: lists(values) for column, values in content["columns"].items()}
    }
    if details := {kind: texts for kind, texts in written.pop("details", {}).items() if texts}:
        written["details"] = lists(details)
    return f"{_HEADER}\n{tomlkit.dumps(written)}".encode()
