"""Layers on every back end, at every batch."""

import gc
import logging
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import onnx.parser
import onnxruntime
import pytest
from PIL import Image

import camloom
from camloom import CamloomError, Engine, Network, layers, ops
from camloom.graph.pieces import cut
from tests import needs
from tests.arrays import get, put
from tests.engines import BUILDS, COMPILED, build
from tests.layers.samples import flat, leaky, noise, prelu, prelu_reference
from tests.memory import in_use

on_builds = pytest.mark.parametrize("how", BUILDS)
gpu = pytest.mark.gpu


def model(text, opset=13):
    return onnx.parser.parse_model(f'<ir_version: 8, opset_import: ["": {opset}, "plugins": 1]> {text}')


@pytest.mark.parametrize("how", [*BUILDS, COMPILED])
def test_kernel_layers_between_standard_nodes(how):
    weight, slope, net = noise(4, 3, 1, 1), noise(4, seed=1), Network()
    x = net.input("x", ("batch", 3, 5, 6))
    features = x.conv2d(weight)
    net.output(
        "flat", flat(leaky(prelu(features, slope=slope).conv2d(np.eye(4)[..., None, None]), slope=0.25) + features)
    )
    net.output("peak", layers.find_peaks(x, threshold=0.5, max_peaks=4))
    with build(net, (1, 4, 9), how) as engine:
        assert [str(spec) for spec in engine.outputs[:2]] == ["flat float32[batch,120]", "peak_x float32[batch,4]"]

        def run(batch):
            return engine.run({"x": noise(batch, 3, 5, 6, seed=batch)})

        with ThreadPoolExecutor(3) as pool:
            runs = list(pool.map(run, range(1, 10)))
    for batch, outputs in enumerate(runs, 1):
        x = noise(batch, 3, 5, 6, seed=batch)
        features = np.einsum("bchw,oc->bohw", x, weight[..., 0, 0])
        expected = flat(leaky(prelu_reference(features, slope=slope), slope=0.25) + features)
        np.testing.assert_allclose(outputs["flat"], expected, atol=1e-5 if engine.precision == "fp32" else 3e-2)
        if engine.precision == "fp32":
            np.testing.assert_array_equal(outputs["peak_scores"], ops.find_peaks(x, threshold=0.5, max_peaks=4).scores)


@on_builds
@pytest.mark.parametrize("name", ["pnet", "rnet"])
def test_mtcnn_with_its_prelu_nodes_replaced_equals_the_original(name, how):
    path = needs.data(f"models/mtcnn_{name}.onnx")
    net = Network(path)
    assert net.replace("PRelu", prelu) == {"pnet": 3, "rnet": 4}[name]
    assert "PRelu" not in {node.op_type for node in net.to_onnx().graph.node}
    original = onnxruntime.InferenceSession(path)
    size = {"pnet": (37, 50), "rnet": (24, 24)}[name]
    with build(net, (1, 4, 8), how, input_size=size) as engine:
        for batch in (1, 3, 8):
            feed = {engine.inputs[0].name: noise(batch, *size, 3) / 2}
            for actual, expected in zip(engine.run(feed).values(), original.run(None, feed), strict=True):
                np.testing.assert_allclose(actual, expected, atol=2e-5)  # float32 sums in another order


def plates():
    rows = [line.split("\t") for line in needs.data("plates/labels.tsv").read_text().splitlines()]
    rows = [row for row in rows if row[0].endswith(".jpg")]
    pictures = [np.asarray(Image.open(needs.data(f"plates/{row[0]}")).convert("RGB").resize((94, 24))) for row in rows]
    batch = (np.stack(pictures)[..., ::-1].transpose(0, 3, 1, 2).astype(np.float32) - 127.5) / 128
    return np.ascontiguousarray(batch), [row[1] for row in rows]


def plate_reader():
    net = Network(camloom.make_dynamic(needs.data("models/lprnet_batch4.onnx")))
    net.output(layers.ctc_decode(net.outputs.pop("output"), blank=67, layout="BCT"))
    return net


