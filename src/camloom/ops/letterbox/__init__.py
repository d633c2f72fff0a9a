"""Images, or boxes in them, as a network's input: colour, size, padding, levels and type in one pass."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, cast

from camloom.errors import ArgumentError, quoted
from camloom.ops.letterbox.batch import Preprocessing, fill, make_table, write_pictures
from camloom.ops.letterbox.images import MAX_SIDE, pictures_of
from camloom.ops.letterbox.job import ROW_BYTES, Cut, Mapping, Target
from camloom.ops.letterbox.pictures import rows_of
from camloom.runtime import checks
from camloom.runtime.arrays import FLOATS, Place, Tensor, borrow
from camloom.runtime.results import Result, output, result, scratch

FITS = ("center", "corner", "stretch", "crop")
Levels = float | Sequence[float]


@dataclass(eq=False, repr=False)
class Resized(Result):
    """A network's input, and the way back from it."""

    images: Any  # [N,C,H,W], or [N,H,W,C]

    def __post_init__(self) -> None:
        super().__post_init__()
        self._count = 0  # of the pictures in the table with which the working memory starts

    def to_source(self, points: Any, *, out: Any = None, stream: Any = None) -> Any:
        """Boxes or keypoints, [N,...,2k] as x, y, x, y, ..., in their source images' pixels and clipped to them.

        They must be on the images' device. The result is float32, and the caller's.
        """
        given = borrow("points", points, FLOATS)
        place = Place(given, stream)
        table = place.borrow("the result's working memory", self._scratch)
        if len(given.shape) < 2 or given.shape[0] != self._count or given.shape[-1] % 2:
            raise ArgumentError(f"points is {given}; its shape must be [{self._count},...,2k], as x, y, x, y, ...")
        given, mapped = place.convert(given, "float32"), output(place, "out", out, given.shape, "float32")
        job = Mapping(table.address, given.address, mapped.address, given.size, given.size // max(self._count, 1))
        if place.gpu is None:
            from camloom.ops.letterbox import cpu

            cpu.to_source(job)
        else:
            from camloom.ops.letterbox import cuda

            cuda.to_source(place.gpu, place.stream, job)
        return mapped.native


def letterbox(
    images: Any,
    size: int | tuple[int, int],
    *,
    source: str = "rgb",
    matrix: str = "bt601",
    full_range: bool = False,
    color: str = "rgb",
    fit: str = "center",
    interpolation: str = "linear",
    pad: float = 114,
    scale: float = 1,
    mean: Levels = 0,
    std: Levels = 1,
    dtype: Any = "float32",
    channels_last: bool = False,
    out: Resized | None = None,
    stream: Any = None,
) -> Resized:
    """Fit uint8 `images` into `size`, as (height, width), and make each value (pixel * scale - mean) / std.

    `images` is one image, a batch, or a list of images of any sizes. `source` is "rgb" or "bgr" for [H,W,3] or
    [H,W,4], "gray" for [H,W], or "nv12" for [H*3/2,W], which `matrix` and `full_range` describe. The caller
    owns the result, and may pass it as `out` to a later call of the same sizes.
    """
    place, pictures = pictures_of(images, source, matrix, full_range, stream)
    preprocessing = _preprocessing(color, fit, pad, scale, mean, std, interpolation)
    resized, tensor = _result(place, out, len(pictures), size, preprocessing, dtype, channels_last)
    table = scratch(place, resized, table=ROW_BYTES * len(pictures))["table"]
    write_pictures(rows_of(pictures), preprocessing, tensor, channels_last, place.stream, table)
    return resized


def crop_and_resize(
    images: Any,
    boxes: Any,
    size: int | tuple[int, int],
    *,
    image_ids: Any = None,
    source: str = "rgb",
    matrix: str = "bt601",
    full_range: bool = False,
    color: str = "rgb",
    fit: str = "stretch",
    interpolation: str = "linear",
    pad: float = 114,
    scale: float = 1,
    mean: Levels = 0,
    std: Levels = 1,
    dtype: Any = "float32",
    channels_last: bool = False,
    out: Resized | None = None,
    stream: Any = None,
) -> Resized:
    """`letterbox` for the whole pixels that each box touches. The boxes never leave the images' device.

    `boxes` is [B,K,4], which gives B*K crops, or [N,4] with `image_ids` [N] unless there is one image. A box
    that is empty, not finite, outside its image or in no image gives only padding.
    """
    place, pictures = pictures_of(images, source, matrix, full_range, stream)
    corners, ids = _boxes(place, boxes, image_ids, len(pictures))
    preprocessing, count = _preprocessing(color, fit, pad, scale, mean, std, interpolation), corners.size // 4
    resized, tensor = _result(place, out, count, size, preprocessing, dtype, channels_last)
    target = Target.of(tensor, channels_last)
    tables = scratch(place, resized, crops=ROW_BYTES * count, sources=ROW_BYTES * len(pictures))
    fields = (
        *tables.values(),
        corners.address,
        ids.address if ids else 0,
        *(0, *corners.strides)[-3:],
        ids.strides[0] if ids else 0,
        count,
        corners.shape[-2],
        len(pictures),
        ids.itemsize if ids else 0,
        target.height,
        target.width,
        FITS.index(fit),
    )
    job = Cut._make(fields)
    table = make_table(rows_of(pictures), preprocessing, target).tobytes()
    if place.gpu is None:
        from camloom.ops.letterbox import cpu

        cpu.cut(table, job, corners.dtype)
    else:
        from camloom.ops.letterbox import cuda

        cuda.cut(place.gpu, place.stream, table, job, corners.dtype)
    fill(tensor, target, preprocessing, job.crops, count, place.stream)
    return resized


def _boxes(place: Place, boxes: Any, image_ids: Any, images: int) -> tuple[Tensor, Tensor | None]:
    corners = place.borrow("boxes", boxes, (*FLOATS, "float64", "int64", "int32"))
    if image_ids is None and len(corners.shape) == 2 and images != 1:
        raise ArgumentError(f"boxes is {corners}, for {images} images; pass image_ids, or boxes as [{images},K,4]")
    flat = image_ids is not None or len(corners.shape) == 2
    corners = place.borrow("boxes", boxes, axes="N,4" if flat else f"{images},K,4")
    ids = None if image_ids is None else place.borrow("image_ids", image_ids, ("int64", "int32"), str(corners.shape[0]))
    return corners if corners.dtype in FLOATS else place.convert(corners, "float32"), ids


def _preprocessing(
    color: Any, fit: Any, pad: Any, scale: Any, mean: Any, std: Any, interpolation: Any
) -> Preprocessing:
    return Preprocessing(
        cast(Any, checks.choice("color", color, ("rgb", "bgr", "gray"))),
        cast(Any, checks.choice("fit", fit, FITS)),
        checks.number("pad", pad, 0, 255),
        checks.number("scale", scale, -1e9, 1e9),
        _three("mean", mean, -1e9),
        _three("std", std, 1e-9),
        cast(Any, checks.choice("interpolation", interpolation, ("linear", "nearest"))),
    )


def _three(name: str, value: Any, low: float) -> Any:
    values = checks.plain(value)
    values = values if isinstance(values, list | tuple) else [values]
    if len(values) not in (1, 3):
        raise ArgumentError(f"{name} is {quoted(value)}; it must be one number, or one for each of three channels")
    return tuple(checks.number(name, each, low, 1e9) for each in values) * (3 // len(values))


def _result(
    place: Place, out: Any, count: int, size: Any, preprocessing: Preprocessing, dtype: Any, channels_last: bool
) -> tuple[Resized, Tensor]:
    sides, channels = checks.pair("size", size, 1, MAX_SIDE), 1 if preprocessing.color == "gray" else 3
    name = checks.dtype(dtype).name
    shape = (count, *sides, channels) if channels_last else (count, channels, *sides)
    resized, _ = result(place, Resized, out, images=(shape, checks.choice("dtype", name, (*FLOATS, "uint8"))))
    resized._count = count
    return resized, borrow("images", resized.images)
