"""Arrays over memory that is known only by its address."""

import math
import re
from collections.abc import Sequence
from types import SimpleNamespace
from typing import Any

import numpy as np

from camloom.errors import ArgumentError, DeviceError, one_line, quoted
from camloom.installing import extra_advice
from camloom.runtime import checks

_MAX_ADDRESS = 2**63 - 1


def from_address(
    address: int, shape: Sequence[int], dtype: Any, *, device: str = "cpu", strides: Sequence[int] | None = None
) -> Any:
    """A NumPy array, or a CuPy one if `device` is "cuda", over memory that stays yours. `strides` count bytes.

    Nothing is copied. The memory must be as large as you say, and outlive the array and the work queued on it.
    """
    given = getattr(address, "value", address)  # of a ctypes pointer
    address = checks.integer("address", 0 if given is None else given, 0, _MAX_ADDRESS)
    sizes = _integers("shape", shape, 0)
    steps = None if strides is None else _integers("strides", strides, -_MAX_ADDRESS)
    kind = checks.dtype(dtype)
    if steps is not None and len(steps) != len(sizes):
        raise ArgumentError(f"strides is {steps}; it must have one entry for each axis of the shape {sizes}")
    if any(value % kind.itemsize for value in (address, *(steps or ()))):
        raise ArgumentError(f"address is {address:#x} and strides {steps}; {kind} needs multiples of {kind.itemsize}")
    if math.prod(filter(None, sizes)) * kind.itemsize > _MAX_ADDRESS:
        raise ArgumentError(f"shape is {sizes}; no memory is that large")
    if not address and all(sizes):
        raise ArgumentError(f"address is 0; it must point at {kind}{list(sizes)}")
    if not isinstance(device, str) or not re.fullmatch(r"cpu|cuda(:[0-9]+)?", device):
        raise ArgumentError(f"device is {quoted(device)}; use cpu, cuda or cuda:N")
    if device != "cpu":
        return _on_gpu(address, sizes, kind, steps, device)
    if not all(sizes):
        return np.empty(sizes, kind)
    # Not through ctypes, which would keep a new type for each shape for ever.
    interface = {"version": 3, "data": (address, False), "shape": sizes, "typestr": kind.str, "strides": steps}
    return np.asarray(SimpleNamespace(__array_interface__=interface))


def _integers(name: str, values: Any, low: int) -> tuple[int, ...]:
    if not isinstance(values := checks.plain(values), Sequence) or len(values) > 32:
        raise ArgumentError(f"{name} is {quoted(values)}; it must be a sequence of up to 32 integers")
    return tuple(checks.integer(f"an entry of {name}", value, low, _MAX_ADDRESS) for value in values)


def _on_gpu(address: int, shape: tuple[int, ...], dtype: Any, strides: tuple[int, ...] | None, device: str) -> Any:
    try:
        import cupy

        if not all(shape):
            return cupy.empty(shape, dtype)
        found = cupy.cuda.runtime.pointerGetAttributes(address)
    except ImportError:
        raise DeviceError(f"device is {device}, but CuPy is not installed; {extra_advice('cuda')}") from None
    except RuntimeError as error:
        raise DeviceError(f"address {address:#x} cannot be used on {device}: {one_line(error)}") from None
    if not (found.type and found.devicePointer):
        raise ArgumentError(f'address {address:#x} is not memory that a GPU can read; for host memory use device="cpu"')
    if device not in ("cuda", f"cuda:{found.device}"):
        raise ArgumentError(f"device is {quoted(device)}, but address {address:#x} is on cuda:{found.device}")
    memory = cupy.cuda.UnownedMemory(found.devicePointer, 0, None, found.device)
    return cupy.ndarray(shape, dtype, cupy.cuda.MemoryPointer(memory, 0), strides)