@pytest.mark.parametrize("how", [BUILDS[0], BUILDS[2], COMPILED])
def test_lprnet_with_ctc_appended_reads_the_same_at_every_batch(how):
    (pictures, truth), alphabet = plates(), needs.data("models/lprnet_chars.txt").read_text().split()
    rng, readings = np.random.default_rng(0), [set() for _ in truth]
    with build(plate_reader(), (1, 8, 32), how) as engine:
        for batch in rng.permutation(32) + 1:
            chosen = rng.permutation(50)[:batch]
            outputs = engine.run({"input": pictures[chosen]})
            for number, tokens, length in zip(chosen, outputs["tokens"], outputs["lengths"], strict=True):
                readings[number].add("".join(alphabet[token] for token in tokens[:length]))
    assert [len(texts) for texts in readings] == [1] * 50
    assert sum(texts == {text} for texts, text in zip(readings, truth, strict=True)) >= 46


def memory_growth(engine, feed, largest, changes):
    sizes = np.random.default_rng(0).integers(1, largest + 1, changes)

    def used():
        gc.collect()
        if engine.gpu is None:
            return np.array([in_use(), 0])
        torch, cupy = needs.module("torch"), needs.module("cupy")
        return np.array([in_use(), torch.cuda.memory_reserved() + cupy.get_default_memory_pool().total_bytes()])

    for size in 3 * list(range(largest, 0, -1)):
        engine.run(feed(size))
    before = used()
    for size in sizes:
        engine.run(feed(size))
    return used() - before


@gpu
def test_lprnet_keeps_its_memory_over_10000_changes_of_batch():
    pictures = plates()[0]
    with build(plate_reader(), (1, 8, 32), BUILDS[2].values[0]) as engine:
        host, device = memory_growth(engine, lambda size: {"input": pictures[:size]}, 32, 10_000)
    assert (host < 4 << 20, device) == (True, 0), host


def growth_of_pieces():
    net, x = Network(), noise(32, 18, 68)
    net.output(layers.ctc_decode(leaky(net.input("x", ("batch", 18, 68)) * 2, slope=0.1).softmax(), blank=67))
    with Engine.build(net, device="cpu") as engine:
        return memory_growth(engine, lambda size: {"x": x[:size]}, 32, 10_000)[0]


def test_pieces_keep_their_memory_over_10000_changes_of_batch():
    """In a process of its own, whose resident size owes nothing to the heap that other tests left."""
    script = "from tests.layers.test_in_engines import growth_of_pieces; print(growth_of_pieces())"
    assert int(subprocess.check_output([sys.executable, "-c", script])) < 2 << 20


CHANNELS_LAST = """
g (float[10,24,94,3] image) => (float[10,3,2256] y)
<int64[4] whole = {10,24,94,3}, int64[3] rows = {10,3,2256}>
{
    same = Reshape(image, whole)
    planes = Transpose<perm=[0,3,1,2]>(same)
    active = NODE<slope=0.1, plugin_version="1">(planes)
    y = Reshape(active, rows)
}
"""


def assert_runs_at_every_batch(engine):
    for batch in range(1, 11):
        x = noise(batch, 24, 94, 3, seed=batch)
        expected = leaky(x.transpose(0, 3, 1, 2), slope=0.1).reshape(batch, 3, -1)
        np.testing.assert_allclose(engine.run({"image": x})["y"], expected, rtol=1e-6)


@on_builds
@pytest.mark.parametrize("node", ["plugins.leaky", "leaky"])
def test_a_channels_last_model_with_a_custom_node_runs_at_every_batch(node, how):
    with build(model(CHANNELS_LAST.replace("NODE", node)), (1, 4, 10), how) as engine:
        assert_runs_at_every_batch(engine)


@pytest.mark.parametrize("node", ["plugins.Stranger_TRT", "Other_TRT"])
def test_a_node_without_a_layer_is_worked_around_and_reported_as_unchecked(node, caplog):
    original, name = model(CHANNELS_LAST.replace("NODE", node)), node.removeprefix("plugins.")
    dynamic = camloom.make_dynamic(original)
    assert [x for x in dynamic.graph.node if x.op_type == name] == [original.graph.node[2]]
    assert [(entry.key, entry.value) for entry in dynamic.metadata_props] == [("camloom.unproven", name)]
    assert [record.levelno for record in caplog.records if f"unchecked for {name}" in record.message] == [
        logging.WARNING
    ]
    with pytest.raises(CamloomError, match=rf"needs the layer '{name}'.*@camloom.layer\(name='{name}'\).*--layers"):
        Engine.build(dynamic)
    camloom.layer(leaky.__wrapped__, name=name)
    assert_runs_at_every_batch(Engine.build(dynamic, device="cpu"))


