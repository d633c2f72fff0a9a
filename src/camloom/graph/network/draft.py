"""A graph under construction: its nodes, its constants and what is known of each value. It copies all it is given."""

import math
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import onnx

from camloom.errors import LayerError, ModelError, one_line, suggest
from camloom.graph.inference import SMALL_ELEMENTS, dtype_of, infer_types, make_type, shape_of
from camloom.graph.opsets import import_domains, opset_of
from camloom.graph.walk import bodies_of, in_running_order, needed_for, reads_of
from camloom.layers import Layer
from camloom.layers.call import Call
from camloom.layers.nodes import DOMAIN, make_node
from camloom.layers.sizes import Shape


class Draft:
    def __init__(self, model: onnx.ModelProto) -> None:
        """`model` is used up."""
        self.types = infer_types(model)
        self.opset = opset_of(model)
        self.inputs = [value.name for value in model.graph.input]
        self.nodes = list(model.graph.node)
        self.constants = {tensor.name: tensor for tensor in model.graph.initializer}
        self.layers: dict[str, Layer] = {}
        self.names = {*self.inputs, *self.constants, *(name for node in self.nodes for name in node.output)}
        self._shell = onnx.ModelProto()
        for field, value in model.ListFields():
            if field.name != "graph":
                self._shell.MergeFrom(onnx.ModelProto(**{field.name: value}))
        self._shell.graph.name = model.graph.name

    def shape(self, name: str) -> Shape:
        shape = shape_of(name, self.types.get(name))
        if shape is None:
            raise ModelError(f'the shape of "{name}" cannot be inferred; declare it in the model, or reshape it')
        return shape

    def dtype(self, name: str) -> np.dtype[Any]:
        dtype = dtype_of(self.types.get(name))
        if dtype is None:
            raise ModelError(f'the type of "{name}" cannot be inferred; declare it in the model, or cast it')
        return np.dtype(dtype)

    def new_name(self, kind: str) -> str:
        number = len(self.names)
        while (name := f"{kind}_{number}") in self.names:
            number += 1
        self.names.add(name)
        return name

    def constant(self, array: Any) -> str:
        name = self.new_name("constant")
        self.constants[name] = onnx.numpy_helper.from_array(array, name)
        self.types[name] = make_type(array.dtype, array.shape)
        return name

    def add(self, op_type: str, inputs: Sequence[str], attributes: Mapping[str, Any], outputs: int = 1) -> list[str]:
        """A standard node. ONNX's inference judges it at once, so that an error points at the line that made it."""
        if not onnx.defs.has(op_type, self.opset):
            known = {schema.name for schema in onnx.defs.get_all_schemas() if onnx.defs.has(schema.name, self.opset)}
            raise ModelError(
                f'"{op_type}" is no operator of ONNX {self.opset}; {suggest(op_type, sorted(known))[:200]}'
            )
        names = [self.new_name(op_type) for _ in range(outputs)]
        small = {x: self.constants[x] for x in inputs if x in self.constants}
        small = {name: tensor for name, tensor in small.items() if math.prod(tensor.dims) <= SMALL_ELEMENTS}
        try:
            node = make_node(op_type, inputs, names, attributes)
            if all(name in self.types for name in inputs if name):
                schema, opsets = onnx.defs.get_schema(op_type, self.opset), list(self._shell.opset_import)
                given = {name: self.types[name] for name in inputs if name}
                self.types.update(onnx.shape_inference.infer_node_outputs(schema, node, given, small, None, opsets))
                sizes = [dim for name in names if name in self.types for dim in self.types[name].tensor_type.shape.dim]
                if any(dim.HasField("dim_value") and dim.dim_value < 1 for dim in sizes):
                    raise ValueError("that leaves nothing of one axis")
        except (onnx.shape_inference.InferenceError, onnx.checker.ValidationError, TypeError, ValueError) as error:
            given_text = " and ".join(self.describe(name) for name in inputs if name)
            raise ModelError(f"{op_type} cannot take {given_text}: {one_line(error)}") from None
        self.nodes.append(node)
        return names

    def add_layer(self, call: Call, inputs: Sequence[str]) -> list[str]:
        layer = call.layer
        if self.layers.get(layer.name, layer) is not layer:
            raise LayerError(f"the network has another {layer} already; tell them apart with @layer(name=...)")
        shapes = call.shapes([self.shape(name) for name in inputs])
        names = [self.new_name(layer.name) for _ in shapes]
        self.nodes.append(make_node(layer.name, inputs, names, call.attributes, DOMAIN))
        self.types.update(zip(names, map(make_type, call.dtypes(self.dtype(inputs[0])), shapes), strict=True))
        self.layers[layer.name] = layer
        return names

    def describe(self, name: str) -> str:
        shape = shape_of(name, self.types.get(name))
        return f"{dtype_of(self.types.get(name)) or '?'}[{'...' if shape is None else ','.join(map(str, shape))}]"

    def finish(self, outputs: Mapping[str, str]) -> onnx.ModelProto:
        """A new model of all that these values need, which are given by the names that they are to have."""
        model = onnx.ModelProto()
        model.CopyFrom(self._shell)
        graph = model.graph
        graph.node.extend(needed_for(outputs.values(), in_running_order(self.nodes)))
        used = {*outputs.values(), *(name for node in graph.node for name in reads_of(node))}
        graph.initializer.extend(tensor for name, tensor in self.constants.items() if name in used)
        # A value takes its output's name, and whatever had that name gives way.
        renamed = {name: self.new_name(name) for name, value in outputs.items() if name in self.names and name != value}
        for name, value in outputs.items():
            if value not in (*self.inputs, *self.constants, *outputs) and value not in renamed:
                renamed[value] = name
        _rename(graph, renamed)
        for name, value in outputs.items():
            if renamed.get(value, value) != name:
                graph.node.append(make_node("Identity", [renamed.get(value, value)], [name], {}))
            graph.output.append(self._declared(value, name))
        graph.input.extend(self._declared(name, name) for name in self.inputs)
        original = {new: old for old, new in renamed.items()}
        for node in (node for node in graph.node if node.domain or not onnx.defs.has(node.op_type)):
            graph.value_info.extend(self._declared(original.get(x, x), x) for x in node.output if x not in outputs)
        import_domains(model)
        return model

    def _declared(self, value: str, name: str) -> onnx.ValueInfoProto:
        return onnx.ValueInfoProto(name=name, type=self.types.get(value))


def _rename(graph: onnx.GraphProto, names: Mapping[str, str]) -> None:
    for named in (*graph.initializer, *graph.output):
        named.name = names.get(named.name, named.name)
    for node in graph.node:
        node.input[:], node.output[:] = ([names.get(x, x) for x in side] for side in (node.input, node.output))
        for body in bodies_of(node):
            _rename(body, names)
