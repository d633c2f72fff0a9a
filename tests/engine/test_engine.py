"""The contract that every back end keeps."""

import logging
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import onnx.parser
import onnxruntime
import pytest
from onnx import numpy_helper

from camloom import CamloomError, Engine
from camloom.devices import cuda_problem
from camloom.engine import BatchProfile
from tests import needs
from tests.arrays import KINDS, get, put

NET = """
<ir_version: 8, opset_import: ["": 17]>
net (float[1,3,8,8] images) => (float[1,4,64] maps, float[4,1] by_channel)
<int64[3] shape = {1,4,64}>
{
    features = Conv<pads=[1,1,1,1]>(images, weights)
    active = Relu(features)
    maps = Reshape(active, shape)
    peaks = ReduceMax<axes=[2], keepdims=0>(maps)
    by_channel = Transpose(peaks)
}
"""
gpu = pytest.mark.gpu
BUILDS = [
    pytest.param(("onnxruntime", "cpu", "auto", False), id="onnxruntime"),
    pytest.param(("torch", "cpu", "auto", False), id="torch"),
    pytest.param(("torch", "cuda", "fp32", False), id="torch-graphs", marks=gpu),
    pytest.param(("auto", "auto", "auto", True), id="torch-compiled", marks=gpu),
]
TOLERANCE = {"fp32": 1e-5, "fp16": 2e-2}  # sums of 27 products near 1, at 24 and 11 bits


def network(text=NET):
    model = onnx.parser.parse_model(text)
    model.graph.initializer.append(numpy_helper.from_array(images(4, 99)[..., :3, :3].copy() - 0.4, "weights"))
    return model


def images(batch, seed=0, side=8):
    return np.random.default_rng(seed).random((batch, 3, side, side), np.float32)


def assert_right(engine, outputs, x):
    session = onnxruntime.InferenceSession(network().SerializeToString())
    maps, by_channel = zip(*(session.run(None, {"images": sample[None]}) for sample in x), strict=True)
    for name, expected in (("maps", np.concatenate(maps)), ("by_channel", np.concatenate(by_channel, axis=1))):
        actual = get(outputs[name])
        assert (actual.dtype, actual.shape) == (expected.dtype, expected.shape)
        np.testing.assert_allclose(actual, expected, atol=TOLERANCE[engine.precision])


@pytest.fixture(scope="module", params=BUILDS)
def engine(request):
    backend, device, precision, compile = request.param
    if backend != "onnxruntime":
        needs.module("torch")
    with Engine.build(network(), (1, 4, 11), backend, device, precision, compile=compile) as engine:
        assert not engine._backend.notices
        yield engine


def test_every_batch_of_the_profile_and_results_stay_valid(engine):
    runs = [(images(batch, batch), engine.run({"images": images(batch, batch)})) for batch in (11, *range(1, 11))]
    for x, outputs in runs:
        assert_right(engine, outputs, x)


@pytest.mark.parametrize("kind", KINDS)
def test_gives_the_kind_it_got(engine, kind):
    x = put(images(3), kind)
    outputs = engine.run({"images": x})
    assert type(outputs["maps"]) is type(x)
    assert str(getattr(outputs["maps"], "device", "")) == str(getattr(x, "device", ""))
    assert_right(engine, outputs, images(3))


def test_strided_read_only_and_float64_input(engine):
    x = images(2).astype(np.float64)[::-1]
    x.flags.writeable = False
    assert_right(engine, engine.run({"images": x}), x.astype(np.float32))


def test_threads_share_it(engine):
    with ThreadPoolExecutor(4) as pool:
        for seed, outputs in enumerate(pool.map(lambda n: engine.run({"images": images(1 + n % 11, n)}), range(40))):
            assert_right(engine, outputs, images(1 + seed % 11, seed))


@pytest.mark.parametrize(
    ("inputs", "message"),
    [
        ({"images": images(12)}, r"the batch is 12, outside the engine's profile \(min 1, opt 4, max 11\)"),
        ({"images": images(0)}, "the batch is 0"),
        ({"image": images(1)}, r"the model takes a dict with the keys \['images'\]"),
        ({"images": images(1, side=9)}, r"is float32\[1, 3, 9, 9\]; the model takes images float32\[batch,3,8,8\]"),
        ({"images": images(1).astype(np.uint8)}, "is uint8"),
    ],
)
def test_wrong_inputs_are_named(engine, inputs, message):
    with pytest.raises(CamloomError, match=message):
        engine.run(inputs)


@pytest.mark.parametrize("device", needs.DEVICES)
def test_a_free_input_size(device):
    needs.module("torch")
    text = '<ir_version: 8, opset_import: ["": 17]> g (float[n,3,h,w] x) => (float[n,4,a,b] y) { y = Conv(x, weights) }'
    with Engine.build(network(text), backend="torch", device=device) as engine:
        assert [engine.run({"x": images(2, side=side)})["y"].shape for side in (5, 9)] == [(2, 4, 3, 3), (2, 4, 7, 7)]


