"""A few small arrays from a GPU to the host, with one wait."""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from camloom.ops._core.arrays import borrow


class Download:
    """Pinned memory for one thread's results. Each `start` reuses it."""

    def __init__(self, gpu: int, size: int) -> None:
        import cupy

        self._cuda = cupy.cuda
        with cupy.cuda.Device(gpu):
            self._pinned = cupy.cuda.PinnedMemoryPointer(cupy.cuda.PinnedMemory(size), 0)
            self._done = cupy.cuda.Event(block=True, disable_timing=True)
        self._bytes = np.frombuffer(self._pinned, np.uint8, size)

    def start(self, arrays: Sequence[Any], count: int, stream: int) -> list[Any]:
        """Queue copies of the first `count` entries of contiguous arrays. They can be read after `wait`."""
        runtime, views, at = self._cuda.runtime, [], 0
        for array in arrays:
            tensor = borrow("result", array)
            shape = (count, *tensor.shape[1:])
            size = math.prod(shape) * tensor.itemsize
            views.append(np.ndarray(shape, tensor.dtype, self._bytes, at))  # raises if it does not fit
            runtime.memcpyAsync(self._pinned.ptr + at, tensor.address, size, runtime.memcpyDeviceToHost, stream)
            at += size
        runtime.eventRecord(self._done.ptr, stream)
        return views

    def wait(self) -> None:
        self._done.synchronize()
