"""Ways through a graph that take in the bodies of If, Loop and Scan."""

import heapq
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from typing import Any

import onnx
from onnx import numpy_helper

SHAPE_ONLY = frozenset({"Shape", "Size"})  # operators that read a value's shape, and none of its numbers


def bodies_of(node: onnx.NodeProto) -> Iterator[onnx.GraphProto]:
    for attribute in node.attribute:
        if attribute.HasField("g"):
            yield attribute.g
        yield from attribute.graphs


def tensors_in(graph: onnx.GraphProto) -> Iterator[onnx.TensorProto]:
    """Every stored tensor: initializers and the values of attributes."""
    yield from graph.initializer
    for node in graph.node:
        for attribute in node.attribute:
            if attribute.HasField("t"):
                yield attribute.t
            yield from attribute.tensors
        for body in bodies_of(node):
            yield from tensors_in(body)


def constants_of(graph: onnx.GraphProto) -> set[str]:
    names = {name for node in graph.node if node.op_type == "Constant" for name in node.output}
    return names.union(weight.name for weight in graph.initializer)


def stored_value(graph: onnx.GraphProto, name: str | None) -> Any:
    """The array of a weight or a Constant, or None."""
    tensors = [tensor for tensor in graph.initializer if tensor.name == name]
    constants = (node for node in graph.node if node.op_type == "Constant" and node.output[0] == name)
    tensors += [attribute.t for node in constants for attribute in node.attribute if attribute.name == "value"]
    return numpy_helper.to_array(tensors[0]) if tensors else None


def reads_of(node: onnx.NodeProto) -> list[str]:
    """The node's inputs, then the values that its bodies take from the graph around them."""
    names = list(node.input)
    for body in bodies_of(node):
        local = {value.name for value in body.input} | {tensor.name for tensor in body.initializer}
        local.update(name for inner in body.node for name in inner.output)
        used = [name for inner in body.node for name in reads_of(inner)] + [value.name for value in body.output]
        names += [name for name in used if name not in local]
    return [name for name in dict.fromkeys(names) if name]


def writes_of(node: onnx.NodeProto) -> list[str]:
    return [name for name in node.output if name]


def needed_for(outputs: Iterable[str], nodes: Sequence[onnx.NodeProto]) -> list[onnx.NodeProto]:
    """The nodes, given in running order, that the outputs depend on."""
    wanted = set(outputs)
    kept = []
    for node in reversed(nodes):
        if wanted.intersection(node.output):
            wanted.update(reads_of(node))
            kept.append(node)
    return kept[::-1]


def computed_from(sources: Iterable[str], nodes: Iterable[onnx.NodeProto]) -> set[str]:
    """These values, and all that depend on the numbers in them rather than on their shapes. Nodes are in order."""
    names = set(sources)
    for node in nodes:
        if node.op_type not in SHAPE_ONLY and names.intersection(reads_of(node)):
            names.update(writes_of(node))
    return names


def in_running_order(nodes: Sequence[onnx.NodeProto]) -> list[onnx.NodeProto]:
    """Producers before consumers, which graph editors do not always keep to. Sorted nodes keep their order."""
    produced = {name for node in nodes for name in writes_of(node)}
    lacking = [produced.intersection(reads_of(node)) for node in nodes]
    readers = defaultdict(list)
    for index, names in enumerate(lacking):
        for name in names:
            readers[name].append(index)
    ready = [index for index, names in enumerate(lacking) if not names]
    ordered = []
    while ready:
        ordered.append(nodes[heapq.heappop(ready)])
        for name in ordered[-1].output:
            for index in readers.pop(name, ()):
                lacking[index].remove(name)
                if not lacking[index]:
                    heapq.heappush(ready, index)
    return ordered


def set_nodes(graph: onnx.GraphProto, nodes: Iterable[onnx.NodeProto]) -> None:
    """They may be the graph's own."""
    copies = onnx.GraphProto(node=nodes).node
    del graph.node[:]
    graph.node.extend(copies)


def drop_unused(graph: onnx.GraphProto) -> None:
    """Remove the weights and recorded types that no node or output names."""
    used = {name for node in graph.node for name in (*reads_of(node), *node.output)} | {x.name for x in graph.output}
    for entries in (graph.initializer, graph.value_info):
        for index in reversed([index for index, entry in enumerate(entries) if entry.name not in used]):
            del entries[index]


def part_of(
    model: onnx.ModelProto,
    outputs: Iterable[str],
    nodes: Sequence[onnx.NodeProto] | None = None,
    inputs: Sequence[onnx.ValueInfoProto] | None = None,
) -> onnx.ModelProto:
    """A model that computes just these values, with no claim about their types or shapes."""
    names = list(dict.fromkeys(outputs))
    kept = needed_for(names, model.graph.node if nodes is None else nodes)
    used = {name for node in kept for name in reads_of(node)}.union(names)
    part = onnx.ModelProto(ir_version=model.ir_version, opset_import=model.opset_import, functions=model.functions)
    part.graph.name = "part"
    part.graph.node.extend(kept)
    part.graph.input.extend(model.graph.input if inputs is None else inputs)
    part.graph.output.extend(onnx.ValueInfoProto(name=name) for name in names)
    part.graph.initializer.extend(tensor for tensor in model.graph.initializer if tensor.name in used)
    part.graph.sparse_initializer.extend(model.graph.sparse_initializer)
    return part
