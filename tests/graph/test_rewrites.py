"""Each place where an exporter writes the batch size down."""

import numpy as np
import onnx
import pytest

from camloom.graph import make_dynamic
from tests.graph.models import converted, dims, newest_opset, noise, op_types, parse, run, tiled

# 4 is also the size of other axes in most of these models.
batches = pytest.mark.parametrize("n", [1, 4, 10])


def constant(model, name):
    return onnx.numpy_helper.to_array(next(each for each in model.graph.initializer if each.name == name)).tolist()


def test_reshape_constant():
    model = parse("(float[1,6,2,2] x) => (float[1,2,3,2,2] y) { y = Reshape(x, to) }", to=[1, 2, 3, 2, 2])
    x = noise(5, 6, 2, 2)
    dynamic = make_dynamic(model)
    np.testing.assert_array_equal(run(dynamic, x=x)[0], x.reshape(5, 2, 3, 2, 2), strict=True)
    assert dims(dynamic.graph.input[0]) == ["batch", 6, 2, 2]
    assert dims(dynamic.graph.output[0]) == ["batch", 2, 3, 2, 2]
    assert op_types(dynamic) == ["Reshape"]


def test_a_shared_constant_changes_only_on_the_batch_path():
    text = "(float[1,6,2,2] x) => (float[1,2,3,2,2] y) { a = Reshape(x, to) b = Reshape(w, to) y = Add(a, b) }"
    dynamic = converted(parse(text, to=[1, 2, 3, 2, 2], w=noise(24)), 1)
    assert constant(dynamic, dynamic.graph.node[1].input[1]) == [1, 2, 3, 2, 2]


@pytest.mark.parametrize("batch", ["1", "N"])
def test_reshape_with_a_leading_one_and_an_open_size(batch):
    dynamic = make_dynamic(parse(f"(float[{batch},4] x) => (float[1,2,2] y) {{ y = Reshape(x, to) }}", to=[1, -1, 2]))
    x = np.arange(8, dtype=np.float32).reshape(2, 4)
    np.testing.assert_array_equal(run(dynamic, x=x)[0], x.reshape(2, 2, 2), strict=True)
    assert constant(dynamic, dynamic.graph.node[0].input[1]) == [0, -1, 2]


def test_resize_sizes_become_scales():
    text = '(float[1,1,2,2] x) => (float[1,1,4,4] y) { y = Resize<mode="nearest">(x, , , sizes) }'
    dynamic = make_dynamic(parse(text, sizes=[1, 1, 4, 4]))
    fills = np.float32([1, 2, 3]).reshape(3, 1, 1, 1)
    (y,) = run(dynamic, x=np.tile(fills, (1, 1, 2, 2)))
    np.testing.assert_array_equal(y, np.tile(fills, (1, 1, 4, 4)), strict=True)
    assert constant(dynamic, dynamic.graph.node[0].input[2]) == [1, 1, 2, 2]


@batches
@pytest.mark.parametrize("opset", [11, 13, 19])
@pytest.mark.parametrize("side", [14, 23])
def test_resize_to_any_size(n, opset, side):
    text = f'(float[{n},2,7,7] x) => (float[] y) {{ y = Resize<mode="linear">(x, none, none, sizes) }}'
    converted(parse(text, opset, none=np.zeros(0), sizes=[n, 2, side, side]), n)


@batches
@pytest.mark.parametrize("opset", [9, 10, 11, 13, 18, 21, newest_opset()])
def test_every_opset_with_constant_nodes(n, opset):
    def listed(name, values, since):
        if opset < since:
            return "", f"<{name}={values}>", ""
        return f"{name}{since} = Constant<value=int64[{len(values)}] {{{str(values)[1:-1]}}}>()", "", f", {name}{since}"

    made, attribute, operand = listed("axes", [0], 13)
    cut = "Slice<starts=[0,1], ends=[{n},3], axes=[0,2]>(r)" if opset < 10 else "Slice(r, starts, ends, along)"
    text = f"""(float[{n},4,4] x) => (float[] y) {{
        to = Constant<value=int64[4] {{{n},2,4,2}}>() r = Reshape(x, to) s = {cut.format(n=n)}
        {made} u = Unsqueeze{attribute}(s{operand}) m = Softmax<axis=4>(u) y = Squeeze{attribute}(m{operand}) }}"""
    converted(parse(text, opset, starts=[0, 1], ends=[n, 3], along=[0, 2]), n)


