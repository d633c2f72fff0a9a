"""A few small arrays from a GPU to the host, with one wait."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from camloom.runtime.arrays import borrow

_ALIGNMENT, _MOST_ARRAYS = 8, 80


class Download:
    """Pinned memory for one thread's results. Each `start` reuses it."""

    def __init__(self, gpu: int, size: int) -> None:
        import cupy

        self._cuda, self._gpu = cupy.cuda, gpu
        with cupy.cuda.Device(gpu):
            self._done = cupy.cuda.Event(block=True, disable_timing=True)
        self.event: int = self._done.ptr  # what `mark` records
        self._allocate(size)

    def _allocate(self, size: int) -> None:
        self._room, size = size, size + _ALIGNMENT * _MOST_ARRAYS
        with self._cuda.Device(self._gpu):
            self._pinned = self._cuda.PinnedMemoryPointer(self._cuda.PinnedMemory(size), 0)
        self._bytes = np.frombuffer(self._pinned, np.uint8, size)

    def make_room(self, arrays: Sequence[Any]) -> None:
        """For results whose size was not known beforehand. No CUDA graph may have recorded a `start`."""
        tensors = [borrow("result", array) for array in arrays]
        if (size := sum(tensor.size * tensor.itemsize for tensor in tensors)) > self._room:
            self._allocate(size)

    def start(self, arrays: Sequence[Any], stream: int) -> list[Any]:
        """Queue copies of contiguous arrays. They can be read after `mark` and `wait`."""
        runtime, views, at = self._cuda.runtime, [], 0
        for array in arrays:
            tensor = borrow("result", array)
            views.append(view := np.ndarray(tensor.shape, tensor.dtype, self._bytes, at))  # raises if it does not fit
            runtime.memcpyAsync(self._pinned.ptr + at, tensor.address, view.nbytes, runtime.memcpyDeviceToHost, stream)
            at += -(-view.nbytes // _ALIGNMENT) * _ALIGNMENT
        return views

    def mark(self, stream: int) -> None:
        self._cuda.runtime.eventRecord(self._done.ptr, stream)

    def wait(self) -> None:
        self._done.synchronize()