def test_a_node_without_a_layer_has_its_declared_shape_or_else_the_guess_is_named():
    text = "g (float[4,6] x) => (float[4,2] y) <int64[2] s = {4,2} MORE> { a = plugins.Pool(x) y = Reshape(a, s) }"
    dynamic = camloom.make_dynamic(model(text.replace("MORE", ", float[4,2,1] a")))
    assert str(camloom.graph.outputs_of(dynamic)[0]) == "y float32[batch,2]"
    with pytest.raises(CamloomError, match='taking "a", from a custom node with no layer, to have its input\'s shape'):
        camloom.make_dynamic(model(text.replace("MORE", "")))


def test_a_layer_that_mixes_samples_or_breaks_its_rule_is_refused():
    for function, message in [(lambda x: x - x.mean(0), "influence each other"), (lambda x: x[:1], "batch 3.*shape")]:
        net = Network()
        net.output("y", camloom.layer(function, name="odd")(net.input("x", ("batch", 4))))
        with pytest.raises(CamloomError, match=message):
            Engine.build(net, device="cpu")


@pytest.mark.parametrize(
    ("node", "message"),
    [
        ("leaky<slope=0.1, gain=2>(x)", "has no attribute 'gain'"),
        ("leaky<slope=0.1>(x, x)", "has 2 inputs and 1 outputs"),
    ],
)
def test_a_node_that_does_not_fit_its_layer(node, message):
    with pytest.raises(CamloomError, match=f'the leaky node with output "y".*{message}'):
        Engine.build(model(f"g (float[n,2] x) => (float[n,2] y) {{ y = {node} }}"))


@on_builds
@pytest.mark.parametrize("inline", [True, False])
def test_an_expression_is_inlined(how, inline):
    net, slope, x = Network(), noise(3), noise(5, 3, 9, 7)
    pooled = layers.max_pool2d(layers.prelu(net.input("x", (1, 3, 9, 7)), slope=slope), kernel_size=2, ceil_mode=True)
    net.output("y", layers.reshape(pooled, shape=(-1, 4)))
    with build(net, (1, 2, 5), how, inline=inline) as engine:
        assert sum(node.domain == "camloom" for node in engine.graph.graph.node) == (0 if inline else 3)
        expected = ops.max_pool2d(ops.prelu(x, slope), 2, ceil_mode=True).reshape(5, 15, 4)
        np.testing.assert_array_equal(engine.run({"x": x})["y"], expected)


@on_builds
def test_decoding_appended_to_a_detector(how):
    path, x = needs.data("models/yolox_nano.onnx"), np.random.default_rng(0).random((3, 3, 416, 416), np.float32) * 255
    net, options = Network(path), {"input_size": (416, 416), "score_threshold": 0.001, "max_detections": 20}
    net.output(layers.decode_yolo(net.outputs["output"], layout="yolox", **options))
    with build(net, (1, 3, 3), how) as engine:
        outputs = engine.run({"images": put(x, how[1])})
    expected = ops.decode_yolo(outputs["output"], "yolox", **options)
    assert get(expected.counts).min() > 0
    for name in ("boxes", "scores", "class_ids", "indices", "counts"):
        np.testing.assert_array_equal(get(outputs[name]), get(getattr(expected, name)), strict=True)


def test_pieces_pass_data_and_make_their_sizes_again():
    text = """g (float[n,4] x) => (float[n,4] y, float[n,4] x2, float[1] c) <float[1] c = {3}> {
        a = Neg(x) s = Shape(a) b = leaky<slope=0.5>(a) k = leaky<slope=1.0>(c) d = Reshape(b, s) e = Add(d, a)
        y = Mul(e, k) x2 = leaky<slope=2.0>(x) }"""
    parts = cut(model(text))
    assert [[node.op_type for node in part.graph.node] for part in parts if hasattr(part, "graph")] == [
        ["Neg"],
        ["Shape", "Reshape", "Add", "Mul"],
    ]
    engine, x = Engine.build(model(text), (1, 1, 1), device="cpu"), np.float32([[2, -2, 0, 4]])
    engine.run({"x": x})["c"][:] = 0
    assert [y.tolist() for y in engine.run({"x": x}).values()] == [[[-9, 12, 0, -18]], [[2, -4, 0, 4]], [3]]


