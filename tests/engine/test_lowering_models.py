"""The lowering on real models and real pictures, with ONNX Runtime as the judge."""

import functools
import os
import subprocess
import sys

import numpy as np
import onnx
import onnxruntime
import pytest
from PIL import Image

from camloom.graph import make_dynamic
from tests import needs

torch = needs.module("torch")
lowering = needs.module("camloom.engine.backends.torch.lowering")
CPU = torch.device("cpu")

# The batch as exported, height and width, and the offset and divisor of the pixels.
MODELS = {
    "yolox_nano": (1, 416, 416, 0, 1),
    "yolov5n_fp16": (1, 640, 640, 0, 255),
    "yolov8n": (1, 640, 640, 0, 255),
    "centerface": (10, 32, 32, 0, 1),
    "lprnet_batch4": (4, 24, 94, 127.5, 128),
    "mtcnn_pnet": (2, 31, 46, 127.5, 128),
    "mtcnn_rnet": (2, 24, 24, 127.5, 128),
}
# Errors are measured against the spread of an output, so that pixels and logits share a tolerance.
FLOAT32_ERROR = 2e-4  # On YOLOX-nano, each of the two is up to 1e-4 from the same model run in float64.
FLOAT16_OUTPUT_ERROR = 2e-3  # Two roundings to float16's 11 bits.
HALF_MEAN_ERROR = 5e-3


@pytest.fixture(autouse=True)
def one_thread():
    """PyTorch's threads spin while they wait, which makes these tests many times slower on a busy machine."""
    threads = torch.get_num_threads()
    torch.set_num_threads(1)
    yield
    torch.set_num_threads(threads)


@functools.cache
def load(name):
    return onnx.load(needs.data(f"models/{name}.onnx"))


def pictures(name, batch):
    _, height, width, offset, divisor = MODELS[name]
    paths = sorted(needs.data("coco").rglob("*.jpg"))[:batch]
    x = np.stack([np.asarray(Image.open(path).convert("RGB").resize((width, height)), np.float32) for path in paths])
    x = (x - offset) / divisor
    x = x if name.startswith("mtcnn") else x.transpose(0, 3, 1, 2)
    return np.ascontiguousarray(x, np.float16 if name.endswith("fp16") else np.float32)


def reference(model, x):
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads, options.log_severity_level = 1, 3
    session = onnxruntime.InferenceSession(model.SerializeToString(), options, ["CPUExecutionProvider"])
    return session.run(None, {session.get_inputs()[0].name: x})


def assert_close(outputs, wanted_outputs):
    for got, wanted in zip(outputs, wanted_outputs, strict=True):
        assert got.is_contiguous()
        error = FLOAT16_OUTPUT_ERROR if wanted.dtype == np.float16 else FLOAT32_ERROR
        spread = wanted.astype(np.float32).std()
        np.testing.assert_allclose(got.numpy(), wanted, rtol=error, atol=error * spread, strict=True)


@pytest.mark.parametrize("name", MODELS)
def test_model_as_exported(name):
    model, x = load(name), pictures(name, MODELS[name][0])
    assert lowering.unsupported(model) == []
    wanted_outputs = reference(model, x)
    assert_close(lowering.lower(model, CPU, False)(torch.from_numpy(x)), wanted_outputs)

    module = lowering.lower(model, CPU, True)
    weights = [buffer for buffer in module.buffers() if buffer.ndim == 4 and buffer.dtype == torch.float16]
    assert sum(weight.is_contiguous(memory_format=torch.channels_last) for weight in weights) >= sum(
        node.op_type == "Conv" for node in model.graph.node
    )
    outputs = module(torch.from_numpy(x).to(torch.float16, memory_format=torch.channels_last))
    for got, wanted in zip(outputs, wanted_outputs, strict=True):
        assert got.is_contiguous()
        assert (got.numpy().dtype, got.shape) == (wanted.dtype, wanted.shape)
        exact = wanted.astype(np.float32)
        error = np.abs(got.float().numpy() - exact) / (np.abs(exact) + exact.std())
        assert error.mean() < HALF_MEAN_ERROR
        # Most values are scores near zero, which say little about the others.
        assert np.quantile(error, 0.999) < 10 * HALF_MEAN_ERROR


@pytest.mark.parametrize("name", MODELS)
def test_dynamic_model_compiles_once_for_every_batch(name):
    model, graphs = make_dynamic(load(name)), []
    torch.compiler.reset()
    module = lowering.lower(model, CPU, False)
    compiled = torch.compile(module, backend=lambda graph, _: graphs.append(graph) or graph, fullgraph=True)
    x = pictures(name, 3)
    wanted_outputs = reference(model, x)
    for batch in (2, 3):
        tensor = torch.from_numpy(x[:batch])
        torch._dynamo.mark_dynamic(tensor, 0)
        assert_close(compiled(tensor), [wanted[:batch] for wanted in wanted_outputs])
    assert len(graphs) == 1


def test_every_process_generates_the_same_code():
    path = needs.data("models/yolov8n.onnx")
    script = (
        "import sys, onnx, torch; from camloom.engine.backends.torch.lowering import lower;"
        "print(lower(onnx.load(sys.argv[1]), torch.device('cpu'), True).code, end='')"
    )
    environment = os.environ | {"PYTHONHASHSEED": "12345"}
    other = subprocess.run([sys.executable, "-c", script, path], env=environment, capture_output=True, text=True)
    assert other.stdout == lowering.lower(load("yolov8n"), CPU, True).code, other.stderr
