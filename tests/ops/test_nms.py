from concurrent.futures import ThreadPoolExecutor

import cv2
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from camloom import CamloomError, ops
from camloom.ops.nms import reference
from tests.arrays import assert_same, get, put, spaced
from tests.needs import DEVICES

on_devices = pytest.mark.parametrize("device", DEVICES)


def scene(seed, batch, count, extent=100, classes=3, levels=None):
    rng = np.random.default_rng(seed)
    corners = rng.uniform(0, extent, (batch, count, 2))
    boxes = np.concatenate([corners, corners + rng.uniform(1, 40, corners.shape)], axis=2).astype(np.float32)
    scores = rng.random((batch, count), np.float32)
    if levels:  # many ties, in scores and in overlaps
        boxes, scores = np.round(boxes / 8) * 8, np.round(scores * levels) / levels
    return boxes, scores, rng.integers(0, classes, (batch, count))


def kept(device, boxes, scores, class_ids=None, dtype=np.float32, **options):
    arrays = np.array([boxes], dtype), np.array([scores], dtype), class_ids and np.array([class_ids])
    result = ops.nms(*(put(array, device) for array in arrays), **options)
    return get(result.indices)[0, : get(result.counts)[0]].tolist()


@on_devices
@settings(max_examples=80)
@given(
    seed=st.integers(0, 2**16),
    batch=st.integers(0, 3),
    count=st.sampled_from([0, 1, 2, 31, 32, 33, 100, 257, 1024, 1025]),
    levels=st.sampled_from([None, 1, 4]),
    dtypes=st.sampled_from([("f4", "f4", "i8"), ("f2", "f2", "i4"), ("f2", "f4", "f4"), ("f4", "f2", None)]),
    strided=st.booleans(),
    iou_threshold=st.sampled_from([0, 0.25, 0.5, 1]),
    score_threshold=st.sampled_from([None, 0.5]),
    max_detections=st.sampled_from([0, 1, 33, 300]),
)
def test_equals_the_reference(device, seed, batch, count, levels, dtypes, strided, **options):
    arrays = [
        dtype and x.astype(dtype) for x, dtype in zip(scene(seed, batch, count, levels=levels), dtypes, strict=True)
    ]
    placed = [spaced(x, device) if strided and x is not None else put(x, device) for x in arrays]
    assert_same(ops.nms(*placed, **options), reference.nms(*arrays, **options))


@on_devices
@pytest.mark.parametrize(
    ("extent", "levels", "max_detections", "least"),
    [(30, None, 3000, 20), (30, 1, 3000, 20), (3000, None, 2500, 2500), (3000, 2, 2500, 2500)],
)
def test_no_cap_on_candidates_or_on_kept_boxes(device, extent, levels, max_detections, least):
    boxes, scores, class_ids = scene(1, 2, 20_000, extent, levels=levels)
    boxes[:, -1], scores[:, -1] = (-50, -50, -40, -40), -1  # apart from the rest, and the very last in order
    options = {"iou_threshold": 0.1, "max_detections": max_detections}
    expected = reference.nms(boxes, scores, class_ids, **options)
    assert expected["counts"].min() >= least
    assert least == max_detections or (expected["indices"] == 19_999).sum() == 2
    assert_same(ops.nms(put(boxes, device), put(scores, device), put(class_ids, device), **options), expected)


@on_devices
def test_agrees_with_opencv(device):
    (boxes,), (scores,), (class_ids,) = scene(2, 1, 500)
    sized = np.concatenate([boxes[:, :2], boxes[:, 2:] - boxes[:, :2]], axis=1)
    expected = cv2.dnn.NMSBoxesBatched(sized.tolist(), scores.tolist(), class_ids.tolist(), 0.3, 0.45)
    assert kept(device, boxes, scores, class_ids.tolist(), iou_threshold=0.45, score_threshold=0.3) == list(expected)


@on_devices
def test_float16_areas_do_not_overflow(device):
    assert kept(device, [(0, 0, 300, 300), (5, 5, 305, 305)], [0.9, 0.8], dtype="f2", iou_threshold=0.5) == [0]


@on_devices
def test_high_class_ids_cost_no_precision(device):
    boxes = [(100, 100, 110, 110), (101, 101, 111, 111)]
    assert kept(device, boxes, [0.9, 0.8], [79, 79], dtype="f2", iou_threshold=0.5) == [0]
    assert kept(device, boxes, [0.9, 0.8], [1, 1 + 2**32], iou_threshold=0.5) == [0, 1]


@on_devices
def test_ties_go_to_the_lowest_index(device):
    boxes = [(0, 0, 10, 10), (0, 0, 10, 10.1), (0.1, 0, 10, 10)]
    assert all(kept(device, boxes, [1, 1, 1], iou_threshold=0.5) == [0] for _ in range(100))
    assert kept(device, boxes, [-0.0, 0.0, -1], iou_threshold=0.5) == [0]


@on_devices
def test_limits_are_inclusive(device):
    boxes = [(0, 0, 2, 1), (0, 0, 1, 1)]
    assert kept(device, boxes, [0.9, 0.3], iou_threshold=0.5, score_threshold=0.3) == [0, 1]


@on_devices
def test_rows_that_are_not_finite_are_ignored(device):
    boxes = [(0, 0, 9, 9), (0, 0, 9, 9), (0, np.nan, 9, 9), (0, 0, np.inf, 9), (0, 0, 9, 9)]
    assert kept(device, boxes, [np.nan, np.inf, 1, 1, 0.1], iou_threshold=0.5) == [4]


@on_devices
def test_threads_do_not_disturb_each_other(device):
    def run(seed):
        return ops.nms(*(put(x, device) for x in scene(seed, 4, 1500)), iou_threshold=0.4)

    with ThreadPoolExecutor(4) as pool:
        for seed, result in enumerate(pool.map(run, range(8))):
            assert_same(result, reference.nms(*scene(seed, 4, 1500), iou_threshold=0.4))


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"boxes": np.zeros((5, 4), "f4")}, r"boxes is float32\[5, 4\]; its shape must be \[B,N,4\]"),
        ({"boxes": np.zeros((1, 5, 4))}, "boxes is float64.*float32 or float16"),
        ({"boxes": [[1, 2, 3, 4]]}, "boxes is a list"),
        ({"scores": np.zeros((1, 4), "f4")}, r"scores is float32\[1, 4\]; its shape must be \[1, 5\]"),
        ({"iou_threshold": 45}, "iou_threshold is 45; it must be a number from 0 to 1"),
        ({"score_threshold": float("nan")}, "score_threshold is nan"),
        ({"max_detections": -1}, "max_detections is -1"),
        ({"out": ops.Kept(np.zeros((1, 3), "i4"), np.zeros(1, "i4"))}, r"out.indices .* must be int32\[1, 300\]"),
        ({"stream": 7}, "stream was given, but the arrays are on the cpu"),
    ],
)
def test_bad_arguments_are_named(change, message):
    arguments = {"boxes": np.zeros((1, 5, 4), "f4"), "scores": np.zeros((1, 5), "f4"), "iou_threshold": 0.5}
    with pytest.raises(CamloomError, match=message):
        ops.nms(**arguments | change)
