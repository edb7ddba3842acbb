"""Attention for every tower. A trace can tap its weights and the outputs of its heads."""

import torch
import torch.nn.functional as F
from torch import Tensor

from unskew.models.circuit import Tap
from unskew.models.towers import onednn
from unskew.models.towers.kernels import product

# The fewest tokens for which each loop below beats the fused operator, and the most that the first one suits.
_FOR_IMAGE_BY_IMAGE, _FOR_HEAD_BY_HEAD, _LONGER_THAN_CACHE = 64, 192, 320


def split_heads(x: Tensor, heads: int) -> Tensor:
    return torch.unflatten(x, -1, (heads, -1)).transpose(-3, -2)


def attention_weights(query: Tensor, key: Tensor, mask: Tensor | None, scale: float | None = None) -> Tensor:
    logits = (query @ key.mT).float() * (scale or query.shape[-1] ** -0.5)
    return torch.softmax(logits if mask is None else logits + mask, dim=-1)


def attend(query: Tensor, key: Tensor, value: Tensor, tap: Tap, mask: Tensor | None = None) -> Tensor:
    """Attend over batch × heads × tokens × width, and return the heads joined. `mask` is added to the logits."""
    reduced, tokens = query.dtype == torch.bfloat16, query.shape[2]
    long = tokens >= (_FOR_IMAGE_BY_IMAGE if reduced else _FOR_HEAD_BY_HEAD)
    if tap.kind == "weights":
        if (weights := tap.whole("weights")) is None:
            weights = tap("weights", attention_weights(query, key, mask).to(value.dtype))
        heads = weights @ value
    elif mask is not None and torch.is_grad_enabled() and reduced and _slow_fused_attention(query):
        heads = attention_weights(query, key, mask).to(value.dtype) @ value
    elif mask is None and long and not torch.is_grad_enabled() and _slow_fused_attention(query):
        at_once = reduced and tokens < _LONGER_THAN_CACHE
        heads = (_image_by_image if at_once else _head_by_head)(query, key, value)
    else:
        heads = F.scaled_dot_product_attention(query, key, value, attn_mask=mask)
    return tap("heads", heads.transpose(1, 2).flatten(2))


def attend_with_one_query(query: Tensor, x: Tensor, key: Tensor, value: Tensor, value_bias: Tensor, tap: Tap) -> Tensor:
    """Pool the tokens `x` for a query of batch × heads × width. `key` and `value` are the projections' weights.

    With one query the projections move outside the sums over tokens, which leaves a fiftieth of the work. The key's
    bias adds the same to every logit of a head, so softmax drops it.
    """
    key, value = (weight.unflatten(0, (query.shape[1], -1)) for weight in (key, value))
    probe = torch.einsum("bhd,hdc->bhc", query * query.shape[-1] ** -0.5, key)
    attention = tap("weights", (probe @ x.transpose(1, 2)).softmax(dim=-1))
    return tap("heads", torch.einsum("bhc,hdc->bhd", attention @ x, value).flatten(1) + value_bias)


def _slow_fused_attention(query: Tensor) -> bool:
    """Whether torch's fused attention would use MKL. benchmarks/operators.py times the two loops against it."""
    return onednn.is_usable(query.device, query.dtype) and not torch.cpu.get_capabilities().get("amx_tile")


def _image_by_image(query: Tensor, key: Tensor, value: Tensor) -> Tensor:
    """Attend one image at a time, so that its weights stay in a core's cache. This adds a seventh to the rounding."""
    heads = torch.empty_like(value.transpose(1, 2), memory_format=torch.contiguous_format).transpose(1, 2)
    for index, (q, k, v) in enumerate(zip(query, key, value, strict=True)):
        logits = (q * q.shape[-1] ** -0.5).contiguous() @ k.contiguous().mT
        heads[index] = logits.to_mkldnn().softmax(dim=-1).to_dense() @ v.contiguous()  # oneDNN's softmax is quicker
    return heads


def _head_by_head(query: Tensor, key: Tensor, value: Tensor) -> Tensor:
    """Attend one head at a time, for longer inputs. The logits are float32, since softmax magnifies their rounding."""
    queries, keys = (query.float() * query.shape[-1] ** -0.5).contiguous(), key.float().contiguous()
    inputs = zip(*(part.flatten(0, 1) for part in (queries, keys, value.mT.contiguous())), strict=True)
    return torch.stack([product(product(q, k).softmax(dim=-1).to(v.dtype), v) for q, k, v in inputs]).view(query.shape)
