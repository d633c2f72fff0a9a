"""Launches of prelu.cu."""

from array import array
from pathlib import Path

from camloom.ops.prelu.job import Activation
from camloom.runtime.cuda import PACK, SUFFIX, CudaKernel, blocks

_PRELU = CudaKernel(Path(__file__).with_name("prelu.cu"), "prelu", "PreluArgs")
_BLOCK, _PACKS = _PRELU.constant("kPreluBlock"), _PRELU.constant("kPreluPacks")


def prelu(gpu: int, stream: int, job: Activation, dtype: str, sizes: list[int], steps: list[int]) -> None:
    packed = steps == [1] and not (job.data | job.out) % 16
    name, each = ("packed", _PACKS * PACK[dtype]) if packed else ("any", 1)
    axes = {"axes": len(sizes), "sizes": array("q", sizes).tobytes(), "steps": array("q", steps).tobytes()}
    grid = blocks(job.total, _BLOCK * each)
    _PRELU.launch(gpu, stream, grid, _BLOCK, f"{name}_{SUFFIX[dtype]}", **job._asdict(), **axes)
