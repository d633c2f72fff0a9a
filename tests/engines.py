"""The ways in which an engine can be built, as parameters."""

import pytest

from camloom import Engine
from tests import needs

BUILDS = [
    pytest.param(("onnxruntime", "cpu", "auto", False), id="onnxruntime"),
    pytest.param(("torch", "cpu", "auto", False), id="torch"),
    pytest.param(("torch", "cuda", "fp32", False), id="torch-graphs", marks=pytest.mark.gpu),
]
COMPILED = pytest.param(("auto", "auto", "auto", True), id="torch-compiled", marks=pytest.mark.gpu)


def build(model, batch, how, **options):
    backend, device, precision, compile = how
    if backend != "onnxruntime":
        needs.module("torch")
    engine = Engine.build(model, batch, backend, device, precision, compile=compile, **options)
    assert not engine._backend.notices
    assert engine.backend == backend.replace("auto", "torch")
    return engine
