"""Models in open_clip's format: by name, from the hub, from a folder or checkpoint, or already loaded."""

from __future__ import annotations

import copy
import importlib.util
import json
import logging
import re
import tempfile
from collections import defaultdict
from collections.abc import Iterator
from contextlib import contextmanager
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Any

from unskew.errors import UnskewError, did_you_mean, first_line, listing
from unskew.models.base import DEFAULT_TAG, DualEncoder, ModelSource
from unskew.models.files import (
    Repository,
    fingerprint,
    live_fingerprint,
    open_repository,
    read_json,
    require_downloaded,
)

if TYPE_CHECKING:
    import torch

    from unskew.models.weights import Weights

CONFIG = "open_clip_config.json"
_WEIGHTS = (
    "open_clip_model.safetensors", "open_clip_pytorch_model.bin", "open_clip_pytorch_model.safetensors",
    "model.safetensors",
)  # fmt: skip
_TOKENIZER_FILES = ("tokenizer.json", "tokenizer_config.json", "spiece.model", "vocab.txt")
_PREPROCESSING_KEYS = ("mean", "std", "interpolation", "resize_mode")
# OpenAI's files and other TorchScript exports hold these beside the weights. The architecture determines them.
_NOT_WEIGHTS = ("input_resolution", "context_length", "vocab_size", "attn_mask")

# A configuration with any other key is a variant that only open_clip's own forward is known to get right.
_PLAIN_KEYS = {
    "model": {"embed_dim", "quick_gelu", "vision_cfg", "text_cfg"},
    "vision_cfg": {"image_size", "layers", "width", "head_width", "mlp_ratio", "patch_size"},
    "text_cfg": {"context_length", "vocab_size", "width", "heads", "layers", "mlp_ratio"},
}
_SIGLIP_KEYS = {
    "model": _PLAIN_KEYS["model"] | {"init_logit_bias", "custom_text"},
    "vision_cfg": {"image_size", "timm_model_name", "timm_model_pretrained", "timm_pool", "timm_proj"},
    "text_cfg": _PLAIN_KEYS["text_cfg"] | {
        "hf_tokenizer_name", "tokenizer_kwargs", "no_causal_mask", "proj_bias", "pool_type", "norm_kwargs", "act_kwargs"
    },
}  # fmt: skip


def package_folder() -> Path:
    """Find the folder where open_clip is installed, without the seconds that importing it takes."""
    spec = importlib.util.find_spec("open_clip")
    if spec is None or spec.origin is None:
        raise UnskewError("open_clip is not installed. Run `pip install open-clip-torch`.")
    return Path(spec.origin).parent


def from_repository(repository: Repository, weights: Path | None = None) -> ModelSource[DualEncoder]:
    config = read_json(repository.folder / CONFIG)
    if "model_cfg" not in config:
        raise UnskewError(f"{repository.folder / CONFIG} has no 'model_cfg'. Replace it with open_clip's own.")
    name = str(weights) if weights else repository.name
    weights = weights or repository.weights(*_WEIGHTS)[0]
    own_files = [] if repository.hub_id else [repository.folder / file for file in _TOKENIZER_FILES]
    described = f"hf-hub:{repository.hub_id}" if repository.hub_id else f"local-dir:{repository.folder}"
    return ModelSource(
        name,
        partial(_load, config, weights, f"local-dir:{repository.folder}", described),
        fingerprint([weights, *filter(Path.is_file, own_files)], config),
        repository.revision,
        original=partial(_create, config, weights, f"local-dir:{repository.folder}"),
    )


def from_checkpoint(path: Path) -> ModelSource[DualEncoder]:
    require_downloaded(path)
    if not (path.parent / CONFIG).is_file():
        raise UnskewError(
            f"{path} does not say what architecture it has. Name one, or put an {CONFIG} beside it. OpenAI's own "
            f"TorchScript files go by names such as RN50-quickgelu:{path} or ViT-B-32-quickgelu:{path}."
        )
    return from_repository(open_repository(str(path.parent), [CONFIG]), path.absolute())


