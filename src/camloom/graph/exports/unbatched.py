"""Outputs that have no batch axis, as in insightface's SCRFD, whose export mixes a batch's pictures."""

import copy

import numpy as np
import onnx
from onnx import numpy_helper

from camloom.graph.walk import stored_value

_CELLS_FIRST = [2, 3, 0, 1]


def with_batch_axes(model: onnx.ModelProto) -> onnx.ModelProto:
    """A copy that gives [batch, rows, columns], if each output is a map's cells as [rows, columns]. Else the model."""
    if not _endings(model.graph):
        return model
    model = copy.deepcopy(model)
    graph = model.graph
    for output, (transpose, reshape, columns) in zip(graph.output, _endings(graph), strict=True):
        transpose.attribute[0].ints[:] = [0, 2, 3, 1]
        reshape.input[1] = f"{output.name}/batched"
        graph.initializer.append(numpy_helper.from_array(np.array([0, -1, columns], np.int64), reshape.input[1]))
        output.CopyFrom(onnx.helper.make_tensor_value_info(output.name, output.type.tensor_type.elem_type, [None] * 3))
    del graph.value_info[:]
    return model


def _endings(graph: onnx.GraphProto) -> list[tuple[onnx.NodeProto, onnx.NodeProto, int]]:
    makers, endings = {name: node for node in graph.node for name in node.output}, []

    def maker(name: str) -> onnx.NodeProto:
        node = makers.get(name, onnx.NodeProto())
        return maker(node.input[0]) if node.op_type == "Sigmoid" else node

    for output in graph.output:
        if (reshape := maker(output.name)).op_type != "Reshape":
            return []
        transpose = maker(reshape.input[0])
        if transpose.op_type != "Transpose" or [x.ints for x in transpose.attribute] != [_CELLS_FIRST]:
            return []
        if (shape := stored_value(graph, reshape.input[1])) is None or shape.tolist()[:-1] != [-1]:
            return []
        endings.append((transpose, reshape, int(shape[1])))
    return endings
