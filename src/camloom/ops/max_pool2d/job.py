"""One call, as both kernels take it."""

from typing import NamedTuple


class Pooling(NamedTuple):
    """The fields of `PoolArgs` in max_pool2d.cu. Steps count the input's elements."""

    data: int
    out: int
    indices: int  # or 0
    image_step: int
    channel_step: int
    row_step: int
    column_step: int
    batch: int
    channels: int
    height: int
    width: int
    out_height: int
    out_width: int
    kernel_y: int
    kernel_x: int
    stride_y: int
    stride_x: int
    pad_y: int
    pad_x: int
    dilation_y: int
    dilation_x: int
    channels_last: int  # of the results, which are packed either way
