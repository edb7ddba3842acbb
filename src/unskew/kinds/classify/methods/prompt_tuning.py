"""The training loop of TOD: SGD on the prompts' opening words under a ranking loss."""

import math
from collections.abc import Sequence

import numpy as np
import torch
from torch import Tensor

from unskew.arrays import Arrays, Floats, Ints
from unskew.engine.progress import progress
from unskew.engine.runtime import inference
from unskew.errors import UnskewError
from unskew.kinds.classify.methods.ranking import ranking_loss
from unskew.kinds.classify.task import TodSettings
from unskew.models.base import DualEncoder, TunablePrompts
from unskew.models.clip import Clip

# Below this, a step's time goes to reading the weights, and reduced precision would gain little.
_FEWEST_PROMPTS_FOR_BFLOAT16 = 32
# A backward pass keeps about two megabytes of activations for each prompt.
_PROMPTS_AT_ONCE = 1024
_INPUTS_AT_ONCE = 4096
_MOST_PROMPTS_FOR_WORDS = 64


def learning_rate(settings: TodSettings, epoch: int) -> float:
    """Constant through the warm-up, then a cosine."""
    assert settings.learning_rate and settings.warmup_learning_rate
    if epoch < settings.warmup_epochs:
        return settings.warmup_learning_rate
    return settings.learning_rate * (1 + math.cos(math.pi * (epoch - settings.warmup_epochs) / settings.epochs)) / 2


def tune_prompts(
    model: DualEncoder,
    prompts: Sequence[str],
    cut_prompts: Sequence[str],
    inputs: Floats,
    groups: Ints,
    settings: TodSettings,
    seed: int,
    dtype: torch.dtype,
) -> Arrays:
    """The prompts' embeddings and the loss on `inputs`, before training and after each epoch.

    `words` is the text encoder's output at the last token of each of `cut_prompts`, where the model can give it.
    """
    opening = settings.prompt
    assert opening

    def in_parts(dtype: torch.dtype) -> list[TunablePrompts]:
        starts = range(0, len(prompts), _PROMPTS_AT_ONCE)
        return [model.tunable_prompts(opening, prompts[start : start + _PROMPTS_AT_ONCE], dtype) for start in starts]

    exact, at_words = in_parts(torch.float32), None
    # Gradients this small would underflow in float16.
    fast = in_parts(dtype) if dtype == torch.bfloat16 and len(prompts) >= _FEWEST_PROMPTS_FOR_BFLOAT16 else exact
    if isinstance(model, Clip) and len(prompts) <= _MOST_PROMPTS_FOR_WORDS:
        at_words = model.tunable_prompts(opening, cut_prompts, torch.float32, ended=False)
    context = exact[0].initial_context.detach().clone()
    features = torch.as_tensor(inputs, device=context.device)
    history: dict[str, list[object]] = {"embeddings": [], "losses": [], "words": []}

    def record() -> None:
        rows, total = torch.cat([part.encode(context) for part in exact]), 0.0
        for batch in torch.arange(len(features)).split(_INPUTS_AT_ONCE):
            total += (
                len(batch) * ranking_loss((features[batch] @ rows.T).cpu().numpy(), groups[batch.numpy()], settings)[0]
            )
        if not math.isfinite(total):
            raise UnskewError("TOD's loss is no longer finite. Lower learning_rate under [tod] in the task.")
        history["embeddings"].append(rows.cpu().numpy())
        history["losses"].append(total / len(features))
        if at_words is not None:
            history["words"].append(at_words.encode(context).unflatten(0, (len(prompts), -1)).cpu().numpy())

    rng, velocity = np.random.default_rng(seed), torch.zeros_like(context)
    steps = settings.epochs * math.ceil(len(features) / settings.batch_size)
    with inference(), progress("Tuning prompts", steps) as advance:
        record()
        for epoch in range(settings.epochs):
            for batch in torch.as_tensor(rng.permutation(len(features))).split(settings.batch_size):
                gradient = _gradient(fast, context, features[batch], groups[batch.numpy()], settings)
                # This is torch.optim.SGD, whose first use imports the compiler and takes two seconds.
                velocity = settings.momentum * velocity + gradient + settings.weight_decay * context
                context -= learning_rate(settings, epoch) * velocity
                advance(1)
            record()
    return {name: np.array(values) for name, values in history.items() if values}


def _gradient(
    parts: list[TunablePrompts], context: Tensor, features: Tensor, groups: Ints, settings: TodSettings
) -> Tensor:
    """Only one part's activations are kept at a time, so the others run twice."""
    free = context.detach().requires_grad_()
    with torch.enable_grad():
        first = parts[0].encode(free)
    rows = torch.cat([first, *(part.encode(context) for part in parts[1:])])
    _, slopes = ranking_loss((features @ rows.T).cpu().numpy(), groups, settings)
    pulls = (features.new_tensor(slopes).T @ features).split(_PROMPTS_AT_ONCE)
    with torch.enable_grad():
        gradient: Tensor = torch.autograd.grad(first, free, pulls[0])[0]
        for part, pull in zip(parts[1:], pulls[1:], strict=True):
            gradient += torch.autograd.grad(part.encode(free), free, pull)[0]
    return gradient
