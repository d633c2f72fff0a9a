"""How two sets of detections for the same pictures differ."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from camloom.ops import Detections

_SAME_OBJECT_IOU = 0.5
_MARGIN = 0.05  # an object this near the threshold may come and go by rounding
_MOST_CHANGED = 0.02  # NMS may keep another of two near-equal boxes


@dataclass
class DetectionChanges:
    threshold: float
    same: int = 0
    lost: int = 0
    gained: int = 0
    marginal: int = 0
    score: float = 0
    pixels: float = 0

    def add(self, found: Detections, expected: Detections) -> None:
        for image, (ours, theirs) in enumerate(zip(found.counts, expected.counts, strict=True)):
            iou = _iou(expected.boxes[image, :theirs], found.boxes[image, :ours])
            iou *= expected.class_ids[image, :theirs, None] == found.class_ids[image, :ours]
            unmatched = np.ones(ours, bool)
            for row, score in enumerate(expected.scores[image, :theirs]):
                match = int((iou[row] * unmatched).argmax()) if ours else 0
                if ours and unmatched[match] and iou[row, match] >= _SAME_OBJECT_IOU:
                    unmatched[match], self.same = False, self.same + 1
                    self.score = max(self.score, abs(float(found.scores[image, match] - score)))
                    self.pixels = max(self.pixels, np.abs(found.boxes[image, match] - expected.boxes[image, row]).max())
                else:
                    self.lost += 1
                    self.marginal += bool(score < self.threshold + _MARGIN)
            self.gained += int(unmatched.sum())
            self.marginal += int((found.scores[image, :ours][unmatched] < self.threshold + _MARGIN).sum())

    @property
    def ok(self) -> bool:
        return self.lost + self.gained - self.marginal <= _MOST_CHANGED * (self.same + self.lost)

    def __str__(self) -> str:
        text = f"{self.same} of the reference's {self.same + self.lost} objects are found, {self.lost} lost"
        text += f" and {self.gained} gained"
        text += f" ({self.marginal} of them within {_MARGIN} of the threshold)" * bool(self.marginal)
        return text + f"; scores move by up to {self.score:.2g}, and boxes by {self.pixels:.2g} px" * bool(self.same)


def _iou(first: Any, second: Any) -> Any:
    corners = np.maximum(first[:, None, :2], second[:, :2]), np.minimum(first[:, None, 2:], second[:, 2:])
    shared = np.clip(corners[1] - corners[0], 0, None).prod(-1)
    areas = [(boxes[:, 2:] - boxes[:, :2]).prod(-1) for boxes in (first, second)]
    return np.where(
        (first[:, None] == second).all(-1), 1, shared / np.maximum(areas[0][:, None] + areas[1] - shared, 1e-9)
    )
