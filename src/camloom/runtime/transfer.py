"""Small tables up to the GPU, and zeros, as plain kernel launches.

A launch needs no pinned buffer, never waits for the stream, and a CUDA graph records its values.
"""

from pathlib import Path

from camloom.runtime.cuda import CudaKernel, blocks

_SOURCE = Path(__file__).with_name("transfer.cu")
_UPLOAD = CudaKernel(_SOURCE, "upload", "UploadArgs")
_CLEAR = CudaKernel(_SOURCE, "clear", "ClearArgs")
_UPLOAD_BYTES = 4080


def upload(gpu: int, stream: int, address: int, data: bytes) -> None:
    """Write `data`, whose length is a multiple of 4, at a device address."""
    for start in range(0, len(data), _UPLOAD_BYTES):
        words = data[start : start + _UPLOAD_BYTES]
        _UPLOAD.launch(gpu, stream, 1, 256, target=address + start, count=len(words) // 4, words=words)


def clear(gpu: int, stream: int, address: int, count: int) -> None:
    """Zero `count` int32 counters."""
    _CLEAR.launch(gpu, stream, blocks(count, 256), 256, target=address, count=count)
