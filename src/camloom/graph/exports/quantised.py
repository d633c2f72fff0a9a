"""Dynamically quantised models as float ones.

Their integer products have no GPU kernels here, and their scales are taken over a whole batch, which mixes pictures.
"""

import copy
import logging

import numpy as np
import onnx
from onnx import numpy_helper

from camloom.graph.walk import drop_unused, needed_for, set_nodes

log = logging.getLogger("camloom")
_FLOAT_OPERATORS = {"ConvInteger": "Conv", "MatMulInteger": "MatMul"}


def dequantised(model: onnx.ModelProto) -> onnx.ModelProto:
    """A copy in which products take float values and the dequantised weights, or the model if it has no such product.

    It knows what ONNX Runtime's `quantize_dynamic` writes: the product, a Cast, and a Mul by both scales.
    """
    if not any(node.op_type in _FLOAT_OPERATORS for node in model.graph.node):
        return model
    model = copy.deepcopy(model)
    graph, count = model.graph, 0
    makers = {name: node for node in graph.node for name in node.output}
    weights = {tensor.name: tensor for tensor in graph.initializer}

    def maker(name: str, *op_types: str) -> onnx.NodeProto | None:
        return makers[name] if name in makers and makers[name].op_type in op_types else None

    for node in (node for node in graph.node if node.op_type == "Mul"):
        cast, scales = maker(node.input[0], "Cast"), maker(node.input[1], "Mul")
        product = cast and maker(cast.input[0], *_FLOAT_OPERATORS)
        quantiser = product and maker(product.input[0], "DynamicQuantizeLinear")
        if not (scales and product and quantiser and quantiser.output[1] in scales.input):
            continue
        names = [product.input[1], scales.input[scales.input[0] == quantiser.output[1]], *product.input[3:]]
        if not set(names) <= set(weights):
            continue
        values, scale, *zero = (numpy_helper.to_array(weights[name]).astype(np.float32) for name in names)
        along = (-1, *[1] * (values.ndim - 1)) if product.op_type == "ConvInteger" else (-1,)
        values = (values - (zero[0].reshape(along) if zero else 0)) * scale.reshape(along)
        graph.initializer.append(numpy_helper.from_array(values, name := f"{node.output[0]}/dequantised"))
        node.op_type, node.input[:], count = _FLOAT_OPERATORS[product.op_type], [quantiser.input[0], name], count + 1
        node.attribute.extend(product.attribute)
    set_nodes(graph, needed_for([output.name for output in graph.output], graph.node))
    drop_unused(graph)
    log.info("%d dynamically quantised products run in floats on the GPU, with the file's weights", count)
    return model