def test_dynamo_traces_a_layer_whole_and_leaves_the_batch_free():
    torch, net = needs.module("torch"), Network()
    grown = camloom.layer(lambda x: x.reshape(-1, 2), name="grown", shape=lambda x: (np.prod(x) // 2, 2))
    net.output("y", grown(leaky(net.input("x", ("batch", 6)), slope=0.5)) + 1)
    graphs = []
    with Engine.build(net, backend="torch", device="cpu") as engine:
        compiled = torch.compile(engine._backend._module, backend=lambda g, _: graphs.append(g) or g, fullgraph=True)
        for batch in (2, 5, 7):
            x = torch.from_numpy(noise(batch, 6))
            torch._dynamo.mark_dynamic(x, 0)
            np.testing.assert_array_equal(compiled(x)[0], leaky(x, slope=0.5).reshape(-1, 2) + 1)
    assert len(graphs) == 1


@gpu
def test_a_layer_without_a_cuda_version_runs_on_the_host_with_a_notice(caplog):
    net, x = Network(), noise(3, 4)
    net.output("y", camloom.layer(lambda x: np.sort(x), name="ordered")(net.input("x", ("batch", 4))) * 2)
    with Engine.build(net, device="cuda") as engine:
        np.testing.assert_array_equal(get(engine.run({"x": put(x, "cuda")})["y"]), np.sort(x) * 2)
    assert 'layer "ordered" has no cuda version' in caplog.text


@gpu
def test_a_functions_temporary_arrays_stay_the_graphs_own():
    cupy, net, x = needs.module("cupy"), Network(), noise(4, 1000)
    chain = camloom.layer(lambda x: (x + 1) * 2, name="chain", cuda=lambda x: (x + 1) * 2)
    net.output("y", chain(net.input("x", ("batch", 1000))))
    cupy.get_default_memory_pool().free_all_blocks()
    before = cupy.get_default_memory_pool().total_bytes()
    with build(net, 4, BUILDS[2].values[0]) as engine:
        assert cupy.get_default_memory_pool().total_bytes() == before
        np.testing.assert_array_equal(engine.run({"x": x})["y"], (x + 1) * 2)


@gpu
def test_two_engines_on_two_busy_streams_keep_their_own_answers():
    torch, net = needs.module("torch"), Network()
    net.output("n", layers.find_peaks(leaky(net.input("x", ("batch", 1, 8, 8)), slope=0.1), threshold=0.5).counts)
    engines, streams = [build(net, 2, BUILDS[2].values[0]) for _ in "ab"], [torch.cuda.Stream() for _ in "ab"]
    maps = torch.zeros(2, 1, 1, 8, 8, device="cuda")
    maps[0, ..., 0, 0] = maps[1, ..., 0, 0:6:2] = 1
    torch.cuda.synchronize()
    counts = []
    for turn in range(2000):
        with torch.cuda.stream(streams[turn % 2]):
            torch.cuda._sleep(100_000)
            counts.append(engines[turn % 2].run({"x": maps[turn // 2 % 2] + 0})["n"])
    torch.cuda.synchronize()
    assert torch.cat(counts).tolist() == [1, 1, 3, 3] * 500


@pytest.mark.parametrize("node", ["Both_TRT", "undeclared.Both_TRT"])
def test_an_old_model_with_a_plugins_node_is_inlined(node):
    camloom.layer(
        lambda x: (x, -x), name="Both_TRT", outputs={"a": None, "b": None}, expression=lambda x: {"b": -x, "a": x}
    )
    old = model(f"g (float[4,2] x) => (float[4,2] y) {{ a, b = {node}(x) y = Sub(a, b) }}", opset=11)
    assert Engine.build(old, device="cpu").run({"x": np.float32([[1, 2]])})["y"].tolist() == [[2, 4]]


def test_a_node_without_a_layer_may_move_the_batch():
    dynamic = camloom.make_dynamic(model("g (float[4,68,18] x) => (float[18,4,68] y) { y = plugins.TimeMajor(x) }"))
    assert str(camloom.graph.outputs_of(dynamic)[0]) == "y float32[18,batch,68]"
