"""Files with NMS or quantisation inside."""

import logging

import numpy as np
import onnx
import onnx.parser
import pytest
from onnx import numpy_helper

from camloom import Engine, Pipeline
from camloom.graph.exports.quantised import dequantised
from tests.heads.test_misreading import assert_same, objects, real
from tests.needs import DEVICES, data, module

on_devices = pytest.mark.parametrize("device", DEVICES)
# As YOLOv7's exporter writes it: rows of picture, corners, class and score.
NMS = """tail (float[n,84,8400] raw) => (float[m,7] found)
<int64[3] sizes = {2,2,80}, float half = {0.5}, int64[1] most = {100}, float[1] iou = {0.6}, float[1] score = {0.25},
 int64[2] box_axes = {0,2}, int64[1] first = {0}, int64[1] second = {1}> {
    %s
    corners = Concat<axis=1>(low, high)
    boxes = Transpose<perm=[0,2,1]>(corners)
    kept = NonMaxSuppression(boxes, scores, most, iou, score)
    at = Gather<axis=1>(kept, box_axes)
    own = GatherND(boxes, at)
    best = GatherND(scores, kept)
    column = Unsqueeze(best, second)
    numbers = Cast<to=1>(kept)
    picture = Gather<axis=1>(numbers, first)
    class = Gather<axis=1>(numbers, second)
    found = Concat<axis=1>(picture, own, class, column)
}"""
FROM_CENTRES = """middle, size, scores = Split<axis=1>(raw, sizes) reach = Mul(size, half)
    low = Sub(middle, reach) high = Add(middle, reach)"""
FROM_CORNERS = """middle, size = Split<axis=1, num_outputs=2>(centres) reach = Mul(size, half) a = Sub(middle, reach)
    b = Add(middle, reach) table = Concat<axis=1>(a, b, classes) low, high, scores = Split<axis=1>(table, sizes)"""


def tail(start=FROM_CENTRES):
    return onnx.parser.parse_model('<ir_version: 8, opset_import: ["": 13]>' + NMS % start)


def with_nms(ends_in_corners=False):
    model, graph = real("yolov8n"), tail().graph
    model.graph.node[-1].output[0] = "raw"
    if ends_in_corners:  # as Ultralytics' export has it, with no table of centres
        joined, graph = model.graph.node.pop(), tail(FROM_CORNERS).graph
        graph.node[0].input[0], graph.node[4].input[2] = joined.input
    model.graph.node.extend(graph.node)
    model.graph.initializer.extend(graph.initializer)
    model.graph.output[0].CopyFrom(graph.output[0])
    return model


@pytest.fixture
def crowd():
    return data("coco/images/000000001000.jpg")


@on_devices
@pytest.mark.parametrize("ends_in_corners", [False, True])
def test_a_yolos_nms_is_replaced_and_its_batch_freed(device, ends_in_corners, crowd):
    options = {"compile": False, "batch": 4, "precision": "fp32" if device == "cuda" else "auto"}
    with Pipeline(with_nms(ends_in_corners), cameras=[crowd], device=device, **options) as pipeline:
        assert (pipeline.engine.batch.max, pipeline.engine.device[:3]) == (4, device[:3])
        assert_same(next(iter(pipeline)).objects, objects(real("yolov8n"), crowd, iou=0.6))


@on_devices
def test_a_named_head_keeps_the_graphs_nms(device, crowd):
    found = objects(with_nms(), crowd, device, head="flat-nms", score=0.5)
    assert_same(found, objects(real("yolov8n"), crowd, iou=0.6, score=0.5))


@on_devices
def test_the_torch_back_end_runs_nms_at_any_batch(device):
    module("torch")
    random = np.random.default_rng(0)
    raw = random.random((4, 84, 8400), "f4") ** 1000
    raw[:, :4] = random.random((4, 4, 8400), "f4") * 50 + 50
    raw[1, 4:] = 0
    with (
        Engine.build(tail(), (1, 4, 4), "torch", device, "fp32", compile=False) as ours,
        Engine.build(tail(), 4, device="cpu") as theirs,
    ):
        for batch in (raw, raw[:3], raw[1:2]):  # the second is padded with a picture that has objects
            np.testing.assert_array_equal(*(engine.run({"raw": batch})["found"] for engine in (ours, theirs)))


@pytest.fixture(scope="module")
def quantised(tmp_path_factory):
    path = tmp_path_factory.mktemp("quantised") / "model.onnx"
    tools = module("onnxruntime.quantization")
    tools.quantize_dynamic(data("models/yolov8n.onnx"), path, weight_type=tools.QuantType.QUInt8)
    return path


def test_dynamic_quantisation_is_undone(quantised, crowd):
    model = dequantised(onnx.load(quantised))
    assert not {"ConvInteger", "DynamicQuantizeLinear"} & {node.op_type for node in model.graph.node}
    found, expected = (objects(each, crowd, score=0.7) for each in (model, real("yolov8n")))
    np.testing.assert_allclose(sorted(x.box for x in found), sorted(x.box for x in expected), atol=3)


def test_a_matrix_with_a_scale_for_each_column():
    model = onnx.parser.parse_model(
        """<ir_version: 8, opset_import: ["": 13]>
        product (float[n,2] x) => (float[n,3] y) <float[3] scale = {1,2,4}> {
            q, x_scale, x_zero = DynamicQuantizeLinear(x)
            whole = MatMulInteger(q, w, x_zero, zero)
            real = Cast<to=1>(whole)
            scales = Mul(x_scale, scale)
            y = Mul(real, scales)
        }"""
    )
    weights = {"w": np.uint8([[1, 2, 3], [4, 5, 6]]), "zero": np.uint8([1, 1, 2])}
    model.graph.initializer.extend(numpy_helper.from_array(x, name) for name, x in weights.items())
    with Engine.build(dequantised(model), 2, device="cpu") as engine:
        assert engine.run({"x": np.float32([[1, 10]])})["y"].tolist() == [[30, 82, 164]]


@pytest.mark.gpu
def test_a_dynamically_quantised_file_runs_on_the_gpu(quantised, crowd, caplog):
    with caplog.at_level(logging.WARNING), Pipeline(quantised, cameras=[crowd], compile=False, batch=4) as pipeline:
        assert (pipeline.engine.gpu, pipeline.engine.batch.max, caplog.messages) == (0, 4, [])
        assert sum(x.label == "person" for x in next(iter(pipeline)).objects) > 8
