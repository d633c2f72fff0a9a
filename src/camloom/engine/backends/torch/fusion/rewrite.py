"""A lowered module in which convolutions run on our own kernels."""

import operator
from collections import defaultdict
from collections.abc import Sequence
from typing import Any

import torch
from torch import fx

from camloom.engine.backends.torch.fusion.editing import Known, meta_values
from camloom.engine.backends.torch.fusion.operators import CONVOLUTION, MAX_POOL, PLAIN
from camloom.engine.backends.torch.fusion.patterns import VECTOR, Match, match, pooling_window
from camloom.engine.backends.torch.fusion.tiles import pack_bias, pack_dense, pack_depthwise

_MAX_SHARED = 128  # output channels up to which a convolution is joined with others of the same input


def fuse(module: fx.GraphModule, inputs: Sequence[torch.Tensor]) -> fx.GraphModule:
    """For inputs like these, at any batch size up to theirs. The module itself stays as it is."""
    known, taken = meta_values(module, inputs), set[fx.Node]()
    # From the end, so that of two convolutions that meet in an addition, the later one does it.
    matches = [found for node in reversed(module.graph.nodes) if (found := match(node, module, known, taken))]
    groups = {group[0].last: group for group in _siblings(matches, module.graph)}
    writer = _Writer(module, known)
    for node in module.graph.nodes:
        if node in groups:
            writer.convolve(groups[node])
        elif window := pooling_window(node, known):
            writer.pool(node, window)
        elif node not in writer.values:
            writer.values[node] = writer.graph.node_copy(node, writer.values.__getitem__)
    # The nodes that had no user are the output and the checks.
    kept = {writer.values[node] for node in module.graph.nodes if node.op == "placeholder" or not node.users}
    writer.graph.eliminate_dead_code(kept.__contains__)
    return fx.GraphModule(writer.buffers, writer.graph, "Fused").eval()


def launches(module: fx.GraphModule, inputs: Sequence[torch.Tensor]) -> list[tuple[Any, Any]]:
    """Each call of our operators with its arguments: the real weights, and meta tensors for all others."""
    known = meta_values(module, inputs)
    known |= {node: module.get_buffer(node.target) for node in module.graph.find_nodes(op="get_attr")}
    nodes = [node for node in module.graph.nodes if node.target in PLAIN]
    return [(node.target, fx.node.map_arg(node.args, known.__getitem__)) for node in nodes]


def _siblings(matches: list[Match], graph: fx.Graph) -> list[list[Match]]:
    """Convolutions that differ only in their weights are one with more channels, which reads the input once."""
    groups, places = defaultdict(list), {node: index for index, node in enumerate(graph.nodes)}
    for found in sorted(matches, key=lambda each: places[each.last]):
        is_alone = found.shortcut or found.is_depthwise or len(found.weight) > _MAX_SHARED
        groups[found.last if is_alone else (*found.sources, *found.window, found.activation, found.slope)].append(found)
    return list(groups.values())


class _Writer:
    def __init__(self, module: fx.GraphModule, known: Known) -> None:
        self.graph, self.buffers = fx.Graph(), dict(module.named_buffers(remove_duplicate=False))
        self.values: dict[fx.Node, fx.Node] = {}  # the new node for each old one
        self._known, self._dense = known, set[fx.Node]()

    def convolve(self, group: list[Match]) -> None:
        first = group[0]
        # Each one's channels are padded, so that every slice of the result starts on a 16-byte boundary.
        kernels, biases = ([_padded(getattr(each, name)) for each in group] for name in ("weight", "bias"))
        nodes, zooms = zip(*first.sources, strict=True)
        if first.is_depthwise:
            weight = pack_depthwise(kernels[0])
        else:
            weight = pack_dense(torch.cat(kernels), [self._known[node].shape[1] for node in nodes])
        channels = sum(map(len, kernels))
        tensors = list(map(self._by_pixel, nodes)), self._hold(weight), self._hold(pack_bias(torch.cat(biases)))
        shortcut = first.shortcut and self._by_pixel(first.shortcut)
        settings = list(zooms), first.window, channels, first.activation, first.slope, first.adds_last
        result, start = self.graph.call_function(CONVOLUTION, (*tensors, shortcut, *settings)), 0
        for each, padded in zip(group, kernels, strict=True):
            count = len(each.weight)
            own = result if count == channels else self.graph.call_method("narrow", (result, 1, start, count))
            self.values[each.last], start = own, start + len(padded)
            self._dense.add(each.last)

    def pool(self, old: fx.Node, window: list[int]) -> None:
        self.values[old] = self.graph.call_function(MAX_POOL, (self._by_pixel(old.args[0]), window))
        self._dense.add(old)

    def _by_pixel(self, old: Any) -> fx.Node:
        """Whatever else makes an input is asked for channels last, so that Inductor writes it that way at once."""
        whole = old.args[0].args[0] if old.target is operator.getitem and old.args[0].target == "split" else old
        if whole in self._dense and (whole is old or old.args[0].args[2] == 1):
            return self.values[old]
        return self.graph.call_method("contiguous", (self.values[old],), {"memory_format": torch.channels_last})

    def _hold(self, data: torch.Tensor) -> fx.Node:
        self.buffers[name := f"packed_{len(self.buffers)}"] = data
        return self.graph.get_attr(name)


def _padded(values: torch.Tensor) -> torch.Tensor:
    return torch.cat([values, values.new_zeros(-len(values) % VECTOR, *values.shape[1:])])
