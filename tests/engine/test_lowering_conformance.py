"""ONNX's own node tests for every operator claimed. Each must match, or be refused for a known reason."""

import functools
import re
import warnings
from collections import Counter
from pathlib import Path
from unittest import mock

import numpy as np
import onnx
import pytest
from onnx import numpy_helper
from onnx.backend.test.loader import load_model_tests
from packaging.version import Version

from camloom.errors import ModelError
from tests import needs

torch = needs.module("torch")
lowering = needs.module("camloom.engine.backends.torch.lowering")
Builder = needs.module("camloom.engine.backends.torch.lowering.builder").Builder

PAGE = (Path(__file__).resolve().parents[2] / "docs" / "lowering.md").read_text()
PUBLISHED = re.search(
    r"\*\*(?P<passed>[\d,]+) of the (?P<all>[\d,]+) node tests\*\*.*?onnx (?P<onnx>[\d.]+\d)", PAGE, re.S
)
# The first words of a row in the page's table, and the refusals that it counts.
KNOWN_REFUSALS = {
    "Element types": "the element type (?!float(16|32|64);|int(8|16|32|64);|uint8;|bool;)",
    "Sequences": "inputs that are not tensors",
    "`Attention`": "a cache of keys|softcap=|(left|right)_window_size=|its optional output .qk_",
    "Training": "training_mode=1",
    "`AveragePool`": "dilations=",
    "`Resize`": "coordinate_transformation_mode=tf_crop_and_resize",
    "`Col2Im`": "windows over [34] axes",
    "`ScatterElements`": "reduction=mean",
    "`MaxPool`": "its optional output .z",
    "`Pad`": "negative pads with",
    "`Gemm`": "operands that are not matrices",
}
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
# Until onnx 1.24 this expected the indices to count in another shape than the output's.
CORRECTED = {"test_maxunpool_export_with_output_shape"}


@functools.cache
def cases():
    """By operator. A case of several nodes is another's function written out, or a small model."""
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        loaded = load_model_tests(kind="node")
    by_operator = {}
    for case in loaded:
        model, inputs, outputs = read(case)
        if len(model.graph.node) == 1 and not model.graph.node[0].domain and "_expanded" not in case.name:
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
        data = onnx.load_tensor(data) if isinstance(data, Path) else data
        changed.graph.initializer.append(
            data if isinstance(data, onnx.TensorProto) else numpy_helper.from_array(array(data))
        )
        changed.graph.initializer[-1].name = info.name
    return changed


def lowered(model):
    """The module, and the rank and dtype that the lowering claims for each node, which later operators rely on."""
    claims, call = {}, Builder.call

    def recording(*args, **kwargs):
        result = call(*args, **kwargs)
        claims[result.ref] = result.ndim, result.dtype
        return result

    with mock.patch.object(Builder, "call", recording):
        return lowering.lower(model, torch.device("cpu"), False), claims


def run(module, claims, inputs):
    interpreter = torch.fx.Interpreter(module, garbage_collect_values=False)
    tensors = [torch.tensor(array(data)) for data in inputs]
    interpreter.run(*tensors)
    for node, value in interpreter.env.items():
        if node in claims:
            assert (value.ndim, value.dtype) == claims[node], node.format_node()
    return module(*tensors)


def known_refusal(case, error):
    row = next((row for row, words in KNOWN_REFUSALS.items() if re.search(f"lacks ({words})", str(error))), None)
    # A later onnx has cases for attributes that do not exist yet. These must be refused, never answered wrongly.
    is_later = Version(onnx.__version__) > Version(PUBLISHED["onnx"])
    assert row or (is_later and " lacks " in str(error)), f"{case.name}: {error}"
    return row


def outcome(case, model, inputs, outputs):
    """Either "passed", "excluded" or the row of the refusal. A wrong result raises."""
    if case.name in EXCLUDED or (case.name in CORRECTED and Version(onnx.__version__) < Version("1.24")):
        return "excluded"
    if not all(info.type.HasField("tensor_type") for info in (*model.graph.input, *model.graph.output)):
        return "Sequences"
    results = []
    # Constant folding, the usual export with only the first input on the device, and every input there.
    for first in sorted({0, min(1, len(inputs)), len(inputs)}):
        try:
            module, claims = lowered(with_constants(model, inputs, first))
        except ModelError as error:
            if not (first and re.search("is not constant|depends on tensor data", str(error))):
                results.append(known_refusal(case, error))
            continue
        for got, wanted in zip(run(module, claims, inputs[:first]), outputs, strict=True):
            # The cases' own atol of 1e-7 is below float32's rounding where a result cancels to nearly zero.
            np.testing.assert_allclose(got.numpy(), array(wanted), case.rtol, 1e-6, err_msg=case.name, strict=True)
        results.append("passed")
    return next((result for result in results if result != "passed"), "passed")


@functools.cache
def outcomes(operator):
    return Counter(outcome(*case) for case in cases().get(operator, []))


@pytest.mark.parametrize("operator", sorted(lowering.covered()))
def test_onnx_node_tests(operator):
    if operator not in cases():
        pytest.skip(f"onnx {onnx.__version__} has no node test for {operator}")
    assert outcomes(operator)["passed"]


def test_the_page_lists_the_operators_and_the_exclusions():
    section = PAGE.split("## Operators")[1].split("\n## ")[0]
    rows = "".join(line for line in section.splitlines() if line.startswith("|"))
    assert sorted(re.findall(r"`(\w+)`", rows)) == sorted(lowering.covered())
    assert f"{len(lowering.covered())} operators" in section
    assert set(re.findall(r"`(test_\w+)`", PAGE)) == EXCLUDED | CORRECTED


def test_the_page_counts_the_node_tests():
    if onnx.__version__ != PUBLISHED["onnx"]:
        pytest.skip(f"the page counts the cases of onnx {PUBLISHED['onnx']}, and this is {onnx.__version__}")
    counted = sum(map(outcomes, lowering.covered()), Counter())
    published = {row: re.search(rf"^\| (\d+) \| {row}", PAGE, re.M) for row in KNOWN_REFUSALS}
    wanted = {row: int(found[1]) for row, found in published.items() if found}
    assert dict(counted) == wanted | {"passed": int(PUBLISHED["passed"].replace(",", "")), "excluded": len(EXCLUDED)}
    assert f"{counted.total():,}" == PUBLISHED["all"]
