"""GPU memory for decoded frames, and the copies that fill it."""

from typing import Any

import av
import cupy

from camloom.ops._core.transfer import copy_many

_HIGH_PRIORITY = -5  # the driver clamps it; the decoder's small kernels must not queue behind the network's


class Surfaces:
    """One decode thread's stream. A frame's memory goes back to the shared pool with its last reference.

    Frames are handed on only after `finish`, and let go only after their batch is complete, so that no
    stream has to wait for another.
    """

    def __init__(self, gpu: int, pool: Any) -> None:
        cupy.cuda.Device(gpu).use()
        self.gpu, self._pool = gpu, pool
        self._stream = cupy.cuda.Stream(non_blocking=True, priority=_HIGH_PRIORITY)
        self.stream: int = self._stream.ptr
        self.context: int = cupy.cuda.driver.ctxGetCurrent()
        self._copies: list[int] = []
        self._busy: list[Any] = []

    def keep_device(self, address: int, size: int) -> Any:
        """Memory that will hold a copy of a decoder's frame. Call `finish` before that decoder's next packet."""
        memory = self._pool.malloc(size)
        self._copies += (address, memory.ptr, size)
        self._busy.append(memory)
        return memory

    def keep_host(self, frame: av.VideoFrame) -> tuple[list[int], Any]:
        memory = self._pool.malloc(sum(plane.buffer_size for plane in frame.planes))
        addresses, at = [], memory.ptr
        for plane in frame.planes:
            cupy.cuda.runtime.memcpyAsync(
                at, plane.buffer_ptr, plane.buffer_size, cupy.cuda.runtime.memcpyHostToDevice, self.stream
            )
            addresses.append(at)
            at += plane.buffer_size
        self._busy += (memory, frame)
        return addresses, memory

    def finish(self) -> None:
        """One launch for all the frames of a round, and one wait."""
        if self._busy:
            copy_many(self.gpu, self.stream, self._copies)
            self._stream.synchronize()
            self._copies, self._busy = [], []
