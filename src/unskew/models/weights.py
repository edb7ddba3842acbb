"""Weights as a flat mapping from names to tensors."""

import pickle
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path

import torch
from safetensors.torch import load_file
from torch import Tensor

from unskew.errors import UnskewError
from unskew.models.torchscript import is_torchscript, read_torchscript


@dataclass(frozen=True)
class Weights:
    """A view of the tensors below one prefix. Each is moved to the device, in float32, when it is read."""

    tensors: Mapping[str, Tensor]
    device: torch.device
    prefix: str = ""

    def __getitem__(self, name: str) -> Tensor:
        return self.tensors[self.prefix + name].to(self.device, torch.float32)

    def __contains__(self, name: str) -> bool:
        return self.prefix + name in self.tensors

    def __truediv__(self, name: str | int) -> "Weights":
        return Weights(self.tensors, self.device, f"{self.prefix}{name}.")

    def on_device(self) -> "Weights":
        """With every tensor moved now, for a model that reads its weights as it runs."""
        return Weights(
            {name: Weights(self.tensors, self.device)[name] for name in self.tensors}, self.device, self.prefix
        )

    def shape(self, name: str) -> torch.Size:
        return self.tensors[self.prefix + name].shape

    def numbered(self) -> list["Weights"]:
        """The children of a list of modules, in order."""
        children = {name[len(self.prefix) :].split(".")[0] for name in self.tensors if name.startswith(self.prefix)}
        return [self / index for index in sorted(int(child) for child in children if child.isdigit())]


def read_weights(path: Path, device: torch.device) -> Weights:
    try:
        if path.suffix == ".safetensors":
            tensors = load_file(path)
        elif is_torchscript(path):
            tensors = read_torchscript(path)
        else:
            saved = torch.load(path, map_location="cpu", weights_only=True)
            tensors = saved.get("state_dict", saved.get("model", saved))
    except pickle.UnpicklingError as error:
        raise UnskewError(
            f"{path} is not a plain file of tensors, and loading anything else could run code. If you "
            "trust it, load it yourself and save its state dict as safetensors."
        ) from error
    return Weights({name.removeprefix("module."): tensor for name, tensor in tensors.items()}, device)


_BLOCK_NAMES = {
    "layer_norm1": "ln_1", "layer_norm2": "ln_2", "self_attn.out_proj": "attn.out_proj",
    "mlp.fc1": "mlp.c_fc", "mlp.fc2": "mlp.c_proj",
}  # fmt: skip
_MODULE_NAMES = {
    "vision_model.embeddings.patch_embedding": "visual.conv1",
    "vision_model.pre_layrnorm": "visual.ln_pre",  # CLIP's own spelling
    "vision_model.pre_layernorm": "visual.ln_pre",
    "vision_model.post_layernorm": "visual.ln_post",
    "text_model.embeddings.token_embedding": "token_embedding",
    "text_model.final_layer_norm": "ln_final",
}


def in_open_clip_names(state: Mapping[str, Tensor], device: torch.device) -> Weights:
    """The weights of a CLIP from transformers, under the names that the towers read."""
    tensors = {
        "visual.class_embedding": state["vision_model.embeddings.class_embedding"],
        "visual.positional_embedding": state["vision_model.embeddings.position_embedding.weight"],
        "visual.proj": state["visual_projection.weight"].T,
        "positional_embedding": state["text_model.embeddings.position_embedding.weight"],
        "text_projection": state["text_projection.weight"].T,
        "logit_scale": state["logit_scale"],
    }
    modules = dict(_MODULE_NAMES)
    for theirs, ours in (("vision_model", "visual.transformer"), ("text_model", "transformer")):
        for index, layer in enumerate((Weights(state, device) / theirs / "encoder.layers").numbered()):
            block = f"{ours}.resblocks.{index}."
            modules |= {layer.prefix + old: block + new for old, new in _BLOCK_NAMES.items()}
            for part in ("weight", "bias"):
                tensors[f"{block}attn.in_proj_{part}"] = torch.cat(
                    [state[f"{layer.prefix}self_attn.{name}_proj.{part}"] for name in "qkv"]
                )
    for old, new in modules.items():
        tensors |= {f"{new}.{part}": state[f"{old}.{part}"] for part in ("weight", "bias") if f"{old}.{part}" in state}
    return Weights(tensors, device)
