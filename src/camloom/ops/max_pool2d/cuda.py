"""Launches of max_pool2d.cu. ops/c/camloom_ops.cu makes the same choices."""

from pathlib import Path

from camloom.ops.max_pool2d.job import Pooling
from camloom.runtime.cuda import PACK, SUFFIX, CudaKernel, blocks

_POOL = CudaKernel(Path(__file__).with_name("max_pool2d.cu"), "pool", "PoolArgs")
_BLOCK, _STRIP_ROWS = _POOL.constant("kPoolBlock"), _POOL.constant("kStripRows")
_STRIPS = ((3, 1), (5, 1), (2, 2), (3, 2))  # kernel and stride


def max_pool2d(gpu: int, stream: int, job: Pooling, dtype: str) -> None:
    pack = PACK[dtype]
    name = "last" if _has_channel_packs(job, pack) else "any"
    threads = blocks(job.channels, pack) * job.out_height * job.out_width
    if _has_strips(job, pack):
        name = f"k{job.kernel_x}s{job.stride_x}"
        threads = job.channels * blocks(job.out_height, _STRIP_ROWS) * (job.out_width // pack)
    _POOL.launch(gpu, stream, blocks(job.batch * threads, _BLOCK), _BLOCK, f"{name}_{SUFFIX[dtype]}", **job._asdict())


def _has_channel_packs(job: Pooling, pack: int) -> bool:
    return (
        job.channels_last == job.channel_step == 1
        and not (job.data | job.out) % 16
        and not (job.channels | job.column_step | job.row_step | job.image_step) % pack
    )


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
