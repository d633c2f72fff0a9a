"""A model's precision, written into its graph, for runtimes that do only what the graph says.

`to_float16` follows the torch back end's policy. Convolutions and matrix products take float16, and so does the
arithmetic between them. Arithmetic after the last of them decodes boxes, where float16 would cost up to half a pixel,
so it takes float32, as do positions, angles and whatever can overflow. An operator that no table here names keeps
the types that it had, which is always right.
"""

import copy
from collections.abc import Callable, Container, Iterable, Sequence
from typing import Any

import numpy as np
import onnx
from numpy.typing import NDArray
from onnx import numpy_helper

from camloom.graph.inference import infer_types
from camloom.graph.walk import SHAPE_ONLY, bodies_of, drop_unused, in_running_order, needed_for, reads_of, set_nodes
from camloom.layers.nodes import is_custom

HALF, FULL = onnx.TensorProto.FLOAT16, onnx.TensorProto.FLOAT
_NUMPY: dict[int, str] = {HALF: "float16", FULL: "float32"}
_LARGEST, _SMALLEST_NORMAL = 65504.0, 2.0**-14
_TYPE_ATTRIBUTES = ("to", "dtype", "output_dtype")

MOVES = {"Concat", "Reshape", "Transpose", "Flatten", "Squeeze", "Unsqueeze", "Split", "Slice", "Identity"}
# The input that holds positions or angles. Log is there for the inverse sigmoid of a box.
POSITIONS = {"GridSample": 1, "AffineGrid": 0, "RoiAlign": 1, "DeformConv": 2, "Sin": 0, "Cos": 0, "Log": 0}
_INDICES = {"ArgMax", "ArgMin", "TopK"}  # which are exact whatever they were found in
_PRODUCTS = {"Conv", "ConvTranspose", "MatMul", "Gemm", "Einsum"}
# These only move values or choose between them, which rounds nothing.
_SELECTIONS = MOVES | {"Gather", "Expand", "Tile", "DepthToSpace", "SpaceToDepth", "Pad", "Where", "Relu", "MaxPool"}
_ARITHMETIC = {
    *("Add", "Sub", "Mul", "Div", "Sum", "Max", "Min", "Neg", "Abs", "Clip", "Resize", "Upsample"),
    *("PRelu", "LeakyRelu", "Elu", "Sigmoid", "HardSigmoid", "HardSwish", "Tanh", "Erf", "Gelu", "Mish", "Softplus"),
    *("AveragePool", "GlobalAveragePool", "GlobalMaxPool", "BatchNormalization", "LayerNormalization", "Softmax"),
}
_OVERFLOWING = {"Pow", "Exp", "Log", "Sqrt", "Reciprocal", "ReduceMean", "ReduceSum", "ReduceSumSquare", "ReduceL2"}
# Where only some inputs have the result's type. The others are sizes, scales, indices or masks.
_OPERANDS = {
    **dict.fromkeys(("Reshape", "Squeeze", "Unsqueeze", "Split", "Slice", "Gather", "Expand", "Tile"), (0,)),
    **dict.fromkeys(("Resize", "Upsample", "ReduceMean", "ReduceSum", "ReduceSumSquare", "ReduceL2"), (0,)),
    "Pad": (0, 2),
    "Where": (1, 2),
}


def to_float32(model: onnx.ModelProto) -> onnx.ModelProto:
    """A copy in which all that was float16 is float32, the inputs and outputs included."""
    result = copy.deepcopy(model)
    _widen(result.graph)
    for function in result.functions:
        _widen_nodes(function.node)
    if any(map(is_custom, result.graph.node)):
        _widen_layer_results(result)
    return result


def _widen(graph: onnx.GraphProto) -> None:
    for value in (*graph.input, *graph.output, *graph.value_info):
        for kind in (value.type, value.type.sequence_type.elem_type, value.type.optional_type.elem_type):
            if kind.tensor_type.elem_type == HALF:
                kind.tensor_type.elem_type = FULL
    for tensor in (*graph.initializer, *(sparse.values for sparse in graph.sparse_initializer)):
        _widen_tensor(tensor)
    _widen_nodes(graph.node)


def _widen_nodes(nodes: Sequence[onnx.NodeProto]) -> None:
    for node in (node for node in nodes if not is_custom(node)):
        for attribute in node.attribute:
            if attribute.name in _TYPE_ATTRIBUTES and attribute.i == HALF:
                attribute.i = FULL
            _widen_tensor(attribute.t)
        for body in bodies_of(node):
            _widen(body)


def _widen_tensor(tensor: onnx.TensorProto) -> None:
    if tensor.data_type == HALF:
        tensor.CopyFrom(numpy_helper.from_array(numpy_helper.to_array(tensor).astype(np.float32), tensor.name))


def _widen_layer_results(model: onnx.ModelProto) -> None:
    """A layer that declares float16 gives it whatever it takes."""
    graph = model.graph
    for node in [node for node in in_running_order(graph.node) if is_custom(node)]:
        types = infer_types(model)
        for index, name in enumerate(node.output):
            if name in types and types[name].tensor_type.elem_type == HALF:
                node.output[index] = f"{name}/float16"
                graph.node.append(onnx.helper.make_node("Cast", [node.output[index]], [name], to=FULL))
    set_nodes(graph, in_running_order(graph.node))


