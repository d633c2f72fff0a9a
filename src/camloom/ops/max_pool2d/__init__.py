"""Max pooling, as `torch.nn.MaxPool2d` does it."""

from typing import Any

from camloom.errors import ArgumentError
from camloom.ops.max_pool2d.job import Pooling
from camloom.runtime import checks
from camloom.runtime.arrays import FLOATS, Place, Tensor, borrow
from camloom.runtime.results import output

Pair = int | tuple[int, int]
MAX_STEP = 1 << 14  # of the kernel, stride and dilation; with MAX_SIDE, no position overflows 32 bits
MAX_SIDE = 1 << 30


def max_pool2d(
    x: Any,
    kernel_size: Pair,
    stride: Pair | None = None,
    padding: Pair = 0,
    dilation: Pair = 1,
    ceil_mode: bool = False,
    return_indices: bool = False,
    *,
    out: Any = None,
    stream: Any = None,
) -> Any:
    """The maximum of each window of `x`, [B,C,H,W] or [C,H,W]. Padding never wins, and NaN always does.

    With `return_indices`, a pair: the maxima, and as int64 each one's y * W + x, the first of equals. A
    channels-last input gives channels-last results. The caller owns them, and may pass them as `out` later.
    """
    maps = borrow("x", x, FLOATS)
    if len(maps.shape) not in (3, 4) or not all(0 < side <= MAX_SIDE for side in maps.shape[-2:]):
        raise ArgumentError(f"x is {maps}; its shape must be [B,C,H,W] or [C,H,W], with H and W from 1 to {MAX_SIDE}")
    place = Place(maps, stream)
    kernel = checks.pair("kernel_size", kernel_size, 1, MAX_STEP)
    steps = kernel if stride is None or (isinstance(stride, tuple | list) and not stride) else stride
    window = kernel, checks.pair("stride", steps, 1, MAX_STEP), checks.pair("padding", padding, 0, MAX_STEP)
    spacing = checks.pair("dilation", dilation, 1, MAX_STEP)
    if any(pad > size // 2 for pad, size in zip(window[2], kernel, strict=True)):
        raise ArgumentError(f"padding is {padding}; it must be at most half of kernel_size, which is {kernel_size}")
    sizes = [_pooled(*axis, bool(ceil_mode)) for axis in zip(maps.shape[-2:], *window, spacing, strict=True)]
    if min(sizes) < 1:
        raise ArgumentError(f"kernel_size is {kernel_size} at dilation {dilation}; it must fit in x, which is {maps}")
    values, indices = _outputs(place, maps, (*maps.shape[:-2], *sizes), out, bool(return_indices))
    fields = (
        maps.address,
        values.address,
        indices.address if indices else 0,
        *(0, *maps.strides)[-4:],
        *(1, *maps.shape)[-4:],
        *sizes,
        *(value for pair in (*window, spacing) for value in pair),
        int(not values.contiguous),
    )
    job = Pooling._make(fields)
    if place.gpu is None:
        from camloom.ops.max_pool2d import cpu

        cpu.max_pool2d(job, maps.dtype)
    else:
        from camloom.ops.max_pool2d import cuda

        cuda.max_pool2d(place.gpu, place.stream, job, maps.dtype)
    return (values.native, indices.native) if indices else values.native


def _pooled(size: int, kernel: int, stride: int, padding: int, dilation: int, ceil_mode: bool) -> int:
    last = (size + 2 * padding - dilation * (kernel - 1) - 1 + (stride - 1) * ceil_mode) // stride
    return last + 1 - (ceil_mode and last * stride >= size + padding)  # no window starts in the far padding


def _outputs(place: Place, x: Tensor, shape: tuple[int, ...], out: Any, both: bool) -> tuple[Tensor, Tensor | None]:
    if both and out is not None and not (isinstance(out, tuple | list) and len(out) == 2):
        raise ArgumentError(f"out is a {type(out).__name__}; with return_indices it must be a pair of arrays")
    first, second = (out or (None, None)) if both else (out, None)
    channels_last = (0, 2, 3, 1) if len(shape) == 4 else (1, 2, 0)
    order = channels_last if x.strides[-3] == 1 and x.shape[-3] > 1 and not x.contiguous else None
    values = output(place, "out", first, shape, x.dtype, order)
    indices = output(place, "out[1]", second, shape, "int64", None if values.contiguous else order) if both else None
    if indices and indices.contiguous != values.contiguous:
        raise ArgumentError("out[1] is contiguous; it must be channels-last, like out[0]")
    if out is not None and (values.overlaps(x) or (indices and indices.overlaps(x))):
        raise ArgumentError("out shares memory with x; pooling cannot work in place")
    return values, indices
