"""A picture in memory, as the letterbox kernels read it: three 8-bit planes with their own strides.

That one form covers planar and interleaved YUV, RGB, BGR and grey without converting any of them first.
"""

from collections.abc import Sequence
from functools import lru_cache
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


# A Picture without its owner, as a row of an array. `colour` is a place in COLOURS.
COLOURS = [(matrix, full_range) for matrix in ("rgb", *MATRICES) for full_range in (False, True)]
PICTURE = np.dtype(
    [
        *((name, "i8", 3) for name in ("planes", "x_strides", "y_strides")),
        *((name, "i4") for name in ("width", "height", "shift_x", "shift_y")),
        ("colour", "i8"),
    ]
)


def row_of(planes: Sequence[int], form: PixelFormat) -> tuple[Any, ...]:
    colour = COLOURS.index((form.matrix, form.full_range))
    return planes, form.x_strides, form.y_strides, form.width, form.height, form.shift_x, form.shift_y, colour


@lru_cache(maxsize=512)
def format_bytes(form: PixelFormat) -> bytes:
    """What follows the planes in its row."""
    return np.array(row_of((0, 0, 0), form), PICTURE).tobytes()[PICTURE["planes"].itemsize :]


def picture_of(row: Any, owner: Any) -> Picture:
    planes, x_strides, y_strides, width, height, shift_x, shift_y, colour = row.item()
    strides = tuple(x_strides.tolist()), tuple(y_strides.tolist())
    return Picture(planes.tolist(), PixelFormat(width, height, *strides, shift_x, shift_y, *COLOURS[colour]), owner)


def rows_of(pictures: Sequence[Picture]) -> Any:
    """They do not keep the memory alive."""
    return np.array([row_of(picture.planes, picture.format) for picture in pictures], PICTURE)
