"""Real models on real pictures and video, against a plain OpenCV + ONNX Runtime script."""

import pytest

from benchmarks.accuracy import measure
from benchmarks.common import DETECTORS
from tests.needs import DEVICES, data

PLAIN_SCRIPT = {
    "yolox-nano": {"coco": (0.64, 0.46), "street": (0.78, 0.91)},
    "yolov5n": {"coco": (0.72, 0.50), "street": (0.89, 0.92)},
    "yolov8n": {"coco": (0.76, 0.54), "street": (0.93, 0.94)},
}


@pytest.mark.parametrize("device", DEVICES)
@pytest.mark.parametrize("name", PLAIN_SCRIPT)
def test_precision_and_recall(name, device):
    for needed in (f"models/{DETECTORS[name].path.name}", "coco", "video/street.avi", "video/street_truth.xml"):
        data(needed)
    measured = measure(name, device)
    for dataset, expected in PLAIN_SCRIPT[name].items():
        assert measured[dataset] == pytest.approx(expected, abs=0.02), dataset