@batches
def test_allowzero(n):
    converted(parse(f"(float[{n},4,2] x) => (float[] y) {{ y = Reshape<allowzero=1>(x, to) }}", to=[n, -1]), n)


@batches
def test_batch_moved_by_transpose_is_named_on_its_axis(n):
    text = f"(float[{n},4,2,2] x) => (float[] y) {{ t = Transpose<perm=[1,2,0,3]>(x) y = Reshape(t, to) }}"
    dynamic = converted(parse(text, to=[8, n, 2]), n)
    assert dims(dynamic.graph.output[0]) == [8, "batch", 2]


@batches
def test_rows_merged_for_gemm_and_split_again(n):
    text = f"""(float[{n},4,6] x) => (float[] y, float[] rows) {{
        r = Reshape(x, merged) rows = Gemm<transB=1>(r, w, b) y = Reshape(rows, apart) }}"""
    dynamic = converted(parse(text, merged=[n * 4, 6], apart=[n, 4, 5], w=noise(5, 6), b=noise(5)), n)
    assert dims(dynamic.graph.output[1]) == ["batch*4", 5]
    assert "Shape" not in op_types(dynamic)


@batches
@pytest.mark.parametrize("order", ["[1,0,2]", "[1,2,0]"])
def test_sequence_first_attention(n, order):
    """[T, B, C] -> [T, B*heads, d] -> [B*heads, T, d], with a bias for each head tiled to the batch."""
    text = f"""(float[{n},4,8] x) => (float[] y) {{
        s = Transpose<perm=[1,0,2]>(x) p = MatMul(s, w)
        q3 = Reshape(p, heads) k3 = Reshape(s, heads) v3 = Reshape(s, heads)
        q = Transpose<perm=[1,0,2]>(q3) k = Transpose<perm=[1,2,0]>(k3) v = Transpose<perm={order}>(v3)
        scores = MatMul(q, k) biased = Add(scores, bias) weights = Softmax(biased) mixed = MatMul(weights, v)
        back = Transpose<perm=[1,0,2]>(mixed) flat = Reshape(back, rows) out = Gemm(flat, w)
        steps = Reshape(out, apart) y = Transpose<perm=[1,0,2]>(steps) }}"""
    constants = {"heads": [4, n * 2, 4], "rows": [4 * n, 8], "apart": [4, n, 8], "bias": tiled(noise(2, 4, 4), n)}
    converted(parse(text, w=noise(8, 8), **constants), n, atol=1e-4)


@batches
def test_a_wrong_guess_at_a_merged_axis_is_taken_back(n):
    text = f"""(float[{n},3,8] x) => (float[] y) {{
        s = Transpose<perm=[1,0,2]>(x) r = Reshape(s, merged) m = Softmax<axis=1>(r)
        b = Reshape(m, apart) y = Transpose<perm=[1,0,2]>(b) }}"""
    converted(parse(text, merged=[3 * n, 2, 4], apart=[3, n, 8]), n)


@batches
def test_bias_tiled_along_a_step_major_merged_axis(n):
    text = f"""(float[{n},3,2] x) => (float[] y) {{
        s = Transpose<perm=[1,0,2]>(x) r = Reshape(s, merged) a = Add(r, bias) y = Reshape(a, apart) }}"""
    converted(parse(text, merged=[3 * n, 2], apart=[3, n, 2], bias=np.repeat(noise(3, 2), n, 0)), n)


@batches
@pytest.mark.parametrize(
    "token",
    ["Identity(stored)", "Expand(one, full)", "Tile(one, repeats)", "ConstantOfShape<value=float[1] {2}>(full)"],
)
@pytest.mark.parametrize("use", ["Concat<axis=1>(token, x)", "Add(x, token)", "MatMul(token, x)"])
def test_constants_tiled_to_the_batch(n, token, use):
    one = noise(1, 1, 4)
    text = f"(float[{n},4,4] x) => (float[] y) {{ token = {token} y = {use} }}"
    dynamic = converted(parse(text, one=one, stored=tiled(one, n), full=[n, 1, 4], repeats=[n, 1, 1]), n)
    assert "Concat" in use or "Shape" not in op_types(dynamic)


