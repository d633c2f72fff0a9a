"""Layers in a lowered graph: one opaque operator, which `torch.compile` keeps and a CUDA graph records."""

import hashlib
import itertools
import operator
import threading
from typing import Any
from weakref import WeakValueDictionary

import onnx
import torch

from camloom.engine.backends.torch.lowering.builder import Builder, widened
from camloom.engine.backends.torch.lowering.precision import arithmetic_dtype
from camloom.engine.backends.torch.lowering.registry import Node, Operator
from camloom.engine.backends.torch.lowering.values import FxTensor, dtype_of
from camloom.graph.inference import infer_types, shape_of
from camloom.layers.call import Call
from camloom.layers.nodes import call_of, custom_nodes
from camloom.layers.sizes import Size, evaluate

_CALLS: WeakValueDictionary[str, Call] = WeakValueDictionary()
_NAMING = threading.Lock()


@torch.library.custom_op("camloom::layer", mutates_args=())
def _layer(tensors: list[torch.Tensor], key: str) -> list[torch.Tensor]:
    return _CALLS[key].run(tensors)


@_layer.register_fake
def _(tensors: list[torch.Tensor], key: str) -> list[torch.Tensor]:
    # The rule gets our own symbols, because a careless use of PyTorch's would fix the batch size without a word.
    symbols = {Size(str(size)): size for tensor in tensors for size in tensor.shape if not isinstance(size, int)}
    shapes = [tuple(size if isinstance(size, int) else Size(str(size)) for size in x.shape) for x in tensors]
    call = _CALLS[key]
    return [
        tensors[0].new_empty([evaluate(size, lambda leaf: symbols.get(leaf, leaf)) for size in shape], dtype=dtype)  # type: ignore[arg-type]
        for shape, dtype in zip(call.shapes(shapes), _dtypes(call, tensors[0].dtype), strict=True)
    ]


def _dtypes(call: Call, first: torch.dtype) -> list[torch.dtype]:
    return [first if dtype is None else getattr(torch, dtype.name) for dtype in call.layer.outputs.values()]


class Layers:
    """The `custom` of `lower`. The lowered module works for as long as this is kept."""

    def __init__(self, model: onnx.ModelProto) -> None:
        self.calls = {node.output[0]: call_of(node) for node in custom_nodes(model)}
        self._types = infer_types(model) if self.calls else {}

    def __call__(self, proto: onnx.NodeProto) -> Operator | None:
        return self._lower if proto.output[0] in self.calls else None

    def _lower(self, g: Builder, node: Node) -> list[FxTensor]:
        call, first = self.calls[node.proto.output[0]], node[0]
        floats = arithmetic_dtype(node, [first]) if dtype_of(first).is_floating_point else torch.float32
        tensors = [g.tensor(x, floats if widened(dtype_of(x)) == torch.float32 else None) for x in node.given]
        shapes = self._shapes(call, node, tensors)
        key, self.calls[node.proto.output[0]] = _keyed(call, shapes)
        results = g.emit(torch.ops.camloom.layer.default, tensors, key)
        return [
            g.call(operator.getitem, FxTensor(results, 0, dtype), index, ndim=len(shape), gives=dtype)
            for index, (shape, dtype) in enumerate(zip(shapes, _dtypes(call, tensors[0].dtype), strict=True))
        ]

    def _shapes(self, call: Call, node: Node, tensors: list[FxTensor]) -> list[Any]:
        shapes = []
        for name, tensor in zip(node.proto.input, tensors, strict=True):
            shapes.append(
                shape_of(name, self._types.get(name)) or tuple(Size(f"{name}[{x}]") for x in range(tensor.ndim))
            )
        return call.shapes(shapes)


def _keyed(call: Call, shapes: list[Any]) -> tuple[str, Call]:
    """A key, and the equal call that it stands for.

    It is the same in every process, so that Inductor's cache hits, unless what the cache assumes has changed.
    """
    digest = hashlib.sha256(repr((shapes, call.layer.outputs, call.attributes)).encode()).hexdigest()[:16]
    with _NAMING:
        keys = (f"{call.layer.name}:{digest}:{count}" for count in itertools.count())
        pairs = ((key, _CALLS.setdefault(key, call)) for key in keys)
        return next(pair for pair in pairs if pair[1].layer is call.layer)
