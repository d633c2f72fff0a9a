"""Small graphs from `x`, with a dynamic batch, to `y`. Each is run every way that a lowering must survive."""

import numpy as np
import onnx
import onnxruntime

from tests.graph.models import newest_opset, session

RANDOM = np.random.default_rng(0)


def floats(*shape):
    return RANDOM.standard_normal(shape).astype(np.float32)


def model_of(body, opset=13, shape=(4, 9, 10), **weights):
    """A model from ONNX's text form, from `x` with a dynamic batch to `y`. Lists of numbers become weights."""
    sizes = ",".join(map(str, ("N", *shape)))
    header = f'<ir_version: 9, opset_import: ["": {opset}]> g (float[{sizes}] x) => (float y)'
    model = onnx.parser.parse_model(f"{header} {{ {body} }}")
    model.graph.output[0].type.tensor_type.ClearField("shape")
    for name, weight in weights.items():
        array = np.asarray(weight)
        array = array.astype(np.float32) if array.dtype == np.float64 else array
        model.graph.initializer.append(onnx.numpy_helper.from_array(array, name))
    return model


def picture(model, batch):
    shape = [dim.dim_value for dim in model.graph.input[0].type.tensor_type.shape.dim[1:]]
    return np.random.default_rng(batch).standard_normal((batch, *shape)).astype(np.float32)


def assert_matches(module, model, x, tolerance=2e-5):
    (wanted,) = session(model).run(None, {"x": x.numpy()})
    (got,) = module(x)
    assert got.is_contiguous()
    np.testing.assert_allclose(got.numpy(), wanted, rtol=tolerance, atol=tolerance, strict=True)


