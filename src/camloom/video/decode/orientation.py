"""Turning a decoded picture upright. No pixel moves: its planes are read from another corner, with other strides."""

from collections.abc import Sequence

from camloom.ops.letterbox.pictures import Picture, PixelFormat
from camloom.video.ipc.messages import Turn


def turned(picture: Picture, turn: Turn) -> Picture:
    form, planes = picture.format, picture.planes
    if turn.flip_x:
        planes, strides = _backwards(planes, form.x_strides, form.width, form.shift_x)
        form = form._replace(x_strides=strides)
    if turn.flip_y:
        planes, strides = _backwards(planes, form.y_strides, form.height, form.shift_y)
        form = form._replace(y_strides=strides)
    if turn.transpose:
        form = PixelFormat(
            form.height,
            form.width,
            form.y_strides,
            form.x_strides,
            form.shift_y,
            form.shift_x,
            form.matrix,
            form.full_range,
        )
    return Picture(planes, form, picture.owner)


def _backwards(
    planes: Sequence[int], strides: tuple[int, int, int], size: int, shift: int
) -> tuple[list[int], tuple[int, int, int]]:
    lasts = size - 1, size - 1 >> shift, size - 1 >> shift
    ends = [plane + last * stride for plane, last, stride in zip(planes, lasts, strides, strict=True)]
    return ends, (-strides[0], -strides[1], -strides[2])
