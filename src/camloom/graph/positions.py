"""Which values may take float16, and which lead to positions or angles and so may not. Nodes are in running order."""

from collections.abc import Callable, Container, Iterable, Sequence

import onnx

from camloom.graph.walk import SHAPE_ONLY

MOVES = {"Concat", "Reshape", "Transpose", "Flatten", "Squeeze", "Unsqueeze", "Split", "Slice", "Identity"}
# The input that holds positions or angles. Log is there for the inverse sigmoid of a box.
POSITIONS = {"GridSample": 1, "AffineGrid": 0, "RoiAlign": 1, "DeformConv": 2, "Sin": 0, "Cos": 0, "Log": 0}
_INDICES = {"ArgMax", "ArgMin", "TopK"}  # which are exact whatever they were found in


def positions_of(node: onnx.NodeProto) -> Sequence[str]:
    index = POSITIONS.get(node.op_type)
    return [] if index is None else node.input[index : index + 1]


def precise_values(nodes: Sequence[onnx.NodeProto]) -> set[str]:
    """The values that become a sampling grid or an angle by being only moved or scaled."""
    precise: set[str] = set()
    for node in reversed(nodes):
        if node.op_type in ("GridSample", "AffineGrid", "Sin", "Cos"):
            precise.update(positions_of(node))
        elif (node.op_type in MOVES or node.op_type == "Mul") and precise.intersection(node.output):
            precise.update(filter(None, node.input))
    return precise


def before_products(
    nodes: Sequence[onnx.NodeProto],
    precise: set[str],
    products: Container[str],
    reads: Callable[[onnx.NodeProto], Iterable[str]],
) -> set[str]:
    """The values that a product comes after, but for those on the way from a product to a position."""
    inner: set[str] = set()
    positions: set[str] = set()
    for node in (node for node in reversed(nodes) if node.op_type not in SHAPE_ONLY):
        if node.op_type in products or inner.intersection(node.output):
            inner.update(reads(node))
        rounds = node.op_type in products and precise.isdisjoint(node.output)
        if node.op_type in POSITIONS:
            positions.update(positions_of(node))
        elif positions.intersection(node.output) and not rounds and node.op_type not in _INDICES:
            positions.update(reads(node))
    return inner - positions
