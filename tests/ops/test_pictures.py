"""The pipeline's preprocessing: pictures in any pixel format to a network input, and boxes back."""

import cv2
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from camloom import ops
from camloom.ops.letterbox import reference
from camloom.ops.letterbox.batch import Preprocessing, write_pictures
from camloom.ops.letterbox.geometry import place
from camloom.ops.letterbox.job import ROW_BYTES
from camloom.ops.letterbox.pictures import Picture, PixelFormat, rows_of
from camloom.pipeline.model.objects import locate
from camloom.runtime.arrays import borrow
from tests.arrays import get, put
from tests.needs import DEVICES

on_devices = pytest.mark.parametrize("device", DEVICES)
# In pixel levels: float32 rounding; half of float16's step at 255; rounding to whole levels.
TOLERANCE = {"f4": 2e-3, "f2": 0.13, "u1": 0.502}


def picture(planes, matrix="rgb", full_range=True):
    views = [borrow("plane", plane) for plane in planes]
    (height, width), (down, across) = views[0].shape, views[1].shape
    y_strides, x_strides = zip(*(view.strides for view in views), strict=True)
    shifts = int(across < width), int(down < height)
    pixel_format = PixelFormat(width, height, x_strides, y_strides, *shifts, matrix, full_range)
    return Picture([view.address for view in views], pixel_format, views)


def run(device, pictures, size, preprocessing, dtype="f4", channels_last=False):
    channels = 1 if preprocessing.color == "gray" else 3
    shape = (len(pictures), *size, channels) if channels_last else (len(pictures), channels, *size)
    out = put(np.full(shape, 77, dtype), device)
    table = borrow("table", put(np.zeros(len(pictures) * ROW_BYTES, np.uint8), device))
    write_pictures(rows_of(pictures), preprocessing, borrow("out", out), channels_last, 0, table.address)
    return get(out).transpose(0, 3, 1, 2) if channels_last else get(out)


