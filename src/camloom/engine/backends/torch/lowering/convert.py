"""The walk over an ONNX graph: each node is folded, kept on the host, lowered or refused."""

from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from functools import cached_property

import numpy as np
import onnx
import torch
from onnx import numpy_helper
from onnx.checker import ValidationError
from torch import fx

from camloom.engine.backends.torch.lowering import operators  # noqa: F401  (fills the registry)
from camloom.engine.backends.torch.lowering.builder import Builder, widened
from camloom.engine.backends.torch.lowering.host import fold, on_host
from camloom.engine.backends.torch.lowering.precision import exact_values, inner_values
from camloom.engine.backends.torch.lowering.registry import OPERATORS, Node, Operator
from camloom.engine.backends.torch.lowering.trials import Trials
from camloom.engine.backends.torch.lowering.values import FxTensor, Host, Refusal, Value, onnx_dtype
from camloom.errors import ModelError, one_line
from camloom.graph.functions import inlined
from camloom.graph.opsets import opset_of
from camloom.graph.precision import precise_values
from camloom.graph.walk import bodies_of, needed_for
from camloom.layers.nodes import STANDARD_DOMAINS

_WAY_OUT = 'use the onnxruntime back end (backend="onnxruntime")'
_DATA_DEPENDENT = {"Compress", "Unique"}
Custom = Callable[[onnx.NodeProto], Operator | None]


def covered() -> set[str]:
    """The operators that have a lowering. The walk itself handles If."""
    return {*OPERATORS, "If"}


def unsupported(model: onnx.ModelProto) -> list[str]:
    """The model's operators that have no lowering, sorted. `lower` may still refuse a form of one that has."""
    nodes = with_branches(live_nodes(inlined(model, lambda node: _name(node) in OPERATORS).graph))
    return sorted({_name(node) for node in nodes} - covered())


def lower(model: onnx.ModelProto, device: torch.device, half: bool, custom: Custom | None = None) -> fx.GraphModule:
    """The model as a module on `device`, which takes the inputs by position and returns a tuple of the outputs.

    Outputs are contiguous and of their declared dtype; one that the graph merely passes through may share its input's
    memory. Float inputs may have any float dtype and layout. `half` runs the network in float16 as precision.py
    describes; without it everything runs in float32, whatever the model is stored in.

    `custom` is asked first for every node. An operator that it returns always runs on the device, even when all its
    inputs are constant, and answers for the node's attributes itself.
    """
    with _blaming("a function of the model"):
        model = inlined(model, lambda node: _name(node) in OPERATORS or (custom and custom(node)))
    return _Walk(model, Builder(device, half), custom).run()


