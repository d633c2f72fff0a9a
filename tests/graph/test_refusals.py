"""Models that cannot take another batch, and the equivalence check that catches what the rules get wrong."""

import numpy as np
import pytest

from camloom.errors import BatchError, ModelError
from camloom.graph import make_dynamic
from camloom.graph.dynamic import rules
from camloom.graph.dynamic.rules import arithmetic
from tests.graph.models import converted, noise, parse

CONSTANTS = {"first": 0, "zero": [0], "one": [1], "two": [2], "pads": [1, 0, 0, 0, 0, 0], "tiny": 1e-6}
MIXING = {
    "ReduceMean": "m = ReduceMean<axes=[0]>(r)",
    "ReduceMax": "m = ReduceMax(r)",
    "Softmax": "m = Softmax<axis=0>(r)",
    "Gather": "m = Gather(r, first)",
    "CumSum": "m = CumSum(r, first)",
    "LayerNormalization": "m = LayerNormalization<axis=0>(r, gains)",
    "Einsum": 'm = Einsum<equation="bij->ij">(r)',
    "RandomNormalLike": "m = RandomNormalLike(r)",
    "LpNormalization": "m = LpNormalization<axis=0>(r)",
}


def refusal(model):
    with pytest.raises(BatchError) as caught:
        make_dynamic(model)
    assert "\n" not in str(caught.value)
    return str(caught.value)


@pytest.mark.parametrize(("batch", "n"), [("1", 1), ("4", 4), ("N", 1)])
@pytest.mark.parametrize("op_type", MIXING)
def test_the_first_node_that_mixes_samples_is_named(batch, n, op_type, capfd):
    text = f"""(float[{batch},4,4] x) => (float[] y) {{
        r = Relu(x) {MIXING[op_type]} faint = Mul(m, tiny) a = Add(x, faint) y = Softmax<axis=0>(a) }}"""
    message = refusal(parse(text, gains=noise(n, 4, 4), **CONSTANTS))
    assert f'{op_type} with output "m"' in message
    assert ("run it at the batch" if batch == "N" else f"run it at batch {n}") in message
    assert capfd.readouterr() == ("", "")


@pytest.mark.parametrize(
    ("op_type", "body"),
    [
        ("Slice", "y = Slice(x, zero, two)"),
        ("Split", "y, rest = Split(x)"),
        ("Pad", "y = Pad(x, pads)"),
        ("Reshape", "y = Reshape(x, across)"),
        ("Add", "y = Add(x, each)"),
        ("Concat", "y = Concat<axis=0>(x, each)"),
        ("MatMul", "f = Flatten(x) t = Transpose(f) y = MatMul(f, t)"),
        ("MatMul", "t = Transpose(x) y = MatMul(t, square)"),
        ("Resize", "y = Resize(x, , scales)"),
        ("NonZero", "n = NonZero(x) y = Cast<to=1>(n)"),
        ("DynamicQuantizeLinear", "q, y, z = DynamicQuantizeLinear(x)"),
        ("GatherND", "y = GatherND(x, backwards)"),
    ],
)
def test_other_uses_of_the_batch_axis(op_type, body):
    constants = {"across": [2, 32], "each": noise(4, 4, 4), "square": noise(4, 4), "scales": [2.0, 1.0, 1.0]}
    model = parse(
        f"(float[4,4,4] x) => (float[] y) {{ {body} }}", backwards=[[3], [2], [1], [0]], **constants, **CONSTANTS
    )
    assert f"dynamic: {op_type} with output" in refusal(model)


def test_non_max_suppression():
    text = "(float[1,9,4] x, float[1,2,9] scores) => (int64[] y) { y = NonMaxSuppression(x, scores, two) }"
    assert 'NonMaxSuppression with output "y"' in refusal(parse(text, two=[2]))


def test_softmax_before_opset_13_takes_in_the_later_axes():
    text = "(float[2,3,4] x) => (float[] y) { t = Transpose<perm=[1,0,2]>(x) y = Softmax<axis=0>(t) }"
    assert 'Softmax with output "y"' in refusal(parse(text, 11))
    converted(parse(text, 13), 2)


