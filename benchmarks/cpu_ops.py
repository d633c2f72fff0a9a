"""The operators on the CPU, in turns with careful NumPy, OpenCV and PyTorch code. Times are milliseconds."""

import statistics
import time
from collections.abc import Callable
from functools import partial
from typing import Any

import cv2
import numpy as np
import torch

from benchmarks import plain, tensors
from benchmarks.common import hardware
from camloom import ops

BATCH = 16


def row(name: str, ours: Callable[[], Any], peer: Callable[[], Any], turns: int = 15) -> None:
    times: tuple[list[float], list[float]] = [], []
    for _ in range(turns):
        for work, taken in zip((ours, peer), times, strict=True):
            work()
            start = time.perf_counter()
            work()
            taken.append(1000 * (time.perf_counter() - start))
            time.sleep(0.02)  # until the other's threads have stopped spinning
    mine, theirs = map(statistics.median, times)
    print(f"{name:44} camloom {mine:8.3f}   peer {theirs:8.3f}   {theirs / mine:5.1f}x", flush=True)


def opencv_peaks(maps: Any, threshold: float) -> list[Any]:
    """Only the planes that reach the threshold are dilated."""
    found, window = [], np.ones((3, 3), np.uint8)
    for image in maps:
        cells = [np.empty(0, int)]
        for channel in np.flatnonzero(image.max(axis=(1, 2)) >= threshold):
            plane = image[channel].astype(np.float32, copy=False)
            is_peak = (plane == cv2.dilate(plane, window)) & (plane >= threshold)
            cells.append(channel * plane.size + np.flatnonzero(is_peak))
        indices = np.concatenate(cells)
        scores = image.ravel()[indices]
        best = np.argpartition(-scores, 100)[:100] if len(scores) > 100 else np.arange(len(scores))
        found.append(np.unravel_index(indices[best[np.argsort(-scores[best])]], image.shape))
    return found


def peaks(label: str, maps: Any, threshold: float = 0.3) -> None:
    row(
        f"find_peaks {label}",
        partial(ops.find_peaks, maps, threshold=threshold),
        partial(opencv_peaks, maps, threshold),
    )


def yolo(label: str, output: Any, threshold: float = 0.25) -> None:
    ours = partial(ops.decode_yolo, output, "yolov5", score_threshold=threshold)
    row(f"decode_yolo {label}", ours, lambda: [plain.decode(x, "yolov5", 640, threshold, 0.45) for x in output])


def main() -> None:
    print(hardware(gpu=False))
    noise, sparse, output = tensors.noise(BATCH), tensors.sparse_heatmaps(BATCH), tensors.yolo_output(BATCH, "yolov5")
    for label, (batch, dtype) in {"float32": (BATCH, "f4"), "float16": (BATCH, "f2"), "batch 1": (1, "f4")}.items():
        x = noise[:batch].astype(dtype)
        pool = partial(torch.nn.functional.max_pool2d, torch.from_numpy(x), 3, 1, 1)
        row(f"max_pool2d {label}", partial(ops.max_pool2d, x, 3, 1, 1), pool, 5)
        peaks(f"sparse, {label}", sparse[:batch].astype(dtype))
        peaks(f"noise, {label}", x)
        yolo(label, output[:batch].astype(dtype))
    peaks("sparse, threshold 0.001", sparse, 0.001)
    peaks("sparse, ten times the objects", tensors.sparse_heatmaps(BATCH, 500))
    yolo("threshold 0.001", output, 0.001)
    yolo("ten times the candidates", tensors.yolo_output(BATCH, "yolov5", 3000))


if __name__ == "__main__":
    main()
