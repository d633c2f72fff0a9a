import numpy as np
import pytest

from camloom import CamloomError, ops
from camloom.ops.rotated_nms import reference
from tests.arrays import assert_same, get, put, spaced
from tests.needs import DEVICES

pytestmark = pytest.mark.parametrize("device", DEVICES)


def kept(device, rows, limit):
    boxes, scores = (
        put(np.float32([rows]), device),
        put(np.linspace([0.9], [0.5], len(rows), axis=1, dtype="f4"), device),
    )
    result = ops.rotated_nms(boxes, scores, iou_threshold=limit)
    return get(result.indices)[0, : int(result.counts[0])].tolist()


@pytest.mark.parametrize(("count", "most", "dtype"), [(0, 5, "f4"), (1, 5, "f4"), (150, 300, "f2"), (1300, 45, "f4")])
def test_it_equals_the_reference(device, count, most, dtype):
    random = np.random.default_rng(count)
    spread = 30 if count > 1000 else 100  # so that the last of several chunks still adds a box
    boxes = (random.random((2, count, 5)) * [spread, spread, 20, 10, 12] + [0, 0, 25, 15, -6]).astype(dtype)
    boxes[:, ::7, 4], boxes[:, 5::11, 4] = 0, np.nan
    scores, classes = random.random((2, count)).round(2).astype(dtype), random.integers(0, 2, (2, count))
    options = {"iou_threshold": 0.3, "score_threshold": 0.1, "max_detections": most}
    result = ops.rotated_nms(spaced(boxes, device), put(scores, device), put(classes, device), **options)
    assert_same(result, reference.rotated_nms(boxes, scores, classes, **options))


def test_boats_side_by_side_stay_though_their_upright_bounds_overlap(device):
    assert kept(device, [[50, 50, 100, 10, np.pi / 4], [58, 42, 100, 10, np.pi / 4]], 0) == [0, 1]


@pytest.mark.parametrize(
    ("other", "iou"),
    [
        ([0, 0, 2, 2, np.pi / 4], 0.5**0.5),
        ([1, 0, 2, 2, np.pi / 2], 1 / 3),
        ([0, 0, 1, 1, 1], 0.25),
        ([0, 0, 2, 8, 0], 0.25),
    ],
)
def test_the_iou_is_that_of_the_rectangles(device, other, iou):
    assert [kept(device, [[0, 0, 2, 2, 0], other], iou + x) for x in (-1e-4, 1e-4)] == [[0], [0, 1]]


def test_an_iou_of_one_suppresses_nothing(device):
    assert kept(device, [[5.3, 7.1, 3.3, 9.7, 0.37]] * 3, 1) == [0, 1, 2]


def test_upright_boxes_are_named(device):
    with pytest.raises(CamloomError, match=r"boxes is float32\[1, 2, 4\]; its shape must be \[B,N,5\]"):
        ops.rotated_nms(put(np.zeros((1, 2, 4), "f4"), device), put(np.zeros((1, 2), "f4"), device), iou_threshold=0.5)
