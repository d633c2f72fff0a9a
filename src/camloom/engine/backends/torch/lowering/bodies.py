"""The branches of If, as graphs within the graph."""

from collections.abc import Iterable, Iterator

import onnx

from camloom.graph.walk import bodies_of, needed_for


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