def from_name(name: str) -> ModelSource[DualEncoder] | None:
    """Find the model named `ARCHITECTURE[:TAG][:CHECKPOINT]`. Returns None if the name may be a hub repository's."""
    known = {path.stem: path for path in (package_folder() / "model_configs").glob("*.json")}
    first, _, rest = name.partition(":" if ":" in name else "/")
    architecture = first.replace("/", "-").removesuffix("-gelu")
    if name.replace("/", "-") in known:
        architecture, rest = name.replace("/", "-"), ""
    if architecture not in known:
        if "/" in name:
            return None
        raise UnskewError(
            f"The model {name!r} is not a folder, a hub name or an open_clip name.{did_you_mean(first, known)}"
        )
    config = {"model_cfg": json.loads(known[architecture].read_bytes())}
    if "vision_cfg" not in config["model_cfg"]:
        raise UnskewError(f"{architecture} has no image encoder. Choose a CLIP or SigLIP model.")
    tag, _, checkpoint = ("", "", rest) if Path(rest).is_file() else rest.partition(":")
    if checkpoint:
        weights = Path(checkpoint).absolute()
        if not weights.is_file():
            raise UnskewError(f"There is no checkpoint at {weights}.")
        require_downloaded(weights)
        if tag in ("", DEFAULT_TAG) and f"{architecture}-quickgelu" in known and not first.endswith("-gelu"):
            raise UnskewError(
                f"{checkpoint} does not say which activation it was trained with, and the wrong one gives wrong "
                f"answers. Use {architecture}-quickgelu:{rest} if it comes from OpenAI's, MetaCLIP's or DFN's "
                f"weights, and {architecture}-gelu:{rest} if not."
            )
        if not tag and _has_own_preprocessing(weights, config["model_cfg"]):
            return from_checkpoint(weights)
        tag = tag or _tag_to_follow(architecture, config["model_cfg"], weights)
        if tag != DEFAULT_TAG:
            _follow_tag(architecture, tag, config)
        if first.endswith("-gelu"):  # open_clip fine-tunes with the architecture's activation, whatever the tag's
            config["model_cfg"].pop("quick_gelu", None)
        name = f"{first}:{weights}" if tag == DEFAULT_TAG else f"{first}:{tag}:{weights}"
    else:
        weights, tag = _download_tagged(architecture, tag, config)
        name = f"{architecture}:{tag}"
    revision = weights.parent.name if weights.parent.parent.name == "snapshots" else None
    load = partial(_load, config, weights, architecture, architecture)
    original = partial(_create, config, weights, architecture)
    return ModelSource(name, load, fingerprint([weights], config), revision, original=original)


def _has_own_preprocessing(checkpoint: Path, model: dict[str, Any]) -> bool:
    """Whether a configuration beside the checkpoint describes this same model, with its preprocessing."""
    own = read_json(checkpoint.with_name(CONFIG)) if checkpoint.with_name(CONFIG).is_file() else {}
    usual = {"quick_gelu": False}
    return bool(own.get("preprocess_cfg")) and usual | own.get("model_cfg", {}) == usual | model


def _tag_to_follow(architecture: str, model: dict[str, Any], checkpoint: Path) -> str:
    """Choose a tag with the preprocessing that this architecture's published weights share. Stop if they differ."""
    import open_clip
    from open_clip.transform import PreprocessCfg

    default = json.dumps([getattr(PreprocessCfg(), key) for key in _PREPROCESSING_KEYS])
    tags: dict[str, list[str]] = defaultdict(list)
    for tag in open_clip.list_pretrained_tags_by_model(architecture):
        published = open_clip.get_pretrained_cfg(architecture, tag)
        if model.get("quick_gelu") or not published.get("quick_gelu"):
            tags[json.dumps([published[key] for key in _PREPROCESSING_KEYS])].append(tag)
    if len(tags) > 1:
        raise UnskewError(
            f"{checkpoint} does not say how its images are prepared, and the published weights of {architecture} "
            f"differ in that: {' against '.join(listing(alike) for alike in tags.values())}. Name the tag that it "
            f"comes from, as {architecture}:TAG:{checkpoint}, or write {DEFAULT_TAG} for the tag if it was trained "
            "from scratch with open_clip's default preprocessing."
        )
    return next((alike[0] for preprocessing, alike in tags.items() if preprocessing != default), DEFAULT_TAG)


