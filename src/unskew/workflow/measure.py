"""Finding the measures that a user names, and calling them."""

import inspect
import pkgutil
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd

from unskew.errors import UnskewError, did_you_mean, first_line
from unskew.plugins import installed, load_plugin
from unskew.tasks.base import BaseTask


@dataclass(frozen=True)
class Measure:
    """A user's function from some images to one number."""

    name: str
    function: Callable[..., Any]
    takes_labels: bool
    """Whether it takes the true and the predicted labels, and not the rows of the table of samples."""

    def on(self, samples: pd.DataFrame) -> Callable[[Any], float]:
        """The measure as a function of positions in this table. Each call gets its own copy of those rows."""
        if not self.takes_labels:
            return lambda at: self._number(self.function(samples.take(at).reset_index(drop=True)))
        true, predicted = (np.array(samples[column].tolist()) for column in ("label", "prediction"))
        return lambda at: self._number(self.function(true[at], predicted[at]))

    @staticmethod
    def _number(answer: Any) -> float:
        if np.ndim(answer) or isinstance(answer, str | Mapping | None):
            raise TypeError(f"it returned a {type(answer).__name__}, and must return one number")
        return float(answer)


def find_measures(given: Any, task: BaseTask, taken: tuple[str, ...]) -> tuple[Measure, ...]:
    """From names, functions, or a mapping of names to either. `taken` names the figures that the task has already."""
    several = [] if given is None else [given] if isinstance(given, str) or callable(given) else given
    pairs = given.items() if isinstance(given, Mapping) else [(_name_of(each), each) for each in several]
    found: dict[str, Measure] = {}
    for name, each in pairs:
        if name in found or name in taken:
            raise UnskewError(f"Two figures are called {name}. Rename your measure, or give {{NAME: function}}.")
        function = _load(each) if isinstance(each, str) else each
        found[name] = Measure(name, function, _takes_labels(name, function, task))
    return tuple(found.values())


def _name_of(given: Any) -> str:
    if isinstance(given, str):
        return given.rpartition(":")[2]
    return str(getattr(getattr(given, "func", given), "__name__", type(given).__name__)).strip("<>")


def _load(name: str) -> Any:
    if ":" in name:
        try:
            return pkgutil.resolve_name(name)
        except (ImportError, AttributeError, ValueError) as error:
            raise UnskewError(
                f"The measure {name} cannot be imported ({first_line(error)}). Install its module, or put its folder "
                "on PYTHONPATH."
            ) from error
    if (function := load_plugin("measures", name)) is None:
        raise UnskewError(
            f"No measure is installed as {name!r}.{did_you_mean(name, installed('measures'))} Install it under the "
            "entry point unskew.measures, or name it as MODULE:FUNCTION."
        )
    return function


def _takes_labels(name: str, function: Any, task: BaseTask) -> bool:
    if not callable(function) or isinstance(function, type):
        raise UnskewError(f"The measure {name} must be a function.")
    parameters = inspect.signature(function).parameters.values()
    needed = [p for p in parameters if p.default is p.empty and p.kind not in (p.VAR_POSITIONAL, p.VAR_KEYWORD)]
    if len(needed) not in (1, 2) or any(each.kind is each.KEYWORD_ONLY for each in needed):
        raise UnskewError(
            f"The measure {name} needs ({', '.join(each.name for each in needed)}). It must take (y_true, y_pred), or "
            "else the rows of the result's samples. Give any other argument with functools.partial."
        )
    if len(needed) == 2 and not task.has_one_label:
        raise UnskewError(
            f"The measure {name} takes true and predicted labels, and in this task an image does not have one label. "
            "Write it as a function of the rows of the result's samples."
        )
    return len(needed) == 2
