"""`letterbox` and `crop_and_resize` on users' arrays. test_pictures.py covers every pixel format behind them."""

import pickle

import cv2
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from camloom import CamloomError, ops
from camloom.ops.letterbox import reference
from tests.arrays import get, put, spaced
from tests.needs import DEVICES

on_devices = pytest.mark.parametrize("device", DEVICES)
ROUNDING = 2e-3  # of float32, in pixel levels
sides = st.tuples(st.integers(1, 20), st.integers(1, 20))


def image(seed, source, half_size):
    """An image as `source` stores it, and as RGB."""
    rng, (height, width) = np.random.default_rng(seed), np.multiply(half_size, 2)
    if source == "nv12":
        data = rng.integers(0, 256, (height * 3 // 2, width), np.uint8)
        return data, reference.yuv_to_rgb(data[:height], data[height:, ::2], data[height:, 1::2], "bt709", False)
    data = rng.integers(0, 256, (height, width, 3 + seed % 2), np.uint8)
    if source == "gray":
        return data[..., 0].copy(), data[..., [0, 0, 0]]
    return data, data[..., :3] if source == "rgb" else data[..., 2::-1]


@on_devices
@settings(max_examples=100)
@given(
    seed=st.integers(0, 2**16),
    source=st.sampled_from(["rgb", "bgr", "gray", "nv12"]),
    halves=st.lists(sides, min_size=1, max_size=3),
    size=sides,
    strided=st.booleans(),
    color=st.sampled_from(["rgb", "bgr", "gray"]),
    fit=st.sampled_from(["center", "corner", "stretch", "crop"]),
    interpolation=st.sampled_from(["linear", "nearest"]),
)
def test_equals_the_reference(device, seed, source, halves, size, strided, **preprocessing):
    stored, rgb = zip(*(image(seed + index, source, half) for index, half in enumerate(halves)), strict=True)
    images = [(spaced if strided else put)(each, device) for each in stored]
    options = {"source": source, "matrix": "bt709", **preprocessing}
    expected = [reference.letterbox(each, size, **preprocessing) for each in rgb]
    np.testing.assert_allclose(get(ops.letterbox(images, size, **options).images), expected, atol=ROUNDING)

    rng = np.random.default_rng(seed)
    boxes = np.sort(rng.uniform(-10, 40, (12, 2, 2)), axis=1).reshape(12, 4).astype("f2" if seed % 2 else "f4")
    boxes[0, seed % 4], boxes[1], boxes[2] = rng.choice([np.nan, np.inf, -np.inf]), boxes[1, [2, 3, 0, 1]], 6e4
    boxes[3], ids = (-6e4, -6e4, 6e4, 6e4), rng.integers(-1, len(rgb) + 1, 12).astype("i4" if strided else "i8")
    crops = ops.crop_and_resize(images, spaced(boxes, device), size, image_ids=spaced(ids, device), **options)
    expected = [
        reference.crop_and_resize(
            rgb[which % len(rgb)], box if 0 <= which < len(rgb) else [0] * 4, size, **preprocessing
        )
        for box, which in zip(boxes, ids, strict=True)
    ]
    np.testing.assert_allclose(get(crops.images), expected, atol=ROUNDING)


@on_devices
def test_crops_agree_with_opencv_and_map_back(device):
    batch = np.stack([image(seed, "bgr", (30, 40))[0] for seed in (0, 2)])
    boxes = np.float32([[[10, 5, 50, 25], [0, 0, 0, 0]], [[3.5, 7.2, 20.1, 59.9], [70, 50, 99, 99]]])
    options = {"source": "bgr", "color": "bgr", "dtype": np.uint8, "channels_last": True}
    crops = ops.crop_and_resize(put(batch, device), put(boxes, device), (24, 94), **options)
    cut = [batch[0, 5:25, 10:50], np.full((1, 1, 3), 114, np.uint8), batch[1, 7:60, 3:21], batch[1, 50:, 70:]]
    np.testing.assert_allclose(get(crops.images), [cv2.resize(each, (94, 24)) for each in cut], atol=1)
    corners = get(crops.to_source(put(np.tile(np.float16([[0, 0], [94, 24]]), (4, 1, 1)), device)))
    assert corners.reshape(4, 4).tolist() == [[10, 5, 50, 25], [0, 0, 0, 0], [3, 7, 21, 60], [70, 50, 80, 60]]


@on_devices
def test_levels_and_empty_batches(device):
    pixel = put(np.uint8([[[110, 120, 130]]]), device)
    assert get(ops.letterbox(pixel, 1, scale=0.5, mean=(5, 10, 15)).images).ravel().tolist() == [50, 50, 50]
    assert ops.letterbox(pixel[None][:0], (4, 6)).images.shape == (0, 3, 4, 6)
    assert ops.crop_and_resize(pixel, put(np.zeros((0, 4), "f4"), device), 8).images.shape == (0, 3, 8, 8)


IMAGES = np.zeros((2, 6, 8, 3), np.uint8)


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"images": IMAGES.astype("f4")}, "images is float32.*must be uint8"),
        ({"images": [IMAGES[0], IMAGES[0, ..., :2]]}, r"images\[1\] is uint8\[6, 8, 2\]; as rgb it must be \[H,W,3\]"),
        ({"images": IMAGES[:, :5, :, 0], "source": "nv12"}, "an even H and W"),
        ({"images": IMAGES[:, :0]}, "sides from 1"),
        ({"images": IMAGES[0], "source": "gray"}, "no channel axis"),
        ({"images": []}, "an empty list"),
        ({"size": (0, 4)}, "size is 0"),
        ({"fit": "centre"}, 'did you mean "center"'),
        ({"std": 0}, "std is 0"),
        ({"mean": (1, 2)}, r"mean is \(1, 2\)"),
        ({"dtype": "int8"}, "dtype is 'int8'"),
        ({"boxes": np.zeros((3, 4), "f4")}, "for 2 images; pass image_ids"),
        ({"boxes": np.zeros((3, 1, 4), "f4")}, r"its shape must be \[2,K,4\]"),
        ({"boxes": np.zeros((3, 4), "f4"), "image_ids": np.zeros(2, int)}, r"image_ids is int64\[2\]; .* \[3\]"),
    ],
)
def test_bad_arguments_are_named(change, message):
    with pytest.raises(CamloomError, match=message):
        ops.crop_and_resize(**{"images": IMAGES, "boxes": np.zeros((2, 1, 4), "f4"), "size": 4} | change)


def test_points_must_be_for_these_images():
    with pytest.raises(CamloomError, match=r"points is float32\[3, 4\]; its shape must be \[2,...,2k\]"):
        ops.letterbox(IMAGES, 4).to_source(np.zeros((3, 4), "f4"))


def test_a_copy_of_the_result_has_its_own_way_back():
    resized = ops.letterbox(IMAGES, 4)
    copy = pickle.loads(pickle.dumps(resized))
    ops.letterbox(IMAGES[:, :2, :2], 4, out=resized)
    assert copy.to_source(np.full((2, 2), 4, "f4")).tolist() == [[8, 6]] * 2


def test_boxes_and_sizes_as_people_hold_them():
    crops = ops.crop_and_resize(IMAGES[0], np.array([[1, 2, 3, 4]]), np.array([5, 7]), pad=np.array(3.0))
    assert crops.to_source(np.float32([[0, 0, 7, 5]])).tolist() == [[1, 2, 3, 4]]
