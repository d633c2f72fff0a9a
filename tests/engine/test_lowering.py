"""The lowering on small graphs, with ONNX Runtime as the judge."""

import itertools

import numpy as np
import onnx
import onnxruntime
import pytest

from camloom.errors import ModelError
from tests import needs

torch = needs.module("torch")
lowering = needs.module("camloom.engine.lowering")
CPU = torch.device("cpu")
RANDOM = np.random.default_rng(0)


def floats(*shape):
    return RANDOM.standard_normal(shape).astype(np.float32)


def model_of(body, opset=13, shape=(4, 9, 10), **weights):
    """A model from ONNX's text form, from `x` with a dynamic batch to `y`. Lists of numbers become weights."""
    sizes = ",".join(map(str, ("N", *shape)))
    header = f'<ir_version: 9, opset_import: ["": {opset}]> g (float[{sizes}] x) => (float y)'
    model = onnx.parser.parse_model(f"{header} {{ {body} }}")
    model.graph.output[0].type.tensor_type.ClearField("shape")
    for name, weight in weights.items():
        array = np.asarray(weight)
        array = array.astype(np.float32) if array.dtype == np.float64 else array
        model.graph.initializer.append(onnx.numpy_helper.from_array(array, name))
    return model


def picture(model, batch):
    shape = [dim.dim_value for dim in model.graph.input[0].type.tensor_type.shape.dim[1:]]
    return np.random.default_rng(batch).standard_normal((batch, *shape)).astype(np.float32)


def assert_matches(module, model, x, tolerance=2e-5):
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads, options.log_severity_level = 1, 3
    session = onnxruntime.InferenceSession(model.SerializeToString(), options, ["CPUExecutionProvider"])
    (wanted,) = session.run(None, {"x": x.numpy()})
    (got,) = module(x)
    assert got.is_contiguous()
    np.testing.assert_allclose(got.numpy(), wanted, rtol=tolerance, atol=tolerance, strict=True)


