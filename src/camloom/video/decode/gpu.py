"""What decoding needs of a GPU."""

from typing import Any

import av
import cupy

from camloom.errors import one_line
from camloom.runtime.calls import Calls
from camloom.video.decode.nvdec import driver

_THREADS_OWN_STREAM = 2  # CU_STREAM_PER_THREAD
_HIGH_PRIORITY = -5  # the driver clamps it; the decoder's small kernels must not queue behind the network's


class DecodingGpu:
    """Any thread may call it, after `use`."""

    def __init__(self, index: int) -> None:
        self._index, self._uploads = index, cupy.cuda.MemoryPool()

    def use(self) -> None:
        cupy.cuda.Device(self._index).use()
        cupy.cuda.runtime.setDevice(self._index)  # gives a new thread its context

    def library(self) -> driver.Driver:
        return driver.load()

    def new_stream(self) -> Any:
        return cupy.cuda.Stream(non_blocking=True, priority=_HIGH_PRIORITY)

    def allocate(self, size: int) -> Any:
        try:
            return cupy.cuda.Memory(size)
        except cupy.cuda.runtime.CUDARuntimeError as error:
            raise MemoryError(one_line(error)) from None

    def upload(self, frame: av.VideoFrame) -> tuple[list[int], Any]:
        """A frame that was decoded in software."""
        with Calls() as calls:
            memory = self._uploads.malloc(sum(plane.buffer_size for plane in frame.planes))
            addresses, at = [], memory.ptr
            for plane in frame.planes:
                calls.add("cuMemcpyHtoDAsync_v2", at, plane.buffer_ptr, plane.buffer_size, _THREADS_OWN_STREAM)
                addresses.append(at)
                at += plane.buffer_size
            calls.add("cuStreamSynchronize", _THREADS_OWN_STREAM)
        return addresses, memory

    def close(self) -> None:
        self._uploads.free_all_blocks()
