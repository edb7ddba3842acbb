"""From what a user names to a dual encoder's source."""

from pathlib import Path
from typing import Any

from unskew.errors import UnskewError
from unskew.models import closed_set, open_clip_family, transformers_family
from unskew.models.base import DualEncoder, ModelSource
from unskew.models.files import Repository, open_repository
from unskew.models.own import OwnEncoder, find_own


def _from_transformers(repository: Repository) -> ModelSource[DualEncoder]:
    if closed_set.is_for(closed_set.CLASSIFIER, repository):
        return closed_set.closed_set_source(closed_set.CLASSIFIER, closed_set.ClosedSetClassifier, repository)
    return transformers_family.from_repository(repository)


# Each family with the file that marks its repositories. Where one has several, the first decides.
_FAMILIES = {
    open_clip_family.CONFIG: open_clip_family.from_repository,
    transformers_family.MODULES: transformers_family.from_sentence_transformers,
    transformers_family.CONFIG: _from_transformers,
}


def find_encoder(model: Any) -> ModelSource[DualEncoder]:
    if own := find_own(model, "embed_images", OwnEncoder):
        return own[0]
    if not isinstance(model, str | Path):
        return _from_objects(*model) if isinstance(model, tuple) else _from_objects(model)
    name = str(model).removeprefix("hf-hub:").removeprefix("local-dir:")
    if Path(name).is_file():
        return open_clip_family.from_checkpoint(Path(name))
    if not Path(name).is_dir() and (source := open_clip_family.from_name(name)):
        return source
    repository = open_repository(name, _FAMILIES)
    return next(read for marker, read in _FAMILIES.items() if (repository.folder / marker).is_file())(repository)


def _from_objects(model: Any, *helpers: Any) -> ModelSource[DualEncoder]:
    if closed_set.is_for(closed_set.CLASSIFIER, model) and len(helpers) in (0, 1):
        return closed_set.closed_set_source(closed_set.CLASSIFIER, closed_set.ClosedSetClassifier, model, *helpers)
    if hasattr(model, "encode_image") and len(helpers) in (0, 1, 2):
        return open_clip_family.from_objects(model, *helpers)
    if hasattr(model, "get_image_features") and len(helpers) in (0, 1):
        return transformers_family.from_objects(model, *helpers)
    raise UnskewError(
        f"A {type(model).__name__} is not a model that can be used. Give a name, a folder, open_clip's "
        "(model, preprocess, tokenizer), transformers' (model, processor), or an object with the methods "
        "`embed_images` and `embed_texts`."
    )
