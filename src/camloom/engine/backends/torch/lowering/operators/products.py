"""Convolutions and matrix products: the operators that run in float16 when it is asked for."""

from collections.abc import Callable
from typing import Any

import torch
from torch.nn import functional as F

from camloom.engine.backends.torch.lowering.builder import Builder, widened
from camloom.engine.backends.torch.lowering.operators.windows import Window, pad_list
from camloom.engine.backends.torch.lowering.precision import float_product_dtype
from camloom.engine.backends.torch.lowering.registry import Node, lowers
from camloom.engine.backends.torch.lowering.values import Dim, Refusal, Tensor, Value, compute, dtype_of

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


def _operands(g: Builder, node: Node) -> tuple[Tensor, Tensor, Tensor | None]:
    dtype = _float_dtype(g, node)
    x, weight = g.tensor(node[0], dtype), g.tensor(node[1], dtype, channels_last=True)
    return x, weight, None if node.optional(2) is None else g.tensor(node[2], dtype)