def to_float16(model: onnx.ModelProto) -> onnx.ModelProto:
    """A copy that computes in float16 where that is safe. Inputs, outputs, layers and bodies keep their types."""
    result = copy.deepcopy(model)
    graph, values = result.graph, _Values(result)
    nodes = in_running_order(graph.node)
    precise = precise_values(nodes)
    inner = before_products(nodes, precise, _PRODUCTS, reads_of)
    for node in nodes:
        values.add(node, node.output[0] in inner, node.output[0] in precise)
    outputs = [values.get(value.name) for value in graph.output]
    set_nodes(graph, needed_for(outputs, values.nodes))
    drop_unused(graph)
    return result


class _Values:
    """A value keeps its name only in its first type, so a body that reads it by name is never surprised."""

    def __init__(self, model: onnx.ModelProto) -> None:
        self._graph = graph = model.graph
        self.nodes: list[onnx.NodeProto] = []
        self._declared: dict[str, int] = {name: x.tensor_type.elem_type for name, x in infer_types(model).items()}
        self._constants = {tensor.name: tensor for tensor in graph.initializer}
        for node in graph.node:
            if node.op_type == "Constant" and node.attribute[0].HasField("t"):
                self._constants[node.output[0]] = node.attribute[0].t
        self._computed: dict[str, int] = {}  # those that are computed in another type than they were
        self._versions: dict[tuple[str, int], str] = {}
        self._taken = {name for node in graph.node for name in node.output} | set(self._declared)
        self._fixed = set(self._constants)  # the same on every run
        # What must not be rounded: constants that do not fit, and quantised values, whose products are integer ones.
        self._unfit = {
            name
            for name, x in self._constants.items()
            if x.data_type == FULL and not fits_float16(numpy_helper.to_array(x))
        }

    def add(self, node: onnx.NodeProto, inner: bool, precise: bool) -> None:
        places = [i for i in _OPERANDS.get(node.op_type, range(len(node.input))) if "".join(node.input[i : i + 1])]
        operands = [node.input[index] for index in places]
        if node.op_type == "DequantizeLinear":
            self._unfit.update(node.output)
        elif not is_custom(node) and self._fixed.issuperset(reads_of(node)):
            self._fixed.update(node.output)
            self._unfit.update(node.output if self._unfit.intersection(operands) else ())
        declared = next((self._declared[name] for name in operands if name in self._declared), 0)
        kind = self._choose(node, operands, inner, precise) if declared in _NUMPY else None
        if kind is None and node.op_type in SHAPE_ONLY:
            node.input[0] = self.get(node.input[0], self._computed.get(node.input[0]))
        for name in reads_of(node):
            if kind is None or name not in operands:
                self.get(name)
        if kind is not None:
            for index, name in zip(places, operands, strict=True):
                if self._declared.setdefault(name, declared) in _NUMPY:  # Pow's exponent may be an integer
                    node.input[index] = self.get(name, kind)
            for index, name in enumerate(node.output):
                self._declared[name] = declared
                if kind != declared:
                    self._computed[name] = kind
                    node.output[index] = self._versions[name, kind] = self._new_name(name, kind)
        self.nodes.append(node)

    def _choose(self, node: onnx.NodeProto, operands: list[str], inner: bool, precise: bool) -> int | None:
        """The type to compute in, or None to leave the node as it is."""
        op = node.op_type
        if is_custom(node) or node.output[0] in self._fixed or (len(node.output) > 1 and op != "Split"):
            return None
        fits = self._unfit.isdisjoint(operands)
        if op in _PRODUCTS:
            return None if not fits else FULL if precise else HALF
        varying = [name for name in operands if name not in self._fixed]
        narrow = fits and all(self._computed.get(name, self._declared.get(name)) == HALF for name in varying)
        if op in _SELECTIONS:
            return HALF if narrow and (inner or varying == operands) else FULL
        if op in _ARITHMETIC:
            return HALF if narrow and inner else FULL
        return FULL if op in _OVERFLOWING else None

    def get(self, name: str, kind: int | None = None) -> str:
        """The name of a value in this type, or else in its first one. It is converted when first asked for."""
        declared = self._declared.get(name, 0)
        kind = kind or declared
        if kind == declared and name not in self._computed:
            return name
        if (name, kind) not in self._versions:
            new = self._versions[name, kind] = name if kind == declared else self._new_name(name, kind)
            if name in self._constants:
                array = numpy_helper.to_array(self._constants[name]).astype(_NUMPY[kind])
                self._graph.initializer.append(numpy_helper.from_array(array, new))
            else:
                source = self._versions[name, self._computed[name]] if name in self._computed else name
                self.nodes.append(onnx.helper.make_node("Cast", [source], [new], f"{new}/cast", to=kind))
        return self._versions[name, kind]

    def _new_name(self, name: str, kind: int) -> str:
        name = f"{name}/{_NUMPY[kind]}"
        while name in self._taken:
            name += "_"
        self._taken.add(name)
        return name


def fits_float16(array: NDArray[Any]) -> bool:
    largest = float(np.abs(array[np.isfinite(array)]).max(initial=0))
    # A constant that is tiny throughout is an epsilon, and would stop guarding its division if it became zero.
    return largest == 0 or _SMALLEST_NORMAL <= largest <= _LARGEST


def is_stored_in_half(model: onnx.ModelProto) -> bool:
    return any(weight.data_type == onnx.TensorProto.FLOAT16 for weight in model.graph.initializer)


def positions_of(node: onnx.NodeProto) -> Sequence[str]:
    index = POSITIONS.get(node.op_type)
    return [] if index is None else node.input[index : index + 1]


def precise_values(nodes: Sequence[onnx.NodeProto]) -> set[str]:
    """The values that become a sampling grid or an angle by being only moved or scaled. Nodes are in order."""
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
