"""Decoding of CenterNet's family, slow and obvious."""

from typing import Any

import numpy as np

from camloom.ops.find_peaks.reference import find_peaks
from camloom.ops.nms.reference import nms


def decode_centers(
    heatmaps: Any,
    sizes: Any,
    offsets: Any,
    points: Any,
    *,
    layout: str,
    input_size: tuple[int, int],
    sigmoid: bool,
    score_threshold: float,
    iou_threshold: float,
    max_detections: int,
) -> dict[str, Any]:
    slots, stride = (len(heatmaps), max_detections), np.divide(input_size, heatmaps.shape[2:])[::-1]
    found = {
        "boxes": np.zeros((*slots, 4), np.float32),
        "scores": np.zeros(slots, np.float32),
        "class_ids": np.full(slots, -1, np.int32),
        "keypoints": np.zeros((*slots, points.shape[1] // 2, 2), np.float32),
        "counts": np.zeros(len(heatmaps), np.int32),
    }
    peaks = find_peaks(heatmaps, threshold=score_threshold, max_peaks=4 * max_detections, sigmoid=sigmoid)
    for image, count in enumerate(peaks["counts"]):
        x, y, class_ids, scores = (peaks[name][image, :count] for name in ("x", "y", "channels", "scores"))
        cell = np.stack([x, y], 1)
        size, offset, shifts = (each[image][:, y, x].T.astype(np.float64) for each in (sizes, offsets, points))
        shifts = shifts.reshape(count, points.shape[1] // 2, 2)
        if layout == "centerface":
            size, centre = np.exp(size[:, ::-1]) * stride, (cell + offset[:, ::-1] + 0.5) * stride
            keypoints = (centre - size / 2)[:, None] + shifts[..., ::-1] * size[:, None]
        else:
            size, centre, keypoints = size * stride, (cell + offset) * stride, (cell[:, None] + shifts) * stride
        boxes = np.hstack([centre - size / 2, centre + size / 2]).astype(np.float32)
        kept = nms(boxes[None], scores[None], class_ids[None], iou_threshold=iou_threshold, max_detections=slots[1])
        found["counts"][image] = count = kept["counts"][0]
        for name, values in (("boxes", boxes), ("scores", scores), ("class_ids", class_ids), ("keypoints", keypoints)):
            found[name][image, :count] = values[kept["indices"][0, :count]]
    return found
