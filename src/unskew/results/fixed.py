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
from unskew.results.output import MODEL, RESULT, WEIGHTS


class Base(BaseModel):
    name: str
    revision: str | None
    fingerprint: str
    in_memory: bool


class Manifest(BaseModel):
    format: Literal[1] = 1
    kind: str
    method: str
    level: Level
    base: Base
    classes: list[str]
    prompts: list[str]
    settings: dict[str, Any] = {}
    decision: Decision | None = None
    """What testing showed of this fix. None in a fix that was stored without one."""


@dataclass(frozen=True)
class FixedModel:
    manifest: Manifest
    arrays: Arrays
    live_base: Any = field(default=None, repr=False)
    """The object that was fixed, where the base model was given as one."""

    def files(self) -> dict[str, bytes]:
        weights = save({name: np.ascontiguousarray(array) for name, array in self.arrays.items()})
        manifest = self.manifest.model_dump() | {"weights_sha256": hashlib.sha256(weights).hexdigest()}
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
            return cls(Manifest.model_validate(stored), load(weights))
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
