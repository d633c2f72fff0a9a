"""Activation functions. None of them overflows, so within the network each keeps its input's dtype."""

import math
from collections.abc import Callable
from typing import Any

import numpy as np
import torch
from torch.nn import functional as F

from camloom.engine.backends.torch.lowering.builder import Builder
from camloom.engine.backends.torch.lowering.precision import arithmetic_dtype, wide
from camloom.engine.backends.torch.lowering.registry import Node, lowers
from camloom.engine.backends.torch.lowering.values import Value

_PLAIN: dict[str, Callable[..., Any]] = {
    "Relu": torch.relu,
    "Sigmoid": torch.sigmoid,
    "Tanh": torch.tanh,
    "Softplus": F.softplus,
    "Softsign": F.softsign,
    "HardSwish": F.hardswish,
    "Mish": F.mish,
}
_WITH_ALPHA: dict[str, tuple[Callable[..., Any], float]] = {
    "LeakyRelu": (F.leaky_relu, 0.01),
    "Elu": (F.elu, 1.0),
    "Celu": (F.celu, 1.0),
}


@lowers(*_PLAIN)
def plain(g: Builder, node: Node) -> Value:
    # Boxes leave a sigmoid as shares of the picture, and float16's steps near 1 are a third of a pixel in 640.
    decodes = node.op in ("Sigmoid", "Tanh") and not node.inner
    return g.call(_PLAIN[node.op], wide(g, node[0]) if decodes else g.tensor(node[0]))


@lowers(*_WITH_ALPHA)
def with_alpha(g: Builder, node: Node) -> Value:
    function, default = _WITH_ALPHA[node.op]
    return g.call(function, g.tensor(node[0]), node.attr("alpha", default))


@lowers("Selu")
def selu(g: Builder, node: Node) -> Value:
    elu = g.call(F.elu, g.tensor(node[0]), node.attr("alpha", 1.6732632423543772))
    return g.call(torch.mul, elu, node.attr("gamma", 1.0507009873554805))


@lowers("ThresholdedRelu")
def thresholded_relu(g: Builder, node: Node) -> Value:
    return g.call(torch.threshold, g.tensor(node[0]), node.attr("alpha", 1.0), 0.0)


@lowers("Shrink")
def shrink(g: Builder, node: Node) -> Value:
    x, limit, bias = wide(g, node[0]), node.attr("lambd", 0.5), node.attr("bias", 0.0)
    real = x if x.dtype.is_floating_point else g.tensor(x, torch.float64)
    kept = g.call(F.hardshrink, real, limit)
    return g.tensor(g.call(torch.sub, kept, g.call(torch.sign, kept), alpha=bias), x.dtype)


@lowers("Gelu")
def gelu(g: Builder, node: Node) -> Value:
    return g.call(F.gelu, g.tensor(node[0]), approximate=node.choice("approximate", "none", "tanh"))


@lowers("Swish")
def swish(g: Builder, node: Node) -> Value:
    x, alpha = g.tensor(node[0]), node.attr("alpha", 1.0)
    return g.call(F.silu, x) if alpha == 1 else g.call(torch.mul, x, g.call(torch.sigmoid, g.call(torch.mul, x, alpha)))


@lowers("HardSigmoid")
def hard_sigmoid(g: Builder, node: Node) -> Value:
    x, alpha, beta = g.tensor(node[0]), node.attr("alpha", 0.2), node.attr("beta", 0.5)
    if math.isclose(alpha, 1 / 6, rel_tol=1e-6) and beta == 0.5:
        return g.call(F.hardsigmoid, x)
    return g.call(torch.clamp, g.call(torch.add, g.call(torch.mul, x, alpha), beta), 0.0, 1.0)


@lowers("PRelu")
def prelu(g: Builder, node: Node) -> Value:
    x, slope = g.tensor(node[0]), node[1]
    if isinstance(slope, np.ndarray) and x.ndim >= 2:
        # ONNX broadcasts the slope from the last axis, so a vector is per channel only if the input is a matrix.
        aligned = (1,) * (x.ndim - slope.ndim) + slope.shape
        if aligned[1] == slope.size:
            return g.call(torch.prelu, x, g.tensor(slope.reshape(-1), x.dtype))
    scaled = g.call(torch.mul, x, g.tensor(slope, x.dtype))
    return g.call(torch.where, g.call(torch.lt, x, 0, gives=torch.bool), scaled, x, gives=x.dtype)


def _hardmax(x: torch.Tensor, axis: int) -> torch.Tensor:
    return torch.zeros_like(x).scatter(axis, x.argmax(axis, keepdim=True), 1.0)


_ALONG_AXIS: dict[str, Callable[..., Any]] = {
    "Softmax": torch.softmax,
    "LogSoftmax": torch.log_softmax,
    "Hardmax": _hardmax,
}


@lowers(*_ALONG_AXIS)
def softmax(g: Builder, node: Node) -> Value:
    # PyTorch accumulates in float32 whatever the dtype.
    function = _ALONG_AXIS[node.op]
    x = g.tensor(node[0], arithmetic_dtype(node, node.given))
    axis = node.axis(-1 if node.opset >= 13 else 1)
    if node.opset >= 13 or axis == x.ndim - 1:
        return g.call(function, x, axis)
    # Before opset 13, the axis and all later ones count as one.
    rows = g.call(torch.flatten, x, axis, ndim=axis + 1)
    return g.reshape(g.call(function, rows, axis), g.shape(x))
