"""Loading models in transformers' format: dual encoders, also inside sentence-transformers' folders, and detectors."""

from __future__ import annotations

import copy
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Any, cast

from unskew.errors import UnskewError, listing
from unskew.models.base import DualEncoder, ModelSource
from unskew.models.files import Repository, fingerprint, live_fingerprint, read_json

if TYPE_CHECKING:
    import torch
    from PIL.Image import Image
    from torch import Tensor

    from unskew.models.clip_inputs import PaddedTokens

CONFIG = "config.json"
MODULES = "modules.json"
"""sentence-transformers' list of the steps that make up a model."""
# SigLIP 2 has the type "siglip" at a fixed resolution, and "siglip2" as NaFlex.
_SIGLIP_TYPES = ("siglip", "siglip2")
_ENCODER_TYPES = ("clip", "metaclip_2", *_SIGLIP_TYPES)
_WEIGHTS = (
    "model.safetensors", "pytorch_model.bin", "model.safetensors.index.json", "pytorch_model.bin.index.json",
)  # fmt: skip
_PROCESSOR_FILES = (
    "preprocessor_config.json", "processor_config.json", "tokenizer.json", "tokenizer_config.json",
    "special_tokens_map.json", "added_tokens.json", "vocab.json", "merges.txt", "vocab.txt", "spiece.model",
    "sentencepiece.bpe.model", "tokenizer.model",
)  # fmt: skip


def model_type(repository: Repository) -> str:
    return str(read_json(repository.folder / CONFIG).get("model_type"))


def repository_fingerprint(repository: Repository) -> str:
    """Download every file that loading will read, and return one hash of them all."""
    helpers = repository.present(_PROCESSOR_FILES)
    return fingerprint([repository.folder / CONFIG, *repository.weights(*_WEIGHTS), *helpers])


def load_model(auto_class: str, folder: Path) -> Any:
    """Load a float32 model. A missing weight is an error, where transformers would make it random."""
    import torch
    import transformers

    transformers.utils.logging.disable_progress_bar()
    model, report = getattr(transformers, auto_class).from_pretrained(
        folder, dtype=torch.float32, trust_remote_code=False, weights_only=True, output_loading_info=True
    )
    if report["missing_keys"]:
        raise UnskewError(f"The weights in {folder} lack {listing(sorted(report['missing_keys']), most=3)}.")
    return model.eval().requires_grad_(False)


def load_pretrained(auto_class: str, folder: Path) -> tuple[Any, Any]:
    """Load a model that reads text, and its processor."""
    from transformers import AutoProcessor

    model, processor = load_model(auto_class, folder), AutoProcessor.from_pretrained(folder, trust_remote_code=False)
    _require_vocabulary(getattr(processor, "tokenizer", None), folder)
    return model, processor


def _require_vocabulary(tokenizer: Any, folder: Path) -> None:
    """Without its vocabulary file a tokenizer still loads, and reads every word as unknown."""
    if tokenizer is None or len(tokenizer) <= len(tokenizer.all_special_ids):
        raise UnskewError(f"{folder} has no tokenizer. Save the model's processor into the same folder.")


def from_repository(repository: Repository) -> ModelSource[DualEncoder]:
    if (kind := model_type(repository)) not in _ENCODER_TYPES:
        raise UnskewError(f"{repository.name} is a model of type {kind!r}, and this task needs a CLIP or SigLIP model.")

    def load(device: torch.device) -> DualEncoder:
        from unskew.models.clip import Clip

        if kind == "siglip" and (siglip := _load_siglip(repository, device)):
            return siglip
        model, processor = load_pretrained("AutoModel", repository.folder)
        tuned = Clip.from_transformers(model, processor, device) if kind == "clip" else None
        return tuned or _wrap(model, processor, device)

    original = partial(load_pretrained, "AutoModel", repository.folder)
    return ModelSource(
        repository.name, load, repository_fingerprint(repository), repository.revision, original=original
    )


def _load_siglip(repository: Repository, device: torch.device) -> DualEncoder | None:
    """Read the files without transformers' models and image processors, which take seconds to import.

    Returns None for anything but a plain and complete SigLIP, which leaves it to transformers to run or refuse.
    """
    import transformers

    from unskew.models.clip_inputs import Preprocessing
    from unskew.models.siglip import Siglip
    from unskew.models.weights import in_open_clip_names, read_weights

    folder = repository.folder
    paths = folder / "processor_config.json", folder / "preprocessor_config.json"
    saved: list[dict[str, Any]] = [read_json(path) if path.is_file() else {} for path in paths]
    if (preprocessing := Preprocessing.from_siglip(saved[0].get("image_processor", saved[1]))) is None:
        return None
    settings = read_json(folder / CONFIG)
    # The model reads neither, and transformers warns that its own defaults for them are outside the vocabulary.
    settings["text_config"] = (settings.get("text_config") or {}) | {"bos_token_id": None, "eos_token_id": None}
    config = transformers.SiglipConfig(**settings)
    tokenizer = transformers.AutoTokenizer.from_pretrained(folder, config=config, trust_remote_code=False)
    _require_vocabulary(tokenizer, folder)
    files = [path for path in repository.weights(*_WEIGHTS) if path.suffix != ".json"]
    state = {name: tensor for path in files for name, tensor in read_weights(path, device).tensors.items()}
    weights = in_open_clip_names(state, device)
    return Siglip.from_transformers(config, weights, preprocessing, _padded_tokens(tokenizer, config))


