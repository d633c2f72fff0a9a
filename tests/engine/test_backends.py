"""The interface that back ends stand behind, and docs/extending.md."""

import re
import subprocess
import sys

import numpy as np
import pytest

from camloom import Engine, Network
from camloom.devices import Device
from camloom.engine import Capability, choice
from camloom.engine.backends import onnxruntime as ort_backend
from camloom.errors import ArgumentError, ModelError
from tests.graph.models import parse
from tests.layers.samples import leaky
from tests.manual.pages import PAGES, blocks
from tests.media import assert_shows, spot_pipeline, write_video

PAGE = PAGES["extending"].read_text(encoding="utf-8")


@pytest.fixture
def evaluator(monkeypatch):
    names = {}
    exec(blocks("extending", "python")[-1], names)
    monkeypatch.setitem(choice.BACKENDS, "evaluator", names["Evaluator"])


def network():
    net = Network()
    net.output("y", leaky(net.input("x", ("batch", 2)) * 2, slope=0.25) + 1)
    return net


def test_the_example_runs_and_is_saved(evaluator, tmp_path):
    with Engine.build(network(), 4, "evaluator", inline=False) as engine:
        engine.save(tmp_path / "a.loom")
    with Engine.load(tmp_path / "a.loom") as engine:
        assert str(engine) == "evaluator on cpu, fp32, batch 1 to 4"
        np.testing.assert_array_equal(engine.run({"x": np.float32([[1, -4]])})["y"], [[3, -1]])


def test_the_example_runs_a_pipeline(evaluator, tmp_path):
    with spot_pipeline(cameras=[write_video(tmp_path / "a.mp4", 2)], backend="evaluator") as pipeline:
        frames = list(pipeline)
        assert (pipeline.engine.backend, len(frames)) == ("evaluator", 2)
    for index, frame in enumerate(frames):
        assert_shows(frame, index)


def test_what_a_back_end_cannot_do_is_refused(evaluator, tmp_path):
    with pytest.raises(ArgumentError, match="needs the tensorrt back end"):
        Engine.build(network(), 4, "evaluator", plugins=["a.so"])
    with Engine.build(network(), 4, "evaluator") as engine, pytest.raises(ModelError, match="has no plan"):
        engine.export_plan(tmp_path / "a.plan")


@pytest.mark.parametrize(
    ("backend", "device", "expected"),
    [
        ("auto", "auto", [("torch", 0), ("onnxruntime", 0), ("onnxruntime", None)]),
        ("auto", "cuda", [("torch", 0), ("onnxruntime", 0)]),
        ("evaluator", "auto", [("evaluator", 0), ("evaluator", None)]),
        ("tensorrt", "auto", [("tensorrt", 0)]),
    ],
)
def test_capabilities_decide_what_is_tried_on_a_gpu(evaluator, monkeypatch, backend, device, expected):
    monkeypatch.setattr(choice, "choose_device", lambda name: Device(0))
    assert [(name, place.gpu) for name, place in choice.candidates(backend, device)] == expected


def test_the_page_lists_each_capability():
    for capability in Capability:
        cells = re.search(rf"(?m)^\| `{capability.name}` \|.*?\|(.*)\|$", PAGE)[1].split("|")
        assert [bool(cell.strip()) for cell in cells] == [
            capability in x.capabilities for x in choice.BACKENDS.values()
        ]


def test_importing_the_engine_imports_no_runtime():
    code = "import sys, camloom.engine; print(*{x.partition('.')[0] for x in sys.modules})"
    imported = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True, check=True).stdout.split()
    assert not {"torch", "triton", "tensorrt", "tensorrt_rtx", "onnxruntime", "cupy"}.intersection(imported)


def test_the_cuda_provider_gets_its_libraries_and_no_tf32(monkeypatch, capsys):
    import onnxruntime

    calls = []

    def session(model, options, providers, **_):
        calls.append(providers[0])
        raise RuntimeError("this is as far as a machine without the provider gets")

    monkeypatch.setattr(onnxruntime, "preload_dlls", lambda: print("noise") or calls.append("preload"), raising=False)
    monkeypatch.setattr(onnxruntime, "InferenceSession", session)
    monkeypatch.setattr(onnxruntime, "get_available_providers", lambda: ["CUDAExecutionProvider"])
    monkeypatch.setattr("camloom.devices.cuda_problem", lambda gpu: None)
    monkeypatch.setattr(ort_backend, "_preload_libraries", ort_backend._preload_libraries.__wrapped__)
    with pytest.raises(ModelError, match="as far as"):
        Engine.build(parse("(float[1,2] x) => (float[1,2] y) { y = Relu(x) }"), (1, 1, 1), "onnxruntime", "cuda")
    assert calls == ["preload", ("CUDAExecutionProvider", {"device_id": 0, "use_tf32": 0})]
    assert not capsys.readouterr().out