BATCH = "s = Shape(x) n = Gather(s, zero) b = Unsqueeze(n, first)"
INDEX = {"zero": 0, "first": [0]}
CHANNEL = {"scale": floats(4), "bias": floats(4)}
GRAPHS = {
    "reshape by shape": model_of(f"{BATCH} t = Concat<axis=0>(b, rest) y = Reshape(x, t)", rest=[2, -1], **INDEX),
    "batch folded and unfolded": model_of(
        f"{BATCH} m = Mul(b, two) t = Concat<axis=0>(m, rest) r = Reshape(x, t) p = Softmax(r)"
        " rs = Shape(p) rows = Slice(rs, first, one) d = Div(rows, two) u = Concat<axis=0>(d, rest) y = Reshape(p, u)",
        two=[2],
        one=[1],
        rest=[-1],
        **INDEX,
    ),
    "reshape by zeros": model_of("y = Reshape(x, t)", t=[0, 0, -1]),
    "token expanded as PyTorch exports it": model_of(
        f"{BATCH} t = Concat<axis=0>(b, rest) r = Shape(t) ones = ConstantOfShape<value=int64[1] {{1}}>(r)"
        " m = Mul(ones, minus) e = Equal(t, m) u = Where(e, ones, t) big = Expand(token, u) y = Concat<axis=1>(big, x)",
        shape=(5, 6),
        rest=[-1, -1],
        minus=-1,
        token=floats(1, 1, 6),
        **INDEX,
    ),
    "tile and fill by batch": model_of(
        f"{BATCH} t = Concat<axis=0>(b, ones) a = Tile(w, t) f = ConstantOfShape<value=float[1] {{2}}>(s)"
        " y = Sum(a, f, x)",
        ones=[1, 1, 1],
        w=floats(1, 4, 9, 10),
        **INDEX,
    ),
    "grid from range": model_of(
        "s = Shape(x) w = Gather(s, last) f = Cast<to=1>(w) r = Range(start, f, step) y = Add(x, r)",
        last=-1,
        start=0.0,
        step=1.0,
    ),
    "range over the batch": model_of(
        f"{BATCH} r = Range(zero, n, one) f = Cast<to=1>(r) u = Unsqueeze(f, later) y = Mul(x, u)",
        one=1,
        later=[1, 2, 3],
        **INDEX,
    ),
    "sizes as data": model_of("s = Shape(x) f = Cast<to=1>(s) y = Div(x, f)", shape=(2, 3, 4)),
    "count as data": model_of(
        "s = Shape(x) p = ReduceProd<keepdims=0>(s) q = Size(x) r = Add(p, q) f = Cast<to=1>(r) y = Mul(x, f)"
    ),
    "sizes in float32": model_of(
        "s = Shape(x) f = Cast<to=1>(s) m = Mul(f, by) r = Floor(m) t = Cast<to=7>(r) y = Resize(x, , , t)",
        by=[1, 1, 2, 0.7],
    ),
    "half of the channels": model_of(
        "s = Shape(x) c = Gather(s, one) a = Add(c, one) h = Div(a, two) y = Slice(x, h, c, one)", one=[1], two=[2]
    ),
    "negative size divided": model_of(
        "s = Shape(x) c = Gather(s, two) m = Neg(c) h = Div(m, two) y = Slice(x, h, c, two)", two=[2]
    ),
    "whole batch sliced": model_of("y = Slice(x, a, b)", a=[0, 1], b=[2**63 - 1, -1]),
    "slice backwards": model_of("y = Slice(x, a, b, c, d)", a=[-2, 99], b=[-(2**63), 2], c=[2, -1], d=[-1, -3]),
    "old slice": model_of("y = Slice<starts=[1], ends=[1000], axes=[2]>(x)", 9),
    "old split and squeeze": model_of(
        "a, b = Split<axis=1, split=[1, 3]>(x) c = Squeeze<axes=[1]>(a) d = Unsqueeze<axes=[-3]>(c) y = Sub(b, d)", 11
    ),
    "uneven split": model_of("a, y = Split<axis=2, num_outputs=2>(x)", 18),
    "old softmax": model_of("y = Softmax<axis=2>(x)", 11),
    "old softmax by default": model_of("y = LogSoftmax(x)", 11),
    "old clip": model_of("y = Clip<min=0.0>(x)", 9),
    "old pad": model_of("y = Pad<pads=[0,1,2,0,0,0,1,3], value=1.5>(x)", 9),
    "old top k": model_of("y, i = TopK<k=3, axis=2>(x)", 9),
    "old upsample": model_of("y = Upsample<scales=[1.0,1.0,2.0,3.0]>(x)", 7),
    "upsample": model_of('y = Upsample<mode="linear">(x, by)', 9, by=[1.0, 1, 2, 2]),
    "old resize": model_of("y = Resize(x, by)", 10, by=[1, 1, 0.6, 1.5]),
    "resize by scales": model_of("y = Resize(x, , by)", by=[1.0, 1, 2, 2]),
    "resize cubic": model_of('y = Resize<mode="cubic">(x, , by)', by=[1, 1, 1.5, 0.7]),
    "pad reflect": model_of('y = Pad<mode="reflect">(x, p)', p=[0, 0, 2, 1, 0, 0, 3, 0]),
    "pad and crop": model_of("y = Pad(x, p)", p=[0, 0, -2, 1, 0, 0, 3, -1]),
    "top k with ties": model_of(
        "r = Round(x) v, i = TopK(r, k) back = Sub(i, width) y = GatherElements<axis=3>(x, back)", k=[4], width=10
    ),
    "gather by data": model_of(
        "m = ReduceMax<axes=[0,2,3], keepdims=0>(x) i = ArgMax<keepdims=0>(m) y = Gather<axis=1>(x, i)"
    ),
    "classifier head": model_of(
        "p = GlobalAveragePool(x) f = Flatten(p) y = Gemm<transB=1>(f, w, c)", w=floats(5, 4), c=floats(5)
    ),
    "gates": model_of("s = Sigmoid(x) a = Mul(s, x) h = HardSigmoid<alpha=0.16666667>(a) b = Mul(a, h) y = Mul(b, s)"),
    "prelu along the last axis": model_of("y = PRelu(x, slope)", shape=(4, 4, 4), slope=floats(4)),
    "instance norm": model_of("y = InstanceNormalization(x, scale, bias)", **CHANNEL),
    "layer norm": model_of("y = LayerNormalization(x, scale, bias)", 17, shape=(3, 4), **CHANNEL),
    "pixel shuffle": model_of('a = DepthToSpace<blocksize=2, mode="CRD">(x) y = SpaceToDepth<blocksize=2>(a)'),
    "conv same": model_of('y = Conv<auto_pad="SAME_LOWER", strides=[2,2], group=2>(x, w)', w=floats(6, 2, 4, 3)),
    "conv uneven": model_of("y = Conv<pads=[0,1,2,1], dilations=[2,1]>(x, w)", w=floats(3, 4, 3, 3)),
    "transposed uneven": model_of(
        "y = ConvTranspose<pads=[0,1,2,0], strides=[2,3], output_padding=[1,2]>(x, w, c)",
        w=floats(4, 3, 3, 3),
        c=floats(3),
    ),
    "transposed same": model_of('y = ConvTranspose<auto_pad="SAME_UPPER", strides=[2,2]>(x, w)', w=floats(4, 3, 3, 4)),
    "pool same": model_of('y = AveragePool<auto_pad="SAME_UPPER", kernel_shape=[3,3], strides=[2,2]>(x)'),
    "pool ceil": model_of("y = MaxPool<kernel_shape=[3,3], strides=[2,3], pads=[0,2,1,0], ceil_mode=1>(x)"),
}


