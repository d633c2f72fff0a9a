"""The GPU's side of running a plan: its memory, and the order of streams."""

import math
from collections.abc import Sequence
from contextlib import AbstractContextManager, suppress
from typing import Any

import numpy as np

from camloom.runtime.arrays import Place, Tensor, borrow
from camloom.runtime.transport import deliver

_ALIGNMENT_BYTES = 256  # what TensorRT asks of every address


class Gpu:
    """One device, with a stream for TensorRT.

    A context's scratch memory serves one run at a time, which one stream sees to, and on the default stream TensorRT
    would wait for the whole device. Arrays belong to the caller's stream: ours waits for that before a run, and that
    waits for ours after it, so CuPy's pool cannot hand out memory that a run still uses.
    """

    def __init__(self, index: int) -> None:
        import cupy

        self._cupy, self._index = cupy, index
        with self.current():
            self._stream = cupy.cuda.Stream(non_blocking=True)
            self._ready, self._done = (cupy.cuda.Event(disable_timing=True) for _ in range(2))
        self.stream: int = self._stream.ptr

    def current(self, first: Tensor | None = None) -> AbstractContextManager[Any]:
        """Make the device current, and the stream of this input's library if it is on the device."""
        if first is not None and first.gpu == self._index:
            return Place(first).current("cupy")
        return self._cupy.cuda.Device(self._index)

    def placed(self, array: Any, dtype: Any = None) -> Any:
        """On this device, contiguous and aligned. It is copied only if need be."""
        array = deliver(borrow("array", array), "cupy", self._index)
        array = array.astype(array.dtype if dtype is None else dtype, "C", copy=False)
        return array.copy() if array.data.ptr % _ALIGNMENT_BYTES else array

    def empty(self, shape: Sequence[int], dtype: Any) -> Any:
        return self._cupy.empty(tuple(shape), dtype)

    def follow_caller(self) -> None:
        self._ready.record(self._cupy.cuda.get_current_stream())
        self._stream.wait_event(self._ready)

    def lead_caller(self) -> None:
        self._done.record(self._stream)
        self._cupy.cuda.get_current_stream().wait_event(self._done)

    def finish(self) -> None:
        with suppress(RuntimeError):  # a kernel's fault, which every later call repeats, must not stop the clean-up
            self._stream.synchronize()


def describe(index: int) -> tuple[str, int]:
    """The GPU's name, and its compute capability as in 86."""
    import cupy

    found = cupy.cuda.runtime.getDeviceProperties(index)
    return found["name"].decode(errors="replace"), found["major"] * 10 + found["minor"]


def current_index() -> int:
    import cupy

    return cupy.cuda.runtime.getDevice()


def view(address: int, shape: tuple[int, ...], dtype: np.dtype[Any]) -> Any:
    """TensorRT's memory on the current device, as an array that does not own it."""
    import cupy

    if not (size := math.prod(shape) * dtype.itemsize):  # whose address may be null
        return cupy.empty(shape, dtype)
    memory = cupy.cuda.UnownedMemory(address, size, None, current_index())
    return cupy.ndarray(shape, dtype, cupy.cuda.MemoryPointer(memory, 0))
