"""Writing an edit of the image's tokens into the weights of a model that answers."""

from collections.abc import Mapping
from contextlib import ExitStack
from typing import Any

import torch
from torch import Tensor, nn

from unskew.errors import UnskewError
from unskew.models.answerers.base import Edit


@torch.no_grad()
def fold_into_connector(model: Any, inputs: Mapping[str, Any], edit: Edit) -> None:
    """The edit is affine, so it joins the last linear layer before the language model. `inputs` are any prompt's."""
    layer = _last_before_decoder(model, inputs)
    read, write, shift = (torch.tensor(each, dtype=torch.float64) for each in (edit.read, edit.write, edit.shift))
    if layer.out_features != len(shift):
        raise _cannot_hold()
    weight = layer.weight.double() + write.T @ (read.T @ layer.weight.double())
    if layer.bias is not None:
        layer.bias.add_(layer.bias.double() @ read @ write + shift)
    else:
        weight = _with_constant(weight, shift, getattr(model.base_model, "vision_model", None))
    layer.weight.copy_(weight)


def _with_constant(weight: Tensor, shift: Tensor, vision: Any) -> Tensor:
    """Weights that also add `shift`, for SmolVLM's layer, which has no bias. It changes the vision encoder's last norm.

    The layer reads several of that norm's outputs side by side. Each is scale · x + bias where x has the mean 0, so
    the mean of output / scale is the same for every image. The bias is moved to make that mean 1.
    """
    norm = getattr(vision, "post_layernorm", None)
    if not isinstance(norm, nn.LayerNorm) or weight.shape[1] % len(norm.bias):
        raise _cannot_hold()
    scale, repeats = norm.weight.double(), weight.shape[1] // len(norm.bias)
    moved = (1 - (norm.bias / scale).mean()) * scale
    norm.bias.add_(moved)
    return weight + torch.outer(shift - weight @ moved.repeat(repeats), 1 / scale.repeat(repeats) / weight.shape[1])


def _last_before_decoder(model: Any, inputs: Mapping[str, Any]) -> nn.Linear:
    later, called = {*model.get_decoder().modules(), model.get_output_embeddings()}, list[Any]()
    with ExitStack() as hooks:
        for module in model.modules():
            if isinstance(module, nn.Linear) and module not in later:
                hooks.enter_context(module.register_forward_hook(lambda layer, *_: called.append(layer)))
        model(**inputs)
    if not called:
        raise _cannot_hold()
    last: nn.Linear = called[-1]
    return last


def _cannot_hold() -> UnskewError:
    return UnskewError("This model's connector has no weights that can hold the fix. Run it with `unskew predict`.")
