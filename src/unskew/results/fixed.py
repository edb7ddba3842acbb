"""A fixed model as it is stored: the name of its base model, and a few arrays to go with it."""

import hashlib
import json
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, Literal, Self

import numpy as np
from pydantic import BaseModel, ValidationError
from safetensors import SafetensorError
from safetensors.numpy import load, save

from unskew.arrays import Arrays, Bools, Ints
from unskew.errors import UnskewError, first_line
from unskew.options import Decision, Level
from unskew.results import whereabouts
from unskew.results.output import MODEL, RESULT, WEIGHTS


class Local(BaseModel):
    prefix: str
    """What goes before the model's path in its name, such as `RN50:`."""
    route: str | None
    """The way to the model from the fix's folder."""


class Base(BaseModel):
    name: str
    revision: str | None
    fingerprint: str
    in_memory: bool
    local: Local | None = None
    """Set in a stored fix whose base model is a folder or file. `name` then ends in that one's bare name."""

    def stored_in(self, folder: Path) -> Self:
        """This base as it is written to a fix's folder, with no absolute path."""
        if (local := whereabouts.split_local(self.name)) is None:
            return self
        prefix, path = local
        whereabouts.remember(self.fingerprint, path)
        place = Local(prefix=prefix, route=whereabouts.route(folder, path))
        return self.model_copy(update={"name": prefix + path.name, "local": place})

    def found_from(self, folder: Path) -> Self:
        """This base with a local model's whole path again, if the model can be found."""
        if self.local is None or (path := whereabouts.find(folder, self.local.route, self.fingerprint)) is None:
            return self
        return self.model_copy(update={"name": f"{self.local.prefix}{path}", "local": None})


class Manifest(BaseModel):
    """What model.json holds."""

    format: Literal[1] = 1
    kind: str
    method: str
    needs_method: bool = False
    """Whether only that method's own code can apply the arrays."""
    level: Level
    base: Base
    classes: list[str]
    prompts: list[str]
    settings: dict[str, Any] = {}
    decision: Decision | None = None
    """What testing showed of this fix. None in a fix that was stored without one."""


@dataclass(frozen=True)
class FixedModel:
    """A fix as it is stored: its manifest and arrays. The base model's weights are not part of it."""

    manifest: Manifest
    arrays: Arrays
    live_base: Any = field(default=None, repr=False)
    """The object that was fixed, where the base model was given as one."""
    live_method: Any = field(default=None, repr=False)
    """The class of the method that has just made it."""
    folder: Path | None = None
    """Where it was read from."""

    def files(self, folder: Path | None = None) -> dict[str, bytes]:
        """The files to save in `folder`, from where a local base model is to be found again."""
        weights = save({name: np.ascontiguousarray(array) for name, array in self.arrays.items()})
        base = (self.manifest.base if folder is None else self.manifest.base.stored_in(folder)).model_dump()
        manifest = self.manifest.model_dump() | {"base": base, "weights_sha256": hashlib.sha256(weights).hexdigest()}
        return {WEIGHTS: weights, MODEL: json.dumps(manifest, indent=1).encode()}

    @classmethod
    def read(cls, folder: Path) -> Self:
        if not (folder / MODEL).is_file():
            what = "holds a result but no model" if (folder / RESULT).is_file() else "is not a fixed model"
            raise UnskewError(f"{folder} {what}. Give a folder that `unskew fix` wrote.")
        try:
            stored, weights = json.loads((folder / MODEL).read_bytes()), (folder / WEIGHTS).read_bytes()
            require_known_format(stored, folder / MODEL)
            if hashlib.sha256(weights).hexdigest() != stored.get("weights_sha256"):
                raise UnskewError(f"{folder / WEIGHTS} is damaged or belongs to another fix. Copy or fix it again.")
            manifest = Manifest.model_validate(stored)
            manifest = manifest.model_copy(update={"base": manifest.base.found_from(folder)})
            return cls(manifest, load(weights), folder=folder.absolute())
        except (OSError, ValueError, ValidationError, SafetensorError) as error:
            raise UnskewError(
                f"The model in {folder} is damaged ({first_line(error)}). Copy or fix it again."
            ) from error

    def was_fitted_on(self, digests: list[bytes]) -> Bools:
        return np.isin(short_digests(digests), self.arrays["fitted_on"])


def require_known_format(stored: Any, path: Path) -> None:
    if not isinstance(stored, dict) or "format" not in stored:
        raise UnskewError(f"{path} was not written by unskew.")
    if stored["format"] != 1:
        raise UnskewError(f"{path} has format {stored['format']}, from a later unskew. Upgrade to open it.")


def short_digests(digests: list[bytes]) -> Ints:
    return np.frombuffer(b"".join(digest[:8] for digest in digests), dtype="<i8")
