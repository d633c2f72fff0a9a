"""PReLU in Numba, in runs along which the input's step is fixed and the slope is either fixed or advances."""

from typing import Any

import numpy as np

from camloom.ops.prelu.job import Activation
from camloom.runtime.cpu import ELEMENT, F32, advance, inline, kernel, narrow, pointer, spread, widen

_HALF = ELEMENT["float16"]


def prelu(job: Activation, dtype: str, sizes: list[int], steps: list[int]) -> None:
    if job.total:
        spread(_prelu, job.total, job.total, job, ELEMENT[dtype], np.array([sizes, steps], np.int64))


@inline
def _run(source: Any, step: int, out: Any, slopes: Any, slope_step: int, count: int, element: Any) -> None:
    for i in range(count):
        value = widen(source[i * step])
        out[i] = narrow(value * (np.float32(1) if value > 0 else slopes[i * slope_step]), element)


@kernel
def _prelu(start: int, stop: int, job: Any, element: Any, axes: Any) -> int:
    table = np.full(job.channels, job.slope, np.float32)
    for channel in range(job.channels if job.slopes else 0):
        at = channel * job.slope_step
        table[channel] = widen(pointer(job.slopes, _HALF)[at]) if job.half_slopes else pointer(job.slopes, F32)[at]
    index, step = start, axes[1, 0]
    while index < stop:
        at, rest = 0, index
        for axis in range(axes.shape[1]):
            at, rest = at + rest % axes[0, axis] * axes[1, axis], rest // axes[0, axis]
        channel, advancing = index // job.inner % job.channels, job.inner == 1
        same = job.channels - channel if advancing else job.inner - index % job.inner
        count = min(stop - index, same, axes[0, 0] - index % axes[0, 0])
        source, out = advance(pointer(job.data, element), at), advance(pointer(job.out, element), index)
        slopes = advance(pointer(np.int64(table.ctypes.data), F32), channel)
        # Literal steps give the compiler copies of the loop that it can vectorise.
        if step != 1:
            _run(source, step, out, slopes, np.int64(advancing), count, element)
        elif advancing:
            _run(source, 1, out, slopes, 1, count, element)
        elif job.data == job.out:
            _run(out, 1, out, slopes, 0, count, element)
        else:
            _run(source, 1, out, slopes, 0, count, element)
        index += count
    return len(table)  # keeps it alive until here
