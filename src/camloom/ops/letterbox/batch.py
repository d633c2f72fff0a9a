"""Many pictures, of any sizes and formats, into one network input in one pass."""

import ctypes
import struct
from collections.abc import Callable
from dataclasses import dataclass
from functools import lru_cache, partial
from typing import Any, Literal, NamedTuple, get_args

import numpy as np

from camloom.ops.letterbox.geometry import Fit, Rounding, place
from camloom.ops.letterbox.job import ROW_BYTES, Cut, Target
from camloom.ops.letterbox.pictures import MATRICES, PICTURE, picture_of
from camloom.runtime.arrays import Tensor

Color = Literal["rgb", "bgr", "gray"]
_ROW = struct.Struct("24x6q10i12f")
_FORMAT = np.dtype([("planes", "i8", 3), ("format", f"V{PICTURE.itemsize - 24}")])
_PLACEMENT = slice(18, 26)  # of a row's 32-bit words


@dataclass(frozen=True)
class Preprocessing:
    """What a network wants. A channel's value is (pixel * scale - mean) / std, in the order of `color`."""

    color: Color = "rgb"
    fit: Fit = "center"
    pad: float = 114.0  # a pixel value
    scale: float = 1.0
    mean: tuple[float, float, float] = (0.0, 0.0, 0.0)
    std: tuple[float, float, float] = (1.0, 1.0, 1.0)
    interpolation: Literal["linear", "nearest"] = "linear"
    rounding: Rounding = "nearest"  # of the side that does not fill the input


class Crops(NamedTuple):
    """Boxes on the host, in pictures on any device."""

    pictures: Any  # rows of PICTURE
    image_ids: Any  # contiguous int32 [N]
    boxes: Any  # contiguous float32 [N,4]


def write_pictures(
    pictures: Any, preprocessing: Preprocessing, tensor: Tensor, channels_last: bool, stream: int, table: int
) -> Any:
    """Fill the first images of `tensor` from rows of PICTURE on its device. Gives int32 [N,8], as `write_crops` does.

    `table` is the address of ROW_BYTES of working memory for each picture, on that device too.
    """
    if len(pictures) > tensor.shape[0]:
        raise ValueError(f"{len(pictures)} pictures do not fit {tensor}")
    target = Target.of(tensor, channels_last)
    return _write(make_table(pictures, preprocessing, target), preprocessing, tensor, target, stream, table)


def write_crops(
    crops: Crops, preprocessing: Preprocessing, tensor: Tensor, channels_last: bool, stream: int, table: int
) -> np.ndarray[Any, Any]:
    """Like `write_pictures`, for the whole pixels that each box touches.

    Gives int32 [N,8]: each crop's Placement, and then its left and top in its picture.
    """
    from camloom.ops.letterbox import cpu

    if (count := len(crops.boxes)) > tensor.shape[0]:
        raise ValueError(f"{count} crops do not fit {tensor}")
    target = Target.of(tensor, channels_last)
    sources = make_table(crops.pictures, preprocessing, target).tobytes()
    rows = np.empty((count + len(crops.pictures), ROW_BYTES // 4), np.int32)
    addresses = rows.ctypes.data, rows[count:].ctypes.data, crops.boxes.ctypes.data, crops.image_ids.ctypes.data
    sizes = count, count, len(crops.pictures), 4, target.height, target.width
    job = Cut(*addresses, 0, 4, 1, 1, *sizes, get_args(Fit).index(preprocessing.fit))
    cpu.cut(sources, job, "float32", preprocessing.rounding == "down")
    return _write(rows[:count], preprocessing, tensor, target, stream, table)


def _write(rows: Any, preprocessing: Preprocessing, tensor: Tensor, target: Target, stream: int, table: int) -> Any:
    if tensor.gpu is None:
        ctypes.memmove(table, rows.ctypes.data, rows.nbytes)
    else:
        from camloom.runtime.transfer import upload

        upload(tensor.gpu, stream, table, rows.tobytes())
    fill(tensor, target, preprocessing, table, len(rows), stream)
    return rows[:, _PLACEMENT].copy()


def make_table(pictures: Any, preprocessing: Preprocessing, target: Target) -> Any:
    """int32 words. Pictures of one format differ only in their planes, and the rest is worked out once."""
    describe = _describer(target.width, target.height, preprocessing.fit, preprocessing.rounding, preprocessing.color)
    rows = np.frombuffer(bytearray().join(map(describe, pictures.view(_FORMAT)["format"].tolist())), np.int64)
    rows = rows.reshape(-1, ROW_BYTES // 8)
    rows[:, :3] = pictures["planes"]
    return rows.view(np.int32)


def fill(tensor: Tensor, target: Target, preprocessing: Preprocessing, table: int, count: int, stream: int) -> None:
    """Write the pictures that a table on the tensor's device describes."""
    gains = tuple(preprocessing.scale / std for std in preprocessing.std)
    biases = tuple(-mean / std for mean, std in zip(preprocessing.mean, preprocessing.std, strict=True))
    levels, nearest = (*gains, *biases, preprocessing.pad), preprocessing.interpolation == "nearest"
    if tensor.gpu is None:
        from camloom.ops.letterbox import cpu

        cpu.letterbox(table, count, target, tensor.dtype, levels, nearest)
    else:
        from camloom.ops.letterbox import cuda

        cuda.letterbox(tensor.gpu, stream, table, count, target, tensor.dtype, levels, nearest)


@lru_cache(maxsize=32)
def _describer(*settings: Any) -> Callable[[bytes], bytes]:
    return lru_cache(maxsize=512)(partial(_describe, *settings))


def _describe(width: int, height: int, fit: Fit, rounding: Rounding, color: Color, form: bytes) -> bytes:
    source = picture_of(np.frombuffer(form.rjust(PICTURE.itemsize, b"\0"), PICTURE)[0], None).format
    placement = place(source.width, source.height, width, height, fit, rounding)
    matrix: Any = source.to_rgb()
    if color == "bgr":
        matrix = matrix[::-1]
    elif color == "gray":
        red, blue = MATRICES["bt601"]
        matrix = [[red, 1 - red - blue, blue]] * 3 @ matrix
    shifts = source.shift_x, source.shift_y
    return _ROW.pack(*source.x_strides, *source.y_strides, *placement, 0, 0, *shifts, *matrix.flat)
