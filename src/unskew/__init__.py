"""Measure, trace and remove bias in vision-language models."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from unskew.errors import UnskewError

if TYPE_CHECKING:
    from unskew.predictor import Predictor
    from unskew.results.base import Result
    from unskew.results.classify import ClassifyAudit, ClassifyComparison, ClassifyFix
    from unskew.results.detect import DetectAudit, DetectComparison, DetectFix
    from unskew.results.search import SearchAudit, SearchComparison, SearchFix
    from unskew.results.stored import load
    from unskew.results.trace import Trace
    from unskew.tasks import load_task
    from unskew.verbs import audit, compare, describe, fix, init, predict, trace

__all__ = [
    "ClassifyAudit",
    "ClassifyComparison",
    "ClassifyFix",
    "DetectAudit",
    "DetectComparison",
    "DetectFix",
    "Predictor",
    "Result",
    "SearchAudit",
    "SearchComparison",
    "SearchFix",
    "Trace",
    "UnskewError",
    "audit",
    "compare",
    "describe",
    "fix",
    "init",
    "load",
    "load_task",
    "predict",
    "trace",
]

# Imported on first use, so that `unskew --help` does not wait for pandas.
_HOMES = ("unskew.verbs", "unskew.results.stored")


def __getattr__(name: str) -> Any:
    if name == "__version__":
        return import_module("importlib.metadata").version("unskew")
    if name in __all__:
        return next(getattr(home, name) for home in map(import_module, _HOMES) if hasattr(home, name))
    raise AttributeError(f"module 'unskew' has no attribute {name!r}")


def __dir__() -> list[str]:
    return __all__