@pytest.mark.parametrize("name", GRAPHS)
def test_small_graph_matches_onnx_runtime(name):
    model = GRAPHS[name]
    x = torch.from_numpy(picture(model, 3))
    assert_matches(lowering.lower(model, CPU, False), model, x[:1])
    assert_matches(lowering.lower(model, CPU, True), model, x.half().float(), tolerance=2e-2)


@pytest.mark.parametrize("name", GRAPHS)
def test_small_graph_compiles_once_for_every_batch(name):
    model, graphs = GRAPHS[name], []
    torch.compiler.reset()
    module = lowering.lower(model, CPU, False)
    compiled = torch.compile(module, backend=lambda graph, _: graphs.append(graph) or graph, fullgraph=True)
    # The first batch equals the channel count, so that a mix-up of the two would specialise it.
    for batch in (4, 2, 7):
        x = torch.from_numpy(picture(model, batch))
        torch._dynamo.mark_dynamic(x, 0)
        assert_matches(compiled, model, x)
    assert len(graphs) == 1


@pytest.mark.parametrize("name", GRAPHS)
def test_small_graph_never_touches_the_host(name):
    """What a CUDA graph cannot hold: meta tensors have no data to read, and no other device may appear."""

    class OnlyMeta(torch.utils._python_dispatch.TorchDispatchMode):
        def __torch_dispatch__(self, function, types, args=(), kwargs=None):
            assert function is not torch.ops.aten.lift_fresh.default
            assert all(arg.is_meta for arg in args if isinstance(arg, torch.Tensor)), function
            return function(*args, **(kwargs or {}))

    module = lowering.lower(GRAPHS[name], torch.device("meta"), True)
    x = torch.from_numpy(picture(GRAPHS[name], 3)).to("meta")
    with OnlyMeta():
        assert module(x)[0].is_meta


@pytest.mark.parametrize("operator", ["MaxPool", "AveragePool", "AveragePool counting padding"])
def test_pooling_geometry(operator):
    name, counts = operator.split()[0], ", count_include_pad=1" if " " in operator else ""
    paddings = [[0, 0, 0, 0], [1, 1, 1, 1], [0, 1, 1, 0], [2, 0, 2, 2]]
    for pads, stride, ceil_mode in itertools.product(paddings, (1, 2, 3, 4), (0, 1)):
        settings = f"kernel_shape=[3,3], strides=[{stride},{stride}], pads={pads}, ceil_mode={ceil_mode}{counts}"
        model = model_of(f"y = {name}<{settings}>(x)", 22)
        assert_matches(lowering.lower(model, CPU, False), model, torch.from_numpy(picture(model, 2)))


@pytest.mark.parametrize("transform", ["half_pixel", "pytorch_half_pixel", "asymmetric", "align_corners"])
@pytest.mark.parametrize("mode", ["linear", "cubic", "floor", "ceil", "round_prefer_floor", "round_prefer_ceil"])
def test_resize_geometry(transform, mode):
    setting = f'mode="{mode}"' if mode in ("linear", "cubic") else f'nearest_mode="{mode}"'
    head = f'y = Resize<coordinate_transformation_mode="{transform}", {setting}>'
    models = [model_of(f"{head}(x, , by)", by=[1.0, 1, *by]) for by in ((2, 4), (1, 2), (0.5, 0.25), (1.25, 2.5))]
    models += [model_of(f"{head}(x, , , to)", to=[2, 4, *to]) for to in ((18, 20), (1, 5))]
    for model in models:
        assert_matches(lowering.lower(model, CPU, False), model, torch.from_numpy(picture(model, 2)))


def test_backbone_stays_half_and_channels_last():
    model = model_of(
        "a = Conv(x, w) b = BatchNormalization(a, scale, bias, bias, variance) c = PRelu(b, slope) d = Mul(c, slope)"
        " e = Add(slope, d) f = Clip(e, low, high) p = GlobalAveragePool(f) s = Sigmoid(p) h = Mul(f, s)"
        " i = Concat<axis=1>(h, f) j = Resize(i, , by) k = Pad(j, pads) y = Conv(k, v)",
        w=floats(4, 4, 3, 3),
        v=floats(2, 8, 1, 1),
        variance=np.ones(4),
        slope=floats(4, 1, 1),
        low=0.0,
        high=6.0,
        by=[1.0, 1, 2, 2],
        pads=[0, 0, 1, 0, 0, 0, 0, 1],
        **CHANNEL,
    )
    module = lowering.lower(model, CPU, True)
    interpreter = torch.fx.Interpreter(module, garbage_collect_values=False)
    interpreter.run(torch.from_numpy(picture(model, 2)).to(torch.float16, memory_format=torch.channels_last))
    maps = [value for value in interpreter.env.values() if isinstance(value, torch.Tensor) and value.ndim == 4]
    assert len(maps) > 15
    for value in maps[:-2]:  # The last two are the output's cast and layout.
        assert value.dtype == torch.float16
        assert value.is_contiguous(memory_format=torch.channels_last)