@batches
def test_expand_and_tile_of_the_samples(n):
    text = f"(float[{n},1,4] x) => (float[] y, float[] z) {{ y = Expand(x, full) z = Tile(x, repeats) }}"
    converted(parse(text, full=[2, n, 3, 4], repeats=[1, 2, 3]), n)


@batches
def test_a_constant_output_follows_the_batch(n):
    text = f"(float[{n},4] x) => (float[] y, float[] anchors) {{ y = Relu(x) anchors = Expand(grid, full) }}"
    converted(parse(text, grid=noise(1, 5, 2), full=[n, 5, 2]), n)


@batches
@pytest.mark.parametrize("dtype", [np.int32, np.int64])
def test_slice_ends(n, dtype):
    text = f"(float[{n},4,4] x) => (float[] y) {{ y = Slice(x, starts, ends) }}"
    converted(parse(text, starts=np.array([0, 1], dtype), ends=np.array([n, 3], dtype)), n, sizes=(1, 12))


@batches
@pytest.mark.parametrize("opset", [13, 18])
@pytest.mark.parametrize("parting", ["a, b = Split(r, halves)", "a = Slice(r, zero, half) b = Slice(r, half, all)"])
def test_two_views_stacked_on_the_batch_axis_part_again(n, opset, parting):
    text = f"""(float[{n},4] x) => (float[] y) {{
        m = Neg(x) both = Concat<axis=0>(x, m) r = Softmax(both) {parting} y = Sub(a, b) }}"""
    converted(parse(text, opset, halves=[n, n], zero=[0], half=[n], all=[2 * n]), n)


@batches
def test_unequal_split_of_stacked_batches(n):
    text = f"""(float[{n},4] x) => (float[] a, float[] y) {{
        e = Exp(x) m = Neg(x) three = Concat<axis=0>(x, e, m) a, rest = Split(three, sizes)
        b, c = Split(rest, halves) y = Mul(b, c) }}"""
    converted(parse(text, sizes=[n, 2 * n], halves=[n, n]), n)


@batches
@pytest.mark.parametrize("state", [np.zeros((1, 1, 4)), noise(1, 1, 4)], ids=["zeros", "learned"])
def test_lstm_first_state(n, state):
    text = f"""(float[{n},4,3] x) => (float[] y, float[] h) {{
        s = Transpose<perm=[1,0,2]>(x) y, h = LSTM<hidden_size=4>(s, w, r, , lengths, state, state) }}"""
    constants = {"state": tiled(state, n, 1), "lengths": np.full(n, 4, np.int32)}
    dynamic = converted(parse(text, w=noise(1, 16, 3), r=noise(1, 16, 4), **constants), n)
    assert [dims(value) for value in dynamic.graph.output] == [[4, 1, "batch", 4], [1, "batch", 4]]


@batches
def test_a_state_that_is_an_input_has_its_batch_on_axis_1(n):
    text = f"""(float[{n},5,3] x, float[1,{n},6] state) => (float[] h) {{
        s = Transpose<perm=[1,0,2]>(x) y, h = GRU<hidden_size=6>(s, w, r, , , state) }}"""
    dynamic = converted(parse(text, w=noise(1, 18, 3), r=noise(1, 18, 6)), n)
    assert dims(dynamic.graph.input[1]) == [1, "batch", 6]


@pytest.mark.parametrize(("batch", "n"), [("1", 1), ("4", 4), ("N", 1)])
@pytest.mark.parametrize("opset", [11, 18])
def test_squeeze_with_no_axes(batch, n, opset):
    text = f"(float[{batch},4,3,3] x) => (float[] y) {{ p = GlobalAveragePool(x) y = Squeeze(p) }}"
    assert dims(converted(parse(text, opset), n).graph.output[0]) == ["batch", 4]


