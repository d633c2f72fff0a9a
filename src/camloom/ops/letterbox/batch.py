"""Many pictures, of any sizes and formats, into one network input in one pass."""

import struct
from collections.abc import Sequence
from dataclasses import dataclass
from functools import lru_cache
from typing import Any, Literal, NamedTuple

from camloom.ops._core.arrays import Tensor
from camloom.ops.letterbox.geometry import Fit, Placement, place
from camloom.ops.letterbox.pictures import MATRICES, Picture, PixelFormat

Color = Literal["rgb", "bgr", "gray"]
ROW_BYTES = 152  # one `Picture` of letterbox.cu
_PLANES = struct.Struct("3q")
_REST = struct.Struct("6q8i12f")


@dataclass(frozen=True)
class Recipe:
    """What a network wants. A channel's value is (pixel * scale - mean) / std, in the order of `color`."""

    color: Color = "rgb"
    fit: Fit = "center"
    pad: float = 114.0  # a pixel value
    scale: float = 1.0
    mean: tuple[float, float, float] = (0.0, 0.0, 0.0)
    std: tuple[float, float, float] = (1.0, 1.0, 1.0)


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


def write_pictures(
    pictures: Sequence[Picture], recipe: Recipe, tensor: Tensor, channels_last: bool, stream: int = 0, table: int = 0
) -> list[Placement]:
    """Fill the first images of `tensor`, on whose device the pictures are, and say where each picture went.

    On a GPU, `table` is the address of ROW_BYTES of working memory for each picture.
    """
    if len(pictures) > tensor.shape[0]:
        raise ValueError(f"{len(pictures)} pictures do not fit {tensor}")
    target = Target.of(tensor, channels_last)
    parts, placements = [], []
    for planes, pixel_format, _ in pictures:
        rest, placement = _describe(pixel_format, target.width, target.height, recipe.fit, recipe.color)
        parts.append(_PLANES.pack(*planes) + rest)
        placements.append(placement)
    gains = tuple(recipe.scale / std for std in recipe.std)
    biases = tuple(-mean / std for mean, std in zip(recipe.mean, recipe.std, strict=True))
    levels = (*gains, *biases, recipe.pad)
    if tensor.gpu is None:
        from camloom.ops.letterbox import cpu

        cpu.letterbox(b"".join(parts), len(parts), target, tensor.dtype, levels)
    else:
        from camloom.ops.letterbox import cuda

        cuda.letterbox(tensor.gpu, stream, table, b"".join(parts), len(parts), target, tensor.dtype, levels)
    return placements


@lru_cache(maxsize=4096)
def _describe(source: PixelFormat, width: int, height: int, fit: Fit, color: Color) -> tuple[bytes, Placement]:
    placement = place(source.width, source.height, width, height, fit)
    matrix: Any = source.to_rgb()
    if color == "bgr":
        matrix = matrix[::-1]
    elif color == "gray":
        red, blue = MATRICES["bt601"]
        matrix = [[red, 1 - red - blue, blue]] * 3 @ matrix
    shifts = source.shift_x, source.shift_y
    return _REST.pack(*source.x_strides, *source.y_strides, *placement, *shifts, *matrix.flat), placement
