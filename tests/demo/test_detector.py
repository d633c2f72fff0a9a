"""The shipped detector, measured with plain ONNX Runtime and OpenCV, and the script that trains it."""

import ast
import subprocess
import sys
from collections import Counter
from functools import cache
from pathlib import Path

import av
import cv2
import numpy as np
import onnx
import onnxruntime
import pytest

from camloom.demo import LABELS, MODEL, Scene, write_clip
from tests import needs

SCRIPT = Path(__file__).resolve().parents[2] / "scripts" / "train_demo_detector.py"
SCORE, NMS_IOU, MATCH_IOU, MIN_VISIBLE = 0.25, 0.45, 0.5, 0.5


def open_session(path):
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = 1
    return onnxruntime.InferenceSession(path, options, providers=["CPUExecutionProvider"])


def detect(session, rgb):
    """(class, box in the frame's pixels) for each object, best score first."""
    scale = min(192 / rgb.shape[0], 320 / rgb.shape[1])
    height, width = (round(side * scale) for side in rgb.shape[:2])
    top, left = (192 - height) // 2, (320 - width) // 2
    padded = np.full((192, 320, 3), 114, np.uint8)
    padded[top : top + height, left : left + width] = cv2.resize(rgb, (width, height), interpolation=cv2.INTER_LINEAR)
    rows = session.run(None, {"images": padded.transpose(2, 0, 1)[None].astype(np.float32) / 255})[0][0].T
    corners, sizes = (rows[:, :2] - rows[:, 2:4] / 2 - (left, top)) / scale, rows[:, 2:4] / scale
    scores, class_ids = rows[:, 4:].max(1), rows[:, 4:].argmax(1).astype(np.int32)
    kept = cv2.dnn.NMSBoxesBatched(np.hstack([corners, sizes]), scores, class_ids, SCORE, NMS_IOU)
    boxes = np.hstack([corners, corners + sizes]).clip(0, rgb.shape[1::-1] * 2)
    return [(class_ids[row], boxes[row]) for row in sorted(kept, key=lambda row: -scores[row])]


def iou(a, b):
    overlap = max(0, min(a[2], b[2]) - max(a[0], b[0])) * max(0, min(a[3], b[3]) - max(a[1], b[1]))
    return overlap / ((a[2] - a[0]) * (a[3] - a[1]) + (b[2] - b[0]) * (b[3] - b[1]) - overlap)


def outcomes(detections, truths):
    """Greedy matching, one detection to one object. An object under half visible is neither found nor missed."""
    waiting = list(truths)
    for class_id, box in detections:
        matches = [truth for truth in waiting if truth.class_id == class_id and iou(box, truth.box) >= MATCH_IOU]
        if not matches:
            yield LABELS[class_id], "false"
            continue
        best = max(matches, key=lambda truth: (truth.visible >= MIN_VISIBLE, iou(box, truth.box)))
        waiting.remove(best)
        if best.visible >= MIN_VISIBLE:
            yield LABELS[class_id], "found"
    yield from ((LABELS[truth.class_id], "missed") for truth in waiting if truth.visible >= MIN_VISIBLE)


def measure(session, scenes, frames, path):
    counts = Counter()
    for scene in scenes:
        write_clip(scene, path, frames)
        with av.open(str(path)) as container:
            for index, frame in enumerate(container.decode(video=0)):
                rgb = frame.to_ndarray(format="rgb24", src_colorspace="ITU709")
                counts.update(outcomes(detect(session, rgb), scene.truth(index)))
    return counts


def precision_and_recall(counts, labels=LABELS):
    found, false, missed = (sum(counts[label, kind] for label in labels) for kind in ("found", "false", "missed"))
    return found / (found + false), found / (found + missed)


def check_interface(path):
    model = onnx.load(path)
    onnx.checker.check_model(model, full_check=True)
    assert (model.ir_version, [(opset.domain, opset.version) for opset in model.opset_import]) == (8, [("", 17)])
    session = open_session(path)
    assert [(x.name, x.type, x.shape) for x in session.get_inputs()] == [("images", "tensor(float)", [1, 3, 192, 320])]
    assert [(x.name, x.type, x.shape) for x in session.get_outputs()] == [("output0", "tensor(float)", [1, 7, 1260])]
    metadata = {entry.key: entry.value for entry in model.metadata_props}
    assert ast.literal_eval(metadata.pop("names")) == dict(enumerate(LABELS))
    assert metadata == {"head": "yolov8"}
    assert not any(part.doc_string or part.metadata_props for part in (model.graph, *model.graph.node))
    assert path.stat().st_size < 600_000


def test_the_shipped_file_looks_like_a_yolov8_export():
    check_interface(MODEL)


@pytest.fixture(scope="module")
def counts_at(tmp_path_factory):
    """Training uses seeds from 1000 up. A low frame rate gives different objects in every frame."""
    path = tmp_path_factory.mktemp("clips") / "clip.mp4"

    @cache
    def counts(width, height):
        seeds, frames = (range(8), 10) if width == 640 else (range(8, 12), 3 if width > 640 else 8)
        return measure(open_session(MODEL), [Scene(seed, width, height, fps=0.5) for seed in seeds], frames, path)

    return counts


CASES = [
    (640, 360, ("car",), 0.95),
    (640, 360, ("bus",), 0.95),
    (320, 240, LABELS, 0.95),
    (1920, 1080, LABELS, 0.95),
    (640, 360, ("person",), 0.93),  # some in groups or half hidden are missed
    (160, 90, LABELS, 0.93),  # people are about 3 pixels wide
]


@pytest.mark.parametrize(("width", "height", "labels", "floor"), CASES)
def test_precision_and_recall_on_held_out_cameras_are_as_documented(counts_at, width, height, labels, floor):
    counts = counts_at(width, height)
    assert all(counts[label, "found"] for label in labels)
    assert min(precision_and_recall(counts, labels)) >= floor, counts


@pytest.mark.parametrize("level", [0, 114, 255])
def test_a_blank_picture_holds_nothing(level):
    assert detect(open_session(MODEL), np.full((360, 640, 3), level, np.uint8)) == []


def test_the_training_script_exports_a_working_model(tmp_path):
    needs.module("torch")
    path = tmp_path / "detector.onnx"
    subprocess.run([sys.executable, SCRIPT, "--scenes", "1", "--steps", "3", "--out", path], check=True)
    check_interface(path)
    rows = open_session(path).run(None, {"images": np.full((1, 3, 192, 320), 0.5, np.float32)})[0]
    assert np.isfinite(rows).all()
    assert ((rows[0, 4:] > 0) & (rows[0, 4:] < 1)).all()