@on_devices
@settings(max_examples=60)
@given(
    seed=st.integers(0, 2**16),
    sizes=st.lists(st.tuples(st.integers(1, 70), st.integers(1, 70)), min_size=1, max_size=3),
    size=st.tuples(st.integers(1, 70), st.integers(1, 70)),
    matrix=st.sampled_from(["bt601", "bt709", "bt2020"]),
    full_range=st.booleans(),
    color=st.sampled_from(["rgb", "bgr", "gray"]),
    fit=st.sampled_from(["center", "corner", "stretch", "crop"]),
    dtype=st.sampled_from(list(TOLERANCE)),
    channels_last=st.booleans(),
)
def test_equals_the_reference(device, seed, sizes, size, matrix, full_range, color, fit, dtype, channels_last):
    rng = np.random.default_rng(seed)
    pictures, expected = [], []
    for height, width in sizes:
        luma = rng.integers(0, 256, (height, width), np.uint8)
        chroma = rng.integers(0, 256, ((height + 1) // 2, (width + 1) // 2, 2), np.uint8)
        placed = put(chroma, device)
        pictures.append(picture([put(luma, device), placed[..., 0], placed[..., 1]], matrix, full_range))
        rgb = reference.yuv_to_rgb(luma, chroma[..., 0], chroma[..., 1], matrix, full_range)
        expected.append(reference.letterbox(rgb, size, color=color, fit=fit))
    actual = run(device, pictures, size, Preprocessing(color, fit), dtype, channels_last)
    np.testing.assert_allclose(actual, expected, atol=TOLERANCE[dtype], rtol=0)


@on_devices
def test_agrees_with_opencv_for_more_pictures_than_one_upload_holds(device):
    images = np.random.default_rng(0).integers(0, 256, (40, 90, 160, 3), np.uint8)
    pictures = [picture([image[..., 0], image[..., 1], image[..., 2]]) for image in put(images, device)]
    actual = run(device, pictures, (64, 64), Preprocessing(), channels_last=True).transpose(0, 2, 3, 1)
    for image, result in zip(images, actual, strict=True):
        expected = cv2.copyMakeBorder(cv2.resize(image, (64, 36)), 14, 14, 0, 0, cv2.BORDER_CONSTANT, value=(114,) * 3)
        np.testing.assert_allclose(result, expected, atol=1)


@on_devices
@pytest.mark.parametrize(
    ("yuv", "matrix", "full_range", "rgb"),
    [
        ((81, 90, 240), "bt601", False, (254, 0, 0)),
        ((81, 90, 240), "bt709", False, (255, 24, 0)),
        ((16, 128, 128), "bt601", False, (0, 0, 0)),
        ((16, 128, 128), "bt601", True, (16, 16, 16)),
        ((235, 128, 128), "bt709", False, (255, 255, 255)),
        ((235, 128, 128), "bt709", True, (235, 235, 235)),
    ],
)
def test_matrix_and_range(device, yuv, matrix, full_range, rgb):
    source = picture([put(np.full((2, 2), value, np.uint8), device) for value in yuv], matrix, full_range)
    assert run(device, [source], (1, 1), Preprocessing()).ravel() == pytest.approx(rgb, abs=1)


@on_devices
def test_slack_between_rows_is_never_read(device):
    buffer = np.full(6 * 8 + 2 * 16, 255, np.uint8)
    luma = np.arange(24, dtype=np.uint8).reshape(4, 6) * 9
    buffer[:48].reshape(6, 8)[:4, :6], buffer[48:].reshape(2, 16)[:, :6] = luma, 128
    buffer = put(buffer, device)
    chroma = buffer[48:].reshape(2, 16)
    pitched = picture([buffer[:48].reshape(6, 8)[:4, :6], chroma[:, 0:6:2], chroma[:, 1:6:2]], "bt601")
    packed = picture([put(x, device) for x in (luma, *np.full((2, 2, 3), 128, np.uint8))], "bt601")
    first, second = run(device, [pitched, packed], (11, 13), Preprocessing(fit="stretch"))
    np.testing.assert_array_equal(first, second)


@on_devices
def test_padding_is_normalised_like_a_pixel(device):
    source = picture([put(np.full((1, 2), value, np.uint8), device) for value in (110, 120, 130)])
    preprocessing = Preprocessing("bgr", "corner", pad=10, scale=0.5, mean=(15, 10, 5), std=(1, 2, 5))
    actual = run(device, [source], (2, 2), preprocessing)[0]
    assert actual[:, 0, 0] == pytest.approx((50, 25, 10))
    assert actual[:, 1, 0] == pytest.approx((-10, -2.5, 0))


def to_source(points, source, side, fit, device="cpu"):
    image = put(np.zeros(source[::-1], np.uint8), device)
    resized = ops.letterbox(image, side, source="gray", fit=fit)
    return get(resized.to_source(put(np.array([points], np.float32), device)))[0].tolist()


def test_padding_is_computed_once():
    placement = place(3775, 1571, 1280, 1280, "center")
    assert (placement.height, placement.top) == (533, 373)
    assert to_source([0, 373, 1280, 373 + 533], (3775, 1571), 1280, "center") == [0, 0, 3775, 1571]


def test_padding_is_whole_pixels_for_boxes_and_keypoints_alike():
    placement = place(998, 483, 320, 320, "center")
    assert placement.top == 82
    assert (
        to_source([50, 100], (998, 483), 320, "center") == to_source([50, 100, 80, 120], (998, 483), 320, "center")[:2]
    )


@pytest.mark.parametrize(
    ("fit", "box", "expected"),
    [
        ("corner", (100, 200, 200, 300), [300, 600, 600, 900]),
        ("center", (100, 200, 200, 300), [300, 180, 600, 480]),
        ("center", (100, 300, 200, 500.4), [300, 480, 600, 1080]),
    ],
)
@on_devices
def test_boxes_map_back(device, fit, box, expected):
    assert to_source(box, (1920, 1080), 640, fit, device) == expected
    arrays = [np.ones(1, "i4"), np.array([[box]], "f4"), np.ones((1, 1), "f4"), np.zeros((1, 1), "i4")]
    table = locate(np.array([(*place(1920, 1080, 640, 640, fit), 0, 0)], "i4"), arrays, 0.0, np.empty(0, np.int64))
    assert table.boxes.tolist() == ([expected] if expected[3] > expected[1] else [])
