"""Writes fx nodes and owns the weights. Operators emit everything through it."""

import operator
from collections.abc import Callable
from typing import Any

import numpy as np
import torch
from torch import fx

from camloom.engine.backends.torch.lowering.values import Array, Dim, FxTensor, Host, HostSize, Value, dtype_of

Target = str | Callable[..., Any]


class Builder:
    def __init__(self, device: torch.device, half: bool) -> None:
        self.device = device
        self.half = half
        self.graph = fx.Graph()
        self.buffers: dict[str, torch.Tensor] = {}
        self._checks: set[fx.Node] = set()
        # The array is kept beside its buffer so that its id cannot be given to another.
        self._uploaded: dict[tuple[int, torch.dtype, bool], tuple[Array, FxTensor]] = {}

    def call(
        self, target: Target, *args: Any, ndim: int | None = None, gives: torch.dtype | None = None, **kwargs: Any
    ) -> FxTensor:
        """Call a function, or a tensor method by name.

        The result has the rank and dtype of the first tensor argument, unless `ndim` and `gives` say otherwise.
        """
        if ndim is None or gives is None:
            like = next(arg for arg in args if isinstance(arg, FxTensor))
            ndim, gives = like.ndim if ndim is None else ndim, gives or like.dtype
        return FxTensor(self.emit(target, *args, **kwargs), ndim, gives)

    def emit(self, target: Target, *args: Any, **kwargs: Any) -> Any:
        """`call` for results that are not one tensor."""
        if isinstance(target, str):
            return self.graph.call_method(target, _refs(args), _refs(kwargs))
        return self.graph.call_function(target, _refs(args), _refs(kwargs))

    def check(self, function: Target, *args: Any) -> None:
        """Call a function that gives nothing, and raises if the sizes are not as the lowering assumed."""
        self._checks.add(self.emit(function, *args))

    def create(self, factory: Target, *args: Any, ndim: int, dtype: torch.dtype) -> FxTensor:
        """Call a factory such as `torch.full`, which fills on the device and copies nothing to it."""
        return self.call(factory, *args, ndim=ndim, gives=dtype, dtype=dtype, device=self.device)

    def tensor(self, value: Value, dtype: torch.dtype | None = None, *, channels_last: bool = False) -> FxTensor:
        """Any value as a tensor on the device. A constant becomes a buffer that is already of that dtype."""
        dtype = dtype or (value.dtype if isinstance(value, FxTensor) else widened(dtype_of(value)))
        if isinstance(value, FxTensor):
            return value if value.dtype == dtype else self.call("to", value, dtype, gives=dtype)
        if isinstance(value, Host):
            numbers = [self.create(torch.full, (), item, ndim=0, dtype=dtype) for item in value.items.flat]
            return self.reshape(self.call(torch.stack, numbers, ndim=1, gives=dtype), list(value.items.shape))
        key = (id(value), dtype, channels_last)
        if key not in self._uploaded:
            layout = torch.channels_last if channels_last and value.ndim == 4 else torch.contiguous_format
            data = torch.from_numpy(np.array(value, order="C")).to(self.device, dtype, memory_format=layout)
            self._uploaded[key] = value, FxTensor(self._hold(data), value.ndim, dtype)
        return self._uploaded[key][1]

    def size(self, value: Value, axis: int) -> Dim:
        if isinstance(value, FxTensor):
            size = self.emit("size", value, axis)
            return HostSize(size) if isinstance(size, fx.Node) else size
        return (value.items if isinstance(value, Host) else value).shape[axis]

    def shape(self, value: Value) -> list[Dim]:
        return [self.size(value, axis) for axis in range(value.ndim)]

    def reshape(self, x: FxTensor, shape: list[Dim]) -> FxTensor:
        return self.call("reshape", x, shape, ndim=len(shape))

    def unpack(self, results: Any, *kinds: tuple[int, torch.dtype]) -> list[FxTensor]:
        """The tensors in a tuple that `emit` gave, each of this rank and dtype."""
        return [
            self.call(operator.getitem, results, i, ndim=ndim, gives=dtype) for i, (ndim, dtype) in enumerate(kinds)
        ]

    def finish(self, outputs: list[FxTensor]) -> fx.GraphModule:
        self.graph.output(_refs(tuple(outputs)))
        # Drops the sizes that nobody used and the gates that were fused into an activation.
        self.graph.eliminate_dead_code(lambda node: node.op in ("placeholder", "output") or node in self._checks)
        return fx.GraphModule(self.buffers, self.graph, "Lowered").eval()

    def _hold(self, data: torch.Tensor) -> Any:
        # Numbered in order of use, so that every process generates the same code and Inductor's cache hits.
        name = f"weight_{len(self.buffers)}"
        self.buffers[name] = data
        return self.graph.get_attr(name)


class Folder(Builder):
    """Runs each call at once on the CPU, so that the same operator functions also fold constants."""

    def __init__(self) -> None:
        super().__init__(torch.device("cpu"), half=False)

    def emit(self, target: Target, *args: Any, **kwargs: Any) -> Any:
        function = getattr(torch.Tensor, target) if isinstance(target, str) else target
        return function(*_refs(args), **_refs(kwargs))

    def _hold(self, data: torch.Tensor) -> Any:
        return data


def widened(dtype: torch.dtype) -> torch.dtype:
    return torch.float32 if dtype == torch.float16 else dtype


def _refs(arg: Any) -> Any:
    if isinstance(arg, FxTensor | HostSize):
        return arg.ref
    if isinstance(arg, list):
        return [_refs(item) for item in arg]
    if isinstance(arg, tuple):
        return tuple(_refs(item) for item in arg)
    if isinstance(arg, dict):
        return {key: _refs(item) for key, item in arg.items()}
    if isinstance(arg, slice):
        return slice(_refs(arg.start), _refs(arg.stop), _refs(arg.step))
    return arg
