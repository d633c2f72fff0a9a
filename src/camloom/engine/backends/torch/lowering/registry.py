"""The table of operators, and the view of an ONNX node that each one is given."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import Any, TypeVar

import numpy as np
import onnx
from onnx import numpy_helper

from camloom.engine.backends.torch.lowering.builder import Builder
from camloom.engine.backends.torch.lowering.values import Array, Refusal, Value, items_of


@dataclass
class Node:
    """An ONNX node with its inputs already lowered.

    Attributes that the operator never reads stay in `unread` and get the node refused, so an attribute from an old or
    a future opset cannot change the meaning of a node unnoticed.
    """

    proto: onnx.NodeProto
    opset: int
    inputs: list[Value | None]
    inner: bool  # A convolution or matrix product comes later: see precision.py.
    narrow: bool  # The result will be rounded to float16 before anything computes with it.
    precise: bool  # The result is a position or an angle, so even a product takes float32.
    declared_shape: Callable[[str], list[int] | None]
    settled_size: Callable[[Value, int], int]  # A size that decides a rank: see trials.py.
    unread: list[str] = field(init=False)

    def __post_init__(self) -> None:
        self.unread = [attribute.name for attribute in self.proto.attribute]

    @property
    def op(self) -> str:
        return self.proto.op_type

    @property
    def given(self) -> list[Value]:
        return [value for value in self.inputs if value is not None]

    def __getitem__(self, index: int) -> Value:
        value = self.optional(index)
        if value is None:
            raise Refusal(f"a form without input {index}")
        return value

    def optional(self, index: int) -> Value | None:
        return self.inputs[index] if index < len(self.inputs) else None

    def constant(self, index: int) -> Array:
        value = self[index]
        if not isinstance(value, np.ndarray):
            raise Refusal(f'an input "{self.proto.input[index]}" that is not constant')
        return value

    def gives(self, index: int) -> bool:
        """Whether the node names this optional output."""
        return any(self.proto.output[index : index + 1])

    def attr(self, name: str, default: Any = None) -> Any:
        self.ignore(name)
        for attribute in self.proto.attribute:
            if attribute.name == name:
                value = onnx.helper.get_attribute_value(attribute)
                if isinstance(value, onnx.TensorProto):
                    return numpy_helper.to_array(value)
                return value.decode() if isinstance(value, bytes) else value
        return default

    def choice(self, name: str, *allowed: Any) -> Any:
        """An attribute that must have one of these values. The first is its default."""
        value = self.attr(name, allowed[0])
        if value not in allowed:
            raise Refusal(f"{name}={value}")
        return value

    def ignore(self, *names: str) -> None:
        self.unread = [name for name in self.unread if name not in names]

    def axis(self, default: int, ndim: int | None = None) -> int:
        return positive(self.attr("axis", default), self[0].ndim if ndim is None else ndim)

    def numbers(self, index: int, attribute: str = "") -> list[Any]:
        """Numbers and `Size`s from an input, or from the attribute that older opsets have instead. Empty if absent."""
        value = self.optional(index)
        return np.ravel(self.attr(attribute, [])).tolist() if value is None else list(items_of(value).flat)

    def constants(self, index: int, attribute: str = "") -> list[Any]:
        """`numbers` for settings that decide the structure of the graph, and so must be known now."""
        if self.optional(index) is not None:
            self.constant(index)
        return self.numbers(index, attribute)

    def axes(self, index: int, ndim: int | None = None) -> list[int]:
        return [positive(axis, self[0].ndim if ndim is None else ndim) for axis in self.constants(index, "axes")]


Operator = Callable[[Builder, Node], Value | Sequence[Value]]
OPERATORS: dict[str, Operator] = {}
_Function = TypeVar("_Function", bound=Operator)


def lowers(*names: str) -> Callable[[_Function], _Function]:
    """Register a function as the lowering of these ONNX operators."""

    def register(function: _Function) -> _Function:
        OPERATORS.update(dict.fromkeys(names, function))
        return function

    return register


def positive(axis: int, ndim: int) -> int:
    if not -ndim <= axis < ndim:
        raise Refusal(f"axis {axis} of a tensor of rank {ndim}")
    return axis % ndim
