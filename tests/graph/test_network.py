import gc
import itertools
import weakref

import numpy as np
import onnx
import onnx.parser
import onnxruntime
import pytest

import camloom
from camloom import CamloomError, Engine, Network, layers, ops
from camloom.graph import outputs_of
from tests import needs
from tests.engines import BUILDS, build
from tests.layers.samples import leaky, noise

W, B, X = noise(4, 3, 3, 3, seed=1), noise(4, seed=2), noise(5, 3, 8, 6)
C = np.abs(noise(3, seed=3)) + 0.5


def cases(torch):
    """Each as a function of a value, and then of a tensor where that is written differently."""
    f, (w, b, c) = torch.nn.functional, map(torch.from_numpy, (W, B, C))
    return {
        "scale": (lambda x: x.scale(C, 2), lambda x: x * c[:, None, None] + 2),
        "batch_norm": (lambda x: x.batch_norm(-C, C, 2 * C, C), lambda x: f.batch_norm(x, -c, c, 2 * c, c)),
        "conv": (lambda x: x.conv2d(w, B, (2, 1), 1, (1, 2)), lambda x: f.conv2d(x, w, b, (2, 1), 1, (1, 2))),
        "grouped": (lambda x: x.conv2d(W[:3, :1], groups=3), lambda x: f.conv2d(x, w[:3, :1], groups=3)),
        "deconv": (lambda x: x.conv_transpose2d(W[:3], C, 2, 1), lambda x: f.conv_transpose2d(x, w[:3], c, 2, 1)),
        "linear": (
            lambda x: x.mean((2, 3)).linear(W[..., 0, 0], B),
            lambda x: f.linear(x.mean((2, 3)), w[..., 0, 0], b),
        ),
        "pools": (
            lambda x: x.max_pool2d(3, 1, 1).avg_pool2d(3, 2, 1),
            lambda x: f.avg_pool2d(f.max_pool2d(x, 3, 1, 1), 3, 2, 1),
        ),
        "nearest": (lambda x: x.upsample((2, 3)), lambda x: f.interpolate(x, scale_factor=(2, 3))),
        "bilinear": (lambda x: x.upsample(2, "bilinear"), lambda x: f.interpolate(x, scale_factor=2, mode="bilinear")),
        "pad": (lambda x: x.pad((1, 2), (3, 0), value=7), lambda x: f.pad(x, (3, 0, 1, 2), value=7)),
        "rectifiers": (
            lambda x: x.relu() + x.leaky_relu(0.2) + x.prelu(C),
            lambda x: x.relu() + f.leaky_relu(x, 0.2) + f.prelu(x, c),
        ),
        "curves": (lambda x: x.silu().tanh().sigmoid().sqrt().log().exp(), lambda x: f.silu(x).tanh().sigmoid().sqrt()),
        "clip": (lambda x: x.clip(None, 0.5).clip(-1).softmax(1),),
        "arithmetic": (lambda x: (1 - x) * 2 / (abs(x) + 1) ** 2 + 2**-x - 3 / (x * x + 1),),
        "array first": (
            lambda x: B[:, None, None, None].T[..., :1] * x @ W.reshape(6, 18),
            lambda x: b[0] * x @ w.reshape(6, 18),
        ),
        "masks": (lambda x: x * ((x > 0) & (x <= 1) | ~(x >= -1)) + x.where(x != x.relu(), 5) * (x < 1),),
        "peaks": (lambda x: x * (x.max_pool2d(3, 1, 1) == x), lambda x: x * (f.max_pool2d(x, 3, 1, 1) == x)),
        "reductions": (lambda x: x.sum(1, True) + x.max((2, 3), True), lambda x: x.sum(1, True) + x.amax((2, 3), True)),
        "true division": (lambda x: x.argmax(1) / 2 + 1 / (x.argmax(1) + 1) + (x[:, 0] > 0) * 0.5,),
        "argmax": (lambda x: x.argmax(1) + 1,),
        "index": (lambda x: x[:, -1, None, ..., 1:5:2][:, :, :-2],),
        "backwards": (lambda x: x[..., ::-2], lambda x: x.flip(-1)[..., ::2]),
        "shapes": (
            lambda x: x.transpose(0, -1, 1, 2).reshape(x.shape[0], 2, -1).flatten(),
            lambda x: x.permute(0, 3, 1, 2).flatten(1),
        ),
        "folded batch": (lambda x: x.reshape(x.shape[0] * 3, 48).reshape(-1, 3, 48),),
        "concat": (lambda x: x.concat(-x, x[:, :1]).cast("float16"), lambda x: torch.cat([x, -x, x[:, :1]], 1).half()),
        "any operator": (lambda x: x.op("TopK", [2], outputs=2)[0].op("Erf"), lambda x: x.topk(2)[0].erf()),
    }


