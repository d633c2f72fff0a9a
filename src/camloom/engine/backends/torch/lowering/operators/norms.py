"""Normalisation. Statistics are taken in float32, and the result returns to the input's dtype."""

import numpy as np
import torch
from torch.nn import functional as F

from camloom.engine.backends.torch.lowering.builder import Builder, widened
from camloom.engine.backends.torch.lowering.precision import wide
from camloom.engine.backends.torch.lowering.registry import Node, lowers
from camloom.engine.backends.torch.lowering.values import (
    FxTensor,
    Value,
)


@lowers("BatchNormalization")
def batch_norm(g: Builder, node: Node) -> Value:
    node.choice("training_mode", 0)
    node.choice("spatial", 1)
    node.ignore("momentum")
    x = g.tensor(node[0])
    # PyTorch takes float32 parameters with a float16 input, and answers in float16.
    scale, bias, mean, variance = (g.tensor(node[index], widened(x.dtype)) for index in range(1, 5))
    return g.call(F.batch_norm, x, mean, variance, scale, bias, eps=node.attr("epsilon", 1e-5))


@lowers("InstanceNormalization")
def instance_norm(g: Builder, node: Node) -> Value:
    x = g.tensor(node[0])
    y = _standardised(g, node, wide(g, x), list(range(2, x.ndim)))
    return g.tensor(_affine(g, node, y, x.ndim - 2), x.dtype)


@lowers("GroupNormalization")
def group_norm(g: Builder, node: Node) -> Value:
    # Written out because F.group_norm on a GPU leaves channels-last.
    node.choice("stash_type", 1)
    x = g.tensor(node[0])
    groups = g.call("unflatten", wide(g, x), 1, [node.attr("num_groups"), -1], ndim=x.ndim + 1)
    y = _standardised(g, node, groups, list(range(2, groups.ndim)))
    if node.opset < 21:  # The scale and the bias were per group, and have been per channel since.
        return g.tensor(g.call("flatten", _affine(g, node, y, x.ndim - 1), 1, 2, ndim=x.ndim), x.dtype)
    return g.tensor(_affine(g, node, g.call("flatten", y, 1, 2, ndim=x.ndim), x.ndim - 2), x.dtype)


@lowers("LayerNormalization")
def layer_norm(g: Builder, node: Node) -> list[Value]:
    node.choice("stash_type", 1)
    results: list[Value] = [_layer_norm(g, node)]
    if node.gives(1) or node.gives(2):
        x, axes = g.tensor(node[0], torch.float32), list(range(node.axis(-1), node[0].ndim))
        variance = g.call(torch.var, x, axes, correction=0, keepdim=True)
        results.append(g.call(torch.mean, x, axes, True))
        results.append(g.call(torch.rsqrt, g.call(torch.add, variance, node.attr("epsilon", 1e-5))))
    return results


def _layer_norm(g: Builder, node: Node) -> FxTensor:
    x, axis, epsilon = g.tensor(node[0]), node.axis(-1), node.attr("epsilon", 1e-5)
    parameters = [g.tensor(value, x.dtype) for value in node.given[1:]]
    shape = g.shape(x)[axis:]
    vectors = all(isinstance(value, np.ndarray) and value.ndim == 1 and value.size > 1 for value in node.given[1:])
    if vectors and len(shape) == 1:
        return g.call(F.layer_norm, x, shape, *parameters, eps=epsilon)
    y = g.call(torch.mul, g.call(F.layer_norm, x, shape, eps=epsilon), parameters[0])
    return g.call(torch.add, y, parameters[1]) if len(parameters) > 1 else y


@lowers("RMSNormalization")
def rms_norm(g: Builder, node: Node) -> Value:
    node.choice("stash_type", 1)
    x = g.tensor(node[0])
    exact = wide(g, x)
    mean = g.call(torch.mean, g.call(torch.square, exact), list(range(node.axis(-1), x.ndim)), True)
    y = g.call(torch.mul, exact, g.call(torch.rsqrt, g.call(torch.add, mean, node.attr("epsilon", 1e-5))))
    return g.tensor(g.call(torch.mul, y, g.tensor(node[1], y.dtype)), x.dtype)


@lowers("MeanVarianceNormalization")
def mean_variance_norm(g: Builder, node: Node) -> Value:
    x, axes = g.tensor(node[0]), node.attr("axes", [0, 2, 3]) or list(range(node[0].ndim))
    exact = wide(g, x)
    spread = g.call(torch.add, g.call(torch.std, exact, axes, correction=0, keepdim=True), node.attr("epsilon", 1e-9))
    return g.tensor(g.call(torch.div, g.call(torch.sub, exact, g.call(torch.mean, exact, axes, True)), spread), x.dtype)


@lowers("LpNormalization")
def lp_norm(g: Builder, node: Node) -> Value:
    x = g.tensor(node[0])
    tiny = torch.finfo(torch.float32).tiny
    return g.tensor(g.call(F.normalize, wide(g, x), float(node.choice("p", 2, 1)), node.axis(-1), tiny), x.dtype)


@lowers("LRN")
def local_response_norm(g: Builder, node: Node) -> Value:
    # F.local_response_norm centres a window of even size on the other side than ONNX does.
    x, size = g.tensor(node[0]), node.attr("size")
    squares = g.call(F.pad, g.call(torch.square, wide(g, x)), [0, 0] * (x.ndim - 2) + [(size - 1) // 2, size // 2])
    mean = g.call(torch.mean, g.call("unfold", squares, 1, size, 1, ndim=x.ndim + 1), -1, ndim=x.ndim)
    base = g.call(torch.add, g.call(torch.mul, mean, node.attr("alpha", 1e-4)), node.attr("bias", 1.0))
    return g.tensor(g.call(torch.div, wide(g, x), g.call(torch.pow, base, node.attr("beta", 0.75))), x.dtype)


def _standardised(g: Builder, node: Node, x: FxTensor, axes: list[int]) -> FxTensor:
    centred = g.call(torch.sub, x, g.call(torch.mean, x, axes, True))
    variance = g.call(torch.mean, g.call(torch.square, centred), axes, True)
    return g.call(torch.mul, centred, g.call(torch.rsqrt, g.call(torch.add, variance, node.attr("epsilon", 1e-5))))


def _affine(g: Builder, node: Node, x: FxTensor, later_axes: int) -> FxTensor:
    scale, bias = (g.reshape(g.tensor(node[index], x.dtype), [-1, *[1] * later_axes]) for index in (1, 2))
    return g.call(torch.add, g.call(torch.mul, x, scale), bias)
