"""Launches of crop_masks.cu."""

from pathlib import Path

from camloom.ops.crop_masks.job import Masking
from camloom.runtime.cuda import SUFFIX, CudaKernel, blocks

_SOURCE = Path(__file__).with_name("crop_masks.cu")
_WINDOWS, _STARTS, _FILL = (CudaKernel(_SOURCE, f"mask_{name}", "MaskArgs") for name in ("windows", "starts", "fill"))
_BLOCK, _SCAN_BLOCK = _FILL.constant("kMaskBlock"), _FILL.constant("kMaskScanBlock")
_MOST_BLOCKS = 2048  # only the GPU knows how many cells there are, so the threads loop over them


def crop_masks(gpu: int, stream: int, job: Masking, dtype: str) -> None:
    arguments = job._asdict()
    _WINDOWS.launch(gpu, stream, blocks(32 * job.total, _BLOCK), _BLOCK, SUFFIX[dtype], **arguments)
    _STARTS.launch(gpu, stream, 1, _SCAN_BLOCK, **arguments)
    _FILL.launch(gpu, stream, min(blocks(job.capacity, _BLOCK), _MOST_BLOCKS), _BLOCK, SUFFIX[dtype], **arguments)
