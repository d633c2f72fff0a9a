"""A model's own functions."""

import copy
from collections.abc import Callable, Iterable, Iterator

import onnx
import onnx.inliner

from camloom.graph.walk import bodies_of


def inlined(
    model: onnx.ModelProto, is_kept: Callable[[onnx.NodeProto], object] = lambda node: False
) -> onnx.ModelProto:
    """The model with each call of a function replaced by its body, but for the functions that have a kept call."""
    if not model.functions:
        return model
    model = copy.deepcopy(model)
    nodes = list(_all([*model.graph.node, *(node for function in model.functions for node in function.node)]))
    # ONNX's inliner drops an attribute that a call leaves out, even if the function has a default for it.
    defaults = {(function.domain, function.name): function.attribute_proto for function in model.functions}
    for node in nodes:
        given = {attribute.name for attribute in node.attribute}
        node.attribute.extend(each for each in defaults.get((node.domain, node.op_type), ()) if each.name not in given)
    kept = {(node.domain, node.op_type) for node in nodes if is_kept(node)}
    chosen = [(each.domain, each.name) for each in model.functions if (each.domain, each.name) not in kept]
    if not kept:
        return onnx.inliner.inline_local_functions(model)
    return onnx.inliner.inline_selected_functions(model, chosen) if chosen else model


def _all(nodes: Iterable[onnx.NodeProto]) -> Iterator[onnx.NodeProto]:
    for node in nodes:
        yield node
        for body in bodies_of(node):
            yield from _all(body.node)
