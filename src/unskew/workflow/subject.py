"""Opening the model that a user names: a base model, or a stored fix with the base model that it was made for."""

from abc import ABC, abstractmethod
from collections.abc import Iterable, Iterator
from os import PathLike, fspath
from pathlib import Path
from typing import Any, ClassVar, Generic, TypeVar

import numpy as np
import pyarrow as pa

from unskew.arrays import Floats
from unskew.data.paths import user_path
from unskew.data.walking import walk
from unskew.engine.embedding import Embedder, same_outputs
from unskew.engine.embedding import signature_image as signature_image
from unskew.engine.session import Session
from unskew.errors import UnskewError
from unskew.models.base import ModelSource, address_of
from unskew.models.encoders import find_encoder
from unskew.options import DEFAULT_ENCODER, Hardware
from unskew.results.fixed import Base, FixedModel
from unskew.results.output import FILES, MODEL, RESULT
from unskew.results.replacing import record_of
from unskew.results.whereabouts import split_local

AnySession = TypeVar("AnySession", bound=Session[Any])
FITTED_ON_EMBEDDINGS = "fitted_on_embeddings"
"""An array that a fix has if its `fitted_on` holds the digests of given embeddings, and not of image files."""


class Subject(ABC, Generic[AnySession]):
    """The model under study. `base` overrides the base model that a fix names."""

    kind: ClassVar[str]
    default_model: ClassVar[str]

    def __init__(self, model: Any, hardware: Hardware, base: Any = None) -> None:
        if isinstance(model, Subject):  # it is open already, as when several labels share one model
            vars(self).update(vars(model))
            return
        self.fixed: FixedModel | None = as_fixed(model, self.kind)
        model = _base_of(self.fixed, base) if self.fixed else self.default_model if model is None else _expanded(model)
        self.session: AnySession = self.start(model, hardware)
        self.live_base: Any = None if isinstance(model, str) else model
        """The user's own object, where the base model is one."""
        source = self.session.source
        if hardware.unloads:
            self.signature()  # now, before a fit fills the memory
        # A user's own model may have no fingerprint, or one that was not changed with it.
        if self.fixed and (source.access == "outputs" or source.fingerprint != self.fixed.manifest.base.fingerprint):
            self._require_same_outputs(self.fixed.arrays["signature"])

    @abstractmethod
    def start(self, model: Any, hardware: Hardware) -> AnySession:
        """The engine's session for a base model, given as a name, a path or an object."""

    @abstractmethod
    def signature(self) -> Floats:
        """Rows of what the base model makes of fixed inputs. Stored fixes hold it, so those inputs never change."""

    @property
    def name(self) -> str:
        return self.session.source.name + ("" if self.fixed is None else f", fixed by {self.fixed.manifest.method}")

    @property
    def base(self) -> Base:
        source, in_memory = self.session.source, self.live_base is not None
        return Base(name=source.name, revision=source.revision, fingerprint=source.fingerprint, in_memory=in_memory)

    def about_fix(self) -> dict[str, Any]:
        """The provenance's fields on the fix, if there is one."""
        return {} if self.fixed is None else {"method": self.fixed.manifest.method, "level": self.fixed.manifest.level}

    def seen_sentence(self, digests: list[bytes]) -> str:
        """A warning, to end a verdict with, if the fix was fitted on some of these images."""
        seen = 0 if self.fixed is None else int(self.fixed.was_fitted_on(digests).sum())
        return f" The model was fitted on {seen:,} of these images, so its figures are too good." if seen else ""

    def _require_same_outputs(self, stored: Floats) -> None:
        """Other files can hold the same model, as after a conversion, so where the hashes differ its outputs decide."""
        if not same_outputs(stored, self.signature()):
            raise UnskewError(
                f"This fix was made for other weights than {self.session.source.name} has now, and would give wrong "
                "answers. Restore those weights, or run `unskew fix` again."
            )