def from_sentence_transformers(repository: Repository) -> ModelSource[DualEncoder]:
    """Find the transformers model that is the first step of a sentence-transformers model, often in a subfolder."""
    first, *later = read_json(repository.folder / MODULES)
    inner = repository.inside(Path(first["path"]).name)
    if inner.first(CONFIG) is None:
        raise UnskewError(f"{repository.name} lacks {first['path']}/{CONFIG}. Copy or download the whole folder.")
    if steps := [name for step in later if (name := step["type"].rpartition(".")[2]) != "Normalize"]:
        raise UnskewError(
            f"{repository.name} is a sentence-transformers model of type {model_type(inner)!r} with the further steps "
            f"{listing(steps)}, which cannot be run here. Give a model that embeds both images and texts by "
            "itself, such as sentence-transformers/clip-ViT-B-32."
        )
    return from_repository(inner)


def from_objects(model: Any, processor: Any = None) -> ModelSource[DualEncoder]:
    if model.config.model_type not in _ENCODER_TYPES:
        raise UnskewError(f"This task needs a CLIP or SigLIP model, not a {type(model).__name__}.")
    processor = processor or own_processor(model)

    def load(device: torch.device) -> DualEncoder:
        return _wrap(copy.deepcopy(model), processor, device)

    def original() -> tuple[Any, Any]:
        return copy.deepcopy(model).cpu().float().eval(), processor

    name = f"{type(model).__name__} (in memory)"
    return ModelSource(name, load, live_fingerprint(model), in_memory=True, original=original)


def own_processor(model: Any) -> Any:
    from transformers import AutoProcessor

    try:
        return AutoProcessor.from_pretrained(model.name_or_path, trust_remote_code=False)
    except (OSError, ValueError) as error:
        raise UnskewError("This model's processor cannot be found. Give (model, processor).") from error


def _padded_tokens(tokenizer: Any, config: Any) -> PaddedTokens:
    from unskew.models.clip_inputs import PaddedTokens

    def tokenize(texts: list[str]) -> Tensor:
        if config.model_type in _SIGLIP_TYPES:
            # SigLIP 2 was trained on lower case, but its published folders name a tokenizer that keeps capitals.
            texts = [text.lower() for text in texts]
        # SigLIP was trained on text padded to full length and unmasked; to CLIP padding makes no difference.
        padded = {"padding": "max_length", "max_length": config.text_config.max_position_embeddings, "truncation": True}
        return cast("Tensor", tokenizer(texts, **padded, split_special_tokens=True, return_tensors="pt")["input_ids"])

    return PaddedTokens(tokenize)


def _wrap(model: Any, processor: Any, device: torch.device) -> DualEncoder:
    from unskew.models.upstream import UpstreamEncoder

    model = model.to(device).float().eval().requires_grad_(False)
    naflex = model.config.model_type == "siglip2"

    def prepare(image: Image) -> Tensor:
        inputs = processor.image_processor(image, return_tensors="pt")
        return _with_grid(inputs) if naflex else cast("Tensor", inputs["pixel_values"][0])

    def embed(pixels: Tensor) -> Tensor:
        inputs = _naflex_inputs(pixels) if naflex else {"pixel_values": pixels}
        return cast("Tensor", model.get_image_features(**inputs).pooler_output)

    return UpstreamEncoder(
        logit_scale=float(model.logit_scale.exp()),
        device=device,
        prepare=prepare,
        tokenize=_padded_tokens(processor.tokenizer, model.config),
        image_forward=embed,
        text_forward=lambda input_ids: model.get_text_features(input_ids=input_ids).pooler_output,
        token_embedding=model.text_model.embeddings.token_embedding,
        image_tower=model.vision_model,
        text_tower=model.text_model,
    )


def _with_grid(inputs: Any) -> Tensor:
    """Pack a NaFlex image into one tensor: its padded patches, then a row that starts with its grid's size."""
    import torch.nn.functional as F

    packed = F.pad(inputs["pixel_values"][0], (0, 0, 0, 1))
    packed[-1, :2] = inputs["spatial_shapes"][0]
    return packed


def _naflex_inputs(packed: Tensor) -> dict[str, Tensor]:
    import torch

    patches, grids = packed[:, :-1], packed[:, -1, :2].long()
    real = torch.arange(patches.shape[1], device=packed.device) < grids.prod(dim=1, keepdim=True)
    return {"pixel_values": patches, "pixel_attention_mask": real.int(), "spatial_shapes": grids}
