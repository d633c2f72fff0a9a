"""Layers as plugins, which are subclasses of the real binding classes, and as steps between plans."""

import gc
from types import SimpleNamespace

import numpy as np
import pytest

import camloom
from camloom import Engine
from camloom.engine.backends.tensorrt import library, plugin
from camloom.errors import LayerError, ModelError
from camloom.graph.inference import infer_types
from camloom.layers import builtin, registry
from camloom.runtime.arrays import cupy_stream
from tests.layers.samples import LEAKY, leaky, noise
from tests.trt import arithmetic
from tests.trt.memory import delay
from tests.trt.networks import SLOPE, W, build, close, halve, host_only, layered, layered_answer, network


def plugins_in(trt):
    return [sum(node.op_type == plugin.NAME for node in model.graph.node) for model in trt.built]


@pytest.mark.parametrize(("is_rtx", "plugin_counts"), [(False, [3]), (True, [0, 0, 0])])
@pytest.mark.parametrize(("precision", "tolerance"), [("fp32", 1e-5), ("fp16", 0.02)])
def test_kernel_layers(install, device, is_rtx, plugin_counts, precision, tolerance):
    trt = install(device, is_rtx)
    engine = build(layered(), precision=precision)
    assert plugins_in(trt) == plugin_counts and not engine._backend.notices
    for batch in (4, 1, 3):
        x = noise(batch, 3, 2, 1)
        close(engine.run({"x": x})["y"], layered_answer(x), tolerance)


@pytest.mark.parametrize("is_rtx", [False, True])
def test_several_results_and_arithmetic_on_the_batch(install, device, is_rtx):
    install(device, is_rtx)
    net = camloom.Network()
    halves, signs = halve(net.input("x", ("batch", 6)))
    net.output("y", halves * 2)
    net.output("signs", signs)
    x = noise(16, 6)
    result = build(net, (1, 4, 16)).run({"x": x})
    close(result["y"], x.reshape(32, 3) * 2)
    assert result["signs"].dtype == np.int32 and (result["signs"] == (x > 0)).all()


def test_a_host_layer_cuts_the_model_and_kernels_stay_inside(trt, tmp_path):
    engine, x = build(network(lambda x: leaky(host_only(leaky(x, slope=0.5)), slope=0.0) @ W, 6)), noise(3, 6)
    assert plugins_in(trt) == [1, 1]
    assert engine._backend.notices == [
        'layer "host_only" has no cuda version, so it runs on the host, between TensorRT plans'
    ]
    close(engine.run({"x": x})["y"], np.maximum(np.cumsum(np.where(x > 0, x, x / 2), -1), 0) @ W)
    with pytest.raises(ModelError, match='"host_only" runs outside TensorRT, so the engine is in pieces'):
        engine.export_plan(tmp_path / "model.plan")


def test_a_rule_that_needs_equal_sizes_runs_between_plans(host_trt):
    def same(a, b):
        if a != b:
            raise ValueError("they differ")
        return a

    total = camloom.layer(lambda a, b: a + b, name="total", shape=same, cuda=lambda a, b: a + b)
    x = noise(2, 6)
    close(build(network(lambda x: total(x, x * 2) + 1, 6)).run({"x": x})["y"], x * 3 + 1)
    assert plugins_in(host_trt) == [0, 0]


def test_bindings_that_garble_a_field_get_no_plugins(host_trt, monkeypatch):
    host_trt.PluginField = lambda name, data, kind: SimpleNamespace(data=np.full(len(data), data[0], np.int8))
    found, x = library.Library(host_trt, is_rtx=False), noise(2, 3, 2, 1)
    monkeypatch.setattr(library, "load", lambda: found)
    close(build(layered()).run({"x": x})["y"], layered_answer(x))
    assert plugins_in(host_trt) == [0, 0, 0]


def test_built_in_layers_as_plugins(trt):
    def layers(x):
        return builtin.max_pool2d(builtin.prelu(x, slope=SLOPE), kernel_size=3, stride=2, padding=1)

    x = noise(3, 3, 9, 8)
    close(build(network(layers, 3, 9, 8), inline=False).run({"x": x})["y"], layers(x))
    assert plugins_in(trt) == [2]


