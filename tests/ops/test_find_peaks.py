import cv2
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from camloom import CamloomError, ops
from camloom.ops.find_peaks import reference
from tests.arrays import STORAGES, assert_same, get, put, stored
from tests.needs import DEVICES

on_devices = pytest.mark.parametrize("device", DEVICES)


def heatmaps(seed, shape, kind):
    rng = np.random.default_rng(seed)
    noise = rng.normal(size=shape)
    if kind == "poisoned":
        return np.where(rng.random(shape) < 0.1, rng.choice([np.nan, np.inf, -np.inf], shape), noise)
    ramp = np.arange(noise.size).reshape(shape) / 64
    sparse = noise * (rng.random(shape) < 0.002)
    return {"noise": noise, "ties": np.round(noise), "flat": noise * 0, "ramp": ramp, "sparse": sparse}[kind]


def peaks(device, rows, dtype="f4", **options):
    result = ops.find_peaks(put(np.array([[rows]], dtype), device), **options)
    count = get(result.counts)[0]
    return list(zip(get(result.y)[0, :count].tolist(), get(result.x)[0, :count].tolist(), strict=True))


@on_devices
@settings(max_examples=200)
@given(
    seed=st.integers(0, 2**16),
    shape=st.sampled_from([(0, 2, 4, 4), (2, 0, 4, 4), (1, 1, 1, 1), (2, 3, 1, 9), (3, 5, 19, 23), (2, 4, 32, 64)]),
    kind=st.sampled_from(["noise", "ties", "flat", "ramp", "sparse", "poisoned"]),
    dtype=st.sampled_from(["f4", "f2"]),
    storage=st.sampled_from(STORAGES),
    threshold=st.sampled_from([0, 0.001, 0.5, 1]),
    window=st.sampled_from([3, 1, 5, 9]),
    max_peaks=st.sampled_from([100, 0, 1, 3, 1500]),
    plateaus=st.sampled_from(["first", "all"]),
    sigmoid=st.booleans(),
    refine=st.booleans(),
)
def test_equals_the_reference(device, seed, shape, kind, dtype, storage, **options):
    maps = heatmaps(seed, shape, kind).astype(dtype)
    assert_same(ops.find_peaks(stored(maps, storage, device), **options), reference.find_peaks(maps, **options))


@on_devices
@pytest.mark.parametrize(("kind", "max_peaks"), [("noise", 100), ("ties", 100), ("noise", 1100), ("sparse", 3000)])
def test_no_cap_on_candidates(device, kind, max_peaks):
    maps = heatmaps(1, (1, 80, 128, 128), kind).astype("f4")
    options = {"threshold": 0.001, "max_peaks": max_peaks}
    assert_same(ops.find_peaks(put(maps, device), **options), reference.find_peaks(maps, **options))


@on_devices
def test_agrees_with_opencv(device):
    plane = np.round(heatmaps(2, (40, 50), "noise") * 4).astype("f4")
    expected = np.argwhere((plane == cv2.dilate(plane, np.ones((5, 5)))) & (plane >= 2))
    found = peaks(device, plane, threshold=2, window=5, max_peaks=2000, plateaus="all")
    assert sorted(found) == list(map(tuple, expected.tolist()))


@on_devices
def test_a_plateau_is_one_peak(device):
    plane = np.zeros((6, 6))
    assert peaks(device, plane, threshold=0.1) == []
    plane[2, 2:4] = 0.9
    assert peaks(device, plane, threshold=0.9) == [(2, 2)]
    assert peaks(device, plane, threshold=0.9, plateaus="all") == [(2, 2), (2, 3)]


@on_devices
def test_logits_are_compared_before_the_sigmoid(device):
    assert peaks(device, [[9, 12, 10]], "f2", threshold=0.5, sigmoid=True) == [(0, 1)]
    assert peaks(device, [[19, 22, 20]], threshold=1, sigmoid=True) == [(0, 1)]
    assert peaks(device, [[0, -1, -1e-6]], threshold=0.5, sigmoid=True) == [(0, 0)]


@on_devices
def test_padding_is_not_zero(device):
    assert peaks(device, [[-1, -5], [-5, -5]], threshold=-2) == [(0, 0)]


@on_devices
def test_refinement_finds_the_top_of_a_parabola(device):
    y, x = np.indices((9, 9))
    (found,) = peaks(device, -((x - 3.3) ** 2) - (y - 5.75) ** 2, threshold=-1, refine=True)
    assert found == pytest.approx((5.75, 3.3), abs=1e-5)


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"heatmaps": np.zeros((2, 4, 4), "f4")}, r"heatmaps is float32\[2, 4, 4\]; its shape must be \[B,C,H,W\]"),
        ({"heatmaps": np.broadcast_to(np.float32(0), (1, 2, 2**15, 2**15))}, "up to 1,073,741,824 cells"),
        ({"window": 4}, "window is 4; it must be odd"),
        ({"window": -3}, "window is -3"),
        ({"threshold": None}, "threshold is None"),
        ({"threshold": 2, "sigmoid": True}, "threshold is 2; it must be a number from 0 to 1"),
        ({"max_peaks": -1}, "max_peaks is -1"),
        ({"plateaus": "al"}, "plateaus is 'al'; did you mean"),
    ],
)
def test_bad_arguments_are_named(change, message):
    with pytest.raises(CamloomError, match=message):
        ops.find_peaks(**{"heatmaps": np.zeros((1, 1, 4, 4), "f4"), "threshold": 0.5} | change)
