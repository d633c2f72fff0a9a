"""From the addresses of each picture's output tensors to arrays for the whole batch."""

import ctypes
import math
from collections.abc import Callable, Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager, nullcontext
from functools import lru_cache
from itertools import pairwise
from typing import Any

import numpy as np

from camloom import ops
from camloom.deepstream.binding import Output
from camloom.devices import cuda_problem
from camloom.errors import DeviceError

GATHER_BYTES = 4 << 20  # copying more than this takes longer than decoding the batch in parts
_ALIGNMENT = 256
_MAX_STEP = 1 << 30  # tensors that lie further apart are not in one buffer


class HostTensors:
    """Makes batches of tensors in host memory. Each lasts until the next, and no longer than DeepStream's buffer."""

    device = "cpu"

    def __init__(self, outputs: Sequence[Output]) -> None:
        self._outputs, self._sizes = outputs, tuple(output.nbytes for output in outputs)
        self._strides = [_packed(output) for output in outputs]
        self._buffer: Any = None
        # nvinfer goes round a few buffers. A view owns nothing, and is read only when its address comes again.
        self._views = lru_cache(256)(self._view)

    def batches(self, addresses: Sequence[Sequence[int]]) -> Iterator[list[Any]]:
        """Arrays that together hold every picture, in order. `addresses` has a row for each picture.

        nvinfer writes each of its own batches into one buffer, but a muxer's batch may take several of those.
        """
        columns = list(zip(*addresses, strict=True))
        runs = self._runs(columns)
        if len(runs) > 1 and sum(_aligned(size * len(addresses)) for size in self._sizes) <= GATHER_BYTES:
            yield self._views(self._gather(columns, runs), self._sizes, len(addresses))
            return
        for start, stop in runs:
            steps = tuple([c[start + 1] - c[start] for c in columns]) if stop - start > 1 else self._sizes
            yield self._views(tuple(addresses[start]), steps, stop - start)

    def _runs(self, columns: Sequence[Sequence[int]]) -> list[tuple[int, int]]:
        """The ranges of pictures within which every output is evenly spaced."""
        count, cuts = len(columns[0]), {0}
        for column, size, output in zip(columns, self._sizes, self._outputs, strict=True):
            if size and column == tuple(range(column[0], column[0] + count * size, size)):
                continue
            usual = 0
            for index in range(1, count):
                step = column[index] - column[index - 1]
                if size <= step <= _MAX_STEP and not step % output.dtype.itemsize and usual in (0, step):
                    usual = step
                else:
                    usual = 0
                    cuts.add(index)
        return list(pairwise([*sorted(cuts), count]))

    def _gather(self, columns: Sequence[Sequence[int]], runs: list[tuple[int, int]]) -> tuple[int, ...]:
        at, firsts = self._reserve(), []
        for column, size in zip(columns, self._sizes, strict=True):
            firsts.append(at)
            for start, stop in runs:
                if column[stop - 1] - column[start] == (stop - 1 - start) * size:
                    self._copy(at + start * size, column[start], (stop - start) * size)
                else:
                    for index in range(start, stop):
                        self._copy(at + index * size, column[index], size)
            at += _aligned(size * len(column))
        return tuple(firsts)

    def _view(self, firsts: Sequence[int], steps: Sequence[int], count: int) -> list[Any]:
        return [
            ops.from_address(first, (count, *output.shape), output.dtype, device=self.device, strides=(step, *strides))
            for first, step, output, strides in zip(firsts, steps, self._outputs, self._strides, strict=True)
        ]

    def _reserve(self) -> int:
        if self._buffer is None:
            self._buffer = np.empty(GATHER_BYTES, np.uint8)
        return self._buffer.ctypes.data

    def _copy(self, target: int, source: int, size: int) -> None:
        ctypes.memmove(target, source, size)

    def working(self) -> AbstractContextManager[Callable[[Any], Any]]:
        """The block in which batches are made and read. It gives the function that brings an array to the host."""
        return nullcontext(np.asarray)


class GpuTensors(HostTensors):
    """The same for a GPU's memory, on a stream that waits for none of DeepStream's."""

    def __init__(self, outputs: Sequence[Output], gpu: int) -> None:
        if problem := cuda_problem(gpu):
            raise DeviceError(f"the tensors are on cuda:{gpu}, but {problem}")
        import cupy

        super().__init__(outputs)
        self.device, self._gpu, self._cupy = f"cuda:{gpu}", gpu, cupy
        with cupy.cuda.Device(gpu):
            self._stream = cupy.cuda.Stream(non_blocking=True)

    def _reserve(self) -> int:
        if self._buffer is None:
            self._buffer = self._cupy.empty(GATHER_BYTES, np.uint8)
        return self._buffer.data.ptr

    def _copy(self, target: int, source: int, size: int) -> None:
        runtime = self._cupy.cuda.runtime
        runtime.memcpyAsync(target, source, size, runtime.memcpyDeviceToDevice, self._stream.ptr)

    @contextmanager
    def working(self) -> Iterator[Callable[[Any], Any]]:
        with self._cupy.cuda.Device(self._gpu), self._stream:
            try:
                yield self._cupy.asnumpy
            finally:
                self._stream.synchronize()  # even after a failure, since nvinfer reuses the tensors


def _packed(output: Output) -> tuple[int, ...]:
    return tuple(math.prod(output.shape[axis + 1 :]) * output.dtype.itemsize for axis in range(len(output.shape)))


def _aligned(size: int) -> int:
    return -(-size // _ALIGNMENT) * _ALIGNMENT
