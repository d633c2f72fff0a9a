"""The real TensorRT-RTX parses, builds and serializes, which it can without a GPU."""

import logging

import numpy as np
import pytest
from onnx import numpy_helper

import camloom
from camloom.engine.backends.tensorrt import gpu, library
from camloom.engine.backends.tensorrt.backend import TensorRT
from camloom.engine.backends.tensorrt.building import build
from camloom.engine.backends.tensorrt.parts import Parts
from camloom.engine.backends.tensorrt.runner import PlanRunner
from camloom.engine.choice import Choices
from camloom.engine.opening import plan_for, prepared
from camloom.engine.plugins import is_plan
from camloom.engine.profile import BatchProfile
from camloom.errors import DeviceError, LayerError, ModelError
from camloom.graph import load_model
from camloom.graph.pieces import cut
from camloom.layers import builtin
from tests.graph import test_precision
from tests.graph.models import parse
from tests.needs import data
from tests.trt.memory import HostGpu
from tests.trt.networks import SLOPE, W, build_plan, halve, layered, network, plain

PROFILE = BatchProfile(1, 4, 16)
MODELS = [*test_precision.MODELS, "deimv2_atto", "yolo26n_seg"]  # whose order on noise changes with the precision
VARIANTS = ["yolov8n_obb", "yolov8n_pose", "yolov8n_seg"]  # with the backbone of yolov8n


def ready(model, profile=PROFILE, input_size=None):
    return prepared(load_model(model), "the model", Choices(profile), input_size, True)


@pytest.mark.parametrize("name", VARIANTS)
def test_the_other_tasks_of_a_model_build(rtx, name, capfd):
    assert build_plan(ready(data(f"models/{name}.onnx")), PROFILE, "fp16")[:4] == b"vtrt"
    assert capfd.readouterr() == ("", "")


@pytest.mark.parametrize("name", [name for name in MODELS if name not in VARIANTS])
def test_every_real_model_builds_in_both_precisions(rtx, name, tmp_path, capfd):
    model = ready(data(f"models/{name}.onnx"), input_size=(48, 64) if name == "mtcnn_pnet" else None)
    half, full = build_plan(model, PROFILE, "fp16"), build_plan(model, PROFILE, "fp32")
    assert half[:4] == full[:4] == b"vtrt" and len(half) != len(full)
    if name == "deimv2_atto":  # 13 MB of its plan are code, so the saving is held against its weights
        assert len(full) - len(half) > 0.25 * model.ByteSize()
    elif model.ByteSize() > 1 << 20:  # or else a plan is mostly code
        assert len(half) < 0.75 * len(full)
    (tmp_path / "model").write_bytes(half)
    assert is_plan(tmp_path / "model")
    assert capfd.readouterr() == ("", "")


def test_no_real_model_is_left_out():
    assert {path.stem for path in data("models").glob("*.onnx")} == set(MODELS)


@pytest.mark.parametrize("precision", ["fp16", "fp32"])
@pytest.mark.parametrize("profile", [PROFILE, BatchProfile(2, 2, 2)])
def test_inlined_layers_build(rtx, precision, profile):
    def layers(x):
        return builtin.reshape(builtin.max_pool2d(builtin.prelu(x, slope=SLOPE), kernel_size=2), shape=(-1,)) @ W

    assert build_plan(ready(network(layers, 3, 4, 2), profile), profile, precision).startswith(b"vtrt")


@pytest.mark.parametrize(
    ("net", "shapes"),
    [
        (layered, [[(16, 3, 2, 1)], [(16, 3, 2, 1)], [(16, 6)]]),
        (lambda: network(lambda x: halve(x + 1).halves * 2, 6), [[(16, 6)], [(32, 3)]]),
    ],
)
def test_the_pieces_between_kernel_layers_build(rtx, net, shapes):
    parts = Parts(plan_for(ready(net()), Choices(PROFILE), None, {}), has_plugins=False)
    pieces = [parts.piece(part) for part in cut(parts.model) if hasattr(part, "graph")]
    assert [[each[2] for each in piece.inputs.values()] for piece in pieces] == shapes
    assert all(build(rtx, piece, capability=75).startswith(b"vtrt") for piece in pieces)


def test_a_cut_tensor_that_grows_with_the_square_of_the_batch():
    pairs = camloom.layer(lambda x: x.repeat(len(x), 0), name="pairs", shape=lambda x: (x[0] * x[0], x[1]))
    parts = Parts(plan_for(network(lambda x: pairs(x) + 1, 6).to_onnx(), Choices(PROFILE), None, {}), False)
    assert list(parts.piece(cut(parts.model)[1]).inputs.values()) == [((1, 6), (16, 6), (256, 6))]


def test_a_kernel_layer_never_reaches_its_parser(rtx):
    with pytest.raises(ModelError, match=r'"flat" runs outside TensorRT.*no single plan'):
        build_plan(ready(layered()), PROFILE)


def test_a_free_size_asks_for_input_size(rtx):
    with pytest.raises(ModelError, match=r"input_1 float32\[batch,M1,M2,3\] has a free size.*give input_size"):
        build_plan(ready(data("models/mtcnn_pnet.onnx")), PROFILE)


@pytest.mark.parametrize(
    ("body", "kind", "message"),
    [
        ("y = Stranger(x)", LayerError, 'no operator or plugin "Stranger"; give its library with plugins='),
        ("y = Det(x)", ModelError, r"TensorRT-RTX [\d.]+ .*Det.*torch back end"),
        ("y = Reshape(x, n)", ModelError, 'the values of "n" decide a shape'),
        ("y = MatMul(x, w)", ModelError, r"cannot (read|build) the model.*; use the torch back end"),
    ],
)
def test_a_refusal_is_one_line(rtx, body, kind, message, capfd):
    model = parse(f"(float[batch,2,2] x, int64[2] n) => (float[] y) {{ {body} }}", w=W)
    with pytest.raises(kind, match=message) as caught:
        build_plan(model, PROFILE)
    assert "\n" not in str(caught.value)
    assert capfd.readouterr() == ("", "")


def test_what_is_no_plan_is_refused_with_its_reason(rtx, caplog):
    with caplog.at_level(logging.INFO, "camloom.tensorrt"), pytest.raises(ModelError, match="cannot load") as caught:
        PlanRunner(rtx, HostGpu(0), b"this is no plan" * 100)
    assert caplog.messages[0][:40] in str(caught.value)


def test_there_is_one_logger(rtx):
    build_plan(ready(plain()), PROFILE)
    assert rtx.trt.Builder(library.load().logger).logger is rtx.logger


def test_which_gpus_it_serves(rtx, monkeypatch):
    monkeypatch.setattr(gpu, "describe", lambda index: [("RTX 4090", 89), ("H100", 90), ("a newer one", 200)][index])
    assert TensorRT.problem(0) is TensorRT.problem(2) is None
    assert "does not run on the H100; install camloom's tensorrt extra" in TensorRT.problem(1)
    with pytest.raises(DeviceError, match="runs only on an NVIDIA GPU"):
        camloom.Engine.build(plain(), backend="tensorrt", device="cpu")


@pytest.mark.parametrize("dtype", [np.int8, np.uint8])
def test_byte_weights_that_a_cast_dequantises_build(rtx, dtype):
    model = parse("(float[batch,2] x) => (float[batch,2] y) { w = Cast<to = 1>(q) y = MatMul(x, w) }")
    model.graph.initializer.append(numpy_helper.from_array(np.eye(2, dtype=dtype), "q"))
    assert build_plan(model, PROFILE).startswith(b"vtrt")
