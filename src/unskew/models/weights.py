"""Reading a checkpoint's tensors safely, and looking them up by name."""

import pickle
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from functools import reduce
from pathlib import Path

import torch
from safetensors.torch import load_file
from torch import Tensor

from unskew.errors import UnskewError
from unskew.models.torchscript import is_torchscript, read_torchscript


@dataclass(frozen=True)
class Weights:
    """Tensors by name, moved to the device in float32 as each is read. `weights / "mlp"` holds those of one module."""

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
        """Move every tensor to the device now, for a model that looks up its weights on every call."""
        return Weights(
            {name: Weights(self.tensors, self.device)[name] for name in self.tensors}, self.device, self.prefix
        )

    def shape(self, name: str) -> torch.Size:
        return self.tensors[self.prefix + name].shape

    def numbered(self) -> list["Weights"]:
        """Return the weights of the submodules named 0, 1, 2 and so on, in that order."""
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


# Parts of the names that transformers and timm give to weights, each with what the towers call it. The order matters.
_NAMES = {
    "vision_model.": "visual.", "visual.trunk.": "visual.", "text_model.head.": "text_projection.",
    "text_model.": "", "text.": "", "embeddings.": "", "patch_embedding.": "conv1.", "patch_embed.proj.": "conv1.",
    "position_embedding.weight": "positional_embedding", "pos_embed": "positional_embedding",
    "pre_layrnorm.": "ln_pre.", "pre_layernorm.": "ln_pre.", "post_layernorm.": "ln_post.",
    "visual.norm.": "visual.ln_post.", "final_layer_norm.": "ln_final.",
    "encoder.layers.": "transformer.resblocks.", "visual.blocks.": "visual.transformer.resblocks.",
    "layer_norm1.": "ln_1.", "layer_norm2.": "ln_2.", "norm1.": "ln_1.", "norm2.": "ln_2.", "self_attn.": "attn.",
    "attn.qkv.": "attn.in_proj_", "attn.proj.": "attn.out_proj.", "mlp.fc1.": "mlp.c_fc.", "mlp.fc2.": "mlp.c_proj.",
    "head.attention.": "head.attn.", "head.layernorm.": "head.ln_2.", "visual.head.": "visual.attnpool.",
    "attn_pool.latent": "attnpool.probe", "attn_pool.q.": "attnpool.attn.q_proj.",
    "attn_pool.kv.": "attnpool.attn.kv_proj.", "attn_pool.proj.": "attnpool.attn.out_proj.",
    "attn_pool.norm.": "attnpool.ln_2.", "attn_pool.": "attnpool.",
}  # fmt: skip


def in_open_clip_names(state: Mapping[str, Tensor], device: torch.device) -> Weights:
    """The weights of a CLIP or SigLIP from transformers or timm, under the names that the towers read."""
    tensors = {reduce(lambda name, pair: name.replace(*pair), _NAMES.items(), name): state[name] for name in state}
    if "visual_projection.weight" in tensors:
        tensors["visual.proj"] = tensors.pop("visual_projection.weight").T
        tensors["text_projection"] = tensors.pop("text_projection.weight").T
    parts = {name: [tensor] for name, tensor in tensors.items() if not name.endswith("position_ids")}
    for name in [name for name in parts if ".q_proj." in name]:
        names = [name.replace("q_proj", f"{part}_proj") for part in ("q", "k", "v", "kv")]
        parts[name.replace("q_proj.", "in_proj_")] = [parts.pop(each)[0] for each in names if each in parts]
    return Weights(_JoinedOnUse(parts), device)


class _JoinedOnUse(Mapping[str, Tensor]):
    """Tensors that are joined from their parts when first read, so that a tower which never runs stays on disk."""

    def __init__(self, parts: dict[str, list[Tensor]]) -> None:
        self._parts = parts

    def __getitem__(self, name: str) -> Tensor:
        if len(parts := self._parts[name]) > 1:
            self._parts[name] = parts = [torch.cat(parts)]
        return parts[0]

    def __contains__(self, name: object) -> bool:
        return name in self._parts

    def __iter__(self) -> Iterator[str]:
        return iter(self._parts)

    def __len__(self) -> int:
        return len(self._parts)
