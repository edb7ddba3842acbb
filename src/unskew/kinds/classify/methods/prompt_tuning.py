"""The training steps of TOD: SGD on the prompts' opening words under a ranking loss."""

from collections.abc import Sequence

import torch
import torch.nn.functional as F
from torch import Tensor

from unskew.arrays import Arrays, Floats, Ints
from unskew.engine.runtime import inference
from unskew.kinds.classify.methods.ranking import ranking_loss
from unskew.kinds.classify.methods.tuning_schedule import GroupPrompts
from unskew.kinds.classify.task import TodSettings
from unskew.models.base import DualEncoder, TunablePrompts
from unskew.models.clip import Clip

# Below this, a step's time goes to reading the weights, and reduced precision would gain little.
_FEWEST_PROMPTS_FOR_BFLOAT16 = 32
# A backward pass keeps about two megabytes of activations for each prompt.
_PROMPTS_AT_ONCE = 1024
_MOST_PROMPTS_FOR_WORDS = 64


def start(templates: Sequence[GroupPrompts], model: DualEncoder, _: torch.dtype) -> Arrays:
    """The state before training: the opening words' own vectors as `context`, no `velocity`, and what they give."""
    with inference():
        context = _in_parts(templates, model, torch.float32)[0].initial_context.detach()
        return _state(context, torch.zeros_like(context)) | _outputs(templates, model, context)


def train(
    templates: Sequence[GroupPrompts],
    state: Arrays,
    inputs: Floats,
    groups: Ints,
    settings: TodSettings,
    rate: float,
    ends_epoch: bool,
    model: DualEncoder,
    dtype: torch.dtype,
) -> Arrays:
    """The state after one step for each batch of `inputs`, with the prompts' outputs if that ends an epoch."""
    # Gradients this small would underflow in float16.
    reduced = dtype == torch.bfloat16 and len(templates[0].prompts) >= _FEWEST_PROMPTS_FOR_BFLOAT16
    with inference():
        parts = _in_parts(templates, model, dtype if reduced else torch.float32)
        device = parts[0].initial_context.device
        context, velocity, features = (
            torch.tensor(each, device=device) for each in (state["context"], state["velocity"], inputs)
        )
        for first in range(0, len(features), settings.batch_size):
            batch = slice(first, first + settings.batch_size)
            gradient = _gradient(parts, context, features[batch], groups[batch], settings)
            # This is torch.optim.SGD, whose first use imports the compiler and takes two seconds.
            velocity = settings.momentum * velocity + gradient + settings.weight_decay * context
            context -= rate * velocity
        return _state(context, velocity) | (_outputs(templates, model, context) if ends_epoch else {})


def _state(context: Tensor, velocity: Tensor) -> Arrays:
    return {"context": context.cpu().numpy(), "velocity": velocity.cpu().numpy()}


def _outputs(templates: Sequence[GroupPrompts], model: DualEncoder, context: Tensor) -> Arrays:
    outputs = {"embeddings": torch.cat([part.encode(context) for part in _in_parts(templates, model, torch.float32)])}
    first, groups = templates[0], len(templates[0].prompts)
    if isinstance(model, Clip) and len(templates) == 1 and groups <= _MOST_PROMPTS_FOR_WORDS:
        at_words = model.tunable_prompts(first.opening, first.cut_prompts, torch.float32, ended=False)
        outputs["words"] = at_words.encode(context).unflatten(0, (groups, -1))
    return {name: rows.cpu().numpy() for name, rows in outputs.items()}


def _in_parts(templates: Sequence[GroupPrompts], model: DualEncoder, dtype: torch.dtype) -> list[TunablePrompts]:
    """The groups, in parts that are small enough for a backward pass."""
    size = max(1, _PROMPTS_AT_ONCE // len(templates))
    starts = range(0, len(templates[0].prompts), size)
    return [_ensemble(templates, slice(first, first + size), model, dtype) for first in starts]


def _ensemble(
    templates: Sequence[GroupPrompts], groups: slice, model: DualEncoder, dtype: torch.dtype
) -> TunablePrompts:
    """These groups' mean embeddings over the templates. The context holds each template's opening words in turn."""
    tuned = [model.tunable_prompts(each.opening, each.prompts[groups], dtype) for each in templates if each.opening]
    if len(templates) == 1:
        return tuned[0]
    fixed = [model.text_encoder(dtype)(each.prompts[groups]) for each in templates if not each.opening]
    lengths = [len(each.initial_context) for each in tuned]

    def encode(context: Tensor) -> Tensor:
        rows = [each.encode(words) for each, words in zip(tuned, torch.split(context, lengths), strict=True)]
        return F.normalize(torch.stack(rows + fixed).sum(dim=0), dim=-1)

    return TunablePrompts(torch.cat([each.initial_context for each in tuned]), encode)


def _gradient(
    parts: list[TunablePrompts], context: Tensor, features: Tensor, groups: Ints, settings: TodSettings
) -> Tensor:
    """Only one part's activations are kept at a time, so the others run twice."""
    free = context.detach().requires_grad_()
    with torch.enable_grad():
        first = parts[0].encode(free)
    rows = torch.cat([first, *(part.encode(context) for part in parts[1:])])
    _, slopes = ranking_loss((features @ rows.T).cpu().numpy(), groups, settings)
    pulls = (features.new_tensor(slopes).T @ features).split(len(first))
    with torch.enable_grad():
        gradient: Tensor = torch.autograd.grad(first, free, pulls[0])[0]
        for part, pull in zip(parts[1:], pulls[1:], strict=True):
            gradient += torch.autograd.grad(part.encode(free), free, pull)[0]
    return gradient
