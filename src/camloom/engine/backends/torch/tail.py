"""A lowered model cut in two: the network, which a CUDA graph holds, and a tail whose sizes depend on the data."""

from collections.abc import Iterable

from torch import fx

from camloom.engine.backends.torch.lowering.operators.findings import WAITING


def split_tail(module: fx.GraphModule) -> tuple[fx.GraphModule, fx.GraphModule | None]:
    """The tail takes the network's outputs. It works out sizes and constants anew, for a batch without padding."""
    late, data = set[fx.Node](), set[fx.Node]()
    for node in module.graph.nodes:
        if node.target in WAITING or not late.isdisjoint(node.all_input_nodes):
            late.add(node)
        elif node.op == "placeholder" or (node.target != "size" and not data.isdisjoint(node.all_input_nodes)):
            data.add(node)
    if not late:
        return module, None
    (results,) = module.graph.output_node().args
    tail = _needed(module, module.graph.output_node().all_input_nodes, data)
    between = [node for node in tail if node in data]
    inputs = module.graph.find_nodes(op="placeholder")
    return _part(module, _needed(module, between, set()), inputs, tuple(between)), _part(module, tail, between, results)


def _needed(module: fx.GraphModule, wanted: Iterable[fx.Node], given: set[fx.Node]) -> list[fx.Node]:
    needed = set(wanted)
    for node in reversed(module.graph.nodes):
        if node in needed and node not in given:
            needed.update(node.all_input_nodes)
    return [node for node in module.graph.nodes if node in needed]


def _part(
    module: fx.GraphModule, nodes: list[fx.Node], inputs: list[fx.Node], results: fx.node.Argument
) -> fx.GraphModule:
    graph = fx.Graph()
    copies = {node: graph.placeholder(f"input_{index}") for index, node in enumerate(inputs)}
    for node in (node for node in nodes if node not in copies):
        copies[node] = graph.node_copy(node, copies.__getitem__)
    graph.output(fx.node.map_arg(results, copies.__getitem__))
    return fx.GraphModule(module, graph, "Lowered").eval()
