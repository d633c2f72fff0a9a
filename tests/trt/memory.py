"""The two kinds of memory that the stand-in works on: a real GPU's, and the host's where there is no GPU."""

import contextlib
import ctypes
import functools
import math

import numpy as np

from camloom.runtime.arrays import cupy_stream

SPIN = 'extern "C" __global__ void spin(long long n) { for (long long t = clock64(); clock64() - t < n;); }'
UPLOAD, DOWNLOAD, ON_DEVICE = 1, 2, 3  # cudaMemcpyKind


def host_view(address, shape, dtype):
    size = math.prod(shape) * np.dtype(dtype).itemsize
    return np.frombuffer((ctypes.c_char * size).from_address(address), dtype).reshape(shape)


@functools.cache
def _spin():
    import cupy

    return cupy.RawKernel(SPIN, "spin")


def delay(cycles=4_000_000):
    """Keep CuPy's current stream busy, by default for about 2 ms."""
    _spin()((1,), (1,), (np.int64(cycles),))


class HostMemory:
    alignment = 1

    def read(self, address, shape, dtype, stream):
        return host_view(address, shape, dtype).copy()

    def write(self, address, array, stream):
        host_view(address, array.shape, array.dtype)[...] = array

    def hold(self, array, stream):
        copy = np.array(array, order="C")
        return copy, copy.ctypes.data


class DeviceMemory:
    """It uses only the stream that it is given, and writes late, so that any lack of order gives wrong values."""

    alignment = 256

    def __init__(self):
        import cupy

        self._cupy, self._runtime = cupy, cupy.cuda.runtime

    def read(self, address, shape, dtype, stream):
        array = np.empty(shape, dtype)
        if array.size:
            self._runtime.memcpyAsync(array.ctypes.data, address, array.nbytes, DOWNLOAD, stream)
        self._runtime.streamSynchronize(stream)
        return array

    def write(self, address, array, stream):
        _staging, source = self.hold(array, stream)  # the pool gives it out again only on this stream
        with cupy_stream(0, stream):
            delay()
        if array.size:
            self._runtime.memcpyAsync(address, source, array.nbytes, ON_DEVICE, stream)

    def hold(self, array, stream):
        array = np.array(array, order="C")
        with cupy_stream(0, stream):
            memory = self._cupy.cuda.alloc(max(array.nbytes, 1))
        if array.size:
            self._runtime.memcpyAsync(memory.ptr, array.ctypes.data, array.nbytes, UPLOAD, stream)
        self._runtime.streamSynchronize(stream)
        return memory, memory.ptr


class HostGpu:
    """In place of camloom's `Gpu`, with NumPy's arrays."""

    stream = 7

    def __init__(self, index): ...

    def current(self, first=None):
        return contextlib.nullcontext()

    def placed(self, array, dtype=None):
        return np.asarray(array, dtype, order="C")

    def empty(self, shape, dtype):
        return np.full(shape, 77, dtype)

    def follow_caller(self): ...

    def lead_caller(self): ...

    def finish(self): ...
