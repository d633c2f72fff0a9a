"""The usual way: OpenCV capture and resizing, one frame a call, NumPy post-processing. Written with care."""

from collections.abc import Callable, Iterator
from functools import cache
from pathlib import Path
from typing import Any

import cv2
import numpy as np

from benchmarks.common import Detector


def letterbox(bgr: Any, detector: Detector) -> tuple[Any, float, tuple[int, int]]:
    """uint8 [side, side, 3] in the model's channel order, with the ratio and the offset."""
    side = detector.side
    ratio = side / max(bgr.shape[:2])
    height, width = round(bgr.shape[0] * ratio), round(bgr.shape[1] * ratio)
    left, top = (0, 0) if detector.head == "yolox" else ((side - width) // 2, (side - height) // 2)
    resized = cv2.resize(bgr, (width, height))
    if detector.head != "yolox":
        resized = cv2.cvtColor(resized, cv2.COLOR_BGR2RGB)
    margins = top, side - height - top, left, side - width - left
    return cv2.copyMakeBorder(resized, *margins, cv2.BORDER_CONSTANT, value=(114, 114, 114)), ratio, (left, top)


@cache
def _cells(side: int) -> Any:
    return np.array([(x, y, s) for s in (8, 16, 32) for y in range(side // s) for x in range(side // s)], np.float32)


def decode(output: Any, head: str, side: int, score: float, iou: float) -> tuple[Any, Any, Any]:
    """One image's corners, scores and classes. Rows are filtered before any other work."""
    if head == "yolov8":
        rows = output[:, output[4:].max(axis=0) >= score].T.astype(np.float32)
        by_class = rows[:, 4:]
    else:
        passing = np.flatnonzero(output[:, 4] >= score)
        rows = output[passing].astype(np.float32)
        by_class = rows[:, 5:] * rows[:, 4:5]
        if head == "yolox":
            cells = _cells(side)[passing]
            rows[:, :2], rows[:, 2:4] = (rows[:, :2] + cells[:, :2]) * cells[:, 2:], np.exp(rows[:, 2:4]) * cells[:, 2:]
    classes, scores = by_class.argmax(axis=1), by_class.max(axis=1)
    boxes = np.hstack([rows[:, :2] - rows[:, 2:4] / 2, rows[:, 2:4]])
    kept = np.asarray(cv2.dnn.NMSBoxesBatched(boxes, scores, classes.astype(np.int32), score, iou), int)
    return np.hstack([boxes[kept, :2], boxes[kept, :2] + boxes[kept, 2:]]), scores[kept], classes[kept]


def detect(bgr: Any, detector: Detector, infer: Callable[[Any], Any], score: float = 0.25) -> list[dict[str, Any]]:
    image, ratio, offset = letterbox(bgr, detector)
    boxes, scores, classes = decode(infer(image), detector.head, detector.side, score, 0.45)
    boxes = ((boxes - offset * 2) / ratio).clip(0, bgr.shape[1::-1] * 2)
    found = zip(classes.tolist(), scores.tolist(), boxes.tolist(), strict=True)
    return [{"class_id": class_id, "score": value, "box": box} for class_id, value, box in found]


def onnxruntime_infer(detector: Detector, threads: int = 0) -> Callable[[Any], Any]:
    import onnxruntime

    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = threads
    session = onnxruntime.InferenceSession(detector.path, options, ["CPUExecutionProvider"])
    (spec,) = session.get_inputs()
    dtype, scale = np.float16 if "16" in spec.type else np.float32, 1 if detector.head == "yolox" else 1 / 255
    return lambda image: session.run(None, {spec.name: cv2.dnn.blobFromImage(image, scale).astype(dtype, copy=False)})[
        0
    ][0]


def frames_in_turn(paths: list[Path], count: int) -> Iterator[Any]:
    captures = [cv2.VideoCapture(str(path)) for path in paths]
    for _ in range(count):
        for capture in captures:
            yield capture.read()[1]
