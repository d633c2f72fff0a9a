"""The walk over an ONNX graph: each node is folded, kept on the host, lowered or refused."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import cached_property

import numpy as np
import onnx
import torch
from onnx import numpy_helper
from torch import fx

from camloom.engine.lowering import operators  # noqa: F401  (fills the registry)
from camloom.engine.lowering.builder import Builder, widened
from camloom.engine.lowering.host import fold, on_host
from camloom.engine.lowering.precision import exact_values, inner_values
from camloom.engine.lowering.registry import OPERATORS, Node, Operator
from camloom.engine.lowering.values import Host, Refusal, Tensor, Value, onnx_dtype
from camloom.errors import ModelError, one_line

_STANDARD = ("", "ai.onnx")
_WAY_OUT = 'use the onnxruntime back end (backend="onnxruntime")'
Custom = Callable[[onnx.NodeProto], Operator | None]


def unsupported(model: onnx.ModelProto) -> list[str]:
    """The model's operators that have no lowering, sorted. `lower` may still refuse a form of one that has."""
    return sorted({_name(node) for node in _live_nodes(model.graph)} - OPERATORS.keys())


def lower(model: onnx.ModelProto, device: torch.device, half: bool, custom: Custom | None = None) -> fx.GraphModule:
    """The model as a module on `device`, which takes the inputs by position and returns a tuple of the outputs.

    Outputs are contiguous and of their declared dtype; one that the graph merely passes through may share its input's
    memory. Float inputs may have any float dtype and layout. `half` runs the network in float16 as precision.py
    describes; without it everything runs in float32, whatever the model is stored in.

    `custom` is asked first for every node. An operator that it returns always runs on the device, even when all its
    inputs are constant, and answers for the node's attributes itself.
    """
    return _Walk(model, Builder(device, half), custom).run()


class _Walk:
    def __init__(self, model: onnx.ModelProto, builder: Builder, custom: Custom | None) -> None:
        self.custom = custom
        self.model = model
        self.g = builder
        self.opset = next((opset.version for opset in model.opset_import if opset.domain in _STANDARD), 0)
        self.nodes = _live_nodes(model.graph)
        self.inner = inner_values(self.nodes)
        self.exact = exact_values(self.nodes, model.graph.output)
        self.used = {name for node in self.nodes for name in node.input} | {out.name for out in model.graph.output}
        self.values: dict[str, Value] = {}

    def run(self) -> fx.GraphModule:
        graph = self.model.graph
        for weight in graph.initializer:
            with _blaming(f'weight "{weight.name}"'):
                if weight.data_location == onnx.TensorProto.EXTERNAL:
                    raise Refusal("a way to read data that was left in an external file")
                self.values[weight.name] = numpy_helper.to_array(weight)
        inputs = [info for info in graph.input if info.name not in self.values]
        placeholders = [self.g.graph.placeholder(f"input_{index}") for index in range(len(inputs))]
        for info, placeholder in zip(inputs, placeholders, strict=True):
            with _blaming(f'input "{info.name}"'):
                self.values[info.name] = self._input(info, placeholder)
        for proto in self.nodes:
            with _blaming(f'{_name(proto)} node with output "{next(filter(None, proto.output))}"'):
                self._node(proto)
        outputs = []
        typed = all(info.type.tensor_type.elem_type for info in graph.output)
        for info in graph.output if typed else self._inferred.output:
            with _blaming(f'output "{info.name}"'):
                outputs.append(self._output(info))
        return self.g.finish(outputs)

    def _input(self, info: onnx.ValueInfoProto, placeholder: fx.Node) -> Tensor:
        declared = info.type.tensor_type
        if not declared.HasField("shape"):
            raise Refusal("inputs that are not tensors of a known rank")
        x = Tensor(placeholder, len(declared.shape.dim), onnx_dtype(declared.elem_type))
        if not x.dtype.is_floating_point:
            return x
        dtype = widened(x.dtype)
        if self.g.half and dtype == torch.float32 and x.ndim == 4 and info.name in self.inner:
            dtype = torch.float16
        # Always cast: the caller may pass another float dtype than the declared one.
        return self.g.call("to", x, dtype, gives=dtype)

    def _node(self, proto: onnx.NodeProto) -> None:
        custom = self.custom(proto) if self.custom else None
        if custom is None and _name(proto) not in OPERATORS:
            raise Refusal("this operator")
        inputs = [self._value(name) if name else None for name in proto.input]
        inner, narrow = not self.inner.isdisjoint(proto.output), self.exact.isdisjoint(proto.output)
        node = Node(proto, self.opset, inputs, inner, narrow, lambda name: self._declared_shapes.get(name))
        if custom is None:
            results = fold(node) if all(isinstance(value, np.ndarray) for value in node.given) else on_host(node)
        else:
            results, node.unread = None, []
        if results is None:
            lowered = (custom or OPERATORS[node.op])(self.g, node)
            results = [lowered] if isinstance(lowered, np.ndarray | Host | Tensor) else list(lowered)
        if node.unread:
            raise Refusal(f"the attribute {node.unread[0]}")
        for name in proto.output[len(results) :]:
            if name and name in self.used:
                raise Refusal(f'its optional output "{name}"')
        self.values.update(zip(proto.output, results, strict=False))

    def _output(self, info: onnx.ValueInfoProto) -> Tensor:
        value, dtype = self._value(info.name), onnx_dtype(info.type.tensor_type.elem_type)
        if isinstance(value, np.ndarray):
            # A copy, so that the caller cannot write into the module's own buffer.
            return self.g.call("clone", self.g.tensor(value, dtype))
        x = self.g.tensor(value)
        if x.dtype != dtype:
            x = self.g.call("to", x, dtype, gives=dtype, memory_format=torch.contiguous_format)
        return self.g.call("contiguous", x)

    def _value(self, name: str) -> Value:
        if name not in self.values:
            raise ValueError(f'no earlier node, input or dense weight gives "{name}"')
        return self.values[name]

    @cached_property
    def _inferred(self) -> onnx.GraphProto:
        """The graph after ONNX's own inference. Few models need it, and it copies the weights."""
        return onnx.shape_inference.infer_shapes(self.model, data_prop=True).graph

    @cached_property
    def _declared_shapes(self) -> dict[str, list[int]]:
        """The shapes that the model declares or implies, with -1 for a dynamic axis."""
        graph = self._inferred
        return {
            info.name: [dim.dim_value if dim.HasField("dim_value") else -1 for dim in info.type.tensor_type.shape.dim]
            for info in (*graph.input, *graph.value_info, *graph.output)
            if info.type.tensor_type.HasField("shape")
        }


@contextmanager
def _blaming(subject: str) -> Iterator[None]:
    try:
        yield
    except Refusal as refusal:
        raise ModelError(f"{subject}: the torch back end lacks {refusal}; {_WAY_OUT}") from None
    except (ArithmeticError, LookupError, RuntimeError, TypeError, ValueError) as error:
        # A malformed node fails in NumPy or PyTorch, whose messages do not say which node it was.
        raise ModelError(f"{subject}: the torch back end cannot lower it ({one_line(error)}); {_WAY_OUT}") from error


def _name(node: onnx.NodeProto) -> str:
    return node.op_type if node.domain in _STANDARD else f"{node.domain}.{node.op_type}"


def _live_nodes(graph: onnx.GraphProto) -> list[onnx.NodeProto]:
    needed = {output.name for output in graph.output}
    live = []
    for node in reversed(graph.node):
        if needed.intersection(node.output):
            needed.update(filter(None, node.input))
            live.append(node)
    return live[::-1]
