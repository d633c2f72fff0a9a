"""Convolutions, matrix products and attention: the operators that run in float16 when it is asked for.

Exporters write attention and rotary positions as operators from opset 23 on. Before, they are plain arithmetic.
"""

import math
from collections.abc import Callable
from typing import Any

import torch
from torch.nn import functional as F

from camloom.engine.backends.torch.lowering.builder import Builder, widened
from camloom.engine.backends.torch.lowering.precision import float_product_dtype, wide
from camloom.engine.backends.torch.lowering.registry import Node, lowers
from camloom.engine.backends.torch.lowering.values import Dim, FxTensor, Refusal, Value, compute, dtype_of
from camloom.engine.backends.torch.lowering.windows import Window, pad_list

_CONV: dict[int, Callable[..., Any]] = {3: F.conv1d, 4: F.conv2d, 5: F.conv3d}
_TRANSPOSED: dict[int, Callable[..., Any]] = {3: F.conv_transpose1d, 4: F.conv_transpose2d, 5: F.conv_transpose3d}


@lowers("Conv")
def conv(g: Builder, node: Node) -> Value:
    window = Window.of(node).fit(g, node[0])
    x, weight, bias = _operands(g, node)
    padding = window.before
    if not window.symmetric:
        x, padding = g.call(F.pad, x, pad_list(window.before, window.after)), [0] * len(padding)
    return g.call(_CONV[x.ndim], x, weight, bias, window.strides, padding, window.dilations, node.attr("group", 1))


@lowers("ConvTranspose")
def conv_transpose(g: Builder, node: Node) -> Value:
    window = Window.of(node)
    x, weight, bias = _operands(g, node)
    function, group, zeros = _TRANSPOSED[x.ndim], node.attr("group", 1), [0] * (x.ndim - 2)
    extra, wanted = node.attr("output_padding", zeros), node.attr("output_shape", [])[-len(zeros) :]
    if wanted or window.same:
        totals: list[Dim] = []
        for axis, (stride, span) in enumerate(zip(window.strides, window.spans, strict=True)):
            overhang = span + extra[axis] - stride
            total = g.size(x, axis + 2) * stride + overhang - wanted[axis] if wanted else overhang
            totals.append(total)
        window.share([compute(max, total, 0) for total in totals])
        if wanted:
            # An output larger than the kernel reaches grows at its end.
            extra = [more - compute(min, total, 0) for more, total in zip(extra, totals, strict=True)]
    if window.symmetric and not wanted:
        return g.call(function, x, weight, bias, window.strides, window.before, extra, group, window.dilations)
    # Crop the full result by padding it negatively. The bias comes last, because added cells get it too.
    full = g.call(function, x, weight, None, window.strides, zeros, zeros, group, window.dilations)
    ends = [more - pad for more, pad in zip(extra, window.after, strict=True)]
    y = g.call(F.pad, full, pad_list([0 - pad for pad in window.before], ends))
    return y if bias is None else g.call(torch.add, y, g.reshape(bias, [-1, *[1] * len(zeros)]))


@lowers("MatMul")
def matmul(g: Builder, node: Node) -> Value:
    dtype = _float_dtype(g, node)
    a, b = g.tensor(node[0], dtype), g.tensor(node[1], dtype)
    return g.call(torch.matmul, a, b, ndim=max(a.ndim, b.ndim) - (min(a.ndim, b.ndim) == 1))


@lowers("Gemm")
def gemm(g: Builder, node: Node) -> Value:
    dtype = _float_dtype(g, node)
    a, b = g.tensor(node[0], dtype), g.tensor(node[1], dtype)
    if (a.ndim, b.ndim) != (2, 2):
        raise Refusal("operands that are not matrices")
    a = g.call("t", a) if node.attr("transA", 0) else a
    b = g.call("t", b) if node.attr("transB", 0) else b
    alpha, beta = node.attr("alpha", 1.0), node.attr("beta", 1.0)
    if node.optional(2) is not None:
        return g.call(torch.addmm, g.tensor(node[2], dtype), a, b, alpha=alpha, beta=beta, ndim=2)
    product = g.call(torch.mm, a, b)
    return product if alpha == 1 else g.call(torch.mul, product, alpha)


@lowers("Einsum")
def einsum(g: Builder, node: Node) -> Value:
    equation = node.attr("equation").replace(" ", "")
    left, arrow, right = equation.partition("->")
    terms = [term.replace("...", "") for term in left.split(",")]
    unnamed = max(value.ndim - len(term) for value, term in zip(node.given, terms, strict=True))
    letters = "".join(terms)
    if not arrow:
        right = "..." + "".join(letter for letter in letters if letters.count(letter) == 1)
    ndim = len(right.replace("...", "")) + (unnamed if "..." in right else 0)
    # One operand is only summed, which may overflow as any ReduceSum may.
    dtype = float_product_dtype(g, node, node.given) if len(terms) > 1 else widened(dtype_of(node[0]))
    result = g.call(torch.einsum, equation, *[g.tensor(value, dtype) for value in node.given], ndim=ndim)
    # PyTorch sums small integers into int64.
    return result if dtype.is_floating_point else g.call("to", result, dtype)


def _float_dtype(g: Builder, node: Node) -> torch.dtype:
    # A bias is left out: one that is nearly zero throughout is no reason to leave float16.
    return float_product_dtype(g, node, node.given[:2])


def _operands(g: Builder, node: Node) -> tuple[FxTensor, FxTensor, FxTensor | None]:
    dtype = _float_dtype(g, node)
    x, weight = g.tensor(node[0], dtype), g.tensor(node[1], dtype, channels_last=True)
    return x, weight, None if node.optional(2) is None else g.tensor(node[2], dtype)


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


def _split_heads(g: Builder, x: FxTensor, heads: int | None) -> FxTensor:
    if not heads:
        raise Refusal("the form with three axes and no number of heads")
    return g.call("transpose", g.call("unflatten", x, 2, [heads, -1], ndim=4), 1, 2)


def _join_heads(g: Builder, x: FxTensor) -> FxTensor:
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
