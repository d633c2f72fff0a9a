"""Launches of ctc_decode.cu."""

from pathlib import Path

from camloom.ops.ctc_decode.job import Reading
from camloom.runtime.cuda import SUFFIX, CudaKernel, blocks

_CTC = CudaKernel(Path(__file__).with_name("ctc_decode.cu"), "ctc", "CtcArgs")
_WARPS = 4


def ctc_decode(gpu: int, stream: int, job: Reading, dtype: str) -> None:
    arguments = job._asdict()
    _CTC.launch(gpu, stream, blocks(job.batch * job.steps, _WARPS), 32 * _WARPS, f"step_{SUFFIX[dtype]}", **arguments)
    _CTC.launch(gpu, stream, blocks(job.batch, _WARPS), 32 * _WARPS, "collapse", **arguments)
