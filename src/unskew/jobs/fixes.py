"""Stored fixes: finding one's base model, and checking that it is the right one."""

from collections.abc import Callable, Iterable, Iterator
from os import PathLike, fspath
from pathlib import Path
from typing import Any, Protocol

import numpy as np
from PIL import Image

from unskew.arrays import Floats
from unskew.data.images import ImageRef, ImageSet
from unskew.data.paths import user_path
from unskew.data.walking import walk
from unskew.engine.reading import read_images
from unskew.errors import UnskewError
from unskew.models.base import ModelSource, address_of
from unskew.results.fixed import Base, FixedModel
from unskew.results.output import FILES, MODEL, RESULT
from unskew.results.replacing import record_of
from unskew.results.whereabouts import split_local

_SAME_MODEL = 0.03


class Fixable(Protocol):
    @property
    def name(self) -> str: ...

    @property
    def fixed(self) -> FixedModel | None: ...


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


def fix_and_base(model: Any, kind: str, default: str, override: Any) -> tuple[FixedModel | None, Any]:
    """The fix that `model` stands for, if any, and the model to load."""
    if (fixed := as_fixed(model, kind)) is None:
        return None, default if model is None else _expanded(model)
    return fixed, _base_of(fixed, override)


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


def model_name(source: ModelSource[Any], fixed: FixedModel | None) -> str:
    return source.name if fixed is None else f"{source.name}, fixed by {fixed.manifest.method}"


def signature_image() -> ImageSet:
    rows, columns = np.mgrid[:256, :256]
    pixels = np.stack([rows, columns, (rows + columns) // 2], axis=-1).astype(np.uint8)
    return read_images([ImageRef("signature", Image.fromarray(pixels))])


def require_same_base(fixed: FixedModel, source: ModelSource[Any], signature: Callable[[], Floats]) -> None:
    """Other files can hold the same model, as after a conversion, so where the hashes differ its outputs decide."""
    if source.fingerprint == fixed.manifest.base.fingerprint:
        return
    stored, now = fixed.arrays["signature"], signature()
    if (
        stored.shape != now.shape
        or (np.linalg.norm(stored - now, axis=1) > _SAME_MODEL * np.linalg.norm(stored, axis=1)).any()
    ):
        raise UnskewError(
            f"This fix was made for other weights than {source.name} has now, and would give wrong answers. Restore "
            "those weights, or run `unskew fix` again."
        )


def seen_by_fit(fixed: FixedModel | None, digests: list[bytes]) -> str:
    seen = 0 if fixed is None else int(fixed.was_fitted_on(digests).sum())
    return f" The model was fitted on {seen:,} of these images, so its figures are too good." if seen else ""


def seen_by_fits(subjects: Iterable[Fixable], digests: list[bytes]) -> list[str]:
    return [f"{each.name}:{note}" for each in subjects if (note := seen_by_fit(each.fixed, digests))]


def describe_base(source: ModelSource[Any]) -> Base:
    return Base(name=source.name, revision=source.revision, fingerprint=source.fingerprint, in_memory=source.in_memory)
