"""Results of fixed capacity, new or reused through `out=`."""

import sys
from collections.abc import Sequence
from dataclasses import dataclass, fields
from typing import Any, TypeVar

from camloom.errors import ArgumentError
from camloom.runtime.arrays import Place, Tensor, borrow

Spec = tuple[tuple[int, ...], str]
R = TypeVar("R", bound="Result")


@dataclass(eq=False, repr=False)
class Result:
    """Arrays that the caller owns.

    A result also holds its call's working memory. That is what lets `out=` allocate nothing, and what keeps
    the memory valid for as long as a CUDA graph that captured the call has somewhere to write.
    """

    def __post_init__(self) -> None:
        self._scratch: Any = None  # an array, not an address, so that a copy of the result has its own

    def __repr__(self) -> str:
        arrays = ", ".join(f"{field.name}={borrow(field.name, getattr(self, field.name))}" for field in fields(self))
        return f"{type(self).__name__}({arrays})"


def output(
    place: Place, name: str, out: Any, shape: tuple[int, ...], dtype: str, order: Sequence[int] | None = None
) -> Tensor:
    """A new array, or `out` once it is known to fit. With an `order`, that may be packed in it or be contiguous."""
    if out is None:
        return place.empty(shape, dtype, order or ())
    tensor = place.borrow(name, out)
    if tensor.shape != shape or tensor.dtype != dtype:
        raise ArgumentError(f"{name} is {tensor}; it must be {dtype}{list(shape)}")
    if getattr(out, "requires_grad", False) and sys.modules["torch"].is_grad_enabled():
        raise ArgumentError(f"{name} requires a gradient, which writing to it would spoil; detach it")
    frozen = tensor.library == "numpy" and not tensor.native.flags.writeable
    copied = isinstance(out, type(tensor.native)) and tensor.native is not out
    if frozen or copied or not (tensor.contiguous or (order and tensor.is_packed(order))):
        raise ArgumentError(f"{name} is strided, unaligned or read-only; it must be contiguous and writable")
    return tensor


def result(place: Place, kind: type[R], out: R | None, **specs: Spec) -> tuple[R, dict[str, int]]:
    """A result with these arrays, and their addresses."""
    if out is not None and not isinstance(out, kind):
        raise ArgumentError(f"out is a {type(out).__name__}; it must be the {kind.__name__} of an earlier call")
    if out is None:
        tensors = {name: place.empty(*spec) for name, spec in specs.items()}
        out = kind(**{name: tensor.native for name, tensor in tensors.items()})
    else:
        tensors = {name: output(place, f"out.{name}", getattr(out, name), *spec) for name, spec in specs.items()}
    return out, {name: tensor.address for name, tensor in tensors.items()}


def scratch(place: Place, owner: Result, **sizes: int) -> dict[str, int]:
    """The addresses of working areas of these sizes in bytes, each aligned for any vector load."""
    offsets, total = {}, 0
    for name, size in sizes.items():
        offsets[name] = total
        total += -(-size // 256) * 256
    held = None if owner._scratch is None else borrow("out", owner._scratch)
    if held is None or held.shape[0] < total or held.gpu != place.gpu:
        held = place.empty((total,), "uint8")
        owner._scratch = held.native
    return {name: held.address + offset for name, offset in offsets.items()}
