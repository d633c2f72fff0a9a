"""Results in other libraries' types."""

from importlib import import_module
from typing import Any

import numpy as np

from camloom.errors import ArgumentError, one_line
from camloom.installing import install_command

_ARRAYS = {
    "corners": "xyxyxyxy",
    "keypoints": "keypoints_xy",
    "keypoint_scores": "keypoints_confidence",
    "embedding": "embedding",
}


def to_supervision(frame: Any) -> Any:
    """A frame's objects as `supervision.Detections`. -1 is its own mark for an object that has no track."""
    try:
        supervision = import_module("supervision")
    except ImportError as error:
        advice = install_command("supervision")
        raise ArgumentError(f"supervision cannot be imported ({one_line(error)}); {advice}") from None
    objects = frame.objects
    ids = [-1 if found.track_id is None else found.track_id for found in objects]
    masks = [found.mask_array() for found in objects]
    return supervision.Detections(
        xyxy=np.array([found.box for found in objects], np.float32).reshape(-1, 4),
        confidence=np.array([found.score for found in objects], np.float32),
        class_id=np.array([found.class_id for found in objects], int),
        mask=_stacked(masks, bool, False),
        tracker_id=np.array(ids, int),
        data={
            **_further(objects),
            "class_name": np.array([found.label for found in objects], str),
            "text": np.array([found.text or "" for found in objects], str),
        },
    )


def _further(objects: list[Any]) -> dict[str, Any]:
    """Under supervision's names, where it has any. Whatever no object has is left out."""
    data = [found.data if isinstance(found.data, dict) else {} for found in objects]
    further: dict[str, Any] = {key: [each.get(key) for each in data] for keys in data for key in keys}
    for key, name in _ARRAYS.items():
        if (array := _stacked([getattr(found, key) for found in objects], np.float32, 0)) is not None:
            further[name] = array
    for row, found in enumerate(objects if "xyxyxyxy" in further else ()):
        if found.corners is None:
            further["xyxyxyxy"][row] = np.take(found.box, [[0, 1], [2, 1], [2, 3], [0, 3]])
    return further


def _stacked(rows: list[Any], dtype: Any, missing: Any) -> Any:
    first = next((row for row in rows if row is not None), None)
    if first is None:
        return None
    return np.array([np.full(np.shape(first), missing, dtype) if row is None else row for row in rows], dtype)
