"""A small backbone for ImageFair's face classifier."""

import json

import timm
import torch
from safetensors.torch import save_file


def save_backbone(folder):
    folder.mkdir()
    (folder / "config.json").write_text(json.dumps({"architecture": "test_resnet"}))
    torch.manual_seed(0)
    save_file(timm.create_model("test_resnet").state_dict(), folder / "model.safetensors")
    return folder
