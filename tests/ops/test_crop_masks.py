import numpy as np
import pytest

from camloom import ops
from camloom.ops.crop_masks import reference
from tests.arrays import get, put, stored
from tests.needs import DEVICES

pytestmark = pytest.mark.parametrize("device", DEVICES)
SIZE = (52, 68)


def case(dtype, has_weights):
    random = np.random.default_rng(0)
    planes = (random.normal(size=(3, 6, 13, 17)) - 2.5 * (not has_weights)).astype(dtype)
    corners = random.random((3, 5, 2)) * 80 - 15
    boxes = np.concatenate([corners, corners + random.random((3, 5, 2)) * 40], 2).astype("f4")
    boxes[0, 1, 2], indices = np.nan, random.integers(0, 6, (3, 5))
    indices[0, 2:4] = -1, 99
    weights = random.normal(size=(3, 9, 6)).astype(dtype) if has_weights else None
    return planes, boxes, np.int32([5, 0, 3]), weights, indices


@pytest.mark.parametrize("storage", ["plain", "strided", "channels_last"])
@pytest.mark.parametrize(("dtype", "has_weights"), [("f4", True), ("f2", True), ("f4", False)])
def test_it_equals_the_reference(device, dtype, has_weights, storage):
    planes, boxes, counts, weights, indices = case(dtype, has_weights)
    options = {"coefficients": put(weights, device), "indices": put(indices, device), "input_size": SIZE}
    found = ops.crop_masks(stored(planes, storage, device), put(boxes, device), put(counts, device), **options)
    windows, starts, logits = reference.crop_masks(planes, boxes, counts, SIZE, weights, indices)
    assert len(logits) > 100 and get(found.windows).tolist() == windows.tolist()
    assert get(found.starts).tolist() == starts.tolist()
    np.testing.assert_allclose(get(found.logits)[: len(logits)], logits, atol=1e-5)


def test_nothing_is_written_beyond_the_capacity(device):
    planes, boxes, counts, weights, _ = arrays = case("f4", True)
    planes, boxes, counts, weights = (put(x, device) for x in arrays[:4])
    whole = ops.crop_masks(planes, boxes, counts, input_size=SIZE, coefficients=weights)
    needed, wanted, buffer = int(whole.starts[-1]), get(whole.logits)[:37], put(np.full(99, 7, "f4"), device)
    out = ops.Patches(whole.windows, whole.starts, buffer[:37])
    ops.crop_masks(planes, boxes, counts, input_size=SIZE, coefficients=weights, capacity=37, out=out)
    assert int(out.starts[-1]) == needed > 37 and get(buffer).tolist() == [*wanted, *[7] * 62]
