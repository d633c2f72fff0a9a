"""make_dynamic on different kinds of input: symbolic, free-sized, several, and of other types."""

import numpy as np
import onnx
import pytest

from camloom.graph import make_dynamic
from tests.graph.models import converted, dims, noise, op_types, parse, run, tiled

CHAIN = "shape = Shape(x) h = Gather(shape, two) w = Gather(shape, three)"
INDICES = {"zero": [0], "one": [1], "two": [2], "three": [3], "open": [-1]}


@pytest.mark.parametrize("n", [1, 4])
def test_a_shape_chain_over_fixed_sizes_becomes_a_constant(n):
    text = f"(float[{n},4,2,3] x) => (float[] y) {{ {CHAIN} to = Concat<axis=0>(baked, open, w) y = Reshape(x, to) }}"
    assert op_types(converted(parse(text, baked=[n], **INDICES), n)) == ["Reshape"]


@pytest.mark.parametrize(("batch", "n"), [("1", 1), ("4", 4), ("N", 1), ("N", 4)])
@pytest.mark.parametrize(
    "body",
    [
        "to = Concat<axis=0>(baked, open, w) y = Reshape(x, to)",
        "hw = Mul(h, w) to = Concat<axis=0>(baked, three, hw) y = Reshape(x, to)",
        "to = Concat<axis=0>(baked, three, w, h) y = Resize(x, , , to)",
        "to = Concat<axis=0>(baked, one, h, w) zeros = ConstantOfShape(to) y = Concat<axis=1>(x, zeros)",
        "to = Concat<axis=0>(baked, one, h, w) ones = ConstantOfShape<value=float[1] {1}>(to) y = Add(x, ones)",
        """planes = Mul(baked, three) to = Concat<axis=0>(planes, open) r = Reshape(x, to) m = Softmax(r)
           back = Concat<axis=0>(baked, three, h, w) y = Reshape(m, back)""",
        """t = Transpose<perm=[0,2,3,1]>(x) to = Concat<axis=0>(open, three) r = Reshape(t, to)
           rows = Shape<end=1>(r) each = Div(rows, baked)
           back = Concat<axis=0>(baked, each, open) y = Reshape(r, back)""",
        """count = Size(x) each = Div(count, baked) to = Concat<axis=0>(baked, each) y = Reshape(x, to)""",
    ],
)
def test_free_height_and_width_stay_free(batch, n, body):
    model = parse(f"(float[{batch},3,H,W] x) => (float[] y) {{ {CHAIN} {body} }}", baked=[n], **INDICES)
    assert dims(converted(model, n).graph.input[0]) == ["batch", 3, "H", "W"]


@pytest.mark.parametrize("n", [1, 4, 10])
@pytest.mark.parametrize("body", ["y = Reshape(x, to)", "y = Resize(x, , , sizes)", "y = Concat<axis=1>(x, token)"])
def test_a_symbolic_input_with_a_baked_inside_is_mended(n, body):
    constants = {"to": [n, -1], "sizes": [n, 5, 16], "token": tiled(noise(1, 1, 8), n)}
    converted(parse(f"(float[N,5,8] x) => (float[] y) {{ {body} }}", **constants), n)


@pytest.mark.parametrize(
    "body",
    [
        "s = Shape<end=1>(x) to = Concat<axis=0>(s, open) y = Reshape(x, to)",
        "s = Shape(x) n = Gather(s, first) all = Range(first, n, step) y = Gather(x, all)",
        "parts = SplitToSequence<axis=1>(x) y = SequenceAt(parts, step)",
    ],
)
def test_a_sound_dynamic_model_keeps_its_nodes(body):
    model = parse(f"(float[N,3,4] x) => (float[] y) {{ {body} }}", first=0, step=1, open=[-1])
    assert list(converted(model, 1).graph.node) == list(model.graph.node)


def test_converting_twice_changes_nothing_more():
    text = "(float[4,3,4] x) => (float[] y) { c = Concat<axis=1>(token, x) y = Reshape(c, to) }"
    once = make_dynamic(parse(text, token=tiled(noise(1, 1, 4), 4), to=[4, 16]))
    assert make_dynamic(once) == once


@pytest.mark.parametrize("n", [1, 4])
def test_only_inputs_that_hold_samples_get_a_batch(n):
    text = f"""(float[1] gain, float[{n},3,4] x, float[{n},4] shift, float[4] scale, float[4,5] w, float bias)
        => (float[] y) {{
        s = Unsqueeze(shift, one) a = Add(x, s) b = Mul(a, scale) c = MatMul(b, w)
        d = Mul(c, gain) y = Add(d, bias) }}"""
    dynamic = converted(parse(text, one=[1]), n)
    assert [dims(value) for value in dynamic.graph.input] == [[1], ["batch", 3, 4], ["batch", 4], [4], [4, 5], []]


def test_a_shared_input_expanded_to_the_batch():
    text = "(float[4,3,5] x, float[2,5] prompt) => (float[] y) { e = Expand(prompt, to) y = Concat<axis=1>(e, x) }"
    assert dims(converted(parse(text, to=[4, 2, 5]), 4).graph.input[1]) == [2, 5]


def test_picture_sizes_as_a_second_input():
    text = (
        "(float[1,5,2] x, int64[1,2] size) => (float[] y) { f = Cast<to=1>(size) u = Unsqueeze(f, one) y = Mul(x, u) }"
    )
    assert dims(converted(parse(text, one=[1]), 1).graph.input[1]) == ["batch", 2]


@pytest.mark.parametrize("dtype", ["uint8", "float16", "double"])
def test_channels_last_in_other_types(dtype):
    text = f"""({dtype}[10,6,10,3] x) => (float[] y) {{
        f = Cast<to=1>(x) t = Transpose<perm=[0,3,1,2]>(f) c = Conv(t, w) y = Reshape(c, to) }}"""
    converted(parse(text, w=noise(10, 3, 3, 3), to=[10, 10, 32]), 10, atol=1e-3)


def test_stale_shapes_are_dropped_and_metadata_is_kept():
    model = parse("(float[4,6] x) => (float[1,7] y) <float[1,6] r> { r = Relu(x) y = Reshape(r, to) }", to=[4, 2, 3])
    onnx.helper.set_model_props(model, {"names": "{0: 'person'}"})
    dynamic = make_dynamic(model)
    assert dims(dynamic.graph.output[0]) == ["batch", 2, 3]
    assert dynamic.metadata_props == model.metadata_props
    assert run(dynamic, x=noise(7, 6))[0].shape == (7, 2, 3)


def test_unsorted_and_unused_nodes():
    text = "(float[2,6] x) => (float[] y) { y = Reshape(r, to) unused = ReduceMean(x) r = Relu(x) }"
    assert op_types(converted(parse(text, to=[2, 3, 2]), 2)) == ["Relu", "Reshape"]


def test_local_functions_are_looked_into():
    model = onnx.parser.parse_model("""
        <ir_version: 8, opset_import: ["": 17, "mine": 1]> net (float[2,6] x) => (float[] y) { y = mine.Fold(x) }
        <domain: "mine", opset_import: ["": 17]>
        Fold (a) => (b) { to = Constant<value=int64[3] {2,3,2}>() b = Reshape(a, to) }""")
    converted(model, 2)


def test_an_input_that_is_also_the_output():
    x = noise(3, 4)
    np.testing.assert_array_equal(run(make_dynamic(parse("(float[1,4] x) => (float[1,4] x) {}")), x=x)[0], x)