def _follow_tag(architecture: str, tag: str, config: dict[str, Any]) -> dict[str, Any]:
    """Put the tag's activation and preprocessing into `config`, and return open_clip's record of the tag."""
    import open_clip

    published: dict[str, Any] = open_clip.get_pretrained_cfg(architecture, tag)
    if not published:
        raise UnskewError(
            f"Name the weights as {architecture}:TAG, {architecture}:CHECKPOINT or {architecture}:TAG:CHECKPOINT. "
            + f"There is no tag or file {tag!r}. " * bool(tag)
            + f"The tags are {listing(open_clip.list_pretrained_tags_by_model(architecture), most=20) or 'none'}."
        )
    config["model_cfg"]["quick_gelu"] = published.get("quick_gelu", config["model_cfg"].get("quick_gelu", False))
    config["preprocess_cfg"] = {key: published[key] for key in _PREPROCESSING_KEYS}
    return published


def _download_tagged(architecture: str, tag: str, config: dict[str, Any]) -> tuple[Path, str]:
    """Fetch published weights, and put the activation and preprocessing that go with them into `config`."""
    import open_clip

    tags = open_clip.list_pretrained_tags_by_model(architecture)
    tag = tag or ("openai" if "openai" in tags else tags[0] if len(tags) == 1 else "")
    published = _follow_tag(architecture, tag, config)
    try:
        return Path(open_clip.download_pretrained(published)), tag
    except (OSError, RuntimeError) as error:
        raise UnskewError(
            f"The weights {architecture}:{tag} are not available ({first_line(error)}). Check the connection."
        ) from error


def from_objects(model: Any, preprocess: Any = None, tokenizer: Any = None) -> ModelSource[DualEncoder]:
    import open_clip

    if getattr(preprocess, "is_naflex_eval_transform_factory", False):
        raise UnskewError(
            "open_clip's NaFlex transform gives each image its own number of patches, which cannot be run here. Create "
            "the model without aug_cfg, for its fixed-size transform, or give the same model in transformers' format."
        )
    if tokenizer is None:
        if getattr(model, "vocab_size", None) != open_clip.SimpleTokenizer().vocab_size:
            raise UnskewError("This model has a tokenizer of its own. Give (model, preprocess, tokenizer).")
        tokenizer = open_clip.SimpleTokenizer(context_length=model.context_length)

    def load(device: torch.device) -> DualEncoder:
        # A copy, so that the user's model keeps its device, precision, mode and gradients.
        return _wrap(copy.deepcopy(model), preprocess, tokenizer, device)

    def original() -> Any:
        return copy.deepcopy(model).cpu().float().eval()

    name = f"{type(model).__name__} (in memory)"
    return ModelSource(name, load, live_fingerprint(model), in_memory=True, original=original)


def _is_plain(config: dict[str, Any], keys: dict[str, set[str]]) -> bool:
    model, preprocess = config["model_cfg"], config.get("preprocess_cfg", {})
    parts = {"model": model, "vision_cfg": model.get("vision_cfg"), "text_cfg": model.get("text_cfg")}
    return (
        all(part is not None and part.keys() <= keys[name] for name, part in parts.items())
        and isinstance(model["vision_cfg"].get("image_size", 224), int)
        and preprocess.get("resize_mode", "shortest") in ("shortest", "squash")
    )


def _is_siglip(config: dict[str, Any]) -> bool:
    if not _is_plain(config, _SIGLIP_KEYS):
        return False
    vision, text = config["model_cfg"]["vision_cfg"], config["model_cfg"]["text_cfg"]
    pooling = vision.get("timm_pool"), vision.get("timm_proj"), text.get("pool_type"), text.get("no_causal_mask")
    is_vit = re.fullmatch(r"vit_\w+_siglip_\d+", vision.get("timm_model_name", ""))
    return bool(is_vit) and pooling == ("map", "none", "last", True)


