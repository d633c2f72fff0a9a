"""The arguments that the CPU and CUDA kernels share."""

from typing import NamedTuple

from camloom.runtime.arrays import Tensor

ROW_BYTES = 160  # one `Picture` of letterbox.cu


class Target(NamedTuple):
    """The network input. Strides count elements."""

    data: int
    image_step: int
    channel_step: int
    row_step: int
    column_step: int
    channels: int
    height: int
    width: int

    @classmethod
    def of(cls, tensor: Tensor, channels_last: bool) -> "Target":
        axes = (3, 1, 2) if channels_last else (1, 2, 3)
        steps, sizes = [tensor.strides[axis] for axis in axes], [tensor.shape[axis] for axis in axes]
        return cls(tensor.address, tensor.strides[0], *steps, *sizes)


class Cut(NamedTuple):
    """The fields of `CutArgs` in letterbox.cu: a table of crops to make from a table of pictures."""

    crops: int
    sources: int
    boxes: int
    image_ids: int  # or 0, for `per_image` boxes from each picture in turn
    image_step: int
    box_step: int
    side_step: int
    id_step: int
    total: int
    per_image: int
    source_count: int
    id_bytes: int
    height: int
    width: int
    fit: int  # center, corner, stretch, crop


class Mapping(NamedTuple):
    """The fields of `MapArgs` in letterbox.cu: float32 coordinates to take back to their pictures."""

    pictures: int
    points: int
    mapped: int
    total: int
    per_picture: int
