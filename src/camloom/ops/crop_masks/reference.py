"""Instance masks' logits in plain NumPy."""

from typing import Any

import numpy as np


def crop_masks(
    planes: Any, boxes: Any, counts: Any, input_size: tuple[int, int], coefficients: Any = None, indices: Any = None
) -> tuple[Any, Any, Any]:
    """Windows, starts, and all the logits."""
    batch, slots = boxes.shape[:2]
    grid = np.array(planes.shape[:1:-1])
    scale = (grid / input_size[::-1]).astype(np.float32)
    windows, patches = np.zeros((batch, slots, 4), np.int32), []
    for image, slot in np.ndindex(batch, slots):
        patches.append(np.empty(0, np.float32))
        index, box = slot if indices is None else indices[image, slot], boxes[image, slot].astype(np.float32)
        choices = (planes if coefficients is None else coefficients).shape[1]
        if slot >= counts[image] or not 0 <= index < choices or not np.isfinite(box).all():
            continue
        if coefficients is None:
            mask = planes[image, index].astype(np.float32)
            cells = np.argwhere(mask > 0)[:, ::-1]
            if not len(cells):
                continue
            first, last = cells.min(0), cells.max(0)
        else:
            mask = np.tensordot(coefficients[image, index].astype(np.float32), planes[image].astype(np.float32), 1)
            first, last = np.floor(box[:2] * scale), np.floor(box[2:] * scale)
        left, top = np.clip(first - 1, 0, grid).astype(int)
        right, bottom = np.clip(last + 2, 0, grid).astype(int)
        if left < right and top < bottom:
            windows[image, slot], patches[-1] = (left, top, right, bottom), mask[top:bottom, left:right].ravel()
    return windows, np.cumsum([0, *map(len, patches)]), np.concatenate([np.empty(0, np.float32), *patches])
