"""Configs and tensors for the probe's tests."""

import numpy as np

USUAL = {
    "network-type": 100,
    "output-tensor-meta": 1,
    "gie-unique-id": 1,
    "infer-dims": "3;640;640",
    "maintain-aspect-ratio": 1,
    "symmetric-padding": 1,
    "cluster-mode": 2,
    "labelfile-path": "labels.txt",
}


def write_config(folder, changes=None, rest="", labels=("person", "car", "truck")):
    """A change to None leaves the key out."""
    (folder / "labels.txt").write_text("\n".join(labels) + "\n", encoding="utf-8")
    lines = [f"{key}={value}" for key, value in (USUAL | (changes or {})).items() if value is not None]
    limits = "[class-attrs-all]\npre-cluster-threshold=0.25\nnms-iou-threshold=0.45"
    (folder / "infer.txt").write_text("\n".join(["[property]", *lines, limits, rest, ""]))
    return folder / "infer.txt"


def tensorrtx(pictures, dtype="float32"):
    """Each picture is a list of (x1, y1, x2, y2, score, class). Beyond the count lie stale records."""
    output = np.zeros((len(pictures), 6001), dtype)
    output[:, 1:] = np.tile([320, 320, 50, 50, 0.99, 0], 1000)
    for row, records in zip(output, pictures, strict=True):
        row[0] = len(records)
        for at, (x1, y1, x2, y2, *rest) in enumerate(records):
            row[1 + 6 * at : 7 + 6 * at] = (x1 + x2) / 2, (y1 + y2) / 2, x2 - x1, y2 - y1, *rest
    return {"prob": output[..., None, None]}


def marked(count):
    """Picture i has one box, whose left is i."""
    return [[(index, 200, index + 100, 300, 0.5, 0)] for index in range(count)]


def lefts(frames):
    """Of `marked` pictures, from a muxer of 1920 by 1080."""
    return [[found.box[0] / 3 for found in frame.added] for frame in frames]
