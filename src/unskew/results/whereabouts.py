"""Finding a fix's base model again where it is a local one, without storing its absolute path in the fix."""

import os
from contextlib import suppress
from pathlib import Path, PurePath

import platformdirs

from unskew.data.paths import user_path


def split_local(name: str) -> tuple[str, Path] | None:
    """A local model's name as its prefix, such as `RN50:`, and its absolute path. None for any other name."""
    starts = [0, *(at + 1 for at, letter in enumerate(name) if letter == ":")]
    return next(((name[:at], Path(name[at:])) for at in starts if PurePath(name[at:]).is_absolute()), None)


def route(folder: Path, model: Path) -> str | None:
    """The way from a fix's folder to its model. None if it leads through the root, and so would be an absolute path."""
    start, home = folder.resolve(), user_path("~").resolve()
    model = model.parent.resolve() / model.name
    if home != home.parent and model.is_relative_to(home) and not start.is_relative_to(home):
        return f"~/{model.relative_to(home).as_posix()}"
    if start.parts[:2] != model.parts[:2]:
        return None
    way = Path(os.path.relpath(model, start)).as_posix()
    return way if way.startswith("../") else f"./{way}"


def remember(fingerprint: str, model: Path) -> None:
    """Note on this machine where a model lies, for a fix that has no route to it or is moved without it."""
    with suppress(OSError):  # a home folder can be read-only, and --model still finds the model then
        _note(fingerprint).parent.mkdir(parents=True, exist_ok=True)
        _note(fingerprint).write_bytes(os.fsencode(model))


def find(folder: Path, way: str | None, fingerprint: str) -> Path | None:
    """The model at the end of a fix's route, or else where this machine last saw it."""
    places = [Path(os.path.normpath(folder.resolve() / user_path(way)))] if way else []
    with suppress(OSError):
        places.append(Path(os.fsdecode(_note(fingerprint).read_bytes())))
    return next(filter(os.path.exists, places), None)


def _note(fingerprint: str) -> Path:
    return platformdirs.user_state_path("unskew") / "models" / PurePath(fingerprint).name
