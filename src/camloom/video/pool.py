"""GPU memory for decoded frames.

A frame is handed on only once it is complete, and given back only after its batch is, so no stream waits for another.
"""

import ctypes
import threading
from collections.abc import Callable
from contextlib import suppress
from ctypes import Structure, c_int64
from typing import Any

import numpy as np

from camloom.runtime.cpu import I64, inline, kernel, pointer
from camloom.runtime.native import MUTEX, at, call, fields, libc

_MOST_FRAMES = 1 << 16
_STOCK = 5  # for each stream: one frame that is being decoded, and those that wait or are in a batch
_SLAB_BYTES = 16 << 20  # the driver rounds each allocation up to 2 MiB
_ALIGNMENT = 256
_MOST_IDLE = 4  # pools that no stream uses, and that are kept for one that comes back
Allocate = Callable[[int], Any]  # gives an object whose `ptr` has that many bytes, or raises MemoryError


class PoolState(Structure):
    _fields_ = (("mutex", MUTEX), *fields(c_int64, "stack free lent limit grow"))


POOL = np.dtype(PoolState)


class Pool:
    """Frames of one size. Streams wait while `limit` of them are lent, though one that is under way may go beyond."""

    def __init__(self, frame_bytes: int, batch: int, allocate: Allocate) -> None:
        self._bytes, self._batch, self._allocate = -(-frame_bytes // _ALIGNMENT) * _ALIGNMENT, batch, allocate
        self._slabs: list[Any] = []
        self._stack, self._growing = np.empty(_MOST_FRAMES, np.int64), threading.Lock()
        self._callback = ctypes.CFUNCTYPE(ctypes.c_int32)(self._grow)
        self.state = PoolState(stack=self._stack.ctypes.data, grow=ctypes.cast(self._callback, ctypes.c_void_p).value)
        self.address, self.streams, self.frames = ctypes.addressof(self.state), 0, 0

    def count_streams(self, change: int) -> None:
        """Takes now what a backlog would take later, so that memory does not step up at the first hiccup."""
        self.streams += change
        self.state.limit = max(3 * self.streams + 2 * self._batch, 5 * self._batch)
        while self.frames < min(_STOCK * self.streams, self.state.limit) and self._grow():
            pass

    def _grow(self) -> bool:
        count = min(max(_SLAB_BYTES // self._bytes, 1), 64)
        with self._growing, suppress(MemoryError):
            if self.frames + count <= _MOST_FRAMES:
                self._slabs.append(slab := self._allocate(count * self._bytes))
                _stock(self.address, slab.ptr, self._bytes, count)
                self.frames += count
                return True
        return False

    def close(self) -> None:
        _stock(self.address, 0, 0, 0)  # whoever gave the last frame back has then let go of the mutex
        self._slabs.clear()
        del self._callback


class Pools:
    """One for each size of frame. A pool goes once it has no stream and all of its frames are back."""

    def __init__(self, batch: int, allocate: Allocate) -> None:
        self._batch, self._allocate = batch, allocate
        self._pools: dict[int, Pool] = {}

    def join(self, frame_bytes: int) -> Pool:
        pool = self._pools.pop(frame_bytes, None) or Pool(frame_bytes, self._batch, self._allocate)
        self._pools[frame_bytes] = pool
        pool.count_streams(+1)
        self.trim(_MOST_IDLE)
        return pool

    def trim(self, most_idle: int = 0) -> None:
        idle = [size for size, pool in self._pools.items() if not (pool.streams or pool.state.lent)]
        for size in idle[: max(len(idle) - most_idle, 0)]:
            self._pools.pop(size).close()


@kernel
def _stock(address: int, memory: int, size: int, count: int) -> None:
    pool = at(address, POOL)
    libc("pthread_mutex_lock", (address,))
    for index in range(count):
        pointer(pool.stack, I64)[pool.free + index] = memory + index * size
    pool.free += count
    libc("pthread_mutex_unlock", (address,))


@inline
def lend(address: int) -> int:
    """A frame's memory, or 0 if the GPU has no more."""
    pool, memory = at(address, POOL), 0
    while True:
        libc("pthread_mutex_lock", (address,))
        if pool.free:
            pool.free, pool.lent = pool.free - 1, pool.lent + 1
            memory = pointer(pool.stack, I64)[pool.free]
        libc("pthread_mutex_unlock", (address,))
        if memory or not call(pool.grow, (0,)):
            return memory


@inline
def give_back(address: int, memory: int) -> None:
    pool = at(address, POOL)
    libc("pthread_mutex_lock", (address,))
    pointer(pool.stack, I64)[pool.free] = memory
    pool.free, pool.lent = pool.free + 1, pool.lent - 1
    libc("pthread_mutex_unlock", (address,))
