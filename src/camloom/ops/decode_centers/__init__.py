"""Boxes and keypoints from the maps of CenterNet's family: peaks, their boxes, and NMS."""

from dataclasses import dataclass
from typing import Any

from camloom.errors import ArgumentError
from camloom.ops.decode_centers.job import Gather
from camloom.ops.find_peaks import Peaks, find_peaks
from camloom.ops.nms import nms
from camloom.runtime import checks
from camloom.runtime.arrays import FLOATS, Place, Tensor, borrow
from camloom.runtime.results import Result, result

LAYOUTS = ("centernet", "centerface")
PEAKS_PER_DETECTION = 4  # room for those that NMS removes


@dataclass(eq=False, repr=False)
class Centers(Result):
    """Each image's objects, best score first, in the network's pixels. Unused slots hold 0, and -1 as class."""

    boxes: Any  # float32 [B,K,4]
    scores: Any  # float32 [B,K]
    class_ids: Any  # int32 [B,K]
    keypoints: Any  # float32 [B,K,P,2]
    counts: Any  # int32 [B]


def decode_centers(
    heatmaps: Any,
    sizes: Any,
    offsets: Any,
    points: Any = None,
    *,
    layout: str,
    input_size: tuple[int, int],
    sigmoid: bool = False,
    score_threshold: float = 0.25,
    iou_threshold: float = 0.45,
    max_detections: int = 300,
    stream: Any = None,
) -> Centers:
    """`heatmaps` is [B,C,H,W], `sizes` and `offsets` are [B,2,H,W], and `points` is [B,2P,H,W].

    CenterNet's channels are x then y, in cells; its points start at the peak's cell. CenterFace's are y then x;
    its sizes are logarithms, its offsets start at the cell's middle, and its points are fractions of the box.
    """
    heat = borrow("heatmaps", heatmaps, FLOATS, "B,C,H,W")
    place, (batch, _, rows, columns) = Place(heat, stream), heat.shape
    given = {"sizes": sizes, "offsets": offsets, "points": sizes if points is None else points}
    maps = [_map(place, name, array, heat) for name, array in given.items()]
    height, width = checks.pair("input_size", input_size, 1, 1 << 16)
    slots = checks.integer("max_detections", max_detections, 0, 1 << 20)
    is_face = checks.choice("layout", layout, LAYOUTS) == "centerface"
    most = min(PEAKS_PER_DETECTION * slots, heat.shape[1] * rows * columns)
    peaks = find_peaks(heatmaps, threshold=score_threshold, max_peaks=most, sigmoid=sigmoid, stream=stream)
    geometry = int(is_face), width / max(columns, 1), height / max(rows, 1)
    every = _gather(place, maps, peaks, None, (batch, most, most, 0, *geometry))

    kept = nms(
        every.boxes,
        every.scores,
        every.class_ids,
        iou_threshold=iou_threshold,
        score_threshold=score_threshold,
        max_detections=slots,
        stream=stream,
    )
    point_count = 0 if points is None else maps[2].shape[1] // 2
    found = _gather(place, maps, peaks, kept.indices, (batch, most, slots, point_count, *geometry))
    found.counts = kept.counts
    return found


def _map(place: Place, name: str, array: Any, heat: Tensor) -> Tensor:
    tensor = place.borrow(name, array, FLOATS, "B,C,H,W")
    channels = tensor.shape[1] // 2 * 2 if name == "points" else 2
    if tensor.shape != (heat.shape[0], channels, *heat.shape[2:]):
        raise ArgumentError(f"{name} is {tensor}; it must have the size of heatmaps, {heat}, and {channels} channels")
    return tensor if tensor.dtype == heat.dtype else place.convert(tensor, heat.dtype)


def _gather(place: Place, maps: list[Tensor], peaks: Peaks, order: Any, rest: tuple[Any, ...]) -> Centers:
    batch, _, slots, point_count = rest[:4]
    found, outputs = result(
        place,
        Centers,
        None,
        boxes=((batch, slots, 4), "float32"),
        scores=((batch, slots), "float32"),
        class_ids=((batch, slots), "int32"),
        keypoints=((batch, slots, point_count, 2), "float32"),
        counts=((0,), "int32"),
    )
    job = Gather._make(
        (
            *(tensor.address for tensor in maps),
            *(step for tensor in maps for step in tensor.strides),
            *(borrow("peaks", array).address for array in (peaks.x, peaks.y, peaks.channels, peaks.scores)),
            0 if order is None else borrow("order", order).address,
            *list(outputs.values())[:4],
            *rest,
        )
    )
    if place.gpu is None:
        from camloom.ops.decode_centers import cpu

        cpu.gather(job, maps[0].dtype)
    else:
        from camloom.ops.decode_centers import cuda

        cuda.gather(place.gpu, place.stream, job, maps[0].dtype)
    return found