@pytest.mark.parametrize(
    "rest",
    [
        "m = MatMul(s, w) y = Softmax<axis=0>(m)",
        "y = Gemm(s, w)",
        "t = Transpose(s) y = Concat<axis=0>(t, w)",
        "r = ReduceMax<keepdims=0>(s) y = Div(s, r)",
        "a = ArgMax<axis=1>(s) y = Cast<to=1>(a)",
        "y, rest = Split<axis=1>(s)",
        "y = Slice(s, one, three)",
        "g = Gather(s, one) y = Tile(g, twice)",
        "u = Unsqueeze(s, zero) y = Add(u, x)",
        "y = Mul(s, x)",
        "u = Unsqueeze(s, one) y = Flatten(u)",
        "y = Reshape(s, cube)",
        "y = Expand(s, deep)",
        "y = Trilu(s)",
        "y = CumSum(s, one)",
    ],
)
def test_work_goes_on_after_the_batch_axis_was_squeezed_away(rest):
    constants = {"zero": [0], "one": [1], "three": [3], "twice": [2, 2], "cube": [2, 2, 4], "deep": [2, 4, 4]}
    text = f"(float[1,4,4] x) => (float[] y) {{ s = Squeeze(x) {rest} }}"
    converted(parse(text, w=noise(4, 4), **constants), 1)


def test_squeeze_of_a_batch_axis_that_is_not_first():
    converted(parse("(float[1,3,4] x) => (float[] y) { t = Transpose<perm=[1,0,2]>(x) y = Squeeze(t) }"), 1)


@pytest.mark.parametrize(("n", "axis"), [(1, 0), (1, 1), (4, 1), (4, 2), (1, -1)])
def test_flatten(n, axis):
    converted(parse(f"(float[{n},4,2,3] x) => (float[] y) {{ y = Flatten<axis={axis}>(x) }}"), n)


@batches
def test_assignment_to_a_slice_through_scatter_nd(n):
    table = np.stack(np.meshgrid(range(n), range(4), range(2), indexing="ij"), -1)
    text = f"(float[{n},4,5] x) => (float[] y) {{ part = GatherND(x, at) e = Exp(part) y = ScatterND(x, at, e) }}"
    converted(parse(text, at=table), n)


@pytest.mark.parametrize(
    "picking",
    [
        "rows = Flatten<axis=2>(x) y = Gather(rows, best)",
        "rows = Flatten<axis=2>(x) back = Sub(best, count) y = Gather(rows, back)",
        "u = Unsqueeze(best, last) at = Concat<axis=2>(sample, u) y = GatherND(x, at)",
        "u = Unsqueeze(best, last) at = Concat<axis=2>(sample, u) y = ScatterND(x, at, blank)",
    ],
)
def test_each_sample_picks_its_own_best_rows(picking):
    """`x[arange(batch)[:, None], best]`, from the heads that need no NMS, as each of PyTorch's exporters writes it."""
    text = f"""(float[1,6,4] x) => (float[] y) {{
        scores = ReduceMax<axes=[2], keepdims=0>(x) top, best = TopK(scores, three) {picking} }}"""
    converted(parse(text, three=[3], count=6, last=[2], sample=np.zeros((1, 3, 1), np.int64), blank=noise(1, 3, 4)), 1)


@batches
@pytest.mark.parametrize(
    "body",
    [
        'y = Einsum<equation="bchw,kc->kbhw">(x, w)',
        "y = GridSample(x, grid)",
        "y = CumSum(x, last)",
        "y = com.microsoft.Gelu(x)",
        "v, i = TopK(x, two) y = GatherElements<axis=3>(x, i)",
        "i = ArgMax<axis=1, keepdims=0>(x) y = Gather(w, i)",
        "y = Pad(x, pads)",
        "y = DepthToSpace<blocksize=2>(x)",
        "u = Unsqueeze(x, zero) p = MaxPool<kernel_shape=[1,2,2]>(u) y = Squeeze(p, zero)",
        """y = If(yes) <then_branch = a () => (float[] p) { p = Relu(x) },
                        else_branch = b () => (float[] q) { q = Neg(x) }>""",
    ],
)
def test_other_operators_carry_the_batch(n, body):
    constants = {"last": 3, "two": [2], "zero": [0], "pads": [0, 0, 1, 1] * 2, "yes": True}
    text = f"(float[{n},4,4,4] x) => (float[] y) {{ {body} }}"
    converted(parse(text, w=noise(4, 4), grid=tiled(noise(1, 3, 3, 2), n), **constants), n)
