"""QuantizeLinear and DequantizeLinear, the form of quantisation that leaves a float operator between each pair.

The rounding is reproduced, and the operators between run in floats: the results are the quantised model's, and the
speed is no better than the float model's. Quantised weights are constant, and so are folded into floats.
"""

import torch

from camloom.engine.backends.torch.lowering.builder import Builder
from camloom.engine.backends.torch.lowering.registry import Node, lowers
from camloom.engine.backends.torch.lowering.values import Tensor, Value, dtype_of, onnx_dtype


@lowers("QuantizeLinear")
def quantise(g: Builder, node: Node) -> Value:
    node.ignore("saturate")  # It concerns only the 8-bit floats, which are refused.
    node.choice("precision", 0, 1)
    dtype = onnx_dtype(node.attr("output_dtype")) if node.attr("output_dtype") else torch.uint8
    x = g.tensor(node[0], torch.float32)
    steps = g.call(torch.round, g.call(torch.div, x, _spread(g, node, 1, x)))
    if node.optional(2) is not None:
        steps, dtype = g.call(torch.add, steps, _spread(g, node, 2, x)), dtype_of(node[2])
    return g.tensor(g.call(torch.clamp, steps, torch.iinfo(dtype).min, torch.iinfo(dtype).max), dtype)


@lowers("DequantizeLinear")
def dequantise(g: Builder, node: Node) -> Value:
    node.choice("output_dtype", 0, 1, 10)  # float32 or float16, which are both computed in float32
    dtype_of(node[0])  # Refuses the types that PyTorch lacks.
    x = g.tensor(node[0], torch.float32)
    if node.optional(2) is not None:
        x = g.call(torch.sub, x, _spread(g, node, 2, x))
    return g.call(torch.mul, x, _spread(g, node, 1, x))


def _spread(g: Builder, node: Node, index: int, x: Tensor) -> Tensor:
    """A scale or a zero point for the whole tensor, for each slice or for each block, made to broadcast with it."""
    node.ignore("axis")
    dtype_of(node[index])
    value, block = g.tensor(node[index], torch.float32), node.attr("block_size", 0)
    if block:
        axis = node.axis(1)
        return g.call(torch.narrow, g.call(torch.repeat_interleave, value, block, axis), axis, 0, g.size(x, axis))
    if value.ndim == 0 or x.ndim == 0:
        return g.reshape(value, [])
    # Quantisers give a bias one scale as a vector of one, and leave the axis at 1, which the bias does not have.
    return value if x.ndim == 1 else g.reshape(value, [-1, *[1] * (x.ndim - 1 - node.axis(1))])
