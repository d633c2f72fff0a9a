import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from camloom import CamloomError, ops
from camloom.ops.decode_yolo import reference
from tests.arrays import KINDS, assert_same, get, put, spaced
from tests.needs import DEVICES

on_devices = pytest.mark.parametrize("device", DEVICES)
EXP_ROUNDING = 1e-3  # pixels; exp() differs by an ulp or two between libraries


def raw_output(seed, layout, batch, size, classes, poison=False):
    rng = np.random.default_rng(seed)
    rows = sum(-(-size[0] // stride) * -(-size[1] // stride) for stride in (8, 16, 32))
    output = np.round(rng.random((batch, rows, 5 + classes), np.float32) ** 2 * 64) / 64  # with ties
    output[..., :4] = (
        rng.uniform(-1, 2, (batch, rows, 4)) if layout == "yolox" else rng.uniform(5, 90, (batch, rows, 4))
    )
    if poison:
        spots = rng.random(output.shape) < 0.2 / output.shape[2]
        output[spots] = rng.choice([np.nan, np.inf] if layout == "yolox" else [np.nan, np.inf, -np.inf], spots.sum())
    return np.ascontiguousarray(np.delete(output, 4, axis=2).transpose(0, 2, 1)) if layout == "yolov8" else output


@on_devices
@settings(max_examples=150)
@given(
    seed=st.integers(0, 2**16),
    layout=st.sampled_from(["yolov5", "yolov8", "yolox"]),
    batch=st.integers(0, 3),
    input_size=st.sampled_from([(8, 8), (32, 64), (100, 60), (352, 320)]),
    class_count=st.sampled_from([1, 3, 33, 80]),
    dtype=st.sampled_from(["f4", "f2"]),
    storage=st.sampled_from(["plain", "strided", "transposed"]),
    poison=st.booleans(),
    score_threshold=st.sampled_from([0.001, 0.25, 0.75]),
    max_detections=st.sampled_from([1, 50, 300]),
    extras=st.sampled_from(
        [{}, {"agnostic": True}, {"classes": [0, 2]}, {"class_thresholds": {0: 0.9, 1: 0.1}}, {"num_classes": 1}]
    ),
)
def test_equals_the_reference(device, seed, layout, batch, class_count, dtype, storage, poison, extras, **options):
    output = raw_output(seed, layout, batch, options["input_size"], class_count, poison).astype(dtype)
    if storage == "transposed":
        placed = put(np.ascontiguousarray(output.transpose(0, 2, 1)), device).transpose(0, 2, 1)
    else:
        placed = spaced(output, device) if storage == "strided" else put(output, device)
    result = ops.decode_yolo(placed, layout, **options, **extras)
    tolerance = {"boxes": EXP_ROUNDING} if layout == "yolox" else {}
    assert_same(result, reference.decode_yolo(output, layout, **options, **extras), **tolerance)


@on_devices
def test_yolox_rows_are_cells_of_three_grids(device):
    output = np.zeros((1, 32 + 8 + 2, 7), np.float32)  # a 32 x 64 input
    output[0, 32 + 6] = (0.5, 0.25, np.log(2), 0, 0.9, 0.1, 0.8)  # stride 16, second line, third cell
    result = ops.decode_yolo(put(output, device), "yolox", input_size=(32, 64))
    assert get(result.counts).tolist() == [1]
    assert get(result.boxes)[0, 0] == pytest.approx((24, 12, 56, 28), abs=EXP_ROUNDING)
    assert (get(result.class_ids)[0, 0], get(result.indices)[0, 0]) == (1, 38)
    assert get(result.scores)[0, 0] == pytest.approx(0.72)


@on_devices
def test_thresholds_for_more_classes_than_one_upload_holds(device):
    output = np.zeros((1, 4 + 1203, 2), np.float32)
    output[0, :4], output[0, 4 + 1202, 0], output[0, 4 + 1100, 1] = 10, 0.2, 0.9
    result = ops.decode_yolo(put(output, device), "yolov8", class_thresholds={1202: 0.1, 1100: 0.95})
    assert get(result.class_ids)[0, :2].tolist() == [1202, -1]


@pytest.mark.parametrize("kind", KINDS)
def test_gives_the_kind_it_got(kind):
    output = raw_output(0, "yolov8", 2, (64, 64), 5)
    result = ops.decode_yolo(put(output, kind), "yolov8")
    assert type(result.boxes) is type(put(output, kind))
    assert_same(result, reference.decode_yolo(output, "yolov8"))
    assert "boxes=float32[2, 300, 4]" in repr(result)


@pytest.mark.parametrize(
    ("shape", "layout", "options", "message"),
    [
        ((1, 10, 7), "yolov9", {}, "layout is 'yolov9'; did you mean"),
        ((10, 7), "yolov5", {}, r"float32\[10, 7\]; its shape must be \[B,N,5\+classes\]"),
        ((1, 4, 7), "yolov8", {}, "at least one class"),
        ((1, 3549, 85), "yolox", {}, "input_size is None"),
        ((1, 3549, 85), "yolox", {"input_size": 640}, r"3549 rows, but input_size \(640, 640\) gives 8400"),
        ((1, 10, 7), "yolov5", {"num_classes": 3}, "num_classes is 3; it must be an integer from 1 to 2"),
        ((1, 10, 7), "yolov5", {"classes": ["person"]}, "an entry of classes is 'person'"),
    ],
)
def test_bad_arguments_are_named(shape, layout, options, message):
    with pytest.raises(CamloomError, match=message):
        ops.decode_yolo(np.zeros(shape, np.float32), layout, **options)
