"""The lowering on small graphs, with ONNX Runtime as the judge."""

import itertools

import onnx
import pytest

from camloom.errors import ModelError
from tests import needs
from tests.engine.lowering_graphs import GRAPHS, assert_matches, branches, floats, model_of, picture, with_function

torch = needs.module("torch")
lowering = needs.module("camloom.engine.backends.torch.lowering")
CPU = torch.device("cpu")
EITHER = branches("p = Relu(x)", "q = Neg(x)")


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


@pytest.mark.gpu
@pytest.mark.parametrize("half", [False, True], ids=["fp32", "fp16"])
@pytest.mark.parametrize("name", GRAPHS)
def test_small_graph_replays_from_a_cuda_graph(name, half):
    model, graph, stream = GRAPHS[name], torch.cuda.CUDAGraph(), torch.cuda.Stream()
    with torch.cuda.stream(stream), needs.module("camloom.engine.backends.torch.cuda_graphs").exact_float32():
        module = lowering.lower(model, torch.device("cuda", 0), half)
        # Captured with other values than it replays, so that anything read on the host would be stale.
        x = torch.from_numpy(picture(model, 3)).half().float()
        buffer = (x / 2).flip(-1).cuda()
        module(buffer)
        stream.synchronize()
        graph.capture_begin()
        try:
            (y,) = module(buffer)
        finally:
            graph.capture_end()
        buffer.copy_(x)
        graph.replay()
        assert_matches(lambda _: [y.cpu()], model, x, tolerance=2e-2 if half else 2e-5)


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


def test_a_condition_is_checked_at_sizes_that_were_not_tried():
    model = GRAPHS["condition on the batch"]
    module = lowering.lower(model, CPU, False)
    assert_matches(module, model, torch.from_numpy(picture(model, 99)))
    with pytest.raises(RuntimeError, match=r"condition of an If.*onnxruntime"):
        module(torch.from_numpy(picture(model, 100)))


def test_a_custom_operator_comes_before_folding_and_before_the_function_of_its_name():
    def plus_one(g, node):
        return g.call(torch.add, g.tensor(node[0]), 1)

    model = model_of("a = own.Flip<unread=1>(x) b = own.Flip(w) c = own.Other(b) y = Mul(a, c)", w=[2.0])
    for name in ("Flip", "Other"):
        with_function(model, f"{name}(a) => (b) {{ b = Neg(a) }}")
    module = lowering.lower(model, CPU, False, lambda node: plus_one if node.op_type == "Flip" else None)
    x = torch.from_numpy(picture(model, 2))
    assert torch.equal(module(x)[0], (x + 1) * -3)
    assert [node.target for node in module.graph.nodes].count(torch.add) == 2


def test_unsupported_names_the_operators_in_use():
    model = model_of("a = Unique(x) unused = Det(x) b = custom.Relu(a) c = Unique(b) y = Relu(c)")
    assert lowering.unsupported(model) == ["Unique", "custom.Relu"]
    assert lowering.unsupported(GRAPHS["gates"]) == lowering.unsupported(GRAPHS["own functions"]) == []
    assert lowering.unsupported(GRAPHS["constant condition"]) == ["Unique"]


@pytest.mark.parametrize(
    ("body", "opset", "words"),
    [
        ("y = Det(x)", 13, 'Det node with output "y".*this operator'),
        ("y = custom.Relu(x)", 13, 'custom.Relu node with output "y"'),
        ('y = Resize<coordinate_transformation_mode="tf_crop_and_resize">(x, , by)', 18, "Resize node .*tf_crop"),
        ("y = Unique(x)", 13, "Unique node .*depends on the data; export the model without"),
        ("y = RoiAlign(x, x, x)", 16, "RoiAlign node .*sampling_ratio=0.*export it with 1 or more"),
        (f"c = IsNaN(x) y = If(c) {EITHER}", 13, 'If node with output "y".*tensor data'),
        (f"s = Size(x) k = Constant<value_int=360>() c = Equal(s, k) y = If(c) {EITHER}", 13, "If node .*the batch"),
        (
            f"s = Size(x) c = Equal(s, s) y = If(c) {branches('p = Det(x)', 'q = Neg(x)')}",
            13,
            'Det node with output "p"',
        ),
        ("y = Add<broadcast=1, axis=1>(x, by)", 6, 'Add node with output "y".*attribute broadcast'),
        (
            "v, y = MaxPool<kernel_shape=[2,2], storage_order=1>(x)",
            13,
            'MaxPool node with output "v".*optional output "y"',
        ),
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
