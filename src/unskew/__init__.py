"""Measure, trace and remove bias in vision-language models."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from unskew.api import audit as audit
from unskew.api import compare as compare
from unskew.api import describe as describe
from unskew.api import export as export
from unskew.api import fix as fix
from unskew.api import init as init
from unskew.api import pick as pick
from unskew.api import predict as predict
from unskew.api import trace as trace
from unskew.errors import UnskewError as UnskewError

if TYPE_CHECKING:
    from unskew.public import *  # noqa: F403


def __getattr__(name: str) -> Any:
    """The other names are imported on first use, so that `unskew --help` does not wait for pandas."""
    if name == "__version__":
        return import_module("importlib.metadata").version("unskew")
    if name == "__all__":
        return __dir__()
    if (name[0].isupper() or name.startswith("load")) and name in (public := import_module("unskew.public")).__all__:
        return getattr(public, name)
    raise AttributeError(f"module 'unskew' has no attribute {name!r}")


def __dir__() -> list[str]:
    verbs = "audit", "compare", "describe", "export", "fix", "init", "pick", "predict", "trace"
    return sorted([*verbs, "UnskewError", *import_module("unskew.public").__all__])
