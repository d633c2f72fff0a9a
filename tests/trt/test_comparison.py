"""An engine that differs from its reference is refused, and one that only rounds is not."""

import numpy as np
import pytest

from camloom import Engine
from camloom.engine.backends.tensorrt.comparison import compare
from camloom.errors import ModelError
from tests.graph.models import noise, parse
from tests.graph.test_precision import MODELS
from tests.needs import data, module
from tests.trt.networks import build, plain

FAULTS = {
    "scaled": (lambda y: y * 1.1, r"at batch 1, .* differs from the reference in \d of 5 values, first at \[0, \d\]"),
    "first image only": (lambda y: y[:1].repeat(len(y), 0), r"at batch 3, .* first at \[1, 0\]"),
    "not a number": (lambda y: y * np.nan, "with nan for"),
}


@pytest.mark.parametrize("precision", ["fp16", "fp32"])
@pytest.mark.parametrize("fault", FAULTS)
def test_a_wrong_engine_is_refused_and_not_kept(host_trt, plans, fault, precision):
    spoil, message = FAULTS[fault]
    host_trt.spoil = lambda name, y: spoil(y)
    with pytest.raises(ModelError, match=f"the TensorRT 11.4.0 engine is refused: .*{message}") as caught:
        build(plain(), precision=precision)
    assert ('precision="fp32"' in str(caught.value)) == (precision == "fp16")
    assert not list(plans.glob("*"))


def test_one_overflow_among_thousands_is_enough(host_trt):
    host_trt.spoil = lambda name, y: np.where(np.arange(4000) == 7, np.inf, y)
    with pytest.raises(ModelError, match=r"in 1 of 4,000 values, first at \[0, 7\] with inf"):
        build(plain(noise(6, 4000)), precision="fp16")


def test_boxes_do_not_hide_wrong_scores(host_trt):
    model = parse(
        "(float[batch,2,50] x) => (float[batch,4,50] y) { s = Sigmoid(x) b = Mul(s, side) y = Concat<axis = 1>(b, s) }",
        side=640.0,
    )
    host_trt.spoil = lambda name, y: y + 0.1
    with pytest.raises(ModelError, match=r"in 100 of 200 values, first at \[0, 2, 0\]"):
        build(model, precision="fp16")


def test_near_ties_are_a_notice_and_the_other_outputs_still_count(host_trt):
    text = "(float[batch,6] x) => (float[batch,200] v, int64[batch,200] i) { p = MatMul(x, w) v, i = TopK(p, k) }"
    model = parse(text, w=noise(6, 1) + noise(6, 200) * 1e-4, k=[200])
    notices = build(model, precision="fp16")._backend.notices
    assert notices == ['the output "i" is unchecked, since rounding alone changes it on noise']
    host_trt.spoil = lambda name, y: y * 2
    with pytest.raises(ModelError, match='the output "v" differs'):
        build(model, precision="fp16")
    with pytest.raises(ModelError, match='the output "i" differs'):
        host_trt.spoil = lambda name, y: y[:, ::-1] if name == "i" else y
        build(parse(text, w=noise(6, 200), k=[200]))


@pytest.mark.parametrize("name", MODELS)
def test_real_models_pass_in_float16(host_trt, name):
    size = (48, 64) if name == "mtcnn_pnet" else None
    engine = build(data(f"models/{name}.onnx"), (1, 1, 2), "fp16", input_size=size)
    assert engine._backend.notices == []


def test_real_rounding_passes_where_a_model_amplifies_it_and_a_fault_still_does_not():
    """ONNX Runtime computes float16 in float32, but PyTorch rounds at each step. YOLOX is sensitive to dark noise."""
    module("torch")
    engine = Engine.build(data("models/yolox_nano.onnx"), (1, 1, 1), "torch", "cpu", "fp16")

    def run(arrays, batch):
        return list(engine.run({"images": arrays[0]}).values())

    assert compare(engine._plan, "fp16", run, "it") == []
    every_tenth = np.arange(3549)[:, None] % 10 == 0
    with pytest.raises(ModelError, match="it is refused"):
        compare(engine._plan, "fp16", lambda *given: [run(*given)[0] + every_tenth], "it")
