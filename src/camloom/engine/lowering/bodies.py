"""Graphs within the graph: a model's own functions, and the branches of If."""

import copy
from collections.abc import Callable, Iterable, Iterator

import onnx
import onnx.inliner

from camloom.graph.walk import bodies_of, needed_for


def inlined(model: onnx.ModelProto, is_kept: Callable[[onnx.NodeProto], object]) -> onnx.ModelProto:
    """The model with each call of a function replaced by its body, but for the functions that have a kept call."""
    if not model.functions:
        return model
    model = copy.deepcopy(model)
    nodes = list(with_branches([*model.graph.node, *(node for function in model.functions for node in function.node)]))
    # ONNX's inliner drops an attribute that a call leaves out, even if the function has a default for it.
    defaults = {(function.domain, function.name): function.attribute_proto for function in model.functions}
    for node in nodes:
        given = {attribute.name for attribute in node.attribute}
        node.attribute.extend(each for each in defaults.get((node.domain, node.op_type), ()) if each.name not in given)
    kept = {(node.domain, node.op_type) for node in nodes if is_kept(node)}
    chosen = [(each.domain, each.name) for each in model.functions if (each.domain, each.name) not in kept]
    return onnx.inliner.inline_selected_functions(model, chosen) if chosen else model


def live_nodes(graph: onnx.GraphProto) -> list[onnx.NodeProto]:
    return needed_for([output.name for output in graph.output], graph.node)


def with_branches(nodes: Iterable[onnx.NodeProto]) -> Iterator[onnx.NodeProto]:
    """The nodes in running order, as if each If ran both branches and copied their results to its outputs."""
    for node in nodes:
        for branch in bodies_of(node) if node.op_type == "If" else ():
            yield from with_branches(live_nodes(branch))
            for result, name in zip(branch.output, node.output, strict=False):
                yield onnx.helper.make_node("Identity", [result.name], [name])
        yield node
