"""A value in a network, with Python's operators and any ONNX one. `value` adds the usual layers."""

from collections.abc import Callable, Sequence
from typing import Any, TypeVar

import numpy as np
import onnx

from camloom.errors import ModelError, quoted
from camloom.graph.inference import make_type
from camloom.graph.network.draft import Draft
from camloom.layers.call import Call
from camloom.layers.sizes import Shape
from camloom.runtime import checks
from camloom.runtime.arrays import borrow
from camloom.runtime.transport import deliver

V = TypeVar("V", bound="Arithmetic")
_SUMS = ("Add", "Sub", "Mul", "Pow")
_END = 2**63 - 1


def _binary(op_type: str, *, swapped: bool = False) -> Callable[[V, Any], V]:
    def apply(self: V, other: Any) -> V:
        # As in NumPy, these give floats: any true division, and arithmetic on a mask with a number.
        on_mask = self.dtype.kind == "b" and op_type in _SUMS and not isinstance(other, Arithmetic)
        if on_mask or (op_type == "Div" and self.dtype.kind != "f"):
            self = self.cast("float32")
        if op_type == "Div" and isinstance(other, Arithmetic) and other.dtype.kind != "f":
            other = other.cast(self.dtype)
        operands = self._alike(other)
        return self._made(op_type, operands[::-1] if swapped else operands)

    return apply


