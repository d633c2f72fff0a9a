"""A transformer detector through the whole path, with ONNX Runtime on the model as exported as the judge."""

import numpy as np
import pytest

from camloom import Engine
from camloom.graph import make_dynamic
from tests import needs
from tests.engine.lowering_detector import examples, exported

torch = needs.module("torch")
lowering = needs.module("camloom.engine.backends.torch.lowering")
CPU = torch.device("cpu")
# For logits, which are about 1, and for boxes, which are shares of the picture.
TOLERANCES = {
    "fp32": (5e-5, 1e-5),  # Sums in another order.
    "fp16": (1e-2, 2e-3),  # Some twenty products in a row, each rounded to 11 bits.
}


def assert_detects(outputs, count, precision):
    logits, boxes_cxcywh, best, scores = (np.asarray(output) for output in outputs)
    wanted = [output[:count] for output in examples()[1]]
    for_logits, for_boxes = TOLERANCES[precision]
    np.testing.assert_allclose(scores, wanted[3], rtol=0, atol=for_logits, strict=True)
    np.testing.assert_array_equal(best, wanted[2], strict=True)
    np.testing.assert_allclose(logits, wanted[0], rtol=0, atol=for_logits, strict=True)
    np.testing.assert_allclose(boxes_cxcywh, wanted[1], rtol=0, atol=for_boxes, strict=True)


@pytest.mark.parametrize(
    ("device", "precision", "compile"),
    [
        ("cpu", "fp32", False),
        ("cpu", "fp16", False),
        pytest.param("cuda", "fp32", False, marks=pytest.mark.gpu),
        pytest.param("cuda", "fp16", False, marks=pytest.mark.gpu),
        pytest.param("cuda", "fp16", True, marks=pytest.mark.gpu, id="cuda-fp16-compiled"),
    ],
)
def test_engine_detects_at_every_batch(device, precision, compile):
    with Engine.build(exported(), (1, 2, 4), "torch", device, precision, compile=compile) as engine:
        assert not engine._backend.notices
        for count in (4, 1, 3, 2):
            assert_detects(engine.run({"x": examples()[0][:count]}).values(), count, precision)


def test_detector_compiles_once_for_every_batch():
    module, graphs = lowering.lower(make_dynamic(exported()), CPU, True), []
    torch.compiler.reset()
    compiled = torch.compile(module, backend=lambda graph, _: graphs.append(graph) or graph, fullgraph=True)
    for count in (2, 3, 4):
        x = torch.from_numpy(examples()[0][:count])
        torch._dynamo.mark_dynamic(x, 0)
        assert_detects(compiled(x), count, "fp16")
    assert len(graphs) == 1


def test_products_are_half_and_positions_are_not():
    module = lowering.lower(exported(), CPU, True)
    interpreter = torch.fx.Interpreter(module, garbage_collect_values=False)
    interpreter.run(torch.from_numpy(examples()[0][:1]))

    def dtypes(*functions):
        return {value.dtype for node, value in interpreter.env.items() if node.target in functions}

    assert dtypes(torch.conv2d, torch.matmul, torch.einsum) == {torch.float16}
    assert dtypes(torch.sin, torch.cos, torch.log, torch.sigmoid, torch.nn.functional.grid_sample) == {torch.float32}
