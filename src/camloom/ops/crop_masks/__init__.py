"""The logits of instance masks, each cut down to the cells that matter, and packed into one buffer."""

from dataclasses import dataclass
from typing import Any

from camloom.errors import ArgumentError
from camloom.ops.crop_masks.job import Masking
from camloom.runtime import checks
from camloom.runtime.arrays import FLOATS, Place, Tensor, borrow
from camloom.runtime.results import Result, result

USUAL_GRIDS = 8  # for each image; boxes seldom cover a picture so many times over
_MAX_SIDE, _MAX_CAPACITY = 1 << 15, 1 << 40
_INTEGERS = ("int32", "int64")


@dataclass(eq=False, repr=False)
class Patches(Result):
    """Slot k of image b has `logits[starts[i]:starts[i + 1]]` with i = b * K + k: its window's cells, row by row."""

    windows: Any  # int32 [B,K,4]: the first column and row on the grid, and those after the last; 0 where unused
    starts: Any  # int64 [B*K+1]; the last is the capacity that all of them need
    logits: Any  # float32 [capacity]; what would lie beyond it is left out


def crop_masks(
    planes: Any,
    boxes: Any,
    counts: Any,
    *,
    input_size: int | tuple[int, int],
    coefficients: Any = None,
    indices: Any = None,
    capacity: int | None = None,
    out: Patches | None = None,
    stream: Any = None,
) -> Patches:
    """The mask logits of the first `counts` [B] of `boxes` [B,K,4], which are corners in the pixels of `input_size`.

    With `coefficients` [B,N,C], `planes` [B,C,h,w] are prototypes, and a mask is their weighted sum in float32. Its
    window is the cells that its box touches, and one more on each side for interpolation. Without, `planes` [B,N,h,w]
    are the masks, and a window is the bounds of the positive cells, and one more on each side.

    `indices` [B,K] say which of the N belongs to each box; by default the k-th. An index that is out of range, or a
    box with NaN or infinity, gets an empty window. `capacity` is by default that of 8 whole grids for each image.
    The caller owns the result, and may pass it as `out` to a later call of the same sizes.
    """
    grids = borrow("planes", planes, FLOATS, "B,C,H,W")
    place = Place(grids, stream)
    batch, channels, height, width = grids.shape
    if max(height, width) > _MAX_SIDE:
        raise ArgumentError(f"planes is {grids}; its sides must be at most {_MAX_SIDE}")
    corners = place.convert(place.borrow("boxes", boxes, FLOATS, f"{batch},K,4"), "float32")
    slots = corners.shape[1]
    used = place.convert(place.borrow("counts", counts, _INTEGERS, f"{batch}"), "int32")
    weights: Tensor | None = None
    chosen: Tensor | None = None
    if coefficients is not None:
        weights = place.borrow("coefficients", coefficients, FLOATS, f"{batch},N,{channels}")
    if indices is not None:
        chosen = place.convert(place.borrow("indices", indices, _INTEGERS, f"{batch},{slots}"), "int64")
    input_height, input_width = checks.pair("input_size", input_size, 1)
    if capacity is None:
        capacity = batch * min(slots, USUAL_GRIDS) * height * width
    capacity = checks.integer("capacity", capacity, 0, _MAX_CAPACITY)
    shapes = {"windows": ((batch, slots, 4), "int32"), "starts": ((batch * slots + 1,), "int64")}
    patches, outputs = result(place, Patches, out, **shapes, logits=((capacity,), "float32"))
    plane_steps, weight_steps = grids.strides, weights.strides if weights else (0, 0, 0)
    job = Masking(
        planes=grids.address,
        weights=weights.address if weights else 0,
        boxes=corners.address,
        counts=used.address,
        indices=chosen.address if chosen else 0,
        **outputs,
        **dict(zip(("plane_image", "plane_channel", "plane_row", "plane_column"), plane_steps, strict=True)),
        **dict(zip(("weight_image", "weight_row", "weight_channel"), weight_steps, strict=True)),
        capacity=capacity,
        total=batch * slots,
        slots=slots,
        choices=weights.shape[1] if weights else channels,
        channels=channels,
        height=height,
        width=width,
        has_weights=int(weights is not None),
        half_weights=int(weights is not None and weights.dtype == "float16"),
        across=width / input_width,
        down=height / input_height,
    )
    if place.gpu is None:
        from camloom.ops.crop_masks import cpu

        cpu.crop_masks(job, grids.dtype)
    else:
        from camloom.ops.crop_masks import cuda

        cuda.crop_masks(place.gpu, place.stream, job, grids.dtype)
    return patches
