"""Where float16 is used when `half` is on.

Convolutions and matrix products take float16. A value is *inner* if one of them comes after it: arithmetic on inner
values stays in float16, constants included, so that a bias or a slope does not promote the backbone. Arithmetic after
the last of them decodes boxes, where float16 would cost up to half a pixel, so it runs in float32. Operators that can
overflow ask for `wide` wherever they are.
"""

from collections.abc import Sequence

import numpy as np
import onnx
import torch

from camloom.engine.lowering.builder import Builder, widened
from camloom.engine.lowering.registry import Node
from camloom.engine.lowering.values import Host, Tensor, Value, dtype_of

_PRODUCTS = {"Conv", "ConvTranspose", "MatMul", "Gemm"}
_MOVES = {"Concat", "Reshape", "Transpose", "Flatten", "Squeeze", "Unsqueeze", "Split", "Slice", "Identity"}
_SHAPE_ONLY = {"Shape", "Size"}
_LARGEST, _SMALLEST_NORMAL = 65504.0, 2.0**-14


def inner_values(nodes: Sequence[onnx.NodeProto]) -> set[str]:
    inner: set[str] = set()
    for node in reversed(nodes):
        if node.op_type in _PRODUCTS or (node.op_type not in _SHAPE_ONLY and inner.intersection(node.output)):
            inner.update(filter(None, node.input))
    return inner


def exact_values(nodes: Sequence[onnx.NodeProto], outputs: Sequence[onnx.ValueInfoProto]) -> set[str]:
    """The values that something reads at full precision. Rounding any other to float16 early loses nothing."""
    exact = {output.name for output in outputs if output.type.tensor_type.elem_type != onnx.TensorProto.FLOAT16}
    for node in reversed(nodes):
        rounds = node.op_type in _PRODUCTS or (node.op_type in _MOVES and exact.isdisjoint(node.output))
        if not rounds and node.op_type not in _SHAPE_ONLY:
            exact.update(filter(None, node.input))
    return exact


def wide(g: Builder, value: Value) -> Tensor:
    return g.tensor(value, widened(dtype_of(value)))


def product_dtype(g: Builder, operands: Sequence[Value]) -> torch.dtype:
    """The dtype of a convolution or matrix product."""
    dtype = widened(dtype_of(operands[0]))
    return torch.float16 if g.half and dtype == torch.float32 and all(map(_fits, operands)) else dtype


def arithmetic_dtype(node: Node, operands: Sequence[Value]) -> torch.dtype:
    """The dtype in which operands of one ONNX type are combined into new numbers."""
    tensors = {operand.dtype for operand in operands if isinstance(operand, Tensor)}
    if node.inner and tensors == {torch.float16} and all(map(_fits, operands)):
        return torch.float16
    return widened(dtype_of(operands[0]))


def selection_dtype(g: Builder, node: Node, operands: Sequence[Value]) -> torch.dtype:
    """The dtype in which operands are only moved or chosen between, which rounds nothing by itself."""
    if all(isinstance(operand, Tensor) and operand.dtype == torch.float16 for operand in operands):
        return torch.float16
    return product_dtype(g, operands) if node.narrow else arithmetic_dtype(node, operands)


def _fits(value: Value) -> bool:
    if isinstance(value, Tensor | Host):
        return isinstance(value, Tensor)
    largest = float(np.abs(value[np.isfinite(value)]).max(initial=0))
    # A constant that is tiny throughout is an epsilon, and would stop guarding its division if it became zero.
    return largest == 0 or _SMALLEST_NORMAL <= largest <= _LARGEST
