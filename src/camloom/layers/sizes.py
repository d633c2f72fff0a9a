"""Sizes that are not known yet. A shape rule computes with them as with integers, and each back end replays that."""

import operator
from collections.abc import Callable
from dataclasses import dataclass
from numbers import Integral
from typing import Any, TypeAlias

from camloom.errors import LayerError

OPERATIONS = {"+": operator.add, "-": operator.sub, "*": operator.mul, "//": operator.floordiv}


@dataclass(frozen=True, repr=False)
class Size:
    """A named size, or one of OPERATIONS on two others. Sizes that are written alike are equal."""

    text: str
    operands: tuple["Dim", ...] = ()

    def __add__(self, other: "Dim") -> "Dim":
        return _combine("+", self, other)

    def __sub__(self, other: "Dim") -> "Dim":
        return _combine("-", self, other)

    def __rsub__(self, other: int) -> "Dim":
        return _combine("-", other, self)

    def __mul__(self, other: "Dim") -> "Dim":
        return _combine("*", self, other)

    def __floordiv__(self, other: "Dim") -> "Dim":
        return _combine("//", self, other)

    def __rfloordiv__(self, other: int) -> "Dim":
        return _combine("//", other, self)

    def __mod__(self, other: "Dim") -> "Dim":
        return self - self // other * other

    def __rmod__(self, other: int) -> "Dim":
        return other - other // self * self

    def __neg__(self) -> "Dim":
        return 0 - self

    def _refuse(self, *_: object) -> Any:
        raise LayerError(f"the size {self} is not known until the engine runs; use only +, -, *, // and % on it")

    __radd__, __rmul__ = __add__, __mul__
    __bool__ = __index__ = __lt__ = __le__ = __gt__ = __ge__ = __truediv__ = _refuse

    def __repr__(self) -> str:
        parts = [f"({part})" if isinstance(part, Size) and part.operands else str(part) for part in self.operands]
        return self.text.join(parts) or self.text


Dim: TypeAlias = int | Size
Shape: TypeAlias = tuple[Dim, ...]


def _combine(sign: str, left: Any, right: Any) -> Dim:
    if not all(isinstance(side, Size | Integral) for side in (left, right)):
        return NotImplemented
    if right == (0 if sign in "+-" else 1):
        return left
    return Size(sign, tuple(side if isinstance(side, Size) else int(side) for side in (left, right)))


def evaluate(size: Dim, leaf: Callable[[Dim], Any], apply: Callable[[str, Any, Any], Any] | None = None) -> Any:
    """`size` in another kind of number. `leaf` converts integers and named sizes; `apply` does one of OPERATIONS."""
    if not (isinstance(size, Size) and size.operands):
        return leaf(size)
    left, right = (evaluate(part, leaf, apply) for part in size.operands)
    return apply(size.text, left, right) if apply else OPERATIONS[size.text](left, right)
