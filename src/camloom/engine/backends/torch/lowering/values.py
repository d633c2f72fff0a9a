"""What an ONNX value can be during lowering: a constant, sizes on the host, or a tensor on the device.

Only ranks and dtypes are known while lowering. Sizes are read from the tensors at run time, so the module never
trusts the sizes that an exporter declared, and Dynamo sees plain ints for static axes and SymInts for dynamic ones.
"""

import operator
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, TypeAlias

import numpy as np
import torch
from numpy.typing import NDArray
from onnx import TensorProto
from torch import fx

Array: TypeAlias = NDArray[Any]


class Refusal(Exception):
    """What the lowering lacks, then any way around it. The walk turns it into a ModelError that names the node."""


@dataclass(frozen=True, eq=False)
class FxTensor:
    """A tensor on the device. `ref` is its fx node, or the tensor itself while constants are being folded."""

    ref: Any
    ndim: int
    dtype: torch.dtype


@dataclass(frozen=True, eq=False)
class HostSize:
    """A Python number that is known only at run time. Arithmetic on it adds nodes to the graph."""

    ref: fx.Node

    def __add__(self, other: "Dim") -> "Dim":
        return self if other == 0 else compute(operator.add, self, other)

    def __sub__(self, other: "Dim") -> "Dim":
        return self if other == 0 else compute(operator.sub, self, other)

    def __rsub__(self, other: int) -> "Dim":
        return compute(operator.sub, other, self)

    def __mul__(self, other: "Dim") -> "Dim":
        return self if other == 1 else compute(operator.mul, self, other)

    def __floordiv__(self, other: "Dim") -> "Dim":
        return self if other == 1 else compute(operator.floordiv, self, other)

    def __rfloordiv__(self, other: int) -> "Dim":
        return compute(operator.floordiv, other, self)

    __radd__ = __add__
    __rmul__ = __mul__


Dim: TypeAlias = int | HostSize


@dataclass(frozen=True, eq=False)
class Host:
    """A small array of numbers and `HostSize`s: the result of Shape, and whatever is computed from it."""

    items: Array
    dtype: torch.dtype

    @property
    def ndim(self) -> int:
        return self.items.ndim


Value: TypeAlias = Array | Host | FxTensor

_DTYPES = {
    "bool": torch.bool,
    "uint8": torch.uint8,
    "int8": torch.int8,
    "int16": torch.int16,
    "int32": torch.int32,
    "int64": torch.int64,
    "float16": torch.float16,
    "float32": torch.float32,
    "float64": torch.float64,
}
_NAMES = {dtype: name for name, dtype in _DTYPES.items()}


def compute(function: Callable[..., Any], *numbers: Any) -> Any:
    """Apply a function to numbers: now if all are known, otherwise at run time.

    Use Python's own `min`, `max`, `int` and `float`: Dynamo makes them symbolic where it must, whereas in PyTorch 2.11
    it cannot trace `torch.sym_max` and its kin on plain numbers.
    """
    size = next((number for number in numbers if isinstance(number, HostSize)), None)
    if size is None:
        return function(*numbers)
    return HostSize(
        size.ref.graph.call_function(function, tuple(n.ref if isinstance(n, HostSize) else n for n in numbers))
    )


def from_items(items: Any, dtype: torch.dtype) -> Array | Host:
    """An array of numbers and `HostSize`s as a value: a constant when no `HostSize` is left in it."""
    array = np.asarray(items, dtype=object)
    return Host(array, dtype) if any(isinstance(item, HostSize) for item in array.flat) else array.astype(_NAMES[dtype])


def items_of(value: Value) -> Array:
    """The numbers in a value, which must not live on the device."""
    if isinstance(value, FxTensor):
        raise Refusal("a shape, axis or other setting that depends on tensor data")
    return value.items if isinstance(value, Host) else value.astype(object)


def dtype_of(value: Value) -> torch.dtype:
    if not isinstance(value, np.ndarray):
        return value.dtype
    # onnx 1.17 gives 8-bit floats and 4-bit integers as bytes, with their real type as the name of a field.
    return _named(value.dtype.names[0] if value.dtype.names else value.dtype.name)


def onnx_dtype(element_type: int) -> torch.dtype:
    name = TensorProto.DataType.Name(element_type).lower()
    return _named({"float": "float32", "double": "float64"}.get(name, name))


def _named(name: str) -> torch.dtype:
    if name not in _DTYPES:
        raise Refusal(f"the element type {name}")
    return _DTYPES[name]
