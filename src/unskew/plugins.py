"""Finding what other packages have installed under unskew's entry points."""

from importlib.metadata import entry_points
from typing import Any, Literal

from unskew.errors import UnskewError, first_line, listing

Group = Literal["methods", "measures", "models"]


def installed(group: Group) -> list[str]:
    return sorted(entry_points(group=f"unskew.{group}").names)


def load_plugin(group: Group, name: str) -> Any:
    """The object that is installed under this name, or None if there is none."""
    entries = entry_points(group=f"unskew.{group}", name=name)
    if len(targets := sorted({entry.value for entry in entries})) > 1:
        raise UnskewError(f"Several plug-ins are installed as {name}: {listing(targets)}. Uninstall or rename one.")
    for entry in entries:
        try:
            return entry.load()
        except Exception as error:  # a stranger's package can fail in any way
            raise UnskewError(f"The plug-in {name} ({entry.value}) cannot be loaded: {first_line(error)}.") from error
    return None