def test_mixing_in_a_second_input_is_not_blamed_on_a_later_node():
    text = "(float[4,5] x, float[4,5] other) => (float[] y) { m = Softmax<axis=0>(other) y = Add(x, m) }"
    assert 'Softmax with output "m"' in refusal(parse(text))


def test_mixing_is_refused_even_where_no_made_up_input_shows_it():
    text = "(float[N,4] x) => (float[] y) { m = ReduceMax<axes=[0]>(x) over = Greater(m, big) y = Where(over, big, x) }"
    assert 'ReduceMax with output "m"' in refusal(parse(text, big=1e6))


def test_a_batch_baked_into_a_branch():
    text = """(float[2,6] x) => (float[] y) { y = If(yes) <
        then_branch = a () => (float[] p) { p = Reshape(x, to) }, else_branch = b () => (float[] q) { q = Neg(x) }> }"""
    assert 'If with output "y"' in refusal(parse(text, yes=True, to=[2, 6]))


def test_an_operator_that_onnx_runtime_lacks(capfd):
    assert "Mystery" in refusal(parse("(float[1,4] x) => (float[1,4] y) { y = com.microsoft.Mystery(x) }"))
    assert capfd.readouterr() == ("", "")


def test_an_opset_that_onnx_runtime_lacks():
    with pytest.raises(ModelError, match=r"^model .* has opset 99, .* export it again at \d+ or lower, [^:]*$"):
        make_dynamic(parse("(float[1,4] x) => (float[1,4] y) { y = Relu(x) }", 99))


def test_no_input_with_an_axis():
    assert "no input has an axis" in refusal(parse("(float x) => (float y) { y = Relu(x) }"))


@pytest.mark.parametrize("n", [1, 3, 4])
@pytest.mark.parametrize("dtype", ["float", "float16"])
@pytest.mark.parametrize(
    ("op_type", "body"),
    [
        ("Slice", "m = Slice(r, last, before, zero, last)"),
        ("CumSum", "m = CumSum(r, first)"),
        ("ReduceMax", "m = ReduceMax<axes=[0]>(r)"),
    ],
)
def test_the_proof_catches_a_wrong_rule_behind_a_faint_output(n, dtype, op_type, body, monkeypatch):
    """The samples move the output by less than the tolerance of its type."""
    monkeypatch.setitem(rules._RULES, op_type, arithmetic.unchanged)
    code, faint = (1, 4e-6) if dtype == "float" else (10, 5e-4)
    text = f"""({dtype}[{n},4,4] x) => ({dtype}[] y) {{
        f = Cast<to=1>(x) r = Abs(f) {body} s = Mul(m, faint) a = Add(s, unit) y = Cast<to={code}>(a) }}"""
    model = parse(text, last=[-1], before=[np.iinfo(np.int64).min], faint=faint, unit=1.0, **CONSTANTS)
    assert f'{op_type} with output "m"' in refusal(model)


def near_ties(monkeypatch, rest):
    """Scores that are all but equal, and a rewrite that rounds them differently, as kernels do at another batch."""

    def rounds_differently(step):
        step.become("Mul", [step.input(0), step.constant(1 + 2e-7 * noise(50))])
        return step.data_layout()

    monkeypatch.setitem(rules._RULES, "Identity", rounds_differently)
    text = f"""(float[1,50] x) => (float[] y) {{
        m = ReduceMean<axes=[1]>(x) faint = Mul(x, tiny) a = Add(m, faint) scores = Identity(a)
        best, at = TopK(scores, count) picked = GatherElements<axis=1>(x, at) {rest} }}"""
    return parse(text, count=[20], **CONSTANTS)


def test_rounding_that_reorders_near_ties_is_no_fault(monkeypatch):
    assert make_dynamic(near_ties(monkeypatch, "y = Relu(picked)")).graph.output[0].name == "y"


def test_near_ties_do_not_hide_or_take_the_blame_for_a_later_fault(monkeypatch):
    monkeypatch.setitem(rules._RULES, "CumSum", arithmetic.unchanged)
    assert 'CumSum with output "y"' in refusal(near_ties(monkeypatch, "y = CumSum(picked, first)"))