class _Walk:
    def __init__(self, model: onnx.ModelProto, builder: Builder, custom: Custom | None) -> None:
        self.custom = custom
        self.model = model
        self.g = builder
        self.opset = opset_of(model)
        nodes = list(with_branches(live_nodes(model.graph)))
        self.precise = precise_values(nodes)
        self.inner = inner_values(nodes, self.precise)
        self.exact = exact_values(nodes, model.graph.output, self.precise)
        self.used = {name for node in nodes for name in node.input} | {out.name for out in model.graph.output}
        self.values: dict[str, Value] = {}
        weights = {weight.name for weight in model.graph.initializer}
        self.inputs = [info for info in model.graph.input if info.name not in weights]
        self.trials = Trials(builder, self.inputs)

    def run(self) -> fx.GraphModule:
        graph = self.model.graph
        placeholders = [self.g.graph.placeholder(f"input_{index}") for index in range(len(self.inputs))]
        for info, placeholder in zip(self.inputs, placeholders, strict=True):
            with _blaming(f'input "{info.name}"'):
                self.values[info.name] = self._input(info, placeholder)
        self._graph(graph)
        outputs = []
        typed = all(info.type.tensor_type.elem_type for info in graph.output)
        for info in graph.output if typed else self._inferred.output:
            with _blaming(f'output "{info.name}"'):
                outputs.append(self._output(info))
        return self.g.finish(outputs)

    def _graph(self, graph: onnx.GraphProto) -> None:
        for weight in graph.initializer:
            with _blaming(f'weight "{weight.name}"'):
                if weight.data_location == onnx.TensorProto.EXTERNAL:
                    raise Refusal("a way to read data that was left in an external file")
                self.values[weight.name] = numpy_helper.to_array(weight)
        for proto in live_nodes(graph):
            with _blaming(f'{_name(proto)} node with output "{next(filter(None, proto.output))}"'):
                self._node(proto)

    def _branch(self, proto: onnx.NodeProto) -> None:
        """Only the branch that is taken is lowered, in line."""
        taken = self.trials.condition(self._value(proto.input[0]))
        branch = onnx.helper.get_node_attr_value(proto, "then_branch" if taken else "else_branch")
        outer = dict(self.values)
        self._graph(branch)
        results = [self._value(info.name) for info in branch.output]
        self.values = outer | dict(zip(proto.output, results, strict=True))

    def _input(self, info: onnx.ValueInfoProto, placeholder: fx.Node) -> FxTensor:
        declared = info.type.tensor_type
        if not declared.HasField("shape"):
            raise Refusal("inputs that are not tensors of a known rank")
        x = FxTensor(placeholder, len(declared.shape.dim), onnx_dtype(declared.elem_type))
        if not x.dtype.is_floating_point:
            return x
        dtype = widened(x.dtype)
        if self.g.half and dtype == torch.float32 and x.ndim == 4 and info.name in self.inner:
            dtype = torch.float16
        # Always cast: the caller may pass another float dtype than the declared one.
        return self.g.call("to", x, dtype, gives=dtype)

    def _node(self, proto: onnx.NodeProto) -> None:
        custom = self.custom(proto) if self.custom else None
        if custom is None and _name(proto) == "If":
            self._branch(proto)
            return
        if custom is None and _name(proto) not in OPERATORS:
            if _name(proto) in _DATA_DEPENDENT:
                raise Refusal(
                    "this operator, since a CUDA graph cannot hold a result whose size depends on the data",
                    "export the model without that step",
                )
            raise Refusal("this operator")
        inputs = [self._value(name) if name else None for name in proto.input]
        inner, narrow = not self.inner.isdisjoint(proto.output), self.exact.isdisjoint(proto.output)
        precise = not self.precise.isdisjoint(proto.output)
        node = Node(proto, self.opset, inputs, inner, narrow, precise, self._declared_shape, self.trials.size)
        if custom is None:
            results = fold(node) if all(isinstance(value, np.ndarray) for value in node.given) else on_host(node)
        else:
            results, node.unread = None, []
        if results is None:
            lowered = (custom or OPERATORS[node.op])(self.g, node)
            results = [lowered] if isinstance(lowered, np.ndarray | Host | FxTensor) else list(lowered)
        if node.unread:
            raise Refusal(f"the attribute {node.unread[0]}")
        for name in proto.output[len(results) :]:
            if name and name in self.used:
                raise Refusal(f'its optional output "{name}"')
        self.values.update(zip(proto.output, results, strict=False))

    def _output(self, info: onnx.ValueInfoProto) -> FxTensor:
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

    def _declared_shape(self, name: str) -> list[int] | None:
        return self._declared_shapes.get(name)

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
        lack, *ways_out = *refusal.args, _WAY_OUT
        raise ModelError(f"{subject}: the torch back end lacks {lack}; {', or '.join(ways_out)}") from None
    except ModelError:
        raise  # It names a node within a branch.
    except (ArithmeticError, LookupError, RuntimeError, TypeError, ValueError, ValidationError) as error:
        # A malformed node fails in NumPy or PyTorch, whose messages do not say which node it was.
        raise ModelError(f"{subject}: the torch back end cannot lower it ({one_line(error)}); {_WAY_OUT}") from error


def _name(node: onnx.NodeProto) -> str:
    return node.op_type if node.domain in STANDARD_DOMAINS else f"{node.domain}.{node.op_type}"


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
