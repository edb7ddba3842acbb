"""An open_clip image tower as a timm model inside transformers, which prepares images exactly as open_clip does."""

import re
from typing import Any

from timm.models import byobnet, vision_transformer
from transformers import TimmWrapperConfig, TimmWrapperModel

from unskew.arrays import Arrays
from unskew.errors import UnskewError

# timm builds CLIP's ResNets only in the published shapes: the blocks in each stage, and the stem's width.
_RESNETS: dict[tuple[tuple[int, ...], int], str] = {
    ((3, 4, 6, 3), 64): "resnet50_clip", ((3, 4, 23, 3), 64): "resnet101_clip", ((4, 6, 10, 6), 80): "resnet50x4_clip",
    ((6, 8, 18, 8), 96): "resnet50x16_clip", ((3, 15, 36, 10), 128): "resnet50x64_clip",
}  # fmt: skip
_PROJECTION = {"weight": "projection", "bias": "projection_bias"}


def as_timm_wrapper(tower: Any, steps: Any, side: int) -> tuple[Any, Arrays]:
    """The model, and the projection that follows its `pooler_output`. `steps` is open_clip's `PreprocessCfg`."""
    arguments: dict[str, Any]
    if hasattr(tower, "trunk"):
        architecture, arguments, convert = tower.trunk.pretrained_cfg["architecture"], {}, None
    elif hasattr(tower, "layer1"):
        stages = tuple(len(getattr(tower, f"layer{number}")) for number in (1, 2, 3, 4))
        architecture, arguments, convert = _RESNETS.get((stages, tower.conv3.out_channels)), {}, byobnet
    else:
        architecture, arguments, convert = *_vit(tower, side), vision_transformer
    if architecture is None:
        raise _unknown()
    pretrained = {
        "input_size": [3, side, side], "interpolation": steps.interpolation, "crop_pct": 1.0, "mean": steps.mean,
        "std": steps.std, "crop_mode": "squash" if steps.resize_mode == "squash" else "center",
    }  # fmt: skip
    settings = {"architecture": architecture, "model_args": arguments, "pretrained_cfg": pretrained, "num_labels": 0}
    wrapper = TimmWrapperModel(TimmWrapperConfig(**settings))
    model: Any = wrapper.timm_model
    if convert is None:
        state = tower.trunk.state_dict() | {f"head.{name}": value for name, value in tower.head.state_dict().items()}
    else:
        state = convert.checkpoint_filter_fn({f"visual.{name}": x for name, x in tower.state_dict().items()}, model)
    # timm counts the projection as a classifier, which AutoModel leaves out.
    last = {name: state.pop(name) for name in list(state) if re.fullmatch(r"head\.(proj\.)?(weight|bias)", name)}
    try:
        model.load_state_dict(state)
    except RuntimeError as error:
        raise _unknown() from error
    return wrapper, {_PROJECTION[name.rpartition(".")[2]]: value.numpy().T for name, value in last.items()}


def _vit(tower: Any, side: int) -> tuple[str | None, dict[str, Any]]:
    if not hasattr(tower, "class_embedding"):
        return None, {}
    blocks, width = tower.transformer.resblocks, len(tower.class_embedding)
    quick = "Quick" in type(blocks[0].mlp.gelu).__name__
    arguments = {
        "img_size": side, "patch_size": tower.conv1.kernel_size[0], "embed_dim": width, "depth": len(blocks),
        "num_heads": blocks[0].attn.num_heads, "mlp_ratio": (blocks[0].mlp.c_fc.out_features + 0.5) / width,
    }  # fmt: skip
    name = "vit_base_patch16_clip_quickgelu_224" if quick else "vit_base_patch16_clip_224"
    return name, arguments


def _unknown() -> UnskewError:
    return UnskewError("transformers has no model with this image encoder's layers. Use --to onnx.")
