"""Module hooks that let a trace read and replace values inside a model that another library runs."""

from collections.abc import Callable, Sequence
from contextlib import nullcontext
from contextvars import ContextVar
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor, nn
from torch.overrides import TorchFunctionMode

from unskew.models.circuit import NO_TAP, Chain, Layer, SiteKind, Stage, Tap
from unskew.models.towers.attention import attention_weights

# The hooks stay in place and threads share the model, so each thread keeps its own taps.
_taps: ContextVar[dict["HookedLayer", Tap] | None] = ContextVar("taps", default=None)
_softmaxes_seen: ContextVar[dict[nn.Module, int] | None] = ContextVar("softmaxes_seen", default=None)

# Where each library's transformer layer keeps its attention, the heads' projection and the MLP's last layer.
_LAYOUTS = (
    ("attention", "attention.output.dense", "output.dense"),  # BERT
    ("attention", "attention.o_proj", "mlp.fc2"),  # Swin
    ("self_attn", "self_attn.out_proj", "mlp.fc2"),  # transformers' CLIP and SigLIP
    ("attn", "attn.out_proj", "mlp.c_proj"),  # open_clip
    ("attn", "attn.proj", "mlp.fc2"),  # timm, and Qwen2-VL's vision encoder
    ("attn", "attn.proj", "mlp.down_proj"),  # Qwen2.5-VL's vision encoder
    ("attn", "attn.proj", "mlp.linear_fc2"),  # Qwen3-VL's vision encoder
    ("attention", "attention.projection_layer", "mlp.fc2"),  # InternVL's vision encoder
    ("attention", "attention.o_proj", "feed_forward.down_proj"),  # Pixtral's vision encoder
)
_HEAD_COUNTS = ("num_heads", "num_attention_heads")


class HookedLayer:
    def __init__(
        self,
        component: str,
        index: int,
        attention: nn.Module,
        heads: int,
        projection: nn.Module,
        mlp_out: nn.Linear | None,
        softmax: int = 0,
    ) -> None:
        """Hook one layer. If `attention` calls softmax several times, `softmax` is the index of this layer's call."""
        self.site = Layer(component, f"layer {index + 1}", heads, mlp_out.in_features if mlp_out else 0)
        self.attention, self.softmax = attention, softmax
        projection.register_forward_pre_hook(self._hook("heads"))
        if mlp_out is not None:
            mlp_out.register_forward_pre_hook(self._hook("neurons"))
        attention.register_forward_pre_hook(_enter)
        attention.register_forward_hook(_leave)

    @classmethod
    def find(cls, component: str, tower: nn.Module) -> list["HookedLayer"]:
        layers: list[HookedLayer] = []
        for module in tower.modules():
            parts: dict[str, Any] = dict(module.named_modules())
            names = next((names for names in _LAYOUTS if parts.keys() >= set(names)), None)
            if names is not None:
                attention, projection, mlp_out = (parts[name] for name in names)
                counts = (getattr(part, name, None) for part in attention.modules() for name in _HEAD_COUNTS)
                layers.append(cls(component, len(layers), attention, next(filter(None, counts)), projection, mlp_out))
        return layers

    def _hook(self, kind: SiteKind) -> Callable[[nn.Module, tuple[Any, ...]], tuple[Any, ...]]:
        return lambda _, inputs: ((_taps.get() or {}).get(self, NO_TAP)(kind, inputs[0]), *inputs[1:])


def _enter(module: nn.Module, _: object) -> None:
    if (seen := _softmaxes_seen.get()) is not None:
        seen[module] = 0


def _leave(module: nn.Module, *_: object) -> None:
    if (seen := _softmaxes_seen.get()) is not None:
        seen.pop(module, None)


class _TapWeights(TorchFunctionMode):
    """Attention weights pass through no module, so they are caught at the softmax that makes them."""

    def __torch_function__(self, function: Any, types: Any, arguments: Any = (), options: Any = None) -> Any:
        options, seen = options or {}, _softmaxes_seen.get()
        if seen and function is F.scaled_dot_product_attention:
            query, key, value, *mask = arguments
            bias = mask[0] if mask else options.get("attn_mask")
            if options.get("is_causal"):
                bias = torch.ones(query.shape[-2], key.shape[-2], dtype=torch.bool, device=query.device).tril()
            bias = bias.float().log() if bias is not None and bias.dtype == torch.bool else bias
            return self._tap(attention_weights(query, key, bias, options.get("scale")), seen).to(value.dtype) @ value
        output = function(*arguments, **options)
        return self._tap(output, seen) if seen and function in (F.softmax, torch.softmax, Tensor.softmax) else output

    @staticmethod
    def _tap(weights: Tensor, seen: dict[nn.Module, int]) -> Tensor:
        for layer, tap in (_taps.get() or {}).items():
            if seen.get(layer.attention) == layer.softmax:
                by_head = weights.reshape(-1, layer.site.heads, *weights.shape[-2:])
                weights = tap("weights", by_head).reshape(weights.shape)
        for module in seen:
            seen[module] += 1
        return weights


def hooked_chain(start: Callable[..., Any], layers: Sequence[HookedLayer], forward: Callable[[Any], Any]) -> Chain:
    """Make a chain with one stage for a whole tower, since a library's forward pass cannot start from the middle."""

    def run(state: Any, *taps: Tap) -> Any:
        before = _taps.set(dict(zip(layers, taps, strict=True))), _softmaxes_seen.set({})
        try:
            with _TapWeights() if any(tap.kind == "weights" for tap in taps) else nullcontext():
                return forward(state)
        finally:
            _taps.reset(before[0])
            _softmaxes_seen.reset(before[1])

    return Chain(start, [Stage(tuple(layer.site for layer in layers), run)], lambda state: state)