@pytest.mark.parametrize("how", BUILDS)
def test_the_usual_layers_equal_pytorchs(how):
    torch, net = needs.module("torch"), Network()
    x = net.input("x", ("batch", 3, 8, 6))
    for name, (function, *_) in cases(torch).items():
        net.output(name, function(x))
    onnx.checker.check_model(net.to_onnx(), full_check=True)
    with build(net, (1, 2, 5), how) as engine:
        outputs = engine.run({"x": X})
    for name, (*_, function) in cases(torch).items():
        expected = function(torch.from_numpy(X)).numpy()
        np.testing.assert_allclose(outputs[name], expected, atol=1e-5, rtol=1e-5, strict=True, err_msg=name)
        assert net.outputs[name].shape[1:] == expected.shape[1:], name


def test_pooling_that_rounds_up_has_pytorchs_windows():
    net, expected = Network(), {}
    x = net.input("x", X.shape)
    for window in itertools.product((1, 2, 3), (1, 2, 4), (0, 1), (1, 2)):
        if window[2] <= window[0] // 2:
            net.output(str(window), x.max_pool2d(*window, ceil_mode=True))
            expected[str(window)] = ops.max_pool2d(X, *window, ceil_mode=True)
            assert layers.max_pool2d(x, *window, ceil_mode=True).shape == expected[str(window)].shape
    np.testing.assert_equal(Engine.build(net, (5, 5, 5), device="cpu").run({"x": X}), expected)


def test_it_owns_its_weights_and_its_layers():
    def make():
        weight, net = np.full((1, 3, 1, 1), 2, np.float32), Network()
        shift = camloom.layer(lambda x, by: x + by, name="shift")
        net.output("y", shift(net.input("x", ("batch", 3, 8, 6)).conv2d(weight), weight[0, :1]))
        weight[:] = np.nan
        return net, weakref.ref(shift)

    net, layer = make()
    camloom.layer(lambda x, by: x - by, name="shift")  # the registry forgets the first
    gc.collect()
    engine = Engine.build(net, device="cpu")
    del net
    gc.collect()
    np.testing.assert_allclose(engine.run({"x": X})["y"], 2 * X.sum(1, keepdims=True) + 2, atol=1e-5)
    engine.close()
    gc.collect()
    assert layer() is None


def test_outputs_may_repeat_or_take_over_a_name():
    net = Network(
        onnx.parser.parse_model(
            '<ir_version: 7, opset_import: ["": 11]> g (float[n,2] x) => (float[n,2] y) { t = Neg(x) y = Abs(t) }'
        )
    )
    old = net.outputs["y"]
    for name, value in {"y": old + 1, "t": old, "again": old, "input": net.inputs["x"], "inner": net["t"]}.items():
        net.output(name, value)
    onnx.checker.check_model(net.to_onnx(), full_check=True)
    outputs = Engine.build(net, device="cpu").run({"x": np.float32([[3, -4]])})
    expected = {"y": [4, 5], "t": [3, 4], "again": [3, 4], "input": [3, -4], "inner": [-3, 4]}
    assert {name: y[0].tolist() for name, y in outputs.items()} == expected


@pytest.mark.parametrize("name", ["centerface", "lprnet_batch4", "mtcnn_rnet", "yolov5n_fp16", "yolov8n", "yolox_nano"])
def test_opening_a_model_changes_no_result(name, tmp_path):
    path = needs.data(f"models/{name}.onnx")
    Network(path).save(tmp_path / "same.onnx")
    quiet = onnxruntime.SessionOptions()
    quiet.log_severity_level = 3
    old, new = (onnxruntime.InferenceSession(each, quiet) for each in (path, tmp_path / "same.onnx"))
    (spec,) = camloom.graph.inputs_of(onnx.load(path))
    feed = {spec.name: noise(*(size or 2 for size in spec.shape)).astype(spec.dtype)}
    for actual, expected in zip(new.run(None, feed), old.run(None, feed), strict=True):
        np.testing.assert_allclose(actual, expected, rtol=1e-4, atol=1e-4)
    assert onnx.load(tmp_path / "same.onnx").metadata_props == onnx.load(path).metadata_props


