"""One call, as both kernels take it."""

from typing import NamedTuple


class Masking(NamedTuple):
    """The fields of `MaskArgs` in crop_masks.cu. Strides count elements."""

    planes: int
    weights: int
    boxes: int
    counts: int
    indices: int  # or 0
    windows: int
    starts: int
    logits: int
    plane_image: int
    plane_channel: int
    plane_row: int
    plane_column: int
    weight_image: int
    weight_row: int
    weight_channel: int
    capacity: int
    total: int  # the slots of all images
    slots: int
    choices: int  # the rows of coefficients, or else the planes
    channels: int
    height: int
    width: int
    has_weights: int
    half_weights: int
    across: float  # cells for each pixel of the input, which the kernels round to float32
    down: float
