"""A GPU's first start, which is served while the model compiles, and its later ones, which compile nothing."""

import subprocess
import sys

import numpy as np
import onnx.parser
import pytest

from camloom import Engine

pytestmark = pytest.mark.gpu
WARM = """
import sys, numpy as np, camloom
built = sys.argv[1].endswith(".loom") and camloom.Engine.load(sys.argv[1], trust=True)
with built or camloom.Engine.build(sys.argv[1], 4, device="cuda") as engine:
    print(engine.run({"x": np.ones((3, 16, 8, 8), "f4")})["y"].sum(), {"torch._dynamo", "triton"} & set(sys.modules))
"""


def test_the_compiled_model_takes_over_and_is_kept(tmp_path, monkeypatch):
    monkeypatch.setenv("CAMLOOM_CACHE", str(tmp_path))
    model = onnx.parser.parse_model(
        """<ir_version: 8, opset_import: ["": 13]>
        small (float[1,16,8,8] x) => (float[1,16,8,8] y) { c = Conv<pads=[1,1,1,1]>(x, w) y = Relu(c) }"""
    )
    weights = np.random.default_rng(0).normal(0, 0.1, (16, 16, 3, 3)).astype("f4")
    model.graph.initializer.append(onnx.numpy_helper.from_array(weights, "w"))
    onnx.save(model, path := tmp_path / "small.onnx")
    x = {"x": np.ones((3, 16, 8, 8), "f4")}
    with Engine.build(path, 4, device="cpu") as plain, Engine.build(path, 4, device="cuda", wait=False) as engine:
        expected, early = plain.run(x)["y"], engine.run(x)["y"]
        assert not list(tmp_path.glob("tapes/*.tape"))
        engine.wait()
        engine.save(tmp_path / "small.loom")
        for found in (early, engine.run(x)["y"]):
            np.testing.assert_allclose(found, expected, atol=0.02)
    assert len(list(tmp_path.glob("tapes/*.tape"))) == 1
    for file, cache in ((path, tmp_path), (tmp_path / "small.loom", tmp_path / "another machine's")):
        monkeypatch.setenv("CAMLOOM_CACHE", str(cache))
        total, imported = subprocess.check_output([sys.executable, "-c", WARM, file], text=True).split()
        assert (float(total), imported) == (pytest.approx(expected.sum(), rel=0.01), "set()")