STATEFUL = """
<ir_version: 8, opset_import: ["": 17]>
g (float[batch,3,8,8] x, float[%s,batch,3] state) => (float[batch,3] y)
{
    peaks = ReduceMax<axes=[2,3], keepdims=0>(x)
    past = ReduceMean<axes=[0], keepdims=0>(state)
    y = Add(peaks, past)
}
"""


@pytest.mark.parametrize("steps", ["2", "steps"])
def test_an_input_that_holds_the_batch_on_a_later_axis(steps):
    x, state = images(3), images(3)[:, :, :2, 0].transpose(2, 0, 1)
    with Engine.build(onnx.parser.parse_model(STATEFUL % steps), device="cpu") as engine:
        np.testing.assert_allclose(engine.run({"x": x, "state": state})["y"], x.max((2, 3)) + state.mean(0), 1e-6)
        for count in (1, 2):  # the first would be broadcast
            with pytest.raises(CamloomError, match=rf"batches of \[{count}, 3\]"):
                engine.run({"x": x, "state": state[:, :count]})


def test_a_failure_on_torch_prints_nothing(capsys):
    needs.module("torch")
    text = '<ir_version: 8, opset_import: ["": 17]> g (float[n,3,h,w] x) => (float[n,4,a,b] y) { y = Conv(x, weights) }'
    engine = Engine.build(network(text), (1, 1, 1), "torch", "cpu")
    with pytest.raises(CamloomError, match="PyTorch failed at batch 1"):
        engine.run({"x": images(1, side=2)})
    assert not capsys.readouterr().err


@pytest.mark.parametrize(
    ("arguments", "options"), [(["x.onnx"], {}), (["x.onnx", 8, "torch"], {}), ([], {"model": ""})]
)
def test_the_constructor_names_build_and_load(arguments, options):
    with pytest.raises(CamloomError, match=r"Engine\.build.*Engine\.load"):
        Engine(*arguments, **options)


UNLOWERED = '<ir_version: 8, opset_import: ["": 17]> g (float[1,3,8,8] x) => (float[1,3] y) { y = Det(x) }'


def test_torch_refuses_an_operator_by_name():
    needs.module("torch")
    with pytest.raises(CamloomError, match=r'Det node with output "y".*onnxruntime'):
        Engine.build(onnx.parser.parse_model(UNLOWERED), (1, 1, 1), "torch", "cpu")


@gpu
def test_auto_says_why_it_left_torch(caplog):
    with Engine.build(onnx.parser.parse_model(UNLOWERED), (1, 1, 1)) as engine:
        assert engine.backend == "onnxruntime"
    assert [record.levelno for record in caplog.records if "Det" in record.message] == [logging.WARNING]


def test_choices():
    with Engine.build(network(), device="cpu") as engine:
        assert str(engine) == "onnxruntime on cpu, fp32, batch 1 to 32"
    with pytest.raises(CamloomError, match="closed"):
        engine.run({"images": images(1)})
    if cuda_problem(0):
        assert Engine.build(network()).reason.startswith("no GPU: ")


@pytest.mark.parametrize(
    ("choice", "message"),
    [
        ({"device": "cuda:99"}, "device cuda:99 is not available"),
        ({"device": "gpu"}, "use auto, cpu, cuda or cuda:N"),
        ({"backend": "troch"}, 'did you mean "torch"'),
        ({"device": "cpu", "precision": "fp16"}, "runs this model as it is stored, in fp32"),
        ({"batch": (4, 2, 8)}, "1 <= min <= opt <= max"),
    ],
)
def test_an_explicit_choice_that_cannot_be_had_is_an_error(choice, message):
    with pytest.raises(CamloomError, match=message):
        Engine.build(network(), **choice)


def test_buckets():
    assert BatchProfile(1, 64, 64).buckets() == [1, 2, 4, 8, 12, 16, 24, 32, 48, 64]
    assert BatchProfile(3, 5, 10).buckets() == [4, 5, 8, 10]


@gpu
def test_sizes_that_there_is_no_time_to_plan_run_at_the_next_one(monkeypatch):
    monkeypatch.setattr(needs.module("camloom.engine.backends.torch.cuda_graphs"), "_PLANNING_S", 0)
    with Engine.build(network(), (1, 32, 32), "torch", "cuda", "fp32", compile=False) as engine:
        assert len(engine._backend._replayer._graphs) == 3
        for batch in (1, 3, 9, 17, 32):
            assert_right(engine, engine.run({"images": images(batch)}), images(batch))
