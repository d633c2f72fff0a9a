"""The check of each batch's results, for what a model shows only on real pictures."""

from typing import Any

import numpy as np

from camloom.errors import ModelError
from camloom.heads.head import LARGEST_FRACTION, OWN_HEAD, SLACK, are_fractions
from camloom.runtime.cpu import brief

_PROVING_BOXES = 100  # after so many sound ones, an odd box is the model's mistake and not a misreading
_SURE = 0.25
_MOST_RAW = 1e9


class ResultMonitor:
    """Raises ModelError for results that the head cannot have read rightly. Threads may share it."""

    def __init__(self, head: str | None, gives: str, has_shown_boxes: bool, has_raw_scores: bool) -> None:
        """`head` is None for the user's own."""
        self.subject, self._head, self._finds_objects = "the model", head, gives == "objects"
        self._has_raw_scores = has_raw_scores
        self._boxes_seen = _PROVING_BOXES if has_shown_boxes or not self._finds_objects else 0

    def check(self, arrays: list[Any], pictures: int) -> None:
        """`arrays` are a head's, on the host: counts, boxes or tokens, scores, and perhaps more."""
        total, lowest, highest = _extremes(arrays[0], arrays[2], pictures)
        if self._has_raw_scores and max(highest, -lowest) <= _MOST_RAW:
            return
        # An object's negative score lies under every threshold, but a class is reported whatever its score.
        if highest > 1 + SLACK or (lowest < -SLACK and not self._finds_objects):
            score = highest if highest > 1 + SLACK else lowest
            advice = f"check the preprocessing and --head, or {OWN_HEAD}"
            if not self._finds_objects:
                advice = "end the model with a Softmax, or for a classifier pass --softmax"
            raise self._refusal(f"a score of {score:.3g}", advice, "return scores from 0 to 1")
        if total and self._boxes_seen < _PROVING_BOXES:
            self._check_boxes(*(array[:pictures] for array in arrays[:3]))

    def _check_boxes(self, counts: Any, boxes: Any, scores: Any) -> None:
        used = (np.arange(scores.shape[1]) < counts[:, None]) & (scores > 0)
        boxes, scores = boxes[used], scores[used]
        if not self._boxes_seen and are_fractions(boxes):
            seen = f"boxes within {LARGEST_FRACTION:g} pixels of the corner, so they are fractions of the picture"
            raise self._refusal(seen, OWN_HEAD, "multiply them by the input's width and height")
        inverted = (boxes[:, 2:] < boxes[:, :2] - 1).any(axis=1) & (scores >= _SURE)
        if self._head and 10 * inverted.sum() > len(boxes) + self._boxes_seen:
            seen = "boxes that end before they begin, so they are centres and sizes, or rotated"
            raise self._refusal(seen, f"name the right head with --head, or {OWN_HEAD}", "")
        self._boxes_seen += len(boxes)

    def _refusal(self, seen: str, advice: str, advice_for_own: str) -> ModelError:
        if self._head is None:
            return ModelError(f"the custom head of {self.subject} gives {seen}; {advice_for_own}")
        return ModelError(f"{self.subject}, read as {self._head}, gives {seen}; {advice}")


@brief
def _extremes(counts: Any, scores: Any, pictures: int) -> tuple[int, float, float]:
    """The number of results, and their lowest and highest scores."""
    total, lowest, highest = 0, 0.0, 0.0
    for picture in range(pictures):
        for slot in range(min(counts[picture], scores.shape[1])):
            score = np.float64(scores[picture, slot])
            total += 1
            lowest, highest = score if score < lowest else lowest, score if score > highest else highest
    return total, lowest, highest
