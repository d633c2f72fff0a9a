import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from camloom import CamloomError, ops
from camloom.ops.decode_yolo import reference
from camloom.ops.decode_yolo.layouts import BUFFERS, TABLES
from tests.arrays import KINDS, assert_same, get, put, spaced
from tests.needs import DEVICES

on_devices = pytest.mark.parametrize("device", DEVICES)
EXP_ROUNDING = 1e-3  # pixels; exp() differs by an ulp or two between libraries

BY_CLASS = {"class_ious": {0: 0.05, 2: 0.9}, "class_thresholds": {1: 0.5}}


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
        [
            {},
            {"agnostic": True},
            {"classes": [0, 2]},
            {"class_thresholds": {0: 0.9, 1: 0.1}},
            BY_CLASS,
            {"num_classes": 1},
        ]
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


def records(seed, batch, rows, columns, corners, poison=False):
    rng = np.random.default_rng(seed)
    table = np.round(rng.random((batch, rows, columns), np.float32) * 64) / 64
    table[..., :4] = rng.uniform(5, 90, (batch, rows, 4))
    table[..., 2:4] += table[..., :2] * corners
    table[..., 5] = rng.integers(-1, 4, (batch, rows))
    spots = rng.random(table.shape) < poison * 0.3 / columns
    table[spots] = rng.choice([np.nan, np.inf, -np.inf, 6e4], spots.sum())
    return table


def counted(table, counts):
    flat = table.reshape(len(table), table.shape[1] * table.shape[2])
    return np.column_stack([np.resize(np.float32(counts), len(table)), flat])


@on_devices
@settings(max_examples=150)
@given(
    seed=st.integers(0, 2**16),
    layout=st.sampled_from([*TABLES, *BUFFERS, "three arrays"]),
    batch=st.integers(0, 3),
    rows=st.sampled_from([0, 1, 129, 1000]),
    dtype=st.sampled_from(["f4", "f2"]),
    strided=st.booleans(),
    poison=st.booleans(),
    score_threshold=st.sampled_from([0.001, 0.5]),
    extras=st.sampled_from(
        [
            {},
            {"agnostic": True},
            {"classes": [0, 2]},
            {"class_thresholds": {0: 0.9, 1: 0.1}},
            BY_CLASS,
            {"num_classes": 2},
        ]
    ),
)
def test_records_equal_the_reference(device, seed, layout, batch, rows, dtype, strided, poison, extras, **options):
    rows = max(rows, int(layout in BUFFERS))  # [B,1] is a buffer that lacks its batch axis
    columns, corners = TABLES.get(layout, (6 + seed % 2 * 32 * (layout in BUFFERS), BUFFERS.get(layout, False)))
    output = records(seed, batch, rows, columns, corners, poison).astype(dtype)
    move = spaced if strided else put
    if layout in BUFFERS:
        output = counted(output, np.roll([rows // 2, 1500, np.nan, -3, 2.5], seed)).astype(dtype)
        options["record_size"] = None if rows == 1000 else columns
    if layout == "three arrays":
        layout, output = "deepstream-yolo", [output[..., :4], output[..., 4:5], output[..., 5:]]
    placed = [move(array, device) for array in output] if isinstance(output, list) else move(output, device)
    expected = reference.decode_yolo(output, layout, **options, **extras)
    assert_same(ops.decode_yolo(placed, layout, **options, **extras), expected)


@on_devices
@pytest.mark.parametrize(
    ("layout", "row"),
    [
        ("end2end", [10, 20, 30, 60, 0.5, 3]),
        ("deepstream-yolo", [10, 20, 30, 60, 0.5, 3]),
        ("deepstream-yolo-centers", [20, 40, 20, 40, 0.5, 3]),
        ("deepstream-yolo-objectness", [20, 40, 20, 40, 1, 3, 0.5]),
        ("tensorrtx", [20, 40, 20, 40, 0.5, 3]),
        ("tensorrtx", [20, 40, 20, 40, 0.5, 3] + [np.nan] * 32),
        ("tensorrtx-yolov8", [10, 20, 30, 60, 0.5, 3] + [0] * 84),
    ],
)
def test_the_same_object_in_each_layout(device, layout, row):
    output = np.tile(np.float32(row), (1, 1000, 1))  # stale beyond the count
    output = counted(output, 2)[..., None, None] if layout in BUFFERS else output[:, :2]
    result = ops.decode_yolo(put(output, device), layout)
    assert get(result.counts).tolist() == [2 if layout == "end2end" else 1]
    found = [get(array)[0, 0].tolist() for array in (result.boxes, result.scores, result.class_ids, result.indices)]
    assert found == [[10, 20, 30, 60], 0.5, 3, 0]


@on_devices
def test_a_count_beyond_the_buffer_reads_only_the_buffer(device):
    table = np.zeros((2, 1000, 6), np.float32)
    table[..., 0], table[..., 2:5] = 10 * np.arange(1000), 1
    result = ops.decode_yolo(put(counted(table, [1500, 7]), device), "tensorrtx", max_detections=2000)
    assert get(result.counts).tolist() == [1000, 7]


@on_devices
def test_a_class_beyond_num_classes_is_dropped(device):
    output = np.float32([[[0, 0, 9, 9, 0.9, 5], [0, 0, 9, 9, 0.8, 1]]])
    assert get(ops.decode_yolo(put(output, device), "deepstream-yolo", num_classes=2).indices)[0, :2].tolist() == [
        1,
        -1,
    ]


@on_devices
def test_records_may_carry_keypoints(device):
    output = np.float32([[[0, 0, 9, 9, 0.1, 0, 1, 2], [0, 0, 9, 9, 0.8, 1, 3, 4]]])
    kept = get(ops.decode_yolo(put(output, device), "end2end", record_size=8).indices)[0, 0]
    assert output[0, kept, 6:].tolist() == [3, 4]


@on_devices
def test_three_arrays_may_differ_in_dtype(device):
    arrays = np.float16([[[20, 40, 20, 40]]]), np.float32([[[0.5]]]), np.int64([[4097]])
    result = ops.decode_yolo([put(array, device) for array in arrays], "deepstream-yolo")
    assert (get(result.boxes)[0, 0].tolist(), get(result.class_ids)[0, 0]) == ([10, 20, 30, 60], 4097)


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
        ((1, 10, 7), "end2end", {}, r"float32\[1, 10, 7\]; its shape must be \[B,N,6\]"),
        ((1, 10, 7), "deepstream-yolo", {}, r"float32\[1, 10, 7\]; its shape must be \[B,N,6\]"),
        ((1, 6000), "tensorrtx", {}, "a count and then 1000 records"),
        ((1, 6001), "tensorrtx", {"record_size": 7}, "records of record_size"),
        ((1, 6001, 2), "tensorrtx", {}, r"\[B,L\] or \[B,L,1,1\]"),
        ((1, 10, 7), "yolov5", {"record_size": 7}, "yolov5 has no records"),
        ((6001, 1, 1), "tensorrtx", {"record_size": 6}, r"\[B,L\] or"),
        ((1, 10, 7), "yolov5", {"classes": np.array(0)}, "classes is 0; it must be a list"),
        ((1, 10, 7), "yolov5", {"classes": ["person"]}, "an entry of classes is 'person'"),
    ],
)
def test_bad_arguments_are_named(shape, layout, options, message):
    with pytest.raises(CamloomError, match=message):
        ops.decode_yolo(np.zeros(shape, np.float32), layout, **options)
