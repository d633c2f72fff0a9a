import numpy as np
import pytest
from hypothesis import assume, given, settings
from hypothesis import strategies as st

from camloom import CamloomError, ops
from camloom.ops.max_pool2d import reference
from tests import needs
from tests.arrays import STORAGES, get, put, stored

on_devices = pytest.mark.parametrize("device", needs.DEVICES)


def maps(seed, shape, dtype="f4", poison=True):
    rng = np.random.default_rng(seed)
    x = np.round(rng.normal(size=shape) * 4).astype(dtype)  # with ties
    spots = rng.random(shape) < 0.03 * poison
    x[spots] = rng.choice([np.nan, np.inf, -np.inf], spots.sum())
    return x


def pairs(low, high):
    return st.tuples(st.integers(low, high), st.integers(low, high))


@st.composite
def windows(draw):
    kernel = draw(pairs(1, 5))
    padding = tuple(draw(st.integers(0, size // 2)) for size in kernel)
    return kernel, draw(pairs(1, 3)), padding, draw(pairs(1, 3)), draw(st.booleans())


@on_devices
@settings(max_examples=300)
@given(
    seed=st.integers(0, 2**16),
    leading=st.sampled_from([(0, 2), (1, 1), (2, 3), (5,), (2, 0), (1, 11), (2, 8)]),
    size=pairs(1, 17),
    window=windows(),
    dtype=st.sampled_from(["f4", "f2"]),
    storage=st.sampled_from(STORAGES),
)
def test_equals_the_reference(device, seed, leading, size, window, dtype, storage):
    x = maps(seed, leading + size, dtype)
    values, indices = reference.max_pool2d(x, *window)
    placed = stored(x, storage, device)
    if 0 in values.shape[-2:]:
        with pytest.raises(CamloomError, match="must fit in x"):
            ops.max_pool2d(placed, *window)
        return
    np.testing.assert_array_equal(get(ops.max_pool2d(placed, *window)), values, strict=True)
    for actual, expected in zip(ops.max_pool2d(placed, *window, True), (values, indices), strict=True):
        np.testing.assert_array_equal(get(actual), expected, strict=True)


@on_devices
@pytest.mark.parametrize("dtype", ["f4", "f2"])
@pytest.mark.parametrize("window", [(3, 1, 1), (5, 1, 2), (2, 2, 0), (3, 2, 1)])
@pytest.mark.parametrize(("size", "ceil_mode"), [((2, 16), False), ((19, 48), False), ((35, 32), True)])
def test_the_usual_windows_on_whole_packs(device, dtype, window, size, ceil_mode, launches):
    x = maps(1, (2, 5, size[0] + 1, size[1] + 16), dtype)
    part = np.s_[:, 1:4, 1:, 8:-8]
    expected, _ = reference.max_pool2d(x[part], *((each, each) for each in window), ceil_mode=ceil_mode)
    np.testing.assert_array_equal(get(ops.max_pool2d(put(x, device)[part], *window, ceil_mode=ceil_mode)), expected)
    if device == "cuda" and expected.shape[-1] * window[1] == size[1]:
        assert launches == [f"pool_k{window[0]}s{window[1]}_f{8 * x.itemsize}"]


@on_devices
@settings(max_examples=150)
@given(seed=st.integers(0, 2**16), size=pairs(4, 17), window=windows())
def test_agrees_with_pytorch(device, seed, size, window):
    torch, x = needs.module("torch"), maps(seed, (2, 2, *size))
    assume(0 not in reference.max_pool2d(x, *window)[0].shape)
    expected = torch.nn.functional.max_pool2d(torch.from_numpy(x), *window, return_indices=True)
    for actual, wanted in zip(ops.max_pool2d(put(x, device), *window, True), expected, strict=True):
        np.testing.assert_array_equal(get(actual), wanted.numpy(), strict=True)


@on_devices
@pytest.mark.parametrize("dtype", ["f4", "f2"])
def test_channels_last_in_whole_packs(device, dtype, launches):
    x, window = maps(3, (2, 24, 9, 7), dtype), ((3, 2), (2, 1), (1, 1), (1, 2))
    placed, (values, indices) = stored(x, "channels_last", device)[:, 8:], reference.max_pool2d(x[:, 8:], *window)
    np.testing.assert_array_equal(get(ops.max_pool2d(placed, *window)), values)
    np.testing.assert_array_equal(get(ops.max_pool2d(placed, *window, return_indices=True)[1]), indices)
    assert device == "cpu" or launches == [f"pool_last_f{8 * x.itemsize}"] * 2


@on_devices
def test_padding_is_not_zero(device):
    x = np.float32([[[[-1, -5], [-5, -5]]]])
    assert get(ops.max_pool2d(put(x, device), 3, 1, 1)).tolist() == [[[[-1, -1], [-1, -1]]]]


@on_devices
def test_channels_last_stays_so_unless_out_says_otherwise(device):
    x = maps(2, (2, 6, 8, 8), poison=False)
    placed, expected = stored(x, "channels_last", device), reference.max_pool2d(x, (2, 2), (2, 2))[0]
    assert ops.max_pool2d(placed, 2).strides[1] == 4
    for out in (ops.max_pool2d(placed, 2) * 0, put(np.zeros_like(expected), device)):
        assert ops.max_pool2d(placed, 2, out=out) is out
        np.testing.assert_array_equal(get(out), expected)


X = np.zeros((1, 2, 4, 4), np.float32)


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"x": X[0, 0]}, r"x is float32\[4, 4\]; its shape must be \[B,C,H,W\]"),
        ({"x": X[..., :0]}, "with H and W from 1"),
        ({"x": X.astype(int)}, "x is int64.*float32 or float16"),
        ({"kernel_size": 0}, "kernel_size is 0"),
        ({"kernel_size": (1, 2, 3)}, r"kernel_size is \(1, 2, 3\)"),
        ({"stride": 0}, "stride is 0"),
        ({"padding": 2}, "padding is 2; it must be at most half of kernel_size"),
        ({"dilation": 1.5}, "dilation is 1.5"),
        ({"out": X}, r"out is float32\[1, 2, 4, 4\]; it must be float32\[1, 2, 1, 1\]"),
        ({"out": X, "stride": 1, "padding": 1}, "cannot work in place"),
        ({"out": X, "return_indices": True}, "a pair of arrays"),
    ],
)
def test_bad_arguments_are_named(change, message):
    with pytest.raises(CamloomError, match=message):
        ops.max_pool2d(**{"x": X, "kernel_size": 3} | change)