BATCH = "s = Shape(x) n = Gather(s, zero) b = Unsqueeze(n, first)"
INDEX = {"zero": 0, "first": [0]}
CHANNEL = {"scale": floats(4), "bias": floats(4)}
GRAPHS = {
    "reshape by shape": model_of(f"{BATCH} t = Concat<axis=0>(b, rest) y = Reshape(x, t)", rest=[2, -1], **INDEX),
    "batch folded and unfolded": model_of(
        f"{BATCH} m = Mul(b, two) t = Concat<axis=0>(m, rest) r = Reshape(x, t) p = Softmax(r)"
        " rs = Shape(p) rows = Slice(rs, first, one) d = Div(rows, two) u = Concat<axis=0>(d, rest) y = Reshape(p, u)",
        two=[2],
        one=[1],
        rest=[-1],
        **INDEX,
    ),
    "reshape by zeros": model_of("y = Reshape(x, t)", t=[0, 0, -1]),
    "token expanded as PyTorch exports it": model_of(
        f"{BATCH} t = Concat<axis=0>(b, rest) r = Shape(t) ones = ConstantOfShape<value=int64[1] {{1}}>(r)"
        " m = Mul(ones, minus) e = Equal(t, m) u = Where(e, ones, t) big = Expand(token, u) y = Concat<axis=1>(big, x)",
        shape=(5, 6),
        rest=[-1, -1],
        minus=-1,
        token=floats(1, 1, 6),
        **INDEX,
    ),
    "tile and fill by batch": model_of(
        f"{BATCH} t = Concat<axis=0>(b, ones) a = Tile(w, t) f = ConstantOfShape<value=float[1] {{2}}>(s)"
        " y = Sum(a, f, x)",
        ones=[1, 1, 1],
        w=floats(1, 4, 9, 10),
        **INDEX,
    ),
    "grid from range": model_of(
        "s = Shape(x) w = Gather(s, last) f = Cast<to=1>(w) r = Range(start, f, step) y = Add(x, r)",
        last=-1,
        start=0.0,
        step=1.0,
    ),
    "range over the batch": model_of(
        f"{BATCH} r = Range(zero, n, one) f = Cast<to=1>(r) u = Unsqueeze(f, later) y = Mul(x, u)",
        one=1,
        later=[1, 2, 3],
        **INDEX,
    ),
    "sizes as data": model_of("s = Shape(x) f = Cast<to=1>(s) y = Div(x, f)", shape=(2, 3, 4)),
    "count as data": model_of(
        "s = Shape(x) p = ReduceProd<keepdims=0>(s) q = Size(x) r = Add(p, q) f = Cast<to=1>(r) y = Mul(x, f)"
    ),
    "sizes in float32": model_of(
        "s = Shape(x) f = Cast<to=1>(s) m = Mul(f, by) r = Floor(m) t = Cast<to=7>(r) y = Resize(x, , , t)",
        by=[1, 1, 2, 0.7],
    ),
    "half of the channels": model_of(
        "s = Shape(x) c = Gather(s, one) a = Add(c, one) h = Div(a, two) y = Slice(x, h, c, one)", one=[1], two=[2]
    ),
    "negative size divided": model_of(
        "s = Shape(x) c = Gather(s, two) m = Neg(c) h = Div(m, two) y = Slice(x, h, c, two)", two=[2]
    ),
    "whole batch sliced": model_of("y = Slice(x, a, b)", a=[0, 1], b=[2**63 - 1, -1]),
    "slice backwards": model_of("y = Slice(x, a, b, c, d)", a=[-2, 99], b=[-(2**63), 2], c=[2, -1], d=[-1, -3]),
    "old slice": model_of("y = Slice<starts=[1], ends=[1000], axes=[2]>(x)", 9),
    "old split and squeeze": model_of(
        "a, b = Split<axis=1, split=[1, 3]>(x) c = Squeeze<axes=[1]>(a) d = Unsqueeze<axes=[-3]>(c) y = Sub(b, d)", 11
    ),
    "uneven split": model_of("a, y = Split<axis=2, num_outputs=2>(x)", 18),
    "old softmax": model_of("y = Softmax<axis=2>(x)", 11),
    "old softmax by default": model_of("y = LogSoftmax(x)", 11),
    "old clip": model_of("y = Clip<min=0.0>(x)", 9),
    "old pad": model_of("y = Pad<pads=[0,1,2,0,0,0,1,3], value=1.5>(x)", 9),
    "old top k": model_of("y, i = TopK<k=3, axis=2>(x)", 9),
    "old upsample": model_of("y = Upsample<scales=[1.0,1.0,2.0,3.0]>(x)", 7),
    "upsample": model_of('y = Upsample<mode="linear">(x, by)', 9, by=[1.0, 1, 2, 2]),
    "old resize": model_of("y = Resize(x, by)", 10, by=[1, 1, 0.6, 1.5]),
    "resize by scales": model_of("y = Resize(x, , by)", by=[1.0, 1, 2, 2]),
    "resize cubic": model_of('y = Resize<mode="cubic">(x, , by)', by=[1, 1, 1.5, 0.7]),
    "pad reflect": model_of('y = Pad<mode="reflect">(x, p)', p=[0, 0, 2, 1, 0, 0, 3, 0]),
    "pad and crop": model_of("y = Pad(x, p)", p=[0, 0, -2, 1, 0, 0, 3, -1]),
    "top k with ties": model_of(
        "r = Round(x) v, i = TopK(r, k) back = Sub(i, width) y = GatherElements<axis=3>(x, back)", k=[4], width=10
    ),
    "gather by data": model_of(
        "m = ReduceMax<axes=[0,2,3], keepdims=0>(x) i = ArgMax<keepdims=0>(m) y = Gather<axis=1>(x, i)"
    ),
    "classifier head": model_of(
        "p = GlobalAveragePool(x) f = Flatten(p) y = Gemm<transB=1>(f, w, c)", w=floats(5, 4), c=floats(5)
    ),
    "gates": model_of("s = Sigmoid(x) a = Mul(s, x) h = HardSigmoid<alpha=0.16666667>(a) b = Mul(a, h) y = Mul(b, s)"),
    "prelu along the last axis": model_of("y = PRelu(x, slope)", shape=(4, 4, 4), slope=floats(4)),
    "instance norm": model_of("y = InstanceNormalization(x, scale, bias)", **CHANNEL),
    "layer norm": model_of("y = LayerNormalization(x, scale, bias)", 17, shape=(3, 4), **CHANNEL),
    "pixel shuffle": model_of('a = DepthToSpace<blocksize=2, mode="CRD">(x) y = SpaceToDepth<blocksize=2>(a)'),
    "conv same": model_of('y = Conv<auto_pad="SAME_LOWER", strides=[2,2], group=2>(x, w)', w=floats(6, 2, 4, 3)),
    "conv uneven": model_of("y = Conv<pads=[0,1,2,1], dilations=[2,1]>(x, w)", w=floats(3, 4, 3, 3)),
    "transposed uneven": model_of(
        "y = ConvTranspose<pads=[0,1,2,0], strides=[2,3], output_padding=[1,2]>(x, w, c)",
        w=floats(4, 3, 3, 3),
        c=floats(3),
    ),
    "transposed same": model_of('y = ConvTranspose<auto_pad="SAME_UPPER", strides=[2,2]>(x, w)', w=floats(4, 3, 3, 4)),
    "pool same": model_of('y = AveragePool<auto_pad="SAME_UPPER", kernel_shape=[3,3], strides=[2,2]>(x)'),
    "pool ceil": model_of("y = MaxPool<kernel_shape=[3,3], strides=[2,3], pads=[0,2,1,0], ceil_mode=1>(x)"),
}


