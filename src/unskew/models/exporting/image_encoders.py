"""The image side of a dual encoder or an ordinary classifier, as its own library runs it."""

import json
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from unskew.arrays import Arrays
from unskew.errors import UnskewError
from unskew.models.base import ModelSource, fixed_image
from unskew.models.closed_set import ClosedSetClassifier

PREPROCESSING = "preprocessing.json"

_WITH_PROCESSOR = """\
processor = AutoImageProcessor.from_pretrained(folder)


def pixel_values(images):
    return processor(images, return_tensors="pt")["pixel_values"].numpy()
"""
_WITH_PILLOW = f'''\
steps = json.loads((folder / "{PREPROCESSING}").read_text())


def pixel_values(images):
    rows = []
    for image in images:
        side = steps["size"]
        size = [side if steps["squash"] else int(side * each / min(image.size)) for each in image.size]
        left, top = (round((each - side) / 2) for each in size)
        rows.append(image.resize(size, steps["resample"]).crop((left, top, left + side, top + side)))
    return ((np.array(rows) / 255 - steps["mean"]) / steps["std"]).transpose(0, 3, 1, 2).astype(np.float32)
'''


@dataclass(frozen=True)
class ImageEncoder:
    module: nn.Module
    embed: Callable[[Tensor], Tensor]
    """From `pixel_values` to the embeddings that a fix was fitted on."""
    pixels: Tensor
    """One prepared image."""
    save_preprocessing: Callable[[Path], str]
    """Writes it into a folder, and returns Python that defines `pixel_values(images)`."""
    save_for_transformers: Callable[[Path], Arrays] | None = None
    """Writes what `AutoModel` loads. Returns the `projection` that its `pooler_output` still needs, if it needs one."""
    classifier: ClosedSetClassifier | None = None


def image_encoder(source: ModelSource[Any]) -> ImageEncoder:
    if source.access == "labels":
        loaded: ClosedSetClassifier = source.load(torch.device("cpu"))
        embed, pixels = loaded.image_encoder(torch.float32), loaded.prepare(fixed_image())
        return ImageEncoder(loaded.model, embed, pixels, processor_saver(loaded.processor), classifier=loaded)
    if source.original is None:
        raise UnskewError(
            f"The model {source.name} is your own, so its layers cannot be written out. Use --to numpy, which writes "
            "the fix alone, to apply to your model's embeddings."
        )
    original = source.original()
    return _from_transformers(*original) if isinstance(original, tuple) else _from_open_clip(original)


def processor_saver(image_processor: Any) -> Callable[[Path], str]:
    def save(folder: Path) -> str:
        image_processor.save_pretrained(folder)
        if hasattr(image_processor, "data_config"):  # timm's is read from the model's configuration
            raise UnskewError("A timm classifier's preprocessing cannot be saved alone. Use --to transformers.")
        return _WITH_PROCESSOR

    return save


def _from_transformers(model: Any, processor: Any) -> ImageEncoder:
    if model.config.model_type == "siglip2":
        raise UnskewError("A NaFlex model takes patches of any shape, which cannot be exported. Use --to numpy.")
    images, projection = processor.image_processor, getattr(model, "visual_projection", None)

    def embed(pixels: Tensor) -> Tensor:
        return F.normalize(model.get_image_features(pixel_values=pixels).pooler_output, dim=-1)

    def save(folder: Path) -> Arrays:
        from transformers import MODEL_MAPPING, AutoModel

        if type(config := model.config.vision_config) not in MODEL_MAPPING:
            raise UnskewError(f"transformers' AutoModel cannot load a {config.model_type} alone. Use --to onnx.")
        tower = AutoModel.from_config(config)
        tower.load_state_dict(model.vision_model.state_dict())
        tower.save_pretrained(folder)
        images.save_pretrained(folder)
        return {} if projection is None else {"projection": projection.weight.detach().numpy().T}

    towers = nn.ModuleList(filter(None, [model.vision_model, projection]))
    pixels = images(fixed_image(), return_tensors="pt")["pixel_values"][0]
    return ImageEncoder(towers, embed, pixels, processor_saver(images), save)


def _from_open_clip(model: Any) -> ImageEncoder:
    import open_clip
    from open_clip.transform import PreprocessCfg, image_transform_v2
    from PIL.Image import Resampling

    steps = PreprocessCfg(**open_clip.get_model_preprocess_cfg(model))
    pixels = image_transform_v2(steps, False)(fixed_image())
    if pixels.shape[1] != pixels.shape[2] or steps.resize_mode not in ("shortest", "squash"):
        raise UnskewError("Only a model that crops or squashes images to a square can be exported. Use --to numpy.")

    def save_preprocessing(folder: Path) -> str:
        resample = Resampling.BILINEAR if steps.interpolation == "bilinear" else Resampling.BICUBIC
        saved = {"size": pixels.shape[1], "squash": steps.resize_mode == "squash", "resample": resample.value}
        (folder / PREPROCESSING).write_text(json.dumps(saved | {"mean": steps.mean, "std": steps.std}, indent=1))
        return _WITH_PILLOW

    def save(folder: Path) -> Arrays:
        from transformers.utils.logging import disable_progress_bar

        from unskew.models.exporting.timm_wrapper import as_timm_wrapper

        wrapper, projection = as_timm_wrapper(model.visual, steps, pixels.shape[1])
        disable_progress_bar()
        wrapper.save_pretrained(folder)
        return projection

    return ImageEncoder(
        model.visual, lambda batch: F.normalize(model.visual(batch), dim=-1), pixels, save_preprocessing, save
    )
