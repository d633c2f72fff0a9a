"""The operators as layers, made the way that a user would make them. Their arguments are those of `camloom.ops`."""

import math
from typing import Any, Literal

from numpy.typing import NDArray

from camloom import ops
from camloom.layers.definition import layer
from camloom.layers.sizes import Shape
from camloom.ops.ctc_decode import reference as ctc
from camloom.ops.decode_yolo import reference as yolo
from camloom.ops.find_peaks import reference as peaks
from camloom.ops.max_pool2d import reference as pooling
from camloom.ops.prelu import reference as activation
from camloom.runtime.checks import pair

Pair = int | tuple[int, int]


def _prelu(x: Any, *, slope: Any, axis: int, out: Any) -> None:
    ops.prelu(x, slope.reshape(-1), axis=axis, out=out)


@layer(name="camloom_prelu", expression=lambda x, slope, axis: x.prelu(slope, axis), cpu=_prelu, cuda=_prelu)
def prelu(x: Any, *, slope: NDArray[Any], axis: int = 1) -> Any:
    """`x * slope` where `x` is negative. `slope` has one value, or one for each entry of `axis`."""
    return activation.prelu(x, slope.reshape(-1), axis)


def _reshaped(x: Shape, *, shape: tuple[int, ...]) -> Shape:
    size, known = math.prod(x[1:]), math.prod(each for each in shape if each != -1)
    sizes = tuple(size // known if each == -1 else each for each in shape)
    if shape.count(-1) > 1 or (isinstance(size, int) and math.prod(sizes) != size):
        raise ValueError(f"a sample of {list(x[1:])} cannot become {list(shape)}; leave the batch out of shape")
    return x[0], *sizes


@layer(
    name="camloom_reshape",
    shape=_reshaped,
    expression=lambda x, shape: x.reshape(x.shape[0], *shape),
    cuda=lambda x, shape: x.reshape(len(x), *shape),
)
def reshape(x: Any, *, shape: tuple[int, ...]) -> Any:
    """Give each sample this shape, in which one size may be -1. The batch stays the first axis."""
    return x.reshape(_reshaped(x.shape, shape=shape))


def _window(kernel_size: Pair, stride: Pair | None, padding: Pair, dilation: Pair) -> list[tuple[int, int]]:
    stride = kernel_size if stride is None else stride
    given = {"kernel_size": kernel_size, "stride": stride, "padding": padding, "dilation": dilation}
    return [pair(name, value, int(name != "padding")) for name, value in given.items()]


def _pooled(x: Shape, *, ceil_mode: bool, **window: Any) -> Shape:
    sizes = []
    for size, kernel, stride, padding, dilation in zip(x[-2:], *_window(**window), strict=True):
        # Rounding up may not add a window that starts in the far padding.
        room = 2 * padding - dilation * (kernel - 1) - 1
        sizes.append((size + (min(room + stride - 1, padding - 1) if ceil_mode else room)) // stride + 1)
    return *x[:-2], *sizes


def _pool(x: Any, *, out: Any, **window: Any) -> None:
    ops.max_pool2d(x, out=out, **window)


@layer(name="camloom_max_pool2d", shape=_pooled, expression=lambda x, **w: x.max_pool2d(**w), cpu=_pool, cuda=_pool)
def max_pool2d(
    x: Any,
    *,
    kernel_size: Pair,
    stride: Pair | None = None,
    padding: Pair = 0,
    dilation: Pair = 1,
    ceil_mode: bool = False,
) -> Any:
    """The maximum of each window of [B,C,H,W]."""
    kernel, steps, pads, spacing = _window(kernel_size, stride, padding, dilation)
    return pooling.max_pool2d(x, kernel, steps, pads, spacing, ceil_mode)[0]


@layer(
    name="camloom_find_peaks",
    outputs={"x": "float32", "y": "float32", "channels": "int32", "scores": "float32", "counts": "int32"},
    shape=lambda heatmaps, max_peaks: [(heatmaps[0], max_peaks)] * 4 + [heatmaps[:1]],
    cpu=ops.find_peaks,
    cuda=ops.find_peaks,
)
def find_peaks(
    heatmaps: Any,
    *,
    threshold: float,
    window: int = 3,
    max_peaks: int = 100,
    plateaus: Literal["first", "all"] = "first",
    sigmoid: bool = False,
    refine: bool = False,
) -> Any:
    """Each image's best peaks. `x` and `y` are float32 here, refined or not."""
    return peaks.find_peaks(**locals())


def _decode(output: Any, *, out: Any, **options: Any) -> None:
    ops.decode_yolo(output, out=ops.Detections(*out), **options)


@layer(
    name="camloom_decode_yolo",
    outputs={"boxes": "float32", "scores": "float32", "class_ids": "int32", "indices": "int32", "counts": "int32"},
    shape=lambda output, max_detections: [
        (output[0], max_detections, 4),
        *[(output[0], max_detections)] * 3,
        output[:1],
    ],
    cpu=_decode,
    cuda=_decode,
)
def decode_yolo(
    output: Any,
    *,
    layout: str,
    input_size: tuple[int, int] | None = None,
    score_threshold: float = 0.25,
    iou_threshold: float = 0.45,
    max_detections: int = 300,
    classes: tuple[int, ...] | None = None,
    agnostic: bool = False,
    num_classes: int | None = None,
) -> Any:
    """A YOLO model's boxes, after NMS."""
    return yolo.decode_yolo(**locals())


def _read(logits: Any, *, out: Any, **options: Any) -> None:
    ops.ctc_decode(logits, out=ops.Sequences(*out), **options)


def _readings(logits: Shape, *, layout: str) -> list[Shape]:
    batch, steps = logits[layout.index("B")], logits[layout.index("T")]
    return [(batch, steps), (batch,), (batch,), (batch, steps)]


@layer(
    name="camloom_ctc_decode",
    outputs={"tokens": "int32", "lengths": "int32", "scores": "float32", "token_scores": "float32"},
    shape=_readings,
    cpu=_read,
    cuda=_read,
)
def ctc_decode(logits: Any, *, blank: int, layout: Literal["BTC", "BCT", "TBC"] = "BTC", softmax: bool = True) -> Any:
    """Each sample's best path, without repeats and blanks."""
    return ctc.ctc_decode(**locals())
