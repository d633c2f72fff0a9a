"""What the YOLO families give besides upright boxes: masks, keypoints and angles, in further columns of each row."""

import ast
import logging
from contextlib import suppress
from types import SimpleNamespace
from typing import Any

import numpy as np

from camloom.heads import masks
from camloom.heads.arrays import Arrays, to_pixels
from camloom.heads.head import LARGEST_FRACTION, Sample, not_scores
from camloom.ops import rotated_nms

log = logging.getLogger("camloom")


def task_shown_by(further: Any) -> str | None:
    """The one task that fits these columns [rows, columns] of a file that names none."""
    further = further.astype(np.float32)
    if further.shape[1] == 1:
        return "obb" if not_scores(further) and np.abs(further).max() <= 2 * np.pi else None
    has_triples = further.size and further.shape[1] % 3 == 0 and not not_scores(further[:, 2::3])
    in_pixels = has_triples and np.delete(further, np.s_[2::3], 1).max(0).min() > LARGEST_FRACTION
    return "pose" if in_pixels else None


class Extras:
    """The masks or the keypoints in the columns from `first` on. `fields` has each one's size for an object."""

    def __init__(self, sample: Sample, task: str | None, rows: Any, first: int) -> None:
        self._first, self._size, count = first, sample.input_size, rows.shape[1] - first
        self._prototypes = sample.prototypes if task == "segment" else None
        if self._prototypes is not None and count not in list(sample.outputs.values())[self._prototypes].shape[1::2]:
            self._prototypes = None
        if task == "segment" and self._prototypes is None:
            log.warning("the model has no output of mask prototypes, so it gives only boxes")
        self._width = _keypoint_width(sample, rows[:, first:]) if task == "pose" and count else 0
        self.fields = {"keypoints": 2 * count // self._width} if self._width else {}
        if self._width == 3:
            self.fields["keypoint_scores"] = count // 3

    def __bool__(self) -> bool:
        return bool(self._width) or self._prototypes is not None

    def added(self, arrays: Arrays, found: Any, rows: Any, outputs: list[Any], in_fractions: bool = False) -> Any:
        """`rows` are [B,N,columns]."""
        result, further = SimpleNamespace(**vars(found)), rows[..., self._first :]
        if self._prototypes is not None:
            result.masks = masks.of_prototypes(outputs[self._prototypes], further, self._size, found.indices)
            return result
        points = arrays.rows(further, found.indices).reshape(*found.indices.shape, -1, self._width)
        result.keypoints = arrays.of(points[..., :2])
        if in_fractions:
            to_pixels(result.keypoints, self._size)
        if self._width == 3:
            result.keypoint_scores = arrays.of(points[..., 2])
        return result


def _keypoint_width(sample: Sample, further: Any) -> int:
    """3 if each point has a score, 2 if not, and 0 if the columns are no points."""
    with suppress(MemoryError, RecursionError, SyntaxError, TypeError, ValueError):
        points, width = ast.literal_eval(sample.metadata.get("kpt_shape", "")[:64])
        if width in (2, 3) and points * width == further.shape[1]:
            return int(width)
    if further.shape[1] % 3 == 0 and not not_scores(further[:, 2::3]):
        return 3
    return 0 if further.shape[1] % 2 else 2


def rotated(arrays: Arrays, centres: Any, angles: Any, scores: Any, classes: Any, limits: dict[str, Any]) -> Any:
    """Objects with `corners`, from [B,N,4] in pixels and three of [B,N]."""
    xp = arrays.xp
    shapes = xp.concatenate([centres, angles[..., None]], 2)
    kept = rotated_nms(shapes, scores, classes, **limits, stream=arrays.stream)
    shapes = arrays.rows(shapes, kept.indices)
    middle, cosine, sine = shapes[..., :2], xp.cos(shapes[..., 4]), xp.sin(shapes[..., 4])
    u, v = xp.stack([cosine, sine], 2) * shapes[..., 2:3] / 2, xp.stack([-sine, cosine], 2) * shapes[..., 3:4] / 2
    reach = abs(u) + abs(v)
    return SimpleNamespace(
        counts=kept.counts,
        indices=kept.indices,
        boxes=arrays.of(xp.concatenate([middle - reach, middle + reach], 2)),
        scores=arrays.rows(scores, kept.indices),
        class_ids=arrays.of(arrays.rows(classes, kept.indices), "int32"),
        corners=arrays.of(xp.stack([middle + u + v, middle + u - v, middle - u - v, middle - u + v], 2)),
    )
