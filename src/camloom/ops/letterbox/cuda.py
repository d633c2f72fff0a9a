"""Launches of letterbox.cu."""

import struct
from pathlib import Path

from camloom.ops._core.cuda import SUFFIX, Kernel, blocks
from camloom.ops._core.transfer import upload
from camloom.ops.letterbox.batch import ROW_BYTES, Target

_LETTERBOX = Kernel(Path(__file__).with_name("letterbox.cu"), "letterbox", "LetterboxArgs")
_MAX_GRID_Z = 65535


def letterbox(
    gpu: int, stream: int, address: int, table: bytes, count: int, target: Target, dtype: str, levels: tuple[float, ...]
) -> None:
    upload(gpu, stream, address, table)
    arguments = target._asdict() | {"levels": struct.pack("7f", *levels)}
    for first in range(0, count, _MAX_GRID_Z):
        grid = blocks(target.width, 32), blocks(target.height, 32), min(count - first, _MAX_GRID_Z)
        pictures = address + first * ROW_BYTES
        _LETTERBOX.launch(gpu, stream, grid, (32, 4, 1), SUFFIX[dtype], pictures=pictures, first=first, **arguments)
