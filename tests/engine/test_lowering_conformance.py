"""ONNX's own node tests for every operator claimed. Each must match, or be refused for a known reason."""

import re
import warnings
from pathlib import Path

import numpy as np
import onnx
import pytest
from onnx import numpy_helper
from onnx.backend.test.loader import load_model_tests

from camloom.errors import ModelError
from tests import needs

torch = needs.module("torch")
lowering = needs.module("camloom.engine.lowering")
Builder = needs.module("camloom.engine.lowering.builder").Builder
OPERATORS = needs.module("camloom.engine.lowering.registry").OPERATORS

KNOWN_REFUSALS = re.compile(
    "lacks (the element type (?!float(16|32|64);|int(8|16|32|64);|uint8;|bool;)"
    "|operands that are not matrices|negative pads with|training_mode=1|dilations="
    "|antialias=1|keep_aspect_ratio_policy="
    "|coordinate_transformation_mode=(tf_crop_and_resize|half_pixel_symmetric))"
)
EXCLUDED = {
    # ONNX's reference and ONNX Runtime disagree, and models are made against the latter.
    "test_resize_downsample_scales_linear_align_corners",
    "test_resize_downsample_scales_cubic_align_corners",
    # PyTorch raises when the module runs: it has no maximum of nothing, and crops no more than there is.
    "test_reduce_max_empty_set",
    "test_reduce_max_empty_set_bool",
    "test_reduce_min_empty_set",
    "test_constant_pad_negative_pads",
}
# Their further outputs (indices, masks, statistics) are refused, so only the first is compared.
FIRST_OUTPUT_ONLY = {"MaxPool", "Dropout", "LayerNormalization"}


@pytest.fixture(scope="module")
def cases():
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        loaded = load_model_tests(kind="node")
    by_operator = {}
    for case in loaded:
        model, inputs, outputs = read(case)
        if len(model.graph.node) == 1 and not lowering.unsupported(model) and case.name not in EXCLUDED:
            by_operator.setdefault(model.graph.node[0].op_type, []).append((case, model, inputs, outputs))
    return by_operator


def read(case):
    """Older releases of onnx ship the cases as files, and newer ones generate them."""
    if case.model is not None:
        return case.model, *case.data_sets[0]
    folder = Path(case.model_dir)
    data = [sorted((folder / "test_data_set_0").glob(f"{kind}_*.pb")) for kind in ("input", "output")]
    return onnx.load(folder / "model.onnx"), *data


def array(data):
    data = onnx.load_tensor(data) if isinstance(data, Path) else data
    return numpy_helper.to_array(data) if isinstance(data, onnx.TensorProto) else np.asarray(data)


def with_constants(model, inputs, first):
    """The model with its inputs from `first` on turned into weights."""
    changed = onnx.ModelProto()
    changed.CopyFrom(model)
    for info, data in list(zip(model.graph.input, inputs, strict=True))[first:]:
        changed.graph.initializer.append(numpy_helper.from_array(array(data), info.name))
    return changed


@pytest.fixture
def claims(monkeypatch):
    """The rank and dtype that the lowering claims for each node, which later operators rely on."""
    made, call = {}, Builder.call

    def recording(*args, **kwargs):
        result = call(*args, **kwargs)
        made[result.ref] = result.ndim, result.dtype
        return result

    monkeypatch.setattr(Builder, "call", recording)
    return made


def run(module, inputs, claims):
    interpreter = torch.fx.Interpreter(module, garbage_collect_values=False)
    tensors = [torch.tensor(array(data)) for data in inputs]
    interpreter.run(*tensors)
    for node, value in interpreter.env.items():
        if node in claims:
            assert (value.ndim, value.dtype) == claims[node], node.format_node()
    return module(*tensors)


@pytest.mark.parametrize("operator", sorted(OPERATORS))
def test_onnx_node_tests(cases, claims, operator):
    if operator not in cases:
        pytest.skip(f"onnx {onnx.__version__} has no node test for {operator}")
    passed = 0
    for case, model, inputs, outputs in cases[operator]:
        if not all(info.type.HasField("tensor_type") for info in model.graph.input):
            continue
        if operator in FIRST_OUTPUT_ONLY:
            del model.graph.output[1:]
        wanted_outputs = [array(data) for data in outputs[: len(model.graph.output)]]
        # Every input on the device, the usual export with only the first there, and constant folding.
        for first in sorted({len(inputs), min(1, len(inputs)), 0}):
            try:
                module = lowering.lower(with_constants(model, inputs, first), torch.device("cpu"), False)
            except ModelError as error:
                needs_constants = first > 0 and re.search("is not constant|depends on tensor data", str(error))
                assert needs_constants or KNOWN_REFUSALS.search(str(error)), f"{case.name}: {error}"
                continue
            for got, wanted in zip(run(module, inputs[:first], claims), wanted_outputs, strict=True):
                # The cases' own atol of 1e-7 is below float32's rounding where a result cancels to nearly zero.
                np.testing.assert_allclose(got.numpy(), wanted, case.rtol, 1e-6, err_msg=case.name, strict=True)
            passed += 1
    assert passed
