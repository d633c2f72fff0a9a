"""PReLU, with one slope or one for each channel."""

from numbers import Real
from typing import Any

import numpy as np

from camloom.errors import ArgumentError
from camloom.ops.prelu.job import MAX_AXES, Activation, merged_axes
from camloom.runtime import checks
from camloom.runtime.arrays import FLOATS, Place, Tensor, borrow
from camloom.runtime.results import output


def prelu(x: Any, slope: Any, *, axis: int = 1, out: Any = None, stream: Any = None) -> Any:
    """`x` where it is positive, and `x * slope` elsewhere, multiplied in float32.

    `slope` is a number, or an array on x's device with one value, or one for each entry of `axis` (-1 for
    channels last). The result is laid out like `x`, and is the caller's. `out` may be `x` itself.
    """
    values = borrow("x", x, FLOATS)
    place = Place(values, stream)
    slopes = None if isinstance(slope, Real) else _slopes(place, slope, values, axis)
    axis = axis % len(values.shape) if slopes and slopes.size != 1 else -1
    target = output(place, "out", out, values.shape, values.dtype, values.packed_order())
    same = (target.address, target.strides) == (values.address, values.strides)
    if out is not None and ((target.overlaps(values) and not same) or (slopes and target.overlaps(slopes))):
        raise ArgumentError("out shares memory with x or slope; it must be apart from them, or be x itself")
    order = target.packed_order() or ()
    sizes, steps = merged_axes(values, order)
    if len(sizes) > MAX_AXES:
        raise ArgumentError(f"x is {values}, strided on over {MAX_AXES} axes; make it contiguous")
    job = Activation(
        values.address,
        target.address,
        slopes.address if slopes else 0,
        values.size,
        max(target.strides[axis], 1) if axis >= 0 else max(values.size, 1),
        slopes.size if slopes else 1,
        next((step for step, size in zip(slopes.strides, slopes.shape, strict=True) if size > 1), 0) if slopes else 0,
        int(slopes is not None and slopes.dtype == "float16"),
        0.0 if slopes else checks.number("slope", slope),
    )
    if place.gpu is None:
        from camloom.ops.prelu import cpu

        cpu.prelu(job, values.dtype, sizes, steps)
    else:
        from camloom.ops.prelu import cuda

        cuda.prelu(place.gpu, place.stream, job, values.dtype, sizes, steps)
    return target.native


def _slopes(place: Place, slope: Any, x: Tensor, axis: int) -> Tensor:
    if place.gpu is None and isinstance(slope, list | tuple):
        slope = np.array([checks.number("an entry of slope", value) for value in slope], np.float32)
    slopes = place.borrow("slope", slope, (*FLOATS, "float64"))
    if slopes.size != 1:
        rank = len(x.shape)
        if not rank or (rank == 1 and axis == 1):
            raise ArgumentError(f"slope is {slopes}; x is {x}, which has no axis {axis}, so it must be one value")
        axis = checks.integer("axis", axis, -rank, rank - 1) % rank
        # As a vector, or shaped to broadcast along that axis, which is how ONNX stores it.
        broadcast = (*[1] * axis, x.shape[axis], *[1] * (rank - axis - 1))
        if slopes.size != x.shape[axis] or slopes.shape not in ((slopes.size,), broadcast[-len(slopes.shape) :]):
            raise ArgumentError(
                f"slope is {slopes}; it must have one value, or {x.shape[axis]} along axis {axis} of x, which is {x}"
            )
    return slopes if slopes.dtype in FLOATS else place.convert(slopes, "float32")
