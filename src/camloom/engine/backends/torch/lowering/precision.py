"""Where float16 is used when `half` is on.

Convolutions and matrix products take float16. A value is *inner* if one of them comes after it: arithmetic on inner
values stays in float16, constants included, so that a bias or a slope does not promote the backbone. Arithmetic after
the last of them decodes boxes, where float16 would cost up to half a pixel, so it runs in float32. Operators that can
overflow ask for `wide` wherever they are.

A transformer detector also computes with positions between its products: it refines boxes, samples at them and takes
their sines. So whatever leads from a product to an input in `POSITIONS` is not inner either. And a product whose
result is itself the position, such as an affine grid or places times frequencies, is *precise*: it takes float32.
"""

from collections.abc import Sequence

import onnx
import torch

from camloom.engine.backends.torch.lowering.builder import Builder, widened
from camloom.engine.backends.torch.lowering.registry import Node
from camloom.engine.backends.torch.lowering.values import FxTensor, Host, Refusal, Value, dtype_of
from camloom.graph.precision import MOVES, before_products, fits_float16, positions_of
from camloom.graph.walk import SHAPE_ONLY

_PRODUCTS = {"Conv", "ConvTranspose", "MatMul", "Gemm", "Einsum", "Attention", "DeformConv"}


def inner_values(nodes: Sequence[onnx.NodeProto], precise: set[str]) -> set[str]:
    """The nodes of branches are among `nodes`, so only a node's own inputs count."""
    return before_products(nodes, precise, _PRODUCTS, lambda node: filter(None, node.input))


def exact_values(
    nodes: Sequence[onnx.NodeProto], outputs: Sequence[onnx.ValueInfoProto], precise: set[str]
) -> set[str]:
    """The values that something reads at full precision. Rounding any other to float16 early loses nothing."""
    exact = {output.name for output in outputs if output.type.tensor_type.elem_type != onnx.TensorProto.FLOAT16}
    for node in reversed(nodes):
        rounds = _rounds(node, precise) or (node.op_type in MOVES and exact.isdisjoint(node.output))
        if not rounds and node.op_type not in SHAPE_ONLY:
            exact.update(filter(None, node.input))
        exact.update(positions_of(node))
    return exact


def wide(g: Builder, value: Value) -> FxTensor:
    return g.tensor(value, widened(dtype_of(value)))


def product_dtype(g: Builder, operands: Sequence[Value]) -> torch.dtype:
    """The dtype of a convolution or matrix product."""
    dtype = widened(dtype_of(operands[0]))
    return torch.float16 if g.half and dtype == torch.float32 and all(map(_fits, operands)) else dtype


def float_product_dtype(g: Builder, node: Node, operands: Sequence[Value]) -> torch.dtype:
    """The dtype in which this node multiplies them."""
    dtype = widened(dtype_of(operands[0])) if node.precise else product_dtype(g, operands)
    if not dtype.is_floating_point and g.device.type != "cpu":
        raise Refusal("integer products on a GPU")
    return dtype


def arithmetic_dtype(node: Node, operands: Sequence[Value]) -> torch.dtype:
    """The dtype in which operands of one ONNX type are combined into new numbers."""
    tensors = {operand.dtype for operand in operands if isinstance(operand, FxTensor)}
    if node.inner and tensors == {torch.float16} and all(map(_fits, operands)):
        return torch.float16
    return widened(dtype_of(operands[0]))


def selection_dtype(g: Builder, node: Node, operands: Sequence[Value]) -> torch.dtype:
    """The dtype in which operands are only moved or chosen between, which rounds nothing by itself."""
    if all(isinstance(operand, FxTensor) and operand.dtype == torch.float16 for operand in operands):
        return torch.float16
    return product_dtype(g, operands) if node.narrow else arithmetic_dtype(node, operands)


def _rounds(node: onnx.NodeProto, precise: set[str]) -> bool:
    return node.op_type in _PRODUCTS and precise.isdisjoint(node.output)


def _fits(value: Value) -> bool:
    if isinstance(value, FxTensor | Host):
        return isinstance(value, FxTensor)
    return fits_float16(value)
