import numpy as np
import onnx.parser
import onnxruntime
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from camloom import CamloomError, ops
from camloom.ops.prelu import reference
from tests import needs
from tests.arrays import STORAGES, get, put, spaced, stored

on_devices = pytest.mark.parametrize("device", needs.DEVICES)


@on_devices
@settings(max_examples=300)
@given(
    seed=st.integers(0, 2**16),
    shape=st.lists(st.sampled_from([1, 2, 3, 8, 17, 0]), min_size=1, max_size=4),
    axis=st.integers(0, 3),
    dtype=st.sampled_from(["f4", "f2"]),
    slope_dtype=st.sampled_from(["f4", "f2", "f8"]),
    storage=st.sampled_from(STORAGES),
    form=st.sampled_from(["number", "single", "vector", "broadcast", "strided"]),
)
def test_equals_the_reference(device, seed, shape, axis, dtype, slope_dtype, storage, form):
    rng, axis = np.random.default_rng(seed), axis % len(shape)
    x = rng.normal(size=shape).astype(dtype)
    x.flat[::7] = rng.choice([np.nan, np.inf, -np.inf, 0, 1e-7, -1e-7, -1e-40])
    slope = rng.normal(size=1 if form in ("number", "single") else shape[axis]).astype(slope_dtype)
    placed = spaced(slope, device) if form == "strided" else put(slope, device)
    if form == "broadcast":
        placed = placed.reshape(len(slope), *[1] * (len(shape) - axis - 1))
    given = float(slope[0]) if form == "number" else placed
    actual = ops.prelu(stored(x, storage, device), given, axis=axis - len(shape))
    np.testing.assert_array_equal(get(actual), reference.prelu(x, slope, axis), strict=True)


@on_devices
@pytest.mark.parametrize("storage", ["plain", "channels_last"])
def test_agrees_with_onnx_runtime_where_every_axis_has_the_same_size(device, storage, launches):
    text = '<ir_version: 8, opset_import: ["": 17]> g (float[n,n,n,n] x, float[n,1,1] s) => (float[n,n,n,n] y)'
    session = onnxruntime.InferenceSession(onnx.parser.parse_model(text + "{ y = PRelu(x, s) }").SerializeToString())
    rng = np.random.default_rng(0)
    x, slope = rng.normal(size=[27] * 4).astype("f4"), rng.normal(size=(27, 1, 1)).astype("f4")
    (expected,) = session.run(None, {"x": x, "s": slope})
    placed = stored(x, storage, device)
    assert ops.prelu(placed, put(slope, device)).strides == placed.strides
    assert ops.prelu(placed, put(slope, device), out=placed) is placed
    np.testing.assert_array_equal(get(placed), expected)
    assert set(launches) <= {"prelu_packed_f32"}


@on_devices
def test_no_axes_and_a_broadcast_input(device):
    assert get(ops.prelu(put(np.array(-2, np.float32), device), 0.25)) == -0.5
    x = np.broadcast_to(put(np.float32([-4]), device), (2, 3))
    assert get(ops.prelu(x, put(np.float32([1, 2, 3]), device))).tolist() == [[-4, -8, -12]] * 2


def test_slopes_as_a_list():
    assert ops.prelu(np.float32([[-1, -1]]), [0.5, 2]).tolist() == [[-0.5, -2]]


X = np.zeros((2, 3, 3, 3), np.float32)


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"slope": np.ones(4, "f4")}, r"slope is float32\[4\]; it must have one value, or 3 along axis 1"),
        ({"slope": np.ones((1, 1, 3), "f4")}, "3 along axis 1"),
        ({"slope": np.ones(3, int)}, "slope is int64"),
        ({"slope": "0.1"}, "slope is a str"),
        ({"slope": float("nan")}, "slope is nan"),
        ({"axis": 4}, "axis is 4; it must be an integer from -4 to 3"),
        ({"x": X[0, 0, 0]}, "has no axis 1"),
        ({"x": X[::-1], "out": X}, "shares memory"),
    ],
)
def test_bad_arguments_are_named(change, message):
    with pytest.raises(CamloomError, match=message):
        ops.prelu(**{"x": X, "slope": np.ones(3, "f4")} | change)


def test_a_tensor_that_autograd_needs_is_read_but_not_overwritten():
    x = needs.module("torch").full((1, 2), -2.0, requires_grad=True) * 1
    assert ops.prelu(x, 0.5).tolist() == [[-1, -1]]
    with pytest.raises(CamloomError, match="out requires a gradient"):
        ops.prelu(x, 0.5, out=x)
