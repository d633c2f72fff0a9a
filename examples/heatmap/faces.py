"""Your own arithmetic on a heatmap, then max pooling, for a whole batch on the model's device.

python examples/heatmap/faces.py centerface.onnx photos/
"""

import sys
from typing import Any

import numpy as np

import camloom
from camloom import ops

STRIDE, NEAR_PIXELS = 4, 60


def near_faces(outputs: dict[str, Any]) -> dict[str, Any]:
    """CenterFace's maps, with the heat turned down where a face would be small, and so far away."""
    heat, log_size, offset, _ = outputs.values()
    xp = sys.modules[type(heat).__module__.partition(".")[0]]  # NumPy, PyTorch or CuPy
    size = STRIDE * xp.exp(log_size)  # height, width
    heat = heat * xp.clip(size[:, :1] / NEAR_PIXELS, 0, 1) ** 4

    pooled = ops.max_pool2d(heat, 5, stride=1, padding=2)
    peaks = ops.find_peaks(heat * (heat == pooled), threshold=0.5, window=1, max_peaks=50)

    images = xp.ones_like(peaks.x).cumsum(0) - 1
    (height, width), (down, across) = ([x[images, axis, peaks.y, peaks.x] for axis in (0, 1)] for x in (size, offset))
    x, y = STRIDE * (peaks.x + 0.5) + STRIDE * across, STRIDE * (peaks.y + 0.5) + STRIDE * down
    boxes = xp.stack([x - width / 2, y - height / 2, x + width / 2, y + height / 2], -1)
    return {"boxes": boxes, "scores": peaks.scores, "class_ids": peaks.channels, "counts": peaks.counts}


if __name__ == "__main__":
    model, *sources = sys.argv[1:]
    preprocessing = {"input_size": 640, "fit": "corner", "scale": 1, "pad": 0}
    with camloom.Pipeline(model, near_faces, cameras=sources, labels=["face"], batch=4, **preprocessing) as pipeline:
        for frame in pipeline:
            print(frame.file or frame.frame, [np.round(found.box).astype(int).tolist() for found in frame.objects])
