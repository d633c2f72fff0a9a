"""SCRFD and YuNet, on outputs that are made up to their layouts."""

import numpy as np
import onnx.parser
import pytest

from camloom import Engine
from camloom.graph.exports.unbatched import with_batch_axes
from camloom.heads import Limits, Sample, choose_head
from tests.arrays import KINDS, get, put

SIZE, CELLS = (64, 96), (96, 24, 6)


def decoded(outputs, kind):
    sample = Sample({name: x * 0 for name, x in outputs.items()}, SIZE, {}, batch=2)
    head = choose_head(None, sample)(sample, Limits(0.25, 0.45, 9))
    found = head.decode([put(x, kind) for x in outputs.values()], None)
    assert get(found.counts).tolist() == [0, 1]
    return head.name, *(get(getattr(found, name))[1, 0] for name in ("boxes", "scores", "keypoints"))


@pytest.mark.parametrize("kind", KINDS)
def test_scrfd(kind):
    outputs = {f"{x}_{cells}": np.zeros((2, 2 * cells, x), "f4") for cells in CELLS for x in (1, 4, 10)}
    row = 2 * (6 * 2 + 3) + 1  # at a stride of 16, the second anchor at x = 48 and y = 32
    outputs["1_24"][1, row], outputs["4_24"][1, row], outputs["10_24"][1, row] = 0.75, [1, 0.5, 2, 1], [0.5, -1] * 5
    name, box, score, points = decoded(outputs, kind)
    assert (name, box.tolist(), score, points.tolist()) == ("scrfd", [32, 24, 80, 48], 0.75, [[56, 16]] * 5)


@pytest.mark.parametrize("kind", KINDS)
def test_yunet(kind):
    widths = {"cls": 1, "obj": 1, "bbox": 4, "kps": 10}
    outputs = {f"{x}_{8 << i}": np.zeros((2, n, widths[x]), "f4") for x in widths for i, n in enumerate(CELLS)}
    for name, values in {"cls": 0.9, "obj": 0.4, "bbox": [0.5, 0.5, 0, np.log(2)], "kps": [0.5, -1] * 5}.items():
        outputs[f"{name}_16"][1, 6 * 2 + 3] = values
    name, box, score, points = decoded(outputs, kind)
    assert (name, points.tolist()) == ("yunet", [[56, 16]] * 5)
    np.testing.assert_allclose([*box, score], [48, 24, 64, 56, 0.6], rtol=1e-5)


def test_outputs_without_a_batch_axis_get_one():
    model = onnx.parser.parse_model(
        """<ir_version: 8, opset_import: ["": 13]>
        cells (float[1,4,2,3] x) => (float[12,2] y) <int64[2] shape = {-1,2}> {
            moved = Transpose<perm=[2,3,0,1]>(x)
            rows = Reshape(moved, shape)
            y = Sigmoid(rows)
        }"""
    )
    x = np.random.default_rng(0).random((3, 4, 2, 3), "f4")
    with (
        Engine.build(model, 1, device="cpu") as alone,
        Engine.build(with_batch_axes(model), 3, device="cpu") as batched,
    ):
        np.testing.assert_allclose(batched.run({"x": x})["y"], [alone.run({"x": one[None]})["y"] for one in x], 1e-6)
