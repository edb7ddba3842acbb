"""Finding what other packages have installed under unskew's entry points."""

from importlib.metadata import entry_points
from typing import Any, Literal

from unskew.errors import UnskewError, first_line

Group = Literal["methods", "measures", "models"]


def installed(group: Group) -> list[str]:
    return sorted(entry_points(group=f"unskew.{group}").names)


def load_plugin(group: Group, name: str) -> Any:
    """The object that is installed under this name, or None if there is none."""
    for entry in entry_points(group=f"unskew.{group}", name=name):
        try:
            return entry.load()
        except Exception as error:  # a stranger's package can fail in any way
            raise UnskewError(f"The plug-in {name} ({entry.value}) cannot be loaded: {first_line(error)}.") from error
    return None
