"""Moving test arrays between libraries and devices, and comparing results."""

import numpy as np
import pytest

from tests import needs

KINDS = [
    "numpy",
    "torch",
    pytest.param("cupy", marks=pytest.mark.gpu),
    pytest.param("torch-cuda", marks=pytest.mark.gpu),
]


def put(array, kind):
    """`array` as one of KINDS, or on one of needs.DEVICES."""
    if array is None or kind in ("numpy", "cpu"):
        return array
    if kind in ("cupy", "cuda"):
        return needs.module("cupy").asarray(array)
    tensor = needs.module("torch").from_numpy(np.array(array))
    return tensor.cuda() if kind == "torch-cuda" else tensor


def spaced(array, device):
    """The same values as a strided view, in a buffer of NaNs that no kernel may read."""
    wide = np.full([2 * size + 1 for size in array.shape], np.nan if array.dtype.kind == "f" else 99, array.dtype)
    inner = (slice(1, None, 2),) * array.ndim
    wide[inner] = array
    return put(wide, device)[inner]


def get(array):
    if isinstance(array, np.ndarray):
        return array
    return array.get() if hasattr(array, "get") else array.cpu().numpy()


def assert_same(result, expected, **tolerances):
    """Every array of a result equals the reference's: exactly, or within the absolute tolerance named for it."""
    for name, values in expected.items():
        actual = get(getattr(result, name))
        assert (actual.dtype, actual.shape) == (values.dtype, values.shape), name
        if name in tolerances:
            np.testing.assert_allclose(actual, values, atol=tolerances[name], rtol=1e-6, err_msg=name)
        else:
            np.testing.assert_array_equal(actual, values, err_msg=name)


STORAGES = ["plain", "strided", "channels_last", "unaligned", "reversed"]


def stored(array, storage, device):
    """The same values, laid out in memory in one of STORAGES."""
    if storage == "strided":
        return spaced(array, device)
    if storage == "channels_last" and array.ndim > 2:
        return np.moveaxis(put(np.moveaxis(array, -3, -1).copy(), device), -1, -3)
    if storage == "unaligned":
        return put(np.append(np.full(1, np.nan, array.dtype), array), device)[1:].reshape(array.shape)
    if storage == "reversed":
        return put(np.flip(array).copy(), device)[(slice(None, None, -1),) * array.ndim]
    return put(array, device)
