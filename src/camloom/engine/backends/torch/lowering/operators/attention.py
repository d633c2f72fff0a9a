"""Attention and rotary positions, as exporters write them from opset 23 on. Before, they are plain arithmetic."""

import math

import torch
from torch.nn import functional as F

from camloom.engine.backends.torch.lowering.builder import Builder
from camloom.engine.backends.torch.lowering.precision import float_product_dtype, wide
from camloom.engine.backends.torch.lowering.registry import Node, lowers
from camloom.engine.backends.torch.lowering.values import Refusal, Tensor, Value


@lowers("Attention")
def attention(g: Builder, node: Node) -> Value:
    if any(value is not None for value in node.inputs[4:]):
        raise Refusal("a cache of keys and values")
    node.choice("softcap", 0.0)
    node.choice("left_window_size", -1)
    node.choice("right_window_size", -1)
    node.choice("softmax_precision", 1, 10)  # PyTorch accumulates in float32, which is no worse than either.
    node.ignore("qk_matmul_output_mode")  # It concerns only the scores, which are refused.
    dtype = float_product_dtype(g, node, node.given[:3])
    heads = node.attr("q_num_heads"), node.attr("kv_num_heads"), node.attr("kv_num_heads")
    query, key, value = (g.tensor(node[index], dtype) for index in range(3))
    flat = query.ndim == 3
    if flat:
        query, key, value = (_split_heads(g, x, count) for x, count in zip((query, key, value), heads, strict=True))
    mask = None if node.optional(3) is None else g.tensor(node[3])
    y = g.call(_attend, query, key, value, mask, bool(node.attr("is_causal", 0)), node.attr("scale"))
    return _join_heads(g, y) if flat else y


@lowers("RotaryEmbedding")
def rotary_embedding(g: Builder, node: Node) -> Value:
    source, heads = g.tensor(node[0]), node.attr("num_heads")
    x = _split_heads(g, wide(g, source), heads) if source.ndim == 3 else wide(g, source)
    cos, sin = g.tensor(node[1], x.dtype), g.tensor(node[2], x.dtype)
    places = None if node.optional(3) is None else g.tensor(node[3], torch.int64)
    y = g.call(_rotate, x, cos, sin, places, node.attr("rotary_embedding_dim", 0), bool(node.attr("interleaved", 0)))
    return g.tensor(_join_heads(g, y) if source.ndim == 3 else y, source.dtype)


def _split_heads(g: Builder, x: Tensor, heads: int | None) -> Tensor:
    if not heads:
        raise Refusal("the form with three axes and no number of heads")
    return g.call("transpose", g.call("unflatten", x, 2, [heads, -1], ndim=4), 1, 2)


def _join_heads(g: Builder, x: Tensor) -> Tensor:
    return g.call("flatten", g.call("transpose", x, 1, 2), 2, ndim=3)


def _attend(
    query: torch.Tensor,
    key: torch.Tensor,
    value: torch.Tensor,
    mask: torch.Tensor | None,
    causal: bool,
    scale: float | None,
) -> torch.Tensor:
    if (sharing := query.shape[1] // key.shape[1]) > 1:
        key, value = key.repeat_interleave(sharing, 1), value.repeat_interleave(sharing, 1)
    if mask is None:
        return F.scaled_dot_product_attention(query, key, value, is_causal=causal, scale=scale)
    if mask.dtype == torch.bool:
        bias = torch.zeros_like(mask, dtype=query.dtype).masked_fill(~mask, -math.inf)
    else:
        # "The lowest float32" must stay finite, or a row that is masked throughout would change its meaning.
        bias = torch.where(mask.isinf(), mask, mask.clamp(min=torch.finfo(query.dtype).min / 2)).to(query.dtype)
    if bias.shape[-1] not in (1, key.shape[2]):
        bias = F.pad(bias, [0, key.shape[2] - bias.shape[-1]], value=-math.inf)
    # The GPU's kernels want the last two axes in full.
    bias = bias.expand(*bias.shape[:-2], query.shape[2], key.shape[2]).contiguous()
    if causal:
        bias = bias.masked_fill(torch.ones_like(bias, dtype=torch.bool).triu(1), -math.inf)
    return F.scaled_dot_product_attention(query, key, value, bias, scale=scale)


def _rotate(
    x: torch.Tensor, cos: torch.Tensor, sin: torch.Tensor, places: torch.Tensor | None, width: int, interleaved: bool
) -> torch.Tensor:
    width = width or x.shape[3]
    if places is not None:
        cos, sin = cos[places], sin[places]
    cos, sin = cos[:, None, :, : width // 2], sin[:, None, :, : width // 2]
    a, b = (x[..., 0:width:2], x[..., 1:width:2]) if interleaved else (x[..., : width // 2], x[..., width // 2 : width])
    turned = torch.stack([a * cos - b * sin, a * sin + b * cos], 4 if interleaved else 3).flatten(3)
    return turned if width == x.shape[3] else torch.cat([turned, x[..., width:]], 3)
