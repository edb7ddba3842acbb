"""ImageFair's other classifier of faces: a backbone from timm, fine-tuned on the user's labelled faces."""

import math
from typing import Any

import numpy as np
import timm
import torch
import torch.nn.functional as F
from torch import Tensor, nn

from unskew.arrays import Arrays, Ints
from unskew.engine.progress import progress
from unskew.models.files import Repository, read_json

_BATCH = 32
_LEARNING_RATE = 1e-3
_JITTER = 8
_MEAN, _STD = (123.675, 116.28, 103.53), (58.395, 57.12, 57.375)


def _architecture_of(backbone: Repository) -> str:
    return str(read_json(backbone.folder / "config.json")["architecture"])


def restore(architecture: str, groups: int, state: Arrays) -> nn.Module:
    # The name comes from a stored file, and timm would fetch from wherever a name with a scheme points.
    model = timm.create_model(architecture.rpartition(":")[2], num_classes=groups)
    model.load_state_dict({name: torch.tensor(array) for name, array in state.items()})
    return model.eval()


@torch.no_grad()
def classify(model: nn.Module, crops: Any) -> Ints:
    device = next(model.parameters()).device
    batches = torch.as_tensor(crops).split(_BATCH)
    return np.concatenate([model(_normalised(batch, device)).argmax(dim=1).cpu().numpy() for batch in batches])


def train(
    backbone: Repository, crops: Any, labels: Ints, groups: int, epochs: int, seed: int, device: torch.device
) -> Arrays:
    with torch.random.fork_rng(), torch.enable_grad():
        torch.manual_seed(seed)
        weights = {"file": str(backbone.weights("model.safetensors")[0])}
        model = timm.create_model(
            _architecture_of(backbone), pretrained=True, pretrained_cfg_overlay=weights, num_classes=groups
        )
        # timm scales a new head by its number of classes, so one with two starts out sure and wrong.
        nn.init.zeros_(model.get_classifier().weight)  # type: ignore[operator]
        model = model.to(device, memory_format=torch.channels_last).train()  # type: ignore[call-overload]
        pixels, targets = torch.as_tensor(crops), torch.as_tensor(labels, device=device)
        balance = 1 / torch.bincount(targets, minlength=groups).clamp(min=1)
        batches = math.ceil(len(pixels) / _BATCH)
        optimiser = torch.optim.AdamW(model.parameters(), weight_decay=0.05)
        schedule = torch.optim.lr_scheduler.OneCycleLR(optimiser, _LEARNING_RATE, total_steps=epochs * batches + 1)
        with progress("Training the face classifier", epochs * batches) as advance:
            for _ in range(epochs):
                # Batches of nearly equal size: batch norm cannot train on a last one of a single face.
                for batch in torch.randperm(len(pixels)).tensor_split(batches):
                    x = _normalised(pixels[batch], device)
                    x = torch.where(torch.rand(len(x), 1, 1, 1, device=device) < 0.5, x, x.flip(-1))
                    x = x.roll(torch.randint(-_JITTER, _JITTER + 1, (2,)).tolist(), (2, 3))
                    optimiser.zero_grad()
                    F.cross_entropy(model(x), targets[batch], weight=balance).backward()
                    optimiser.step()
                    schedule.step()
                    advance(1)
    return {name: np.array(tensor.cpu().numpy(), order="C") for name, tensor in model.state_dict().items()}


def _normalised(crops: Tensor, device: torch.device) -> Tensor:
    x = crops.to(device).float()
    return ((x - x.new_tensor(_MEAN)) / x.new_tensor(_STD)).permute(0, 3, 1, 2)
