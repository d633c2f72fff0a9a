import numpy as np
import onnx
import pytest
from onnx.reference import ReferenceEvaluator

import camloom
from camloom.graph import inputs_of, load_model, outputs_of
from camloom.graph.inference import dtype_of, infer_types
from camloom.graph.precision import to_float16, to_float32
from camloom.graph.runtime import CpuSession
from tests.graph.models import noise, parse, run
from tests.layers.samples import leaky
from tests.needs import data

# The range of each model's pixels.
MODELS = {
    "centerface": (0, 255),
    "lprnet_batch4": (-1, 1),
    "mtcnn_pnet": (-1, 1),
    "mtcnn_rnet": (-1, 1),
    "osnet_x025": (-2, 2),
    "yolov5n_fp16": (0, 1),
    **dict.fromkeys(["yolov8n", "yolov8n_obb", "yolov8n_pose", "yolov8n_seg"], (0, 1)),
    "yolox_nano": (0, 255),
}


def computed_in(model):
    """For each operator, the types of its results."""
    types, found = infer_types(model), {}
    for node in model.graph.node:
        found.setdefault(node.op_type, set()).add(dtype_of(types.get(node.output[0])))
    return found


def halved(model):
    before = model.SerializeToString()
    half = to_float16(model)
    assert model.SerializeToString() == before
    assert (inputs_of(half), outputs_of(half)) == (inputs_of(model), outputs_of(model))
    onnx.checker.check_model(half, full_check=True)
    return half


def strictly(model, **feeds):
    """ONNX Runtime computes float16 in float32 on a CPU. This evaluator rounds and overflows as a GPU does."""
    return ReferenceEvaluator(model).run(None, feeds)


@pytest.mark.parametrize("name", MODELS)
def test_real_model(name):
    model = load_model(data(f"models/{name}.onnx"))
    half, full = halved(model), to_float32(model)
    onnx.checker.check_model(full, full_check=True)
    assert computed_in(half)["Conv"] == {"float16"}
    assert "float16" not in {dtype_of(kind) for kind in infer_types(full).values()}
    (spec,) = inputs_of(model)
    shape = [size or (40 if axis else 2) for axis, size in enumerate(spec.shape)]
    x = np.random.default_rng(0).uniform(*MODELS[name], shape).astype(spec.dtype)
    expected = run(full, **{spec.name: x.astype(np.float32)})
    for other in (half, model):
        for actual, wanted in zip(run(other, **{spec.name: x}), expected, strict=True):
            if name == "osnet_x025":  # embeddings are compared by their cosine
                cosines = (actual * wanted).sum(1) / np.linalg.norm(actual, axis=1) / np.linalg.norm(wanted, axis=1)
                assert cosines.min() > 0.9999
            else:
                assert np.linalg.norm(actual - wanted) <= 0.01 * np.linalg.norm(wanted)


def test_real_backbones_are_half_and_their_ends_are_not():
    reader = computed_in(to_float16(load_model(data("models/lprnet_batch4.onnx"))))
    assert reader["Pow"] == reader["ReduceMean"] == reader["Div"] == {"float32"}
    detector = to_float16(load_model(data("models/yolov8n.onnx")))
    types = computed_in(detector)
    assert types["Resize"] == types["MaxPool"] == {"float16"}
    assert types["Sub"] == types["Div"] == {"float32"}
    assert sum(node.op_type == "Cast" for node in detector.graph.node) <= 4


def test_boxes_are_decoded_to_a_hundredth_of_a_pixel():
    text = "(float[2,4] x) => (float[2,4] y) { p = MatMul(x, w) q = Add(p, grid) y = Mul(q, stride) }"
    half = halved(parse(text, w=np.eye(4), grid=79.0, stride=8.0))
    x = np.random.default_rng(0).uniform(size=(2, 4)).astype(np.float32)
    assert computed_in(half)["MatMul"] == {"float16"}
    np.testing.assert_allclose(strictly(half, x=x)[0], (x + 79) * 8, atol=0.01)


