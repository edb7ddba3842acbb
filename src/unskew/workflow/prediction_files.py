"""The files of predictions that `compare` sets against each other, each with a name."""

from collections.abc import Iterable, Mapping
from os import PathLike
from pathlib import Path
from typing import Any

import pandas as pd

from unskew.data.paths import user_path
from unskew.errors import UnskewError

Predictions = pd.DataFrame | Path


def named_predictions(given: Any, against: Any = None) -> dict[str, Predictions]:
    """From a mapping, or files, texts of the form NAME=FILE and DataFrames. `against` is one more of those."""
    entries: list[tuple[str | None, Predictions]] = []
    for part in (given, against):
        if isinstance(part, Mapping):
            entries += [(str(name), as_predictions(each)) for name, each in part.items()]
        elif part is not None:
            several = isinstance(part, Iterable) and not isinstance(part, str | pd.DataFrame)
            entries += map(_named, part if several else [part])
    if len(entries) < 2:
        raise UnskewError(
            "`compare` needs two or more files of predictions, as in --predictions old.csv --predictions new.csv. To "
            "compare one with a model, write that model's with `unskew predict`."
        )
    stems = [source.stem for _, source in entries if isinstance(source, Path)]
    named: dict[str, Predictions] = {}
    for number, (name, source) in enumerate(entries, start=1):
        if name is None and isinstance(source, Path):
            name = source.stem if stems.count(source.stem) == 1 else f"{source.parent.name}/{source.name}".lstrip("/")
        if (name := name or f"predictions {number}") in named:
            raise UnskewError(f"Two sets of predictions are called {name!r}. Name each, as in --predictions old=FILE.")
        named[name] = source
    return named


def _named(given: Any) -> tuple[str | None, Predictions]:
    """A file whose own name has an equals sign, as in `lr=0.1/out.csv`, is that file."""
    if isinstance(given, str) and "=" in given and not user_path(given).exists():
        name, _, file = given.partition("=")
        return name.strip(), as_predictions(file)
    return None, as_predictions(given)


def as_predictions(given: Any) -> Predictions:
    if not isinstance(given, pd.DataFrame | str | PathLike):
        raise UnskewError(f"Predictions must be a file or a DataFrame, and a {type(given).__name__} was given.")
    return given if isinstance(given, pd.DataFrame) else user_path(given)


def origin_of(source: Predictions) -> str:
    return f"predictions from {'a DataFrame' if isinstance(source, pd.DataFrame) else source}"