class EncoderSubject(Subject[Embedder]):
    """A model that embeds images and texts in one space."""

    default_model = DEFAULT_ENCODER

    def start(self, model: Any, hardware: Hardware) -> Embedder:
        if hardware.unloads:
            pa.default_memory_pool().release_unused()  # of the columns that choosing the rows made in passing
        return Embedder(find_encoder(model), hardware)

    def signature(self) -> Floats:
        image = self.session.of_fixed_image
        return image if self.session.head else np.concatenate([image, self.session.texts(["a photo"])])


def require_takes_embeddings(subject: type[Subject[Any]]) -> None:
    if not issubclass(subject, EncoderSubject):
        raise UnskewError(
            f"--embeddings is for classifiers and searches. A task of kind {subject.kind!r} needs the images "
            "themselves, so leave it out."
        )


def as_fixed(model: Any, kind: str | None = None) -> FixedModel | None:
    """The fix that `model` stands for, if it is a fix's result or folder."""
    if isinstance(model, str | PathLike) and any((user_path(model) / name).is_file() for name in (MODEL, RESULT)):
        model = FixedModel.read(user_path(model))
    fixed = getattr(model, "model", model)
    if not isinstance(fixed, FixedModel):
        return None
    if kind not in (None, fixed.manifest.kind):
        raise UnskewError(f"The model is a fix for a task of kind {fixed.manifest.kind!r}, and this task is {kind!r}.")
    return fixed


def unchecked_overlap_notes(models: Iterable[Any], *, with_embeddings: bool) -> list[str]:
    """A fix knows the images that it was fitted on only in the form in which it saw them."""
    fixes = [
        each.arrays for each in map(as_fixed, models) if each is not None and len(each.arrays.get("fitted_on", ()))
    ]
    then, now = ("images", "embeddings") if with_embeddings else ("embeddings", "images")
    note = (
        f"The fix was fitted on {then} and is scored on {now}, so it could not be checked that it has not seen these. "
        "If it has, its figures are too good."
    )
    return [note] * any((FITTED_ON_EMBEDDINGS in arrays) != with_embeddings for arrays in fixes)


def _base_of(fixed: FixedModel, override: Any) -> Any:
    base = fixed.manifest.base
    if override is not None or fixed.live_base is not None:
        return fixed.live_base if override is None else _expanded(override)
    if base.in_memory:
        raise UnskewError("This fix was made on a model in memory. Give that model again, as --model or model=.")
    local = split_local(base.name)
    if base.local is not None or (local is not None and not local[1].exists()):
        raise UnskewError(
            f"This fix was made on the local model {base.name}, which is no longer where it was. Give its path to "
            "`unskew predict` as --model, or model=, or put it back."
        )
    return address_of(base.name, base.revision)


def _expanded(model: Any) -> Any:
    """A name whose path starts with `~`, as in `~/clip` or `RN50:~/clip.pt`, with the home folder in its place."""
    if not isinstance(model, str | PathLike):
        return model
    before, tilde, after = fspath(model).partition("~")
    return f"{before}{user_path(tilde + after)}" if tilde and before[-1:] in ("", ":") else fspath(model)


def fix_files(model: Any) -> list[Path]:
    """The files of the stored fix that `model` stands for, if it stands for one."""
    fixed = as_fixed(model)
    return [] if fixed is None or fixed.folder is None else [fixed.folder / name for name in FILES]


def model_files(source: ModelSource[Any]) -> Iterator[Path]:
    """The files that a model may be read from: its folder's, or a checkpoint and those that describe it."""
    if (local := split_local(source.name)) is None:
        from huggingface_hub.constants import HF_HUB_CACHE

        yield from Path(HF_HUB_CACHE).glob(f"*/snapshots/{source.revision}/**/*") if source.revision else ()
    elif (path := local[1]).is_dir():
        yield from (file for file in walk(path).others if not record_of(file).exists())
    else:
        yield path
        for pattern in ("*config.json", "vocab.*", "tokenizer.*"):
            yield from path.parent.glob(pattern)


def seen_by_fits(subjects: Iterable[Subject[Any]], digests: list[bytes]) -> list[str]:
    return [f"{each.name}:{note}" for each in subjects if (note := each.seen_sentence(digests))]
