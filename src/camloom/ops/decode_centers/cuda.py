"""Launches of decode_centers.cu."""

from pathlib import Path

from camloom.ops.decode_centers.job import Gather
from camloom.runtime.cuda import SUFFIX, CudaKernel, blocks

_GATHER = CudaKernel(Path(__file__).with_name("decode_centers.cu"), "gather_centers", "GatherArgs")


def gather(gpu: int, stream: int, job: Gather, dtype: str) -> None:
    _GATHER.launch(gpu, stream, blocks(job.batch * job.slots, 128), 128, SUFFIX[dtype], **job._asdict())
