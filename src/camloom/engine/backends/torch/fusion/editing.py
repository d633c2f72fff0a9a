"""A copy of a lowered module, in which nodes are replaced by others of the same value."""

from collections.abc import Sequence
from typing import Any

import torch
from torch import fx

from camloom.engine.backends.torch.lowering.trials import on_meta

Known = dict[fx.Node, Any]  # each node's value, with meta tensors for tensors


def meta_values(module: fx.GraphModule, inputs: Sequence[torch.Tensor]) -> Known:
    placeholders = module.graph.find_nodes(op="placeholder")
    known: Known = {node: x.to("meta") for node, x in zip(placeholders, inputs, strict=True)}
    buffers = dict(module.named_buffers(remove_duplicate=False))
    for node in module.graph.nodes:
        if node.op not in ("placeholder", "output"):
            known[node] = on_meta(node, known, buffers)
    return known


class Editor:
    def __init__(self, module: fx.GraphModule, inputs: Sequence[torch.Tensor]) -> None:
        self.graph, copies = fx.Graph(), dict[fx.Node, fx.Node]()
        self.graph.output(self.graph.graph_copy(module.graph, copies))
        self.known = {copies[node]: value for node, value in meta_values(module, inputs).items()}
        self._buffers = dict(module.named_buffers(remove_duplicate=False))
        # The nodes that have no user are the output and the checks.
        self._kept = {node for node in self.graph.nodes if node.op == "placeholder" or not node.users}

    def constant(self, node: Any) -> torch.Tensor | None:
        return self._buffers[str(node.target)] if isinstance(node, fx.Node) and node.op == "get_attr" else None

    def call(self, target: Any, *args: Any, **kwargs: Any) -> fx.Node:
        """A function, or a method by name. Tensors among the arguments become buffers."""
        args = tuple(self._hold(x) if isinstance(x, torch.Tensor) else x for x in args)
        node = self.graph.create_node(
            "call_method" if isinstance(target, str) else "call_function", target, args, kwargs
        )
        self.known[node] = on_meta(node, self.known, self._buffers)
        return node

    def _hold(self, data: torch.Tensor) -> fx.Node:
        self._buffers[name := f"folded_{len(self._buffers)}"] = data
        self.known[node := self.graph.get_attr(name)] = data.to("meta")
        return node

    def replace(self, old: fx.Node, new: fx.Node) -> None:
        old.replace_all_uses_with(new)
        unused = [old]
        while unused:
            if not ((node := unused.pop()).users or node in self._kept or node._erased):
                unused += node.all_input_nodes
                self.graph.erase_node(node)

    def module(self) -> fx.GraphModule:
        return fx.GraphModule(self._buffers, self.graph, "Simplified").eval()


def made_by(node: Any, *targets: Any) -> bool:
    """Whether it is a call of one of these, whose numbers have only one user. Tracing drops what is only measured."""
    if not isinstance(node, fx.Node) or node.target not in targets or node.kwargs:
        return False
    return sum(user.target != "size" for user in node.users) == 1