class Arithmetic:
    __array_priority__ = 100  # so that `array * value` comes here

    def __init__(self, draft: Draft, name: str) -> None:
        self._draft, self.name = draft, name

    @property
    def shape(self) -> Shape:
        """Integers, and symbolic sizes that +, -, * and // work on."""
        return self._draft.shape(self.name)

    @property
    def dtype(self) -> np.dtype[Any]:
        return self._draft.dtype(self.name)

    @property
    def ndim(self) -> int:
        return len(self.shape)

    def op(self: V, op_type: str, *others: Any, outputs: int = 1, **attributes: Any) -> Any:
        """Any standard ONNX operator on this value and `others`, among which None leaves an input out.

        Numbers take this value's dtype, and lists of integers become int64. Several `outputs` come as a list.
        """
        names = self._draft.add(op_type, [self.name, *map(self._operand, others)], attributes, outputs)
        values = [type(self)(self._draft, name) for name in names]
        return values[0] if outputs == 1 else values

    def cast(self: V, dtype: Any) -> V:
        return self.op("Cast", to=onnx.helper.np_dtype_to_tensor_dtype(checks.dtype(dtype)))

    def where(self: V, condition: "Arithmetic", other: Any) -> V:
        """This value where `condition` holds, and `other` elsewhere."""
        return self._made("Where", [self._operand(condition), *self._alike(other)])

    __add__, __radd__ = _binary("Add"), _binary("Add", swapped=True)
    __sub__, __rsub__ = _binary("Sub"), _binary("Sub", swapped=True)
    __mul__, __rmul__ = _binary("Mul"), _binary("Mul", swapped=True)
    __truediv__, __rtruediv__ = _binary("Div"), _binary("Div", swapped=True)
    __pow__, __rpow__ = _binary("Pow"), _binary("Pow", swapped=True)
    __matmul__, __rmatmul__ = _binary("MatMul"), _binary("MatMul", swapped=True)
    __gt__, __ge__ = _binary("Greater"), _binary("GreaterOrEqual")
    __lt__, __le__ = _binary("Less"), _binary("LessOrEqual")
    __and__, __or__ = _binary("And"), _binary("Or")
    __eq__ = _binary("Equal")  # type: ignore[assignment]
    __hash__ = object.__hash__

    def __ne__(self, other: Any) -> Any:
        return self._made("Not", [(self == other).name])

    def __invert__(self: V) -> V:
        return self.op("Not")

    def __neg__(self: V) -> V:
        return self.op("Neg")

    def __abs__(self: V) -> V:
        return self.op("Abs")

    def __getitem__(self: V, index: Any) -> V:
        """Integers, slices, None and one Ellipsis, as in NumPy."""
        items = list(index) if isinstance(index, tuple) else [index]
        if not all(item is None or item is ... or isinstance(item, int | np.integer | slice) for item in items):
            raise ModelError(f'the index is {quoted(index)}; use integers, slices, None and ..., or op("Gather", ...)')
        spare = self.ndim - sum(item is not None and item is not ... for item in items)
        if spare < 0 or items.count(...) > 1:
            raise ModelError(f"the index is {quoted(index)}, which is too long for {self}")
        value, axis = self, 0
        for item in items:
            if item is None:
                value = value.op("Unsqueeze", [axis])
            elif isinstance(item, slice) and item != slice(None):
                step = 1 if item.step is None else item.step
                ends = (0, _END) if step > 0 else (_END, -_END)
                start, stop = (end if x is None else x for x, end in zip((item.start, item.stop), ends, strict=True))
                value = value.op("Slice", [start], [stop], [axis], [step])
            elif isinstance(item, int | np.integer):
                if isinstance(size := value.shape[axis], int) and not -size <= item < size:
                    raise ModelError(f"the index {item} is outside {self}")
                value, axis = value.op("Gather", np.array(item, np.int64), axis=axis), axis - 1
            axis += spare if item is ... else 1
        return value

    def __layer__(self: V, call: Call, tensors: Sequence[Any]) -> list[V]:
        """What a layer does when one of its arguments is a value."""
        names = [self._operand(x if isinstance(x, Arithmetic) else _array(x, floats=self.dtype)) for x in tensors]
        return [type(self)(self._draft, name) for name in self._draft.add_layer(call, names)]

    def _made(self: V, op_type: str, inputs: Sequence[str], **attributes: Any) -> V:
        return type(self)(self._draft, self._draft.add(op_type, inputs, attributes)[0])

    def _declare(self: V, shape: Shape) -> V:
        """Say what ONNX's inference could not work out."""
        self._draft.types[self.name] = make_type(self.dtype, shape)
        return self

    def _operand(self, other: Any) -> str:
        if isinstance(other, Arithmetic):
            if other._draft is not self._draft:
                raise ModelError(f"{other} belongs to another network")
            return other.name
        if other is None:
            return ""
        if type(other) in (bool, int, float):
            return self._same(other).name
        array = _array(other)
        return self._draft.constant(_array(array, floats=self.dtype) if array.dtype == np.float64 else array)

    def _same(self: V, other: Any) -> V:
        """`other` as a value. A constant takes this value's dtype, unless that would cut off a fraction."""
        if not isinstance(other, Arithmetic):
            array = _array(other)
            with np.errstate(all="ignore"):
                converted = array.astype(self.dtype)
            if self.dtype.kind != "f" and not np.array_equal(converted, array):
                raise ModelError(f'{quoted(other)} does not fit {self}; convert that first, with .cast("float32")')
            return type(self)(self._draft, self._draft.constant(converted))
        return type(self)(self._draft, self._operand(other))

    def _alike(self, other: Any) -> list[str]:
        """Two operands of one dtype. A mask may multiply a number, and the narrower of two floats is widened."""
        first, second = self, self._same(other)
        if first.dtype != second.dtype and {first.dtype.kind, second.dtype.kind} <= {"b", "f"}:
            dtype = np.promote_types(first.dtype, second.dtype)
            first, second = (value if value.dtype == dtype else value.cast(dtype) for value in (first, second))
        return [first.name, second.name]

    def __bool__(self) -> bool:
        raise ModelError(f"{self} has no numbers until an engine runs; choose with .where(condition, other)")

    def __array__(self, *_: Any, **__: Any) -> Any:
        raise ModelError(f"{self} has no numbers until an engine runs; use its own methods, not NumPy's functions")

    def __repr__(self) -> str:
        return f'the value "{self.name}" ({self._draft.describe(self.name)})'


def _array(given: Any, floats: np.dtype[Any] | None = None) -> Any:
    """Any library's array, or Python's numbers, in NumPy. With `floats`, a float array follows that dtype."""
    is_plain = isinstance(given, int | float | list | tuple | np.generic)
    array = np.asarray(given) if is_plain else deliver(borrow("the constant", given), "numpy", None)
    if array.dtype.kind not in "biuf":
        raise ModelError(f"the constant is {quoted(given)}; it must hold numbers")
    if floats is not None and array.dtype.kind == "f":
        return array.astype(floats if floats.kind == "f" else np.float32)
    return array
