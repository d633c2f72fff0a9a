"""Small tables up to the GPU, and many copies within it, as plain kernel launches.

A launch needs no pinned buffer, never waits for the stream, and a CUDA graph records its values.
"""

import struct
from collections.abc import Sequence
from pathlib import Path

from camloom.ops._core.cuda import Kernel, blocks

_SOURCE = Path(__file__).with_name("transfer.cu")
_UPLOAD = Kernel(_SOURCE, "upload", "UploadArgs")
_CLEAR = Kernel(_SOURCE, "clear", "ClearArgs")
_COPY = Kernel(_SOURCE, "copy_many", "CopyArgs")
_UPLOAD_BYTES = 4080
_COPIES = 160


def upload(gpu: int, stream: int, address: int, data: bytes) -> None:
    """Write `data`, whose length is a multiple of 4, at a device address."""
    for start in range(0, len(data), _UPLOAD_BYTES):
        words = data[start : start + _UPLOAD_BYTES]
        _UPLOAD.launch(gpu, stream, 1, 256, target=address + start, count=len(words) // 4, words=words)


def clear(gpu: int, stream: int, address: int, count: int) -> None:
    """Zero `count` int32 counters."""
    _CLEAR.launch(gpu, stream, blocks(count, 256), 256, target=address, count=count)


def copy_many(gpu: int, stream: int, copies: Sequence[int]) -> None:
    """Copy between device addresses. `copies` holds source, target and size in bytes, for each copy in turn."""
    for start in range(0, len(copies), 3 * _COPIES):
        part = copies[start : start + 3 * _COPIES]
        _COPY.launch(gpu, stream, (32, len(part) // 3, 1), 256, copies=struct.pack(f"{len(part)}q", *part))
