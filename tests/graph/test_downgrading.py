import numpy as np
import onnx
import onnx.parser
import pytest

from camloom import CamloomError, Engine
from camloom.graph import downgrading, load_model
from camloom.graph.opsets import opset_of


def model(opset, operator="Relu", ir_version=8):
    header = f'<ir_version: {ir_version}, opset_import: ["": {opset}]>'
    return onnx.parser.parse_model(header + f"one (float[1,2] x) => (float[1,2] y) {{ y = {operator}(x) }}")


def test_the_newest_that_onnx_writes_runs():
    with Engine.build(model(onnx.defs.onnx_opset_version(), ir_version=onnx.IR_VERSION + 1), device="cpu") as engine:
        assert engine.run({"x": np.float32([[-1, 2], [3, -4]])})["y"].tolist() == [[0, 2], [3, 0]]


def test_a_newer_opset_is_converted_if_its_operators_allow(monkeypatch):
    monkeypatch.setattr(downgrading, "newest_opset", lambda: 19)
    assert opset_of(load_model(model(20))) == 19
    with pytest.raises(CamloomError, match=r"has opset 20, .* up to 19, .*Gelu.*; export it again at 19 or lower"):
        load_model(model(20, "Gelu"))


def test_an_opset_that_nothing_here_knows():
    with pytest.raises(CamloomError, match=r"has opset 99, .* knows opsets up to (\d+); export it again at \1 or"):
        Engine.build(model(99), device="cpu")