def _load(
    config: dict[str, Any], weights: Path, architecture: str, tokenizer_name: str, device: torch.device
) -> DualEncoder:
    from unskew.models.clip import Clip
    from unskew.models.clip_inputs import PaddedTokens, Preprocessing
    from unskew.models.siglip import Siglip
    from unskew.models.weights import in_open_clip_names

    if _is_plain(config, _PLAIN_KEYS):
        clip = Clip.from_open_clip(config, _read_weights(weights, device), package_folder())
        if clip is not None:
            return clip

    import open_clip

    model, tokenizer = _create(config, weights, architecture), open_clip.get_tokenizer(tokenizer_name)
    if _is_siglip(config):
        images = Preprocessing.from_open_clip(open_clip.get_model_preprocess_cfg(model), model.visual.image_size[0])
        tensors = in_open_clip_names(model.state_dict(), device)
        if siglip := Siglip.from_open_clip(model, tensors, images, PaddedTokens(tokenizer)):
            return siglip
    return _wrap(model, None, tokenizer, device)


def _create(config: dict[str, Any], weights: Path, architecture: str) -> Any:
    """open_clip's own model."""
    import open_clip

    # Built without weights and filled below, since open_clip would rather leave a model random than fail.
    with _quiet_open_clip():
        model = open_clip.create_model(
            architecture,
            load_weights=False,
            pretrained_text=False,
            force_quick_gelu=config["model_cfg"].get("quick_gelu", False),
            force_preprocess_cfg={k: v for k, v in config.get("preprocess_cfg", {}).items() if k != "size"},
        )
    with _readable_by_open_clip(weights) as readable:
        open_clip.load_checkpoint(model, str(readable), strict=True, weights_only=True)
    return model.eval()


def _read_weights(path: Path, device: torch.device) -> Weights:
    from unskew.models.weights import Weights, read_weights

    tensors = read_weights(path, device).tensors
    return Weights({name: tensors[name] for name in tensors if name.split(".")[-1] not in _NOT_WEIGHTS}, device)


@contextmanager
def _readable_by_open_clip(weights: Path) -> Iterator[Path]:
    """open_clip converts and resizes weights only as it reads their file, and it cannot read TorchScript."""
    import torch

    from unskew.models.torchscript import is_torchscript

    if not is_torchscript(weights):
        yield weights
        return
    with tempfile.TemporaryDirectory() as folder:
        torch.save(_read_weights(weights, torch.device("cpu")).tensors, plain := Path(folder, "weights.pt"))
        yield plain


@contextmanager
def _quiet_open_clip() -> Iterator[None]:
    logger = logging.getLogger("open_clip")
    level = logger.level
    logger.setLevel(logging.ERROR)
    try:
        yield
    finally:
        logger.setLevel(level)


def _wrap(model: Any, preprocess: Any, tokenizer: Any, device: torch.device) -> DualEncoder:
    from open_clip import get_model_preprocess_cfg
    from open_clip.transform import PreprocessCfg, image_transform_v2

    from unskew.models.clip_inputs import PaddedTokens
    from unskew.models.upstream import UpstreamEncoder

    model = model.to(device).float().eval().requires_grad_(False)
    text = getattr(model, "text", model)
    return UpstreamEncoder(
        logit_scale=float(model.logit_scale.exp()),
        device=device,
        prepare=preprocess or image_transform_v2(PreprocessCfg(**get_model_preprocess_cfg(model)), False),
        tokenize=PaddedTokens(tokenizer),
        image_forward=model.encode_image,
        text_forward=model.encode_text,
        token_embedding=getattr(text, "token_embedding", None) or text.transformer.get_input_embeddings(),
        image_tower=model.visual,
        text_tower=getattr(text, "transformer", text),
    )
