"""Results in other libraries' types."""

from importlib import import_module
from typing import Any

import numpy as np

from camloom.errors import ArgumentError, one_line
from camloom.installing import install_command


def to_supervision(frame: Any) -> Any:
    """A frame's objects as `supervision.Detections`. -1 is its own mark for an object that has no track."""
    try:
        supervision = import_module("supervision")
    except ImportError as error:
        advice = install_command("supervision")
        raise ArgumentError(f"supervision cannot be imported ({one_line(error)}); {advice}") from None
    objects = frame.objects
    ids = [-1 if found.track_id is None else found.track_id for found in objects]
    return supervision.Detections(
        xyxy=np.array([found.box for found in objects], np.float32).reshape(-1, 4),
        confidence=np.array([found.score for found in objects], np.float32),
        class_id=np.array([found.class_id for found in objects], int),
        tracker_id=np.array(ids, int),
        data={
            "class_name": np.array([found.label for found in objects], str),
            "text": np.array([found.text or "" for found in objects], str),
        },
    )
