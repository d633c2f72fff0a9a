"""Launches of find_peaks.cu."""

from pathlib import Path

from camloom.ops.find_peaks.job import Search
from camloom.runtime.cuda import SUFFIX, CudaKernel, blocks

_PEAKS = CudaKernel(Path(__file__).with_name("find_peaks.cu"), "peaks", "PeakArgs")
_TILE_CELLS, _TILE_BLOCK, _CHUNK = map(_PEAKS.constant, ("kTileCells", "kTileBlock", "kChunk"))


def _sizes(job: Search) -> tuple[int, int]:
    tiles = blocks(job.channels * job.height * job.width, _TILE_CELLS)
    return tiles, max(min(job.capacity, tiles) * _TILE_CELLS, tiles)


def areas(job: Search) -> dict[str, int]:
    """Working memory in bytes."""
    tiles, list_size = _sizes(job)
    return {"tile_keys": 8 * job.batch * tiles, "list": 8 * job.batch * list_size}


def find_peaks(gpu: int, stream: int, job: Search, dtype: str, addresses: dict[str, int]) -> None:
    tiles, list_size = _sizes(job)
    arguments = {**job._asdict(), **addresses, "tiles": tiles, "list_size": list_size}
    grid = blocks(32 * job.batch * tiles, _TILE_BLOCK)
    _PEAKS.launch(gpu, stream, grid, _TILE_BLOCK, f"survey_{SUFFIX[dtype]}", **arguments)
    _PEAKS.launch(gpu, stream, job.batch, _CHUNK, f"pick_{SUFFIX[dtype]}", **arguments)
