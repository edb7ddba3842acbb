"""The table of kinds of task. A new kind is a folder under `kinds` and its name here."""

from collections.abc import Mapping
from importlib import import_module
from pathlib import Path
from typing import TYPE_CHECKING, Any

from unskew.errors import UnskewError, did_you_mean, listing
from unskew.options import KindOption

if TYPE_CHECKING:
    from unskew.workflow.kind import Kind

KINDS = "classify", "search", "detect", "ask"
"""The first is what a task is where it names no kind."""


def kind(name: str) -> "Kind[Any]":
    """Everything about one kind, which is imported on first use."""
    if name not in KINDS:
        raise UnskewError(f"kind is {name!r}, and must be one of {listing(KINDS)}.")
    found: Kind[Any] = import_module(f"unskew.kinds.{name}.kind").KIND
    return found


def title(name: str) -> str:
    """What a kind's models are called, in the plural."""
    return str(import_module(f"unskew.kinds.{name}").TITLE)


def builtin_tasks() -> dict[str, Path]:
    return {path.stem: path for path in sorted(Path(__file__).parent.glob("kinds/*/builtin/*.toml"))}


def kind_options(verb: str) -> dict[str, dict[str, KindOption]]:
    """For each option of this verb that belongs to kinds: by kind, how that kind declares it."""
    found: dict[str, dict[str, KindOption]] = {}
    for name in KINDS:
        for option in import_module(f"unskew.kinds.{name}").OPTIONS:
            if verb in option.verbs:
                found.setdefault(option.name, {})[name] = option
    return found


def own_options(name: str, verb: str, given: Mapping[str, Any]) -> dict[str, Any]:
    """The options that were set, once it is sure that they all belong to this kind."""
    known = kind_options(verb)
    if unknown := [option for option in given if option not in known]:
        raise TypeError(f"{verb}() has no option {unknown[0]!r}.{did_you_mean(unknown[0], known)}")
    chosen = {key: value for key, value in given.items() if value is not None and not _is_empty(value)}
    for option in chosen:
        if name not in known[option]:
            owners = " and ".join(map(title, known[option]))
            raise UnskewError(f"--{option.replace('_', '-')} is for {owners}, and not for {title(name)}. Leave it out.")
    return chosen


def _is_empty(value: object) -> bool:
    return isinstance(value, list | tuple | dict) and not value
