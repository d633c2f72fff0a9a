"""A picture in memory, as the letterbox kernels read it: three 8-bit planes with their own strides.

That one form covers planar and interleaved YUV, RGB, BGR and grey without converting any of them first.
"""

from collections.abc import Sequence
from typing import Any, NamedTuple

import msgspec
import numpy as np

# Luma's share of red and of blue.
MATRICES = {"bt601": (0.299, 0.114), "bt709": (0.2126, 0.0722), "bt2020": (0.2627, 0.0593)}


class PixelFormat(NamedTuple):
    """All that the frames of one stream have in common. Strides are in bytes."""

    width: int
    height: int
    x_strides: tuple[int, int, int]
    y_strides: tuple[int, int, int]
    shift_x: int = 0  # the second and third plane are this many halvings smaller
    shift_y: int = 0
    matrix: str = "rgb"  # or a key of MATRICES
    full_range: bool = True

    def to_rgb(self) -> Any:
        """The [3,4] matrix that takes the three planes' values and a 1 to red, green and blue."""
        if self.matrix == "rgb":
            return np.eye(3, 4)
        red, blue = MATRICES[self.matrix]
        green = 1 - red - blue
        from_u, from_v = 2 * (1 - blue), 2 * (1 - red)
        weights = np.array([[1, 0, from_v], [1, -from_u * blue / green, -from_v * red / green], [1, from_u, 0]])
        if not self.full_range:
            weights *= (255 / 219, 255 / 224, 255 / 224)
        return np.column_stack([weights, -weights @ (0 if self.full_range else 16, 128, 128)])


class Picture(msgspec.Struct, gc=False):
    planes: Sequence[int]  # three addresses, on the host or on the GPU
    format: PixelFormat
    owner: Any  # keeps that memory alive