@pytest.mark.parametrize(
    "middle",
    [
        "s = Pow(p, two) m = ReduceMean(s) q = Div(p, m)",
        "s = Mul(p, huge) q = Div(s, huge)",
        "z = Sub(p, p) s = Add(z, tiny) q = Div(tiny, s)",
        "t = Transpose(large) s = MatMul(p, t) q = Div(s, huge)",
    ],
)
def test_what_float16_cannot_hold_stays_float32(middle):
    text = f"(float[2,4] x) => (float[2,4] y) {{ p = MatMul(x, w) {middle} y = MatMul(q, w) }}"
    model = parse(text, w=np.eye(4), large=np.eye(4) * 1e6, two=2.0, huge=1e6, tiny=1e-9)
    x = noise(2, 4) * 1000
    np.testing.assert_allclose(strictly(halved(model), x=x)[0], run(model, x=x)[0], rtol=0.005)


def test_an_angle_keeps_its_digits():
    text = "(float[2,1] x) => (float[2,4] y) { p = MatMul(x, rates) s = Sin(p) y = MatMul(s, w) }"
    model, x = parse(text, rates=noise(1, 4), w=np.eye(4)), noise(2, 1) * 3000
    np.testing.assert_allclose(strictly(halved(model), x=x)[0], run(model, x=x)[0], atol=0.002)


@pytest.mark.parametrize("condition", [True, False])
def test_bodies_read_outer_values_in_both_directions(condition):
    text = """(float[2,4] x, bool c) => (float[2,4] y, float[2,4] p) {
        p = MatMul(x, w)
        r = Relu(p)
        q = If(c) <then_branch = a () => (float[2,4] u) { u = MatMul(r, w) },
                   else_branch = b () => (float[2,4] v) { k = Constant<value = float {2}>() v = Mul(p, k) }>
        y = MatMul(q, w) }"""
    model, feeds = parse(text, w=noise(4, 4)), {"x": noise(2, 4), "c": np.array(condition)}
    half = halved(model)
    for other in (half, halved(half), to_float32(half)):
        np.testing.assert_allclose(run(other, **feeds), run(model, **feeds), atol=0.02)


def test_float32_reaches_into_bodies():
    text = """(float16[2] x, bool c) => (float16[2] y) {
        y = If(c) <then_branch = a () => (float16[2] u) { f = Cast<to = 1>(x) h = Cast<to = 10>(f) u = Mul(h, x) },
                   else_branch = b () => (float16[2] v) { v = Neg(x) }> }"""
    x = np.float32([300, 1000])
    np.testing.assert_array_equal(run(to_float32(parse(text)), x=x, c=np.array(True))[0], x * x)


def test_layers_keep_their_types():
    net = camloom.Network()
    net.output("y", leaky(net.input("x", ("batch", 4)) @ noise(4, 4), slope=0.1) @ noise(4, 3))
    model, feeds = net.to_onnx(), {"x": noise(2, 4)}
    half = to_float16(model)
    assert computed_in(half) == {"Cast": {"float16", "float32"}, "MatMul": {"float16"}, "leaky": {"float32"}}
    np.testing.assert_allclose(CpuSession(half).run(feeds)["y"], CpuSession(model).run(feeds)["y"], atol=0.02)


def test_a_layer_that_declares_float16_is_widened_after():
    narrowed = camloom.layer(lambda x: x.astype(np.float16), name="narrowed", dtype="float16")
    net = camloom.Network()
    net.output("y", narrowed(net.input("x", ("batch", 4))) * 2)
    result = CpuSession(to_float32(net.to_onnx())).run({"x": np.full((2, 4), 40000, np.float32)})["y"]
    np.testing.assert_array_equal(result, np.full((2, 4), 80000, np.float32))


def test_products_after_an_unknown_plugin_are_half():
    text = "(float[2,4] x) => (float[2,4] y) { p = Stranger(x) q = MatMul(p, w) r = Relu(q) y = MatMul(r, w) }"
    half = to_float16(parse(text, w=noise(4, 4)))
    assert [node.op_type for node in half.graph.node] == ["Stranger", "Cast", "MatMul", "Relu", "MatMul", "Cast"]
    assert half.graph.node[0].input == ["x"]
