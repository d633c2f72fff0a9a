"""Fused convolutions against the plain lowering in float32. Without a GPU, Triton's interpreter runs the kernels."""

import operator
import os

import numpy as np
import pytest

from camloom import Engine, Network
from camloom.graph import make_dynamic
from tests import needs
from tests.engine.lowering_graphs import model_of

torch = needs.module("torch")
needs.module("triton")
lower = needs.module("camloom.engine.backends.torch.lowering").lower
fused = needs.module("camloom.engine.backends.torch.fusion").fused
operators = needs.module("camloom.engine.backends.torch.fusion.operators")


@pytest.fixture(params=needs.DEVICES)
def device(request):
    if request.param == "cpu" and not os.environ.get("TRITON_INTERPRET"):
        pytest.skip("Triton either interprets or compiles, and this machine has a GPU")
    return torch.device(request.param)


def op(name, x, *others, **attributes):
    return x.op(name, *others, **attributes)


class Net(Network):
    def __init__(self, *shape):
        super().__init__()
        self.shape, self.random = shape, np.random.default_rng(0)
        self.x = self.input("x", ("batch", *shape))

    def conv(self, x, inner, outer, kernel=1, bias=True, **options):
        kernel = [kernel] * 2 if isinstance(kernel, int) else kernel
        inner //= options.get("group", 1)
        weight = self.random.normal(0, 1.5 / (inner * np.prod(kernel)) ** 0.5, (outer, inner, *kernel)).astype("f4")
        options.setdefault("pads", [(side - 1) // 2 for side in kernel] * 2)
        return op("Conv", x, weight, *[self.random.normal(size=outer).astype("f4")] * bias, **options)

    def silu(self, *arguments, **options):
        x = self.conv(*arguments, **options)
        return x * op("Sigmoid", x)

    def cat(self, *parts):
        return op("Concat", *parts, axis=1)

    def resize(self, x, zoom, **options):
        return op("Resize", x, None, np.array([1, 1, zoom, zoom], "f4"), mode="nearest", **options)

    def model(self, *outputs):
        for index, output in enumerate(outputs):
            self.output(f"y{index}", output)
        return make_dynamic(self)


def noise(*shape):
    return np.random.default_rng(shape).normal(size=shape)


def agreeing(model, arrays, device):
    """The fused module, made for twice the batch and compared with the plain one at this."""
    inputs = [torch.from_numpy(array.astype("f2")) for array in arrays]
    module = fused(lower(model, device, True), [x.to(device).repeat(2, 1, 1, 1) for x in inputs])
    results = module(*[x.to(device) for x in inputs])
    for got, wanted in zip(results, lower(model, torch.device("cpu"), False)(*inputs), strict=True):
        # Weights and each layer's values are rounded to 11 bits.
        torch.testing.assert_close(got.cpu(), wanted, rtol=0, atol=3e-3 * wanted.abs().max().item())
    return module


def check(net, outputs, device, batch=3):
    """Gives the names of the fused graph's operators."""
    module = agreeing(net.model(*outputs), [net.random.normal(size=(batch, *net.shape))], device)
    targets = [node.target for node in module.graph.nodes if node.target is not operator.add]  # that one adds sizes
    return [getattr(target, "__name__", target).partition(".")[0] for target in targets]


@pytest.mark.parametrize(
    ("inner", "outer", "kernel", "options"),
    [
        (3, 16, 6, {"strides": [2, 2]}),
        (12, 24, 3, {"bias": False}),
        (16, 1, 1, {}),
        (80, 80, 3, {}),
        (24, 144, 1, {"strides": [2, 1]}),
        (8, 300, 1, {"pads": [1, 0, 1, 0]}),
        (8, 44, [1, 5], {"dilations": [1, 2]}),
        (8, 8, 3, {"pads": [0, 0, 1, 1], "strides": [2, 2]}),
        (128, 64, 1, {}),
        (24, 24, 3, {"group": 24, "strides": [1, 2]}),
        (128, 128, [5, 3], {"group": 128, "dilations": [2, 1]}),
    ],
)
def test_every_geometry(device, inner, outer, kernel, options):
    net = Net(inner, 9, 7)
    names = check(net, [net.conv(net.silu(net.x, inner, outer, kernel, **options), outer, 5)], device)
    assert not {"conv2d", "silu"} & set(names)


@pytest.mark.parametrize("name", ["Relu", "LeakyRelu", "HardSwish", "Clip"])
@pytest.mark.parametrize("group", [1, 16])
def test_every_activation_with_a_shortcut_before_and_after_it(device, name, group):
    net = Net(16, 5, 6)
    bounds = [np.float32(0), np.float32(6)] * (name == "Clip")
    x = op(name, net.conv(net.x * 4, 16, 16, 3, group=group) + net.x, *bounds)
    x = x + op(name, net.conv(x, 16, 16, 3, group=group), *bounds)
    names = check(net, [net.conv(x, 16, 8)], device)
    assert names.count("convolution") == 3 and not {"add", "relu", "leaky_relu", "hardswish", "clamp"} & set(names)


def neck(net):
    a, b = op("Split", net.silu(net.x, 8, 32, 3), axis=1, num_outputs=2, outputs=2)
    wide = net.silu(net.cat(a, b, b + net.silu(b, 16, 16, 3)), 48, 24)
    small = net.silu(net.cat(b, a), 32, 16, 3, strides=[2, 2])
    both = net.cat(net.resize(small, 2), wide)
    return [net.conv(net.silu(both, 40, count), count, 3) for count in (5, 64, 16)]


def test_no_concatenation_or_enlargement_is_made_and_siblings_run_as_one(device):
    net = Net(8, 6, 10)
    names = check(net, neck(net), device)
    assert names.count("convolution") == 8 and not {"conv2d", "cat", "resample", "silu", "add"} & set(names)


def test_what_a_kernel_cannot_do_stays_as_it_was(device):
    net = Net(16, 4, 6)
    x = net.conv(net.x, 16, 16)
    twice_used = op("Relu", x) + x
    broadcast = net.conv(twice_used, 16, 16, 3) + op("GlobalAveragePool", x)
    odd = net.cat(net.conv(broadcast, 16, 4, group=2), broadcast)
    shifted = net.resize(net.silu(odd, 20, 8), 3, coordinate_transformation_mode="align_corners")
    padded = net.silu(net.resize(net.silu(shifted, 8, 8), 2), 8, 8, 3)
    names = check(net, [padded], device, batch=1)
    assert [names.count(name) for name in ("relu", "add", "conv2d", "cat", "resample")] == [1, 2, 1, 1, 2]


@pytest.mark.parametrize("parts", [(64, 32), (64, 32, 32), (8, 24), (64, 128)])
def test_parts_of_any_widths(device, parts):
    net = Net(8, 5, 5)
    joined = net.cat(*(net.silu(net.x, 8, part) for part in parts))
    assert "cat" not in check(net, [net.silu(joined, sum(parts), 64)], device)


def test_of_two_convolutions_in_a_sum_one_adds(device):
    net = Net(8, 1, 1)
    x = op("Relu", net.conv(net.x, 8, 16) + net.conv(net.x, 8, 16))
    assert not {"add", "relu"} & set(check(net, [net.conv(x, 16, 2)], device))


@pytest.mark.parametrize(("kernel", "stride", "dilation"), [([5, 5], 1, 1), ([3, 2], 2, 2), ([13, 13], 1, 1)])
def test_max_pooling_pads_with_nothing(device, kernel, stride, dilation):
    net, window = Net(24, 7, 9), {"strides": [stride, 1], "dilations": [1, dilation]}
    pooled = op("MaxPool", net.x - 3, kernel_shape=kernel, pads=[side // 2 for side in kernel] * 2, **window)
    assert "max_pool" in check(net, [net.conv(pooled, 24, 8)], device, batch=2)


def test_a_deformable_convolution_leaves_the_others_fused(device):
    body = "shifts = Conv(x, a) y = DeformConv(x, b, shifts)"
    model = model_of(body, 19, (8, 3, 4), a=noise(2, 8, 1, 1) / 30, b=noise(8, 8, 1, 1))
    assert "camloom.convolution" in agreeing(model, [noise(3, 8, 3, 4)], device).code


def test_two_views_that_share_a_backbone_along_the_batch(device):
    net = Net(8, 2, 3)
    both = net.silu(op("Concat", net.x, net.x * 0.5, axis=0), 8, 8)
    left, right = op("Split", both, axis=0, num_outputs=2, outputs=2)
    assert not {"conv2d", "add"} & set(check(net, [net.conv(net.conv(right, 8, 8) + left, 8, 2)], device))


def test_an_enlargement_to_the_size_of_an_input_that_nothing_else_reads(device):
    net = Net(8, 2, 3)
    sizes = op("Shape", net.input("guide", ("batch", 8, 4, 6)))
    model = net.model(net.conv(op("Resize", net.x, None, None, sizes, mode="nearest"), 8, 8))
    assert "resample" not in agreeing(model, [noise(3, 8, 2, 3), noise(3, 8, 4, 6)], device).code


def test_a_nan_is_not_hidden(device):
    net, x = Net(8, 1, 3), torch.zeros(1, 8, 1, 3, device=device)
    pooled = op("MaxPool", op("Relu", net.conv(net.x, 8, 8)), kernel_shape=[1, 2])
    module, x[0, 0, 0, 0] = fused(lower(net.model(net.conv(pooled, 8, 1)), device, True), [x]), float("nan")
    assert module(x)[0].isnan().flatten().tolist() == [True, False]


def test_a_kernel_that_is_compiled_wrongly_is_refused(device, monkeypatch):
    launch, net = operators._launch, Net(8, 2, 2)
    monkeypatch.setattr(operators, "_launch", lambda *arguments: launch(*arguments).mul_(1.01))
    with pytest.raises(ArithmeticError, match=r"result of \[8, 2, 2\] is wrong"):
        check(net, [net.silu(net.x, 8, 8)], device)


def test_offsets_beyond_32_bits_are_refused():
    with pytest.raises(OverflowError):
        operators.max_pool(torch.empty(16, 8, 4096, 4096, device="meta"), [1, 1, 1, 1, 0, 0, 1, 1])


@pytest.mark.gpu
def test_a_compiled_engine_uses_them_at_every_batch():
    net = Net(8, 6, 10)
    model, x = net.model(*neck(net)), net.random.normal(size=(9, *net.shape)).astype("f4")
    with Engine.build(model, (1, 4, 9), "torch", "cuda") as engine, Engine.build(model, 9, device="cpu") as judge:
        wanted = judge.run({"x": x})
        with torch.profiler.profile(activities=[torch.profiler.ProfilerActivity.CUDA]) as profile:
            for count in (9, 1, 3, 4):
                for name, got in engine.run({"x": x[:count]}).items():
                    np.testing.assert_allclose(got, wanted[name][:count], atol=3e-3 * np.abs(wanted[name]).max())
        assert not engine._backend.notices and sum(event.name == "dense" for event in profile.events()) == 4 * 8


def test_a_frozen_normalisation_and_a_projecting_shortcut_join_their_convolutions(device):
    net = Net(16, 6, 5)
    factors, offsets = (net.random.uniform(0.5, 2, (1, 24, 1, 1)).astype("f4") for _ in range(2))
    inner = op("Relu", net.conv(net.x, 16, 24, 3, bias=False) * factors - offsets)
    joined = op("Relu", net.conv(inner, 24, 24) / factors + (offsets + net.conv(net.x, 16, 24) * 0.5))
    names = check(net, [net.conv(joined, 24, 8)], device)
    assert names.count("convolution") == 3 and not {"mul", "div", "sub", "add", "cat"} & set(names)


def test_a_factor_that_varies_by_place_or_overflows_stays(device):
    net = Net(8, 8, 8)
    by_place = net.conv(net.x, 8, 8) * net.random.normal(size=(8, 1)).astype("f4")
    tiny = net.conv(net.x, 8, 8, bias=False) * 1e-7
    assert check(net, [net.conv(by_place + tiny, 8, 8)], device).count("mul") == 2


@pytest.mark.parametrize("has_level_axis", [False, True])
def test_deformable_attention(device, has_level_axis):
    net, heads, queries, counts = Net(32, 6, 8), 2, 12, (2, 2) if has_level_axis else (3, 1)
    levels = [net.conv(net.x, 32, 32), net.conv(net.x, 32, 32, strides=[2, 2])]
    small = op("Reshape", net.conv(net.x, 32, heads * 12, strides=[2, 2]), np.array([-1, queries, 4, 3]))
    grid, weights = op("Split", small, np.array([2, 1]), axis=3, outputs=2)
    grids = op("Split", op("Tanh", grid * 0.1) * 5.0, np.array(counts), axis=2, outputs=2)
    samples = [
        op("GridSample", op("Reshape", level, np.array([-1, 16, 6 >> index, 8 >> index])), grids[index])
        for index, level in enumerate(levels)
    ]
    joined = op("Concat", *(op("Unsqueeze", x, np.array([3])) if has_level_axis else x for x in samples), axis=3)
    joined = op("Reshape", joined, np.array([0, 0, 0, -1])) if has_level_axis else joined
    summed = op("ReduceSum", joined * op("Reshape", weights, np.array([-1, 1, queries, 4])), np.array([3]), keepdims=0)
    names = check(net, [op("Reshape", summed, np.array([-1, 32, queries]))], device)
    assert names.count("sample") == 2 and "grid_sample" not in names


def test_attention_and_the_choice_of_queries(device):
    net = Net(16, 8, 8)
    cells = op("Transpose", op("Reshape", net.x, np.array([0, 16, 64])), perm=[0, 2, 1])
    weight, bias = (net.random.normal(0, 0.2, shape).astype("f4") for shape in ((16, 16), 16))
    mixed = op("Relu", op("MatMul", cells, weight) + bias) + net.random.normal(size=(1, 64, 16)).astype("f4")
    best = op("TopK", op("ReduceMax", cells, np.array([2]), keepdims=0), np.array([5]), outputs=2)[1]
    chosen = op("GatherElements", mixed, op("Tile", op("Unsqueeze", best, np.array([2])), np.array([1, 1, 16])), axis=1)
    weights = op("Softmax", op("MatMul", chosen * 0.25, op("Transpose", cells, perm=[0, 2, 1])), axis=2)
    names = check(net, [op("MatMul", weights, cells)], device)
    assert {"_attend", "_rows_of", "linear"} <= set(names) and not {"softmax", "gather"} & set(names)
