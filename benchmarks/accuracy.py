"""Precision and recall of the whole pipeline, at IoU 0.5, score 0.3 and NMS 0.45.

The pictures are from COCO val2017, labelled by COCO's annotators. The video is PETS 2009 S2L1 from the
University of Reading, labelled by Anton Milan.
"""

import argparse
import tempfile
from collections.abc import Iterable
from itertools import islice
from pathlib import Path
from typing import Any
from xml.etree import ElementTree

import av
import numpy as np
from PIL import Image

from benchmarks.common import DATA, DETECTORS, hardware
from camloom import Frame, Pipeline

Boxes = list[tuple[int, Any]]  # class id and corners
STREET_STEP = {"yolox-nano": 1, "yolov5n": 20, "yolov8n": 20}  # the frames that are scored
_MOSAIC_STEP = 50


def precision_recall(images: Iterable[tuple[Boxes, Boxes]]) -> tuple[float, float]:
    """Each image gives its detections, best first, and its truth. A true box can be matched once."""
    hits = found = wanted = 0
    for detections, truth in images:
        found, wanted, left = found + len(detections), wanted + len(truth), list(truth)
        for class_id, box in detections:
            overlaps = [iou(box, other) if other_class == class_id else 0 for other_class, other in left]
            if max(overlaps, default=0) >= 0.5:
                hits += 1
                del left[int(np.argmax(overlaps))]
    return hits / max(found, 1), hits / wanted


def iou(a: Any, b: Any) -> float:
    shared = max(min(a[2], b[2]) - max(a[0], b[0]), 0) * max(min(a[3], b[3]) - max(a[1], b[1]), 0)
    return shared / ((a[2] - a[0]) * (a[3] - a[1]) + (b[2] - b[0]) * (b[3] - b[1]) - shared)


def _corners(x: float, y: float, width: float, height: float) -> Any:
    return np.array([x - width / 2, y - height / 2, x + width / 2, y + height / 2])


def _coco_truth(frame: Frame) -> Boxes:
    rows = np.loadtxt(DATA / "coco" / "labels" / f"{Path(frame.file or '').stem}.txt", ndmin=2)
    return [(int(row[0]), _corners(*row[1:]) * ((frame.width, frame.height) * 2)) for row in rows]


def _street_truth() -> dict[int, Boxes]:
    return {
        int(frame.attrib["number"]): [
            (0, _corners(*(float(box.attrib[key]) for key in ("xc", "yc", "w", "h")))) for box in frame.iter("box")
        ]
        for frame in ElementTree.parse(DATA / "video" / "street_truth.xml").iter("frame")
    }


def measure(name: str, device: str, **settings: Any) -> dict[str, tuple[float, float]]:
    street = {"source": DATA / "video" / "street.avi", "interval": STREET_STEP[name] - 1}
    cameras = {"coco": DATA / "coco" / "images", "street": street}
    with Pipeline(DETECTORS[name].path, cameras=cameras, device=device, score=0.3, **settings) as pipeline:
        pipeline.wait_compiled()
        frames = list(pipeline)
    truth = _street_truth()
    pictures = [([(x.class_id, x.box) for x in f.objects], _coco_truth(f)) for f in frames if f.camera == "coco"]
    street = [
        ([(0, x.box) for x in frame.objects if x.class_id == 0], truth[frame.frame])
        for frame in frames
        if frame.camera == "street"
    ]
    return {"coco": precision_recall(pictures), "street": precision_recall(street)}


def measure_tiles(name: str, device: str, tile: int, **settings: Any) -> tuple[float, float]:
    """For the persons in a 3072x2304 picture of 16 street frames, 50 apart."""
    with av.open(str(DATA / "video" / "street.avi")) as video:
        parts = [x.to_ndarray(format="rgb24") for x in islice(video.decode(video=0), 0, None, _MOSAIC_STEP)]
    (height, width), boxes = parts[0].shape[:2], _street_truth()
    truth = [
        (0, box + (index % 4 * width, index // 4 * height) * 2)
        for index in range(16)
        for _, box in boxes[index * _MOSAIC_STEP]
    ]
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder) / "mosaic.bmp"
        Image.fromarray(np.vstack([np.hstack(parts[row : row + 4]) for row in range(0, 16, 4)])).save(path)
        with Pipeline(
            DETECTORS[name].path, cameras=[path], device=device, score=0.3, tile=tile, **settings
        ) as pipeline:
            (frame,) = pipeline
    return precision_recall([([(0, x.box) for x in frame.objects if x.class_id == 0], truth)])


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--device", default="cpu")
    parser.add_argument("--models", nargs="+", default=list(DETECTORS), choices=DETECTORS)
    parser.add_argument("--tiles", nargs="+", type=int, help="score a large picture instead, with each of these tiles")
    arguments = parser.parse_args()
    print(hardware(arguments.device != "cpu"))
    for name in arguments.models:
        tiled = {f"tile {tile}": measure_tiles(name, arguments.device, tile) for tile in arguments.tiles or ()}
        results = tiled or measure(name, arguments.device)
        print(name, *(f"  {data} {precision:.3f} / {recall:.3f}" for data, (precision, recall) in results.items()))


if __name__ == "__main__":
    main()
