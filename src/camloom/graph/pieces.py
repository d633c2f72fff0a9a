"""A graph cut at its layers, for runtimes that cannot hold them: standard pieces, with the layers in between."""

from collections.abc import Callable, Iterable, Sequence
from typing import Any, NamedTuple

import onnx

from camloom.graph.inference import Types, infer_types
from camloom.graph.walk import computed_from, in_running_order, needed_for, part_of, reads_of, writes_of
from camloom.layers.nodes import call_of, custom_nodes

Run = Callable[[list[Any]], Sequence[Any]]  # from arrays to arrays, both by position
_FLOAT = onnx.helper.make_tensor_type_proto(onnx.TensorProto.FLOAT, None)


class _Step(NamedTuple):
    inputs: list[str]
    outputs: list[str]
    run: Run


class Chain:
    """Runs a model piece by piece. It keeps nothing between runs, so threads can share it if they can its pieces.

    `open_piece` is called once for each standard piece. Its inputs have a type, and a shape if that could be
    inferred; its outputs have only names. `place` puts a layer's constant where the layer will run.
    """

    def __init__(
        self,
        model: onnx.ModelProto,
        open_piece: Callable[[onnx.ModelProto], Run],
        place: Callable[[Any], Any] = lambda array: array,
    ) -> None:
        graph = model.graph
        self._inputs, self._outputs = [x.name for x in graph.input], [x.name for x in graph.output]
        self._constants: dict[str, Any] = {}
        self._steps: list[_Step] = []
        if not custom_nodes(model):
            self._steps.append(_Step(self._inputs, self._outputs, open_piece(model)))
            return
        weights = {weight.name: weight for weight in graph.initializer}
        for part in cut(model):
            if isinstance(part, onnx.NodeProto):
                step = _Step(list(part.input), list(part.output), call_of(part).run)
            else:
                step = _Step([x.name for x in part.graph.input], [x.name for x in part.graph.output], open_piece(part))
            self._steps.append(step)
        for name in weights.keys() & {*self._outputs, *(name for step in self._steps for name in step.inputs)}:
            self._constants[name] = place(onnx.numpy_helper.to_array(weights[name]).copy())
        self._last_reader = {name: step for step in self._steps for name in step.inputs}

    def __call__(self, arrays: list[Any]) -> Sequence[Any]:
        if not self._constants and len(self._steps) == 1 and self._steps[0][:2] == (self._inputs, self._outputs):
            return self._steps[0].run(arrays)
        given = {**self._constants, **dict(zip(self._inputs, arrays, strict=True))}
        values = dict(given)
        for step in self._steps:
            values.update(zip(step.outputs, step.run([values[name] for name in step.inputs]), strict=True))
            for name in step.inputs:
                if self._last_reader[name] is step and name not in self._outputs:
                    values.pop(name, None)
        return [values[name].copy() if name in given else values[name] for name in self._outputs]


def cut(model: onnx.ModelProto) -> list[onnx.ModelProto | onnx.NodeProto]:
    """Pieces and layer nodes in running order. Constants and sizes are made again in each piece that uses them."""
    graph, types = model.graph, infer_types(model)
    outputs = [value.name for value in graph.output]
    nodes = needed_for(outputs, in_running_order(graph.node))
    custom = {node.output[0] for node in custom_nodes(model)}
    weights = {weight.name for weight in graph.initializer}
    have = {value.name for value in graph.input}
    data = computed_from(have.union(*(writes_of(node) for node in nodes if node.output[0] in custom)), nodes)
    stages: list[tuple[list[onnx.NodeProto], list[str], onnx.NodeProto | None]] = []
    for layer in [*(node for node in nodes if node.output[0] in custom), None]:
        wanted = [name for name in (layer.input if layer else outputs) if name not in have and name not in weights]
        body = needed_for(wanted, [node for node in nodes if have.isdisjoint(node.output)])
        stages.append((body, wanted, layer))
        have.update(data.intersection(name for node in body for name in writes_of(node)), layer.output if layer else ())

    parts: list[onnx.ModelProto | onnx.NodeProto] = []
    later = set(outputs)
    for body, wanted, layer in reversed(stages):
        if layer:
            parts.append(layer)
            later.update(layer.input)
        if body:
            made = [name for node in body for name in writes_of(node)]
            reads = dict.fromkeys(name for node in body for name in reads_of(node))
            inputs = [name for name in reads if name not in made and name not in weights]
            gives = [*wanted, *(name for name in made if name in later and name in data)]
            parts.append(part_of(model, gives, body, _declared(inputs, types)))
            later.update(inputs)
    return parts[::-1]


def _declared(names: Iterable[str], types: Types) -> list[onnx.ValueInfoProto]:
    return [onnx.helper.make_value_info(name, types.get(name, _FLOAT)) for name in names]
