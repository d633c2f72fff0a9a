"""One call, as both kernels take it."""

from typing import NamedTuple


class Search(NamedTuple):
    """The fields of `PeakArgs` in find_peaks.cu. Steps count elements."""

    data: int
    x: int
    y: int
    peak_channels: int
    scores: int
    counts: int
    image_step: int
    channel_step: int
    row_step: int
    column_step: int
    batch: int
    channels: int
    height: int
    width: int
    radius: int
    capacity: int
    whole_plateaus: int
    sigmoid: int
    refine: int
    channels_last: int  # the order in which an image is read
    packed: int  # whether an image has no gaps in that order
    threshold: float  # for the cells as they are stored