def test_arithmetic_and_pooling_appended_to_centerface_at_a_new_size():
    path, x = needs.data("models/centerface.onnx"), np.abs(noise(3, 3, 64, 96)) * 100
    net = Network(path)
    net.output("pooled", layers.max_pool2d(net.outputs["537"] * 2 - 0.1, kernel_size=3, stride=1, padding=1))
    engine = Engine.build(net, (1, 2, 4), device="cpu", input_size=(64, 96))
    assert [str(engine.inputs[0]), str(engine.outputs[-1])] == [
        "input.1 float32[batch,3,64,96]",
        "pooled float32[batch,1,16,24]",
    ]
    outputs = engine.run({"input.1": x})
    np.testing.assert_array_equal(outputs["pooled"], ops.max_pool2d(outputs["537"] * 2 - np.float32(0.1), 3, 1, 1))


def test_a_new_size_for_a_channels_last_model_with_a_free_batch():
    engine = Engine.build(needs.data("models/mtcnn_pnet.onnx"), device="cpu", input_size=(12, 30))
    assert [spec.shape for spec in (*engine.inputs, *engine.outputs)] == [
        (None, 12, 30, 3),
        (None, 1, 10, 4),
        (None, 1, 10, 2),
    ]


@pytest.mark.parametrize(("name", "size"), [("centerface", (50, 70)), ("yolov8n", 320), ("mtcnn_rnet", 48)])
def test_a_size_that_the_model_cannot_take(name, size):
    with pytest.raises(CamloomError, match=rf"{name}.onnx\" cannot take an input size of .*multiples of its stride"):
        Engine.build(needs.data(f"models/{name}.onnx"), input_size=size)


LEAKY = """<ir_version: 8, opset_import: ["": 13]> g (float[n,4] x) => (float[n,4] y)
{ a = LeakyRelu<alpha=0.5>(x) y = LeakyRelu<alpha=0.25>(a) }"""


@pytest.mark.parametrize(
    ("nodes", "by", "attributes", "expected"),
    [
        ("LeakyRelu", leaky, {"slope": 2}, -32),
        ("a", leaky, {"slope": 2}, -4),
        ("LeakyRelu", lambda x, alpha: leaky(x, slope=4 * alpha), {}, -16),
        ("y", layers.prelu, {"slope": np.float32([3])}, -12),
    ],
)
def test_replacing_nodes(nodes, by, attributes, expected):
    net = Network(onnx.parser.parse_model(LEAKY))
    net.replace(nodes, by, **attributes)
    assert Engine.build(net, device="cpu").run({"x": np.float32([[-8, 1, 2, 3]])})["y"].tolist() == [
        [expected, 1, 2, 3]
    ]


@pytest.mark.parametrize(
    ("nodes", "by", "message"),
    [
        ("LeakyRely", leaky, 'did you mean "LeakyRelu"'),
        ("LeakyRelu", leaky, "the LeakyRelu node with output \"a\": .* has no attribute 'alpha'"),
        ("y", lambda x, alpha: x[:, :2], r"it gives float32\[n,4\], but what replaces it gives float32\[n,2\]"),
        ("y", lambda x: x, "unexpected keyword argument 'alpha'"),
        ("LeakyRelu", lambda x, alpha: -x if alpha == 0.5 else None, "it must be a value of this network"),
    ],
)
def test_a_replacement_that_does_not_fit_changes_nothing(nodes, by, message):
    net = Network(onnx.parser.parse_model(LEAKY))
    before = net.to_onnx()
    with pytest.raises(CamloomError, match=message):
        net.replace(nodes, by)
    assert net.to_onnx() == before


