"""Launches of max_pool2d.cu. ops/c/camloom_ops.cu makes the same choices."""

from pathlib import Path

from camloom.ops._core.cuda import PACK, SUFFIX, Kernel, blocks
from camloom.ops.max_pool2d.job import Pooling

_POOL = Kernel(Path(__file__).with_name("max_pool2d.cu"), "pool", "PoolArgs")
_BLOCK, _STRIP_ROWS = _POOL.constant("kPoolBlock"), _POOL.constant("kStripRows")
_STRIPS = ((3, 1), (5, 1), (2, 2), (3, 2))  # kernel and stride


def max_pool2d(gpu: int, stream: int, job: Pooling, dtype: str) -> None:
    name, threads = "any", job.out_height * job.out_width
    if _has_strips(job, PACK[dtype]):
        name = f"k{job.kernel_x}s{job.stride_x}"
        threads = blocks(job.out_height, _STRIP_ROWS) * (job.out_width // PACK[dtype])
    grid = blocks(job.batch * job.channels * threads, _BLOCK)
    _POOL.launch(gpu, stream, grid, _BLOCK, f"{name}_{SUFFIX[dtype]}", **job._asdict())


def _has_strips(job: Pooling, pack: int) -> bool:
    window = job.kernel_x, job.stride_x
    return (
        window in _STRIPS
        and window == (job.kernel_y, job.stride_y)
        and job.pad_x == job.pad_y == (job.kernel_x - 1) // 2
        and job.dilation_x == job.dilation_y == job.column_step == 1
        and job.out_width * job.stride_x == job.width
        and not (job.indices or job.channels_last or (job.data | job.out) % 16)
        and not (job.out_width | job.row_step | job.channel_step | job.image_step) % pack
    )
