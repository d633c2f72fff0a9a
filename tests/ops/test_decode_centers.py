import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from camloom import CamloomError
from camloom.ops.decode_centers import LAYOUTS, decode_centers, reference
from tests import needs
from tests.arrays import KINDS, STORAGES, assert_same, get, put, stored


@pytest.mark.parametrize("device", needs.DEVICES)
@settings(max_examples=60)
@given(
    seed=st.integers(0, 2**16),
    shape=st.tuples(st.integers(0, 3), st.integers(1, 3), st.sampled_from([1, 7, 16]), st.sampled_from([1, 9, 24])),
    points=st.sampled_from([1, 5]),
    dtype=st.sampled_from(["f4", "f2"]),
    storage=st.sampled_from(STORAGES),
    layout=st.sampled_from(LAYOUTS),
    threshold=st.sampled_from([0, 0.3, 0.9]),
    most=st.sampled_from([1, 5, 300]),
)
def test_it_matches_the_reference(device, seed, shape, points, dtype, storage, layout, threshold, most):
    random, (batch, classes, rows, columns) = np.random.default_rng(seed), shape
    maps = [random.uniform(0, 2, (batch, n, rows, columns)).astype(dtype) for n in (classes, 2, 2, 2 * points)]
    maps[0] = 4 * maps[0] - 4
    options = {"layout": layout, "input_size": (4 * rows, 8 * columns), "sigmoid": True, "max_detections": most}
    options |= {"score_threshold": threshold, "iou_threshold": 0.2}
    found = decode_centers(*(stored(each, storage, device) for each in maps), **options)
    assert_same(found, reference.decode_centers(*maps, **options), boxes=1e-4, keypoints=1e-4, scores=1e-6)


@pytest.mark.parametrize("kind", KINDS)
@pytest.mark.parametrize(
    ("layout", "size", "box", "point"),
    [("centernet", (4, 2), [13, 6, 29, 14], [24, 10]), ("centerface", np.log((4, 2)), [20, 3, 28, 19], [24, 19])],
)
def test_one_object_by_hand(kind, layout, size, box, point):
    heat, sizes, offsets, points = (np.zeros((1, channels, 8, 8), "f4") for channels in (1, 2, 2, 2))
    heat[0, 0, 2, 5], sizes[0, :, 2, 5], offsets[0, :, 2, 5], points[0, :, 2, 5] = 0.9, size, (0.25, 0.5), (1, 0.5)
    found = decode_centers(*(put(x, kind) for x in (heat, sizes, offsets, points)), layout=layout, input_size=(32, 32))
    assert get(found.counts).tolist() == [1]
    np.testing.assert_allclose([*get(found.boxes)[0, 0], *get(found.keypoints)[0, 0, 0]], box + point, atol=1e-5)


def test_maps_of_another_size_are_refused():
    heat, pair = np.zeros((1, 1, 8, 8), "f4"), np.zeros((1, 2, 8, 8), "f4")
    with pytest.raises(CamloomError, match=r"offsets is float32\[1, 2, 4, 8\]"):
        decode_centers(heat, pair, pair[:, :, :4], layout="centernet", input_size=(32, 32))