def test_an_engine_keeps_its_layer_when_the_name_is_defined_again(trt):
    def scaled(factor):
        return camloom.layer(lambda x: x * factor, name="scaled", cuda=lambda x: x * factor)

    nets = [network(scaled(factor), 6) for factor in (2, 3)]
    x = noise(2, 6)
    for factor, engine in zip((2, 3), list(map(build, nets)), strict=True):
        close(engine.run({"x": x})["y"], x * factor)


def test_a_changed_shape_rule_gets_a_new_plan_and_an_old_plan_is_stopped(host_trt, tmp_path):
    def head(count):
        def cut(x):
            return x[:, :count]

        return camloom.layer(cut, name="head", cuda=cut, shape=lambda x: (x[0], count))

    build(network(head(2), 6)).export_plan(tmp_path / "old.plan")
    assert build(network(head(3), 6)).run({"x": noise(2, 6)})["y"].shape == (2, 3)
    assert len(host_trt.built) == 2
    with pytest.raises(LayerError, match=r"gives float32\[2, 3\], but the plan has room for float32\[2, 2\]"):
        Engine.load(tmp_path / "old.plan", trust=True).run({"x": noise(2, 6)})


def test_an_exported_plan_keeps_attributes_and_names_a_missing_layer(trt, tmp_path, caplog, monkeypatch):
    build(layered()).export_plan(tmp_path / "model.plan")
    assert """runs "flat", "leaky", "my_prelu" through camloom's Python plugin""" in caplog.text
    x = noise(4, 3, 2, 1)
    for _ in range(5):
        gc.collect()
        close(Engine.load(tmp_path / "model.plan", trust=True).run({"x": x})["y"], layered_answer(x))
    monkeypatch.delitem(registry._DEFINED, "leaky")
    with pytest.raises(LayerError, match="needs the layer 'leaky', which is not registered"):
        Engine.load(tmp_path / "model.plan", trust=True)


@pytest.mark.gpu
def test_a_wrong_kernel_is_refused(install):
    install("cuda")
    wrong = camloom.layer(leaky.__wrapped__, name="wrong", cuda=LEAKY.replace("if (i < n)", "if (i < 6)"))
    with pytest.raises(ModelError, match='refused: at batch 3, the output "y" differs from the reference in 12 of 18'):
        build(network(lambda x: wrong(x, slope=0.1), 6))


@pytest.mark.gpu
def test_a_kernel_that_does_not_compile_gives_its_own_error(install):
    install("cuda")
    broken = camloom.layer(leaky.__wrapped__, name="broken", cuda=LEAKY.replace("x[i] * slope", "nowhere"))
    with pytest.raises(LayerError, match=r"does not compile.*nowhere"):
        build(network(lambda x: broken(x, slope=0.1), 6))


@pytest.mark.gpu
@pytest.mark.parametrize("dtype", ["float32", "float16"])
def test_enqueue_keeps_to_its_stream(install, dtype):
    """Two contexts on two streams, with batches of 1 and 3 that are written behind a slow kernel, 1,000 times."""
    import cupy

    trt, model = install("cuda"), network(lambda x: leaky(x, slope=0.25), 8).to_onnx()
    (node,) = (node for node in model.graph.node if node.op_type == "leaky")
    fields = {x.name: x.s.decode() for x in plugin.plugin_node(node, infer_types(model)).attribute}
    with plugin.serving(library.load()):
        creator = plugin.registered_creator(library.load())
        made = arithmetic.create(trt, creator, {plugin.FIELD: fields[plugin.FIELD]}, "RUNTIME")
    values = -4 * np.arange(1, 1001, dtype=dtype)
    source, contexts = cupy.asarray(values), []
    for batch in (1, 3):
        descs = [arithmetic.described(trt, (batch, 8), dtype)]
        arrays = cupy.zeros((batch, 8), dtype), cupy.zeros((1000, batch, 8), dtype)
        attached = arithmetic.taken(made.attach_to_context(None))
        contexts.append((attached, cupy.cuda.Stream(non_blocking=True), descs, *arrays))
    cupy.cuda.Device().synchronize()
    for index in range(1000):
        for attached, stream, descs, x, y in contexts:
            with cupy_stream(0, stream.ptr):
                delay(1_000_000)
                x[...] = source[index]
            attached.on_shape_change(descs, descs)
            attached.enqueue(descs, descs, [x.data.ptr], [y[index].data.ptr], 0, stream.ptr)
    cupy.cuda.Device().synchronize()
    for *_, y in contexts:
        np.testing.assert_array_equal(y.get(), np.broadcast_to(values[:, None, None] / 4, y.shape))
