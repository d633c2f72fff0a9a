"""Each peak's box and keypoints, in Numba."""

from typing import Any

import numpy as np

from camloom.ops.decode_centers.job import Gather
from camloom.runtime.cpu import ELEMENT, F32, I32, advance, kernel, pointer, widen


def gather(job: Gather, dtype: str) -> None:
    _gather(job, ELEMENT[dtype])


@kernel
def _gather(job: Any, element: Any) -> None:
    for index in range(job.batch * job.slots):
        image = index // job.slots
        peak = pointer(job.order, I32)[index] if job.order else index % job.slots
        at = image * job.peaks + peak
        class_id = pointer(job.peak_channels, I32)[at] if peak >= 0 else -1
        box = advance(pointer(job.boxes, F32), 4 * index)
        keypoints = advance(pointer(job.keypoints, F32), 2 * job.point_count * index)
        pointer(job.class_ids, I32)[index] = class_id
        if class_id < 0:
            # Before NMS, a score that it ignores at any threshold.
            pointer(job.scores, F32)[index] = 0 if job.order else -np.inf
            for side in range(4):
                box[side] = 0
            for value in range(2 * job.point_count):
                keypoints[value] = 0
            continue
        pointer(job.scores, F32)[index] = pointer(job.peak_scores, F32)[at]
        x, y = pointer(job.peak_x, I32)[at], pointer(job.peak_y, I32)[at]
        sizes = advance(pointer(job.sizes, element), image * job.size_image + y * job.size_row + x * job.size_column)
        offset_at = image * job.offset_image + y * job.offset_row + x * job.offset_column
        point_at = image * job.point_image + y * job.point_row + x * job.point_column
        for axis in range(2):
            channel = axis ^ job.is_face
            cell, stride = np.float32(y if axis else x), np.float32(job.stride_y if axis else job.stride_x)
            size = widen(sizes[channel * job.size_channel])
            size = (np.exp(size) if job.is_face else size) * stride
            offset = widen(pointer(job.offsets, element)[offset_at + channel * job.offset_channel])
            low = (cell + offset + np.float32(0.5 * job.is_face)) * stride - size * np.float32(0.5)
            box[axis], box[2 + axis] = low, low + size
            for point in range(job.point_count):
                shift = widen(pointer(job.points, element)[point_at + (2 * point + channel) * job.point_channel])
                keypoints[2 * point + axis] = low + shift * size if job.is_face else (cell + shift) * stride