@pytest.mark.parametrize(
    "middle",
    [
        "b = Pow(a, two) m = ReduceMean(b) c = Div(b, m)",
        "b = Mul(a, a) m = ReduceMean(b) c = Div(b, m)",
        "m = ReduceSum(a) c = Div(a, m)",
        "b = Mul(a, huge) c = Div(b, huge)",
        "z = Sub(a, a) m = Add(z, tiny) c = Div(z, m)",
        "c = InstanceNormalization(a, scale, bias)",
    ],
)
def test_half_does_not_overflow(middle):
    weights = {"w": np.eye(4).reshape(4, 4, 1, 1), "two": 2.0, "huge": 1e6, "tiny": 1e-12, **CHANNEL}
    model = model_of(f"a = Conv(x, w) {middle} y = Conv(c, w)", **weights)
    x = torch.from_numpy(np.abs(picture(model, 2)) * 2000)
    assert_matches(lowering.lower(model, CPU, True), model, x, tolerance=1e-2)


def test_boxes_are_decoded_in_float32():
    model = model_of("a = Conv(x, w) y = Add(a, grid)", w=np.eye(4).reshape(4, 4, 1, 1), grid=floats(9, 10) + 600)
    assert_matches(lowering.lower(model, CPU, True), model, torch.from_numpy(picture(model, 2)), tolerance=1e-5)


def test_constants_are_folded_and_gates_fused():
    model = model_of("t = Transpose(w) u = Exp(t) a = Add(x, u) s = Sigmoid(a) y = Mul(a, s)", w=floats(10, 9))
    module = lowering.lower(model, CPU, False)
    calls = [node.target for node in module.graph.nodes if node.op == "call_function"]
    assert calls == [torch.add, torch.nn.functional.silu]
    assert [tuple(buffer.shape) for buffer in module.buffers()] == [(9, 10)]


def test_inputs_and_outputs_keep_their_order_and_types():
    model = onnx.parser.parse_model(
        '<ir_version: 9, opset_import: ["": 13]> g (uint8[N,2] a, float[2] w, float16[N,2] b)'
        " => (int64[2] size, float16[N,2] total, float[2] w) <float[2] w = {1, 2}>"
        " { f = Cast<to=10>(a) total = Sub(f, b) size = Shape(a) }"
    )
    module = lowering.lower(model, CPU, False)
    size, total, weight = module(torch.tensor([[3, 4]], dtype=torch.uint8), torch.tensor([[0.5, 1.0]]))
    assert (size.dtype, total.dtype, weight.dtype) == (torch.int64, torch.float16, torch.float32)
    assert (size.tolist(), total.tolist(), weight.tolist()) == ([1, 2], [[2.5, 3.0]], [1.0, 2.0])


def test_unsupported_names_the_operators_in_use():
    model = model_of("a = NonZero(x) unused = Det(x) b = custom.Relu(a) c = NonZero(b) y = Relu(c)")
    assert lowering.unsupported(model) == ["NonZero", "custom.Relu"]
    assert lowering.unsupported(GRAPHS["gates"]) == []


@pytest.mark.parametrize(
    ("body", "opset", "words"),
    [
        ("y = NonZero(x)", 13, 'NonZero node with output "y".*this operator'),
        ("y = custom.Relu(x)", 13, 'custom.Relu node with output "y"'),
        ('y = Resize<mode="linear", antialias=1>(x, , by)', 18, 'Resize node with output "y".*antialias=1'),
        ("y = Add<broadcast=1, axis=1>(x, by)", 6, 'Add node with output "y".*attribute broadcast'),
        ("v, y = MaxPool<kernel_shape=[2,2]>(x)", 13, 'MaxPool node with output "v".*optional output "y"'),
        ("t = Cast<to=7>(x) y = Reshape(x, t)", 13, 'Reshape node with output "y".*tensor data'),
        ("y = Cast<to=16>(x)", 13, 'Cast node with output "y".*bfloat16'),
        ("y = Squeeze(x)", 13, 'Squeeze node with output "y".*without axes'),
        ("y = Softmax<axis=4>(x)", 13, 'Softmax node with output "y".*axis 4'),
        ("y = Relu(missing)", 13, 'Relu node with output "y".*"missing"'),
    ],
)
def test_refusal_names_the_node_and_the_way_out(body, opset, words):
    with pytest.raises(ModelError, match=f"^{words}.*onnxruntime") as caught:
        lowering.lower(model_of(body, opset, by=[1, 1, 0.5, 0.5]), CPU, False)
    assert "\n" not in str(caught.value)
