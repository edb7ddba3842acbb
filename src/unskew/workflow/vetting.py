"""Checking what a user's own method made, before it is tested or saved."""

import json
from collections.abc import Callable
from dataclasses import replace
from typing import Any

import numpy as np

from unskew.errors import UnskewError, first_line
from unskew.workflow.method import Fit, Method

_RESERVED = "signature", "fitted_on"


def vetted(fit: Any, name: str, method: Method[Any, Any, Any, Any, Any], fault: Callable[[Any], str]) -> Fit[Any]:
    """The fit, with its fix as `restore` makes it from what would be saved, so that the tested fix is the saved one.

    `fault` says what is wrong with a fix for this kind of task, such as an array's shape, or gives "".
    """

    def refuse(problem: str) -> UnskewError:
        return UnskewError(f"The method {name} {problem}.")

    if not isinstance(fit, Fit):
        raise refuse(f"returned a {type(fit).__name__}. It must return an unskew.Fit")
    made = type(fit.fixed).__name__
    if not isinstance(arrays := getattr(fit.fixed, "arrays", None), dict):
        raise refuse(f"put a {made} in its Fit. That must be a Classifier, QueryMap or Shifts, as the task needs")
    for key, array in arrays.items():
        if key in _RESERVED:
            raise refuse(f"made an array called {key!r}, a name that every saved fix uses already. Rename it")
        if not isinstance(array, np.ndarray) or array.dtype.kind not in "biuf":
            raise refuse(f"must make {key!r} a NumPy array of real numbers")
        if not np.isfinite(array).all():
            raise refuse(f"made {key!r} with values that are NaN or infinite")
    try:
        settings = json.loads(json.dumps(dict(fit.fixed.settings), allow_nan=False))
        fit.report.model_dump_json()
    except (TypeError, ValueError) as error:
        raise refuse(f"has settings that cannot be saved as JSON ({first_line(error)})") from error
    try:
        restored = method.restore({key: array.copy() for key, array in arrays.items()}, settings, method.model)
    except KeyError as error:
        raise refuse(f"made a {made} without {error}, which a fix for this task needs") from error
    if type(restored) is not type(fit.fixed):
        raise refuse(f"made a {made}, which once saved would open as a {type(restored).__name__}. Override `restore`")
    if problem := fault(restored):
        raise refuse(problem)
    return replace(fit, fixed=restored)


def shape_fault(arrays: dict[str, Any], shapes: dict[str, tuple[int, ...]]) -> str:
    """A `fault` for the first of these arrays that is missing or has another shape."""
    for key, shape in shapes.items():
        if key not in arrays or arrays[key].shape != shape:
            found = f"it with the shape {arrays[key].shape}" if key in arrays else "none"
            return f"must make the array {key!r} with the shape {shape}, and made {found}"
    return ""
