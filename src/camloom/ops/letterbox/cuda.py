"""Launches of letterbox.cu."""

import struct
from pathlib import Path

from camloom.ops.letterbox.job import ROW_BYTES, Cut, Mapping, Target
from camloom.runtime.cuda import SUFFIX, CudaKernel, blocks
from camloom.runtime.transfer import upload

_SOURCE = Path(__file__).with_name("letterbox.cu")
_LETTERBOX = CudaKernel(_SOURCE, "letterbox", "LetterboxArgs")
_CUT = CudaKernel(_SOURCE, "cut", "CutArgs")
_TO_SOURCE = CudaKernel(_SOURCE, "to_source", "MapArgs")
_MAX_GRID_Z = 65535


def letterbox(
    gpu: int,
    stream: int,
    address: int,
    count: int,
    target: Target,
    dtype: str,
    levels: tuple[float, ...],
    nearest: bool,
) -> None:
    arguments = target._asdict() | {"levels": struct.pack("7f", *levels), "nearest": nearest}
    for first in range(0, count, _MAX_GRID_Z):
        grid = blocks(target.width, 32), blocks(target.height, 32), min(count - first, _MAX_GRID_Z)
        pictures = address + first * ROW_BYTES
        _LETTERBOX.launch(gpu, stream, grid, (32, 4, 1), SUFFIX[dtype], pictures=pictures, first=first, **arguments)


def cut(gpu: int, stream: int, table: bytes, job: Cut, dtype: str) -> None:
    upload(gpu, stream, job.sources, table)
    _CUT.launch(gpu, stream, blocks(job.total, 128), 128, SUFFIX[dtype], **job._asdict())


def to_source(gpu: int, stream: int, job: Mapping) -> None:
    _TO_SOURCE.launch(gpu, stream, blocks(job.total, 256), 256, **job._asdict())
