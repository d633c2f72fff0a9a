"""Inputs for the operator benchmarks, shaped and filled like a network's outputs."""

from typing import Any

import numpy as np

MAP_SHAPE = (80, 128, 128)


def noise(batch: int) -> Any:
    return np.random.default_rng(0).random((batch, *MAP_SHAPE), np.float32)


def sparse_heatmaps(batch: int, objects: int = 50) -> Any:
    """A faint, noisy background, and a Gaussian spot for each object."""
    rng, maps = np.random.default_rng(1), noise(batch) * np.float32(0.02)
    spot = np.exp(-((np.indices((13, 13)) - 6) ** 2).sum(0) / 8)
    for image in maps:
        for channel, y, x in rng.integers(0, np.subtract(MAP_SHAPE, (0, 13, 13)), (objects, 3)):
            image[channel, y : y + 13, x : x + 13] += spot * rng.uniform(0.3, 0.98)
    return maps


def yolo_output(batch: int, layout: str, candidates: int = 300) -> Any:
    """80 classes at 640 pixels. Candidates come ten to an object, and every other score is below 0.01."""
    rng, rows = np.random.default_rng(2), 8400 if layout == "yolov8" else 25200
    output = rng.random((batch, rows, 85), np.float32) * np.float32(0.01)
    output[..., :4] = rng.uniform((0, 0, 10, 10), (640, 640, 120, 120), (batch, rows, 4))
    for image in output:
        chosen = rng.choice(rows, (candidates // 10, 10), replace=False)
        image[chosen, :4] = image[chosen[:, :1], :4] * rng.normal(1, 0.01, (*chosen.shape, 4))
        image[chosen, 4] = rng.uniform(0.7, 1, chosen.shape)
        image[chosen, 5 + rng.integers(0, 80, (len(chosen), 1))] = rng.uniform(0.4, 1, chosen.shape)
    return np.delete(output, 4, axis=2).transpose(0, 2, 1).copy() if layout == "yolov8" else output
