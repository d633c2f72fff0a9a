"""What the kernels are given."""

from typing import NamedTuple


class Gather(NamedTuple):
    """The fields of `GatherArgs` in decode_centers.cu. A step counts elements."""

    sizes: int
    offsets: int
    points: int
    size_image: int
    size_channel: int
    size_row: int
    size_column: int
    offset_image: int
    offset_channel: int
    offset_row: int
    offset_column: int
    point_image: int
    point_channel: int
    point_row: int
    point_column: int
    peak_x: int
    peak_y: int
    peak_channels: int
    peak_scores: int
    order: int  # each slot's peak; or 0, for all the peaks in turn
    boxes: int
    scores: int
    class_ids: int
    keypoints: int
    batch: int
    peaks: int
    slots: int
    point_count: int
    is_face: int
    stride_x: float
    stride_y: float