def branches(first, second):
    return f"<then_branch = a () => (float[] p) {{ {first} }}, else_branch = b () => (float[] q) {{ {second} }}>"


def with_function(model, text):
    model.functions.append(onnx.parser.parse_function(f'<domain: "own", opset_import: ["": 13, "own": 1]> {text}'))
    if len(model.functions) == 1:
        model.opset_import.add(domain="own", version=1)
    return model


def recurrent(operator, gates, settings, more="", **weights):
    directions = 2 if "bidirectional" in settings else 1
    return model_of(
        f"{BATCH} t = Transpose<perm=[1,0,2]>(x) each = Expand(three, b) lengths = Cast<to=6>(each)"
        f" a, h = {operator}<hidden_size=3, {settings}>(t, w, r, bias{more}) y = Add(a, h)",
        14,
        shape=(4, 5),
        w=floats(directions, 3 * gates, 5),
        r=floats(directions, 3 * gates, 3),
        bias=floats(directions, 6 * gates),
        three=[3],
        **INDEX,
        **weights,
    )


GRID = "part = Slice(x, first, two, one) grid = Transpose<perm=[0,2,3,1]>(part)"
GRID_WEIGHTS = {"first": [0], "one": [1], "two": [2]}
BEST = "v, i = TopK<axis=1>(x, two)"
BOXES = f"{BATCH} pictures = Range(zero, n, one) m = ReduceMax<axes=[2,3], keepdims=0>(x) boxes = Mul(m, stretch) y = "
BOX_WEIGHTS = {"one": 1, "stretch": [-0.5, 1, 7, 6], **INDEX}
TOKENS = {"shape": (4, 6, 8), "opset": 23}
GRAPHS |= {
    "einsum": model_of('y = Einsum<equation="bchw, kc -> bkwh">(x, w)', w=floats(3, 4)),
    "einsum with an ellipsis": model_of('y = Einsum<equation="...qd,...kd">(x, x)'),
    "grid sample": model_of(f"{GRID} y = GridSample(x, grid)", 16, **GRID_WEIGHTS),
    "grid sample cubic": model_of(
        f'{GRID} y = GridSample<mode="cubic", padding_mode="reflection", align_corners=1>(x, grid)', 20, **GRID_WEIGHTS
    ),
    "affine grid": model_of(
        "m = ReduceMean(x, axes) f = Flatten(m) p = MatMul(f, w) theta = Reshape(p, to) s = Shape(x)"
        ' grid = AffineGrid(theta, s) y = GridSample<padding_mode="border">(x, grid)',
        20,
        axes=[2, 3],
        w=floats(4, 6),
        to=[-1, 2, 3],
    ),
    "roi align": model_of(
        BOXES + "RoiAlign<sampling_ratio=2, output_height=2, output_width=3, spatial_scale=0.5>(x, boxes, pictures)",
        16,
        **BOX_WEIGHTS,
    ),
    "old roi align": model_of(
        BOXES + 'RoiAlign<sampling_ratio=1, output_height=3, mode="max">(x, boxes, pictures)', **BOX_WEIGHTS
    ),
    "gather by coordinates": model_of(
        "i = ArgMax<axis=2>(x) t = Transpose<perm=[0,1,3,2]>(i) y = GatherND<batch_dims=2>(x, t)"
    ),
    "gather one place": model_of("t = Transpose(x) y = GatherND(t, at)", at=[-1, 2]),
    "scatter by coordinates": model_of(
        "t = Transpose(x) part = GatherND(t, at) e = Exp(part) y = ScatterND(t, at, e)", at=[[0, 1], [-1, -2], [3, 8]]
    ),
    "scatter sums": model_of(
        't = Transpose(x) part = GatherND(t, at) y = ScatterND<reduction="add">(t, at, part)', 16, at=[[1], [1], [-1]]
    ),
    "scatter elements": model_of(f"{BEST} m = Neg(v) y = ScatterElements<axis=1>(x, i, m)", two=[2]),
    "one hot": model_of(
        "i = ArgMax<axis=1, keepdims=0>(x) y = OneHot<axis=1>(i, depth, values)", depth=3, values=[-1.0, 2]
    ),
    "hardmax": model_of("y = Hardmax<axis=1>(x)"),
    "triangle and eye": model_of(
        "m = ReduceMax<axes=[0,1], keepdims=0>(x) e = EyeLike<k=1>(m) t = Trilu<upper=0>(x, k) y = Add(t, e)", 14, k=-1
    ),
    "bits": model_of("i = ArgMax<axis=1>(x) m = BitwiseNot(i) a = BitwiseAnd(m, two) y = Cast<to=1>(a)", 18, two=2),
    "shrink": model_of("y = Shrink<lambd=0.5, bias=0.25>(x)"),
    "centre crop and pad": model_of("y = CenterCropPad<axes=[2,3]>(x, to)", 18, to=[6, 13]),
    "columns to image": model_of(
        "y = Col2Im<pads=[1,0,0,0], strides=[1,2]>(x, sides, block)", 18, shape=(8, 6), sides=[3, 4], block=[2, 2]
    ),
    "unpool": model_of(
        "p, i = MaxPool<kernel_shape=[2,2], strides=[2,2]>(x) y = MaxUnpool<kernel_shape=[2,2], strides=[2,2]>(p, i)",
        shape=(4, 6, 8),
    ),
    "global norm": model_of("y = GlobalLpPool<p=3>(x)"),
    "mean and variance": model_of("y = MeanVarianceNormalization<axes=[2,3]>(x)"),
    "resize antialiased": model_of(
        'y = Resize<mode="linear", antialias=1, exclude_outside=1>(x, , by)', 18, by=[1, 1, 1 / 3, 0.7]
    ),
    "resize keeping the aspect": model_of(
        'y = Resize<mode="linear", axes=[2,3], keep_aspect_ratio_policy="not_larger">(x, , , to)', 18, to=[30, 20]
    ),
    "quantised": model_of(
        "q = QuantizeLinear(x, step, middle) d = DequantizeLinear(q, step, middle)"
        " w = DequantizeLinear<axis=0>(stored, steps) c = DequantizeLinear(whole, small) y = Conv(d, w, c)",
        step=1 / 64,
        middle=np.uint8(120),
        stored=(floats(3, 4, 1, 1) * 30).astype(np.int8),
        steps=[0.01, 0.02, 0.005],
        whole=np.int32([1000, -70, 3]),
        small=[0.001],
    ),
    "lstm": recurrent("LSTM", 4, 'direction="bidirectional"'),
    "lstm with lengths": recurrent("LSTM", 4, 'direction="bidirectional"', ", lengths, , , peep", peep=floats(2, 9)),
    "gru": recurrent("GRU", 3, 'direction="bidirectional", linear_before_reset=1'),
    "gru backwards": recurrent("GRU", 3, 'direction="reverse"'),
    "rnn": recurrent("RNN", 1, 'activations=["Relu"]'),
    "squeeze as PyTorch exports it": model_of(
        "g = GlobalMaxPool(x) c = Conv(g, w) s = Shape(c) h = Gather(s, axis) flat = Equal(h, one)"
        f" r = If(flat) {branches('p1 = Squeeze(c, axis) p = Relu(p1)', 'q = Identity(c)')} y = Softmax(r)",
        w=floats(3, 4, 1, 1),
        axis=[2],
        one=[1],
    ),
    "condition on the batch": model_of(
        f"s = Size(x) c = Less(s, many) y = If(c) {branches('p = Relu(x)', 'q = Neg(x)')}", many=360 * 100
    ),
    "arithmetic on the batch": model_of(
        f"{BATCH} f = Cast<to=1>(b) h = Mul(f, more) r = Ceil(h) i = Cast<to=7>(r) least = Min(i, b)"
        " most = Max(least, one) few = Less(most, one) many = Not(few) rows = Where(many, most, one)"
        " t = Concat<axis=0>(rows, rest) y = Reshape(x, t)",
        more=1.5,
        one=[1],
        rest=[-1],
        **INDEX,
    ),
    "constant condition": model_of(f"y = If(no) {branches('t = Unique(x) p = Cast<to=1>(t)', 'q = Neg(x)')}", no=False),
    "own functions": with_function(
        with_function(
            model_of("a = own.Twice<slope=0.5>(x) b = own.Twice(a) y = own.Leak<by=3.0>(b)"),
            "Leak<by>(a) => (y) { y = LeakyRelu<alpha: float = @by>(a) }",
        ),
        "Twice<slope: float = 0.25>(x) => (y) { a = own.Leak<by: float = @slope>(x) y = Add(a, a) }",
    ),
}
# These came with later releases of onnx and of ONNX Runtime than the oldest that camloom allows.
if newest_opset() >= 23:
    GRAPHS |= {
        "deformable convolution": model_of(
            "offsets = Conv<strides=[2,1], pads=[1,0,1,0]>(x, move) m = Conv<strides=[2,1], pads=[1,0,1,0]>(x, weigh)"
            " y = DeformConv<strides=[2,1], pads=[1,0,1,0], group=2, offset_group=2>(x, w, offsets, c, m)",
            22,
            move=floats(24, 4, 3, 2) / 8,
            weigh=floats(12, 4, 3, 2) / 8,
            w=floats(6, 2, 3, 2) / 4,
            c=floats(6),
        ),
        "attention": model_of("y = Attention(x, x, x)", **TOKENS),
        "attention with a mask": model_of(
            "y = Attention<is_causal=1, scale=0.1>(x, x, x, mask)",
            mask=np.where(np.eye(6, k=-1), np.finfo(np.float32).min, floats(6, 6)),
            **TOKENS,
        ),
        "attention with shared heads": model_of(
            "k = MatMul(x, w) y = Attention<q_num_heads=4, kv_num_heads=2>(x, k, k, mask)",
            23,
            shape=(6, 32),
            w=floats(32, 16) / 8,
            mask=~np.eye(6, dtype=bool),
        ),
        "rotary positions": model_of(
            f"{BATCH} t = Concat<axis=0>(b, one) at = Expand(places, t)"
            " y = RotaryEmbedding<interleaved=1, rotary_embedding_dim=4>(x, cos, sin, at)",
            one=[1],
            places=[[5, 0, 1, 2, 2, 6]],
            cos=floats(7, 2),
            sin=floats(7, 2),
            **INDEX,
            **TOKENS,
        ),
        "rms norm": model_of("y = RMSNormalization(x, scale)", scale=floats(8), **TOKENS),
    }
    try:
        session(GRAPHS["deformable convolution"])
    except onnxruntime.capi.onnxruntime_pybind11_state.NotImplemented:
        del GRAPHS["deformable convolution"]  # Its kernel came later still.