@pytest.mark.parametrize(
    ("mistake", "message"),
    [
        (lambda net, x: x + x[:, :2], r"Add cannot take float32\[batch,3,8,6\] and float32\[batch,2,8,6\]"),
        (lambda net, x: x.conv2d(noise(4, 2, 3, 3)), "takes 2 channels"),
        (lambda net, x: x.conv2d(W, C), r"the bias is \[3\].*needs \[4\]"),
        (lambda net, x: x.conv2d(W, dilation=9), "leaves nothing"),
        (lambda net, x: x.reshape(x.shape[0], 100), "cannot be reshaped"),
        (lambda net, x: x.reshape(1, 144), "keep the batch with x.shape"),
        (lambda net, x: layers.reshape(x, shape=(7, -1)), r"a sample of \[3, 8, 6\] cannot become"),
        (lambda net, x: x.scale(B), "there are 4 values for axis 1"),
        (lambda net, x: x.argmax(1) * 0.5, "does not fit .*cast"),
        (lambda net, x: x.transpose(1, 2), "each of the 4 axes"),
        (lambda net, x: x.transpose(0, 5, 2, 3), "an axis is 5"),
        (lambda net, x: x.max_pool2d(2, padding=2), "at most half"),
        (lambda net, x: x.max_pool2d(2, stride=0), "stride is 0"),
        (lambda net, x: x.avg_pool2d(2, stride=0), "stride is 0"),
        (lambda net, x: layers.max_pool2d(x, kernel_size=2, stride=0), "stride is 0"),
        (lambda net, x: x.reshape(x.shape[0], 0, -1), r"size of 0; .* x.shape\[1\]"),
        (lambda net, x: x[:, ::0], "cannot be 0"),
        (lambda net, x: x.pad((1, 1, 2, 2)), r"give \(before, after\)"),
        (lambda net, x: net.outputs.pop("y"), "has no output 'y'; its outputs are none"),
        (lambda net, x: x[:, 3], "the index 3 is outside"),
        (lambda net, x: x[:, [0, 1]], "use integers, slices"),
        (lambda net, x: x.op("Rellu"), 'did you mean "Relu"'),
        (lambda net, x: x.op("Relu", gain=2), "Relu cannot take .*gain"),
        (lambda net, x: x if x > 0 else -x, "choose with .where"),
        (lambda net, x: np.where(x > 0, x, 0), "not NumPy's functions"),
        (lambda net, x: np.exp(x), "not NumPy's functions"),
        (lambda net, x: x + Network().input("x", (1,)), "belongs to another network"),
        (lambda net, x: net.input("x", (1,)), "is taken"),
        (lambda net, x: net.input("z", (-1, 3)), 'or a name, as "batch"'),
        (lambda net, x: net.output("y", X), "must be a value of this network"),
        (lambda net, x: net.output(x), "it must be text"),
        (lambda net, x: Engine.build(net), "the network has no output"),
        (lambda net, x: camloom.layer(abs_, name="a")(camloom.layer(abs_, name="a")(x)), "has another layer"),
    ],
)
def test_a_mistake_is_explained_on_the_line_that_makes_it(mistake, message):
    net = Network()
    with pytest.raises(CamloomError, match=message):
        mistake(net, net.input("x", ("batch", 3, 8, 6)))


def abs_(x):
    return abs(x)


def test_shape_rules_work_on_free_heights_and_widths():
    net = Network()
    net.output("y", layers.max_pool2d(net.input("x", ("batch", 3, "h", "w")), kernel_size=2))
    assert str(outputs_of(net.to_onnx())[0]) == "y float32[batch,3,((h+-2)//2)+1,((w+-2)//2)+1]"
    for inline in (True, False):
        engine = Engine.build(net, device="cpu", inline=inline)
        np.testing.assert_array_equal(engine.run({"x": X})["y"], ops.max_pool2d(X, 2))


def test_a_functions_default_attribute_survives_inlining():
    model = onnx.parser.parse_model("""<ir_version: 9, opset_import: ["": 18, "own": 1]>
        g (float[1,2] x) => (float[1,2] y) { y = own.Leak(x) }
        <domain: "own", opset_import: ["": 18]> Leak <a: float = 0.5> (x) => (y)
        { y = LeakyRelu<alpha: float = @a>(x) }""")
    for source in (model, Network(model), camloom.make_dynamic(model)):
        assert Engine.build(source, device="cpu").run({"x": np.float32([[-2, 2]])})["y"].tolist() == [[-1, 2]]


def test_a_replacement_gets_the_defaults_that_a_node_leaves_out():
    net = Network(onnx.parser.parse_model(LEAKY.replace("<alpha=0.5>", "")))
    net.replace("a", lambda x, alpha: x * alpha)
    assert Engine.build(net, device="cpu").run({"x": np.full((1, 4), 100.0)})["y"].tolist() == [[1] * 4]
