"""One call, as both kernels take it. The result is packed, and elements are numbered in its memory order."""

from collections.abc import Sequence
from typing import NamedTuple

from camloom.runtime.arrays import Tensor

MAX_AXES = 32


class Activation(NamedTuple):
    """The fields of `PreluArgs` in prelu.cu. Element i is in channel i // inner % channels."""

    data: int
    out: int
    slopes: int  # or 0, for `slope`
    total: int
    inner: int
    channels: int
    slope_step: int
    half_slopes: int
    slope: float


def merged_axes(x: Tensor, order: Sequence[int]) -> tuple[list[int], list[int]]:
    """The sizes and strides of the fewest axes that walk `x` in that order, fastest first."""
    sizes, steps = [1], [1]
    for axis in reversed(order):
        size, step = x.shape[axis], x.strides[axis]
        if sizes[-1] == 1:
            sizes[-1], steps[-1] = size, step
        elif size == 1 or step == sizes[-1] * steps[-1]:
            sizes[-1] *= size
        else:
            sizes.append(size)
            steps.append(step)
    return sizes, steps
