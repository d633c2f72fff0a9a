"""GPU memory for decoded frames, and the stream that fills it."""

from array import array
from contextlib import suppress
from typing import Any
from weakref import WeakSet, WeakValueDictionary

import av
import cupy

from camloom.ops._core.calls import Calls
from camloom.video.spares import Spares

_STOCK = 5  # frames for each decoder: one that is being decoded, and those that wait or are in a batch
_THREADS_OWN_STREAM = 2  # CU_STREAM_PER_THREAD
_HIGH_PRIORITY = -5  # the driver clamps it; the decoder's small kernels must not queue behind the network's


class Shelf:
    """Frames of one size. It grows to the most that were ever in use at once, and goes with its last decoder."""

    def __init__(self, pool: Any, size: int) -> None:
        self._pool, self._size = pool, size
        self._free: list[Any] = []
        self._decoders: WeakSet[object] = WeakSet()
        self._count = 0

    def stock_for(self, decoder: object) -> None:
        """Take now what a backlog would take later, so that memory does not step up at the first hiccup."""
        self._decoders.add(decoder)
        with suppress(MemoryError):  # it can do with less
            while self._count < _STOCK * len(self._decoders):
                self._free.append(self._new())

    def forget(self, decoder: object) -> None:
        self._decoders.discard(decoder)

    def lend(self) -> "Lease":
        return Lease(self._free.pop() if self._free else self._new(), self._free)

    def _new(self) -> Any:
        memory = self._pool.malloc(self._size)
        self._count += 1
        return memory


class Lease:
    """A frame's memory, which goes back to its shelf with the last reference."""

    __slots__ = ("_free", "_memory", "address")

    def __init__(self, memory: Any, free: list[Any]) -> None:
        self._memory, self._free = memory, free
        self.address: int = memory.ptr

    def __del__(self) -> None:
        self._free.append(self._memory)


class Surfaces:
    """One decode thread's stream.

    Frames are handed on only once they are complete, and let go only after their batch is complete, so that no
    stream has to wait for another.
    """

    def __init__(self, gpu: int, pool: Any, spares: Spares | None = None) -> None:
        cupy.cuda.Device(gpu).use()
        self._gpu, self._pool, self.spares = gpu, pool, spares or Spares()
        self._stream = cupy.cuda.Stream(non_blocking=True, priority=_HIGH_PRIORITY)
        self.stream: int = self._stream.ptr
        self.context: int = cupy.cuda.driver.ctxGetCurrent()
        self.round = array("q")  # the NVDEC states that have a packet
        self._shelves: WeakValueDictionary[int, Shelf] = WeakValueDictionary()

    def shelf(self, size: int) -> Shelf:
        return self._shelves.setdefault(size, Shelf(self._pool, size))

    def keep_host(self, frame: av.VideoFrame) -> tuple[list[int], Any]:
        """Upload a frame that was decoded in software. Any thread may call this."""
        with cupy.cuda.Device(self._gpu), Calls() as calls:
            cupy.cuda.runtime.setDevice(self._gpu)  # gives a new thread its context
            memory = self._pool.malloc(sum(plane.buffer_size for plane in frame.planes))
            addresses, at = [], memory.ptr
            for plane in frame.planes:
                calls.add("cuMemcpyHtoDAsync_v2", at, plane.buffer_ptr, plane.buffer_size, _THREADS_OWN_STREAM)
                addresses.append(at)
                at += plane.buffer_size
            calls.add("cuStreamSynchronize", _THREADS_OWN_STREAM)
        return addresses, memory
