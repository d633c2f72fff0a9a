"""Defining and calling a layer."""

import ctypes
import subprocess
import sys
from typing import Literal

import numpy as np
import pytest

import camloom
from camloom import CamloomError, Kernel
from camloom.layers.declaration import Argument, read_declaration
from camloom.layers.sizes import Size, evaluate
from tests import needs
from tests.arrays import KINDS, get, put
from tests.layers.samples import LEAKY, PRELU, flat, leaky, noise, prelu, prelu_reference

gpu = pytest.mark.gpu
X = noise(2, 3, 5, 7)


@pytest.mark.parametrize("dtype", ["f4", "f2"])
@pytest.mark.parametrize("kind", KINDS)
def test_gives_the_kind_it_got(kind, dtype):
    x, slope = X.astype(dtype), np.float32([0.5, 2, -1])
    placed = put(x, kind)[:, :, ::2]
    for result, expected in [
        (leaky(placed, slope=0.5), np.where(x > 0, x, x / 2)[:, :, ::2]),
        (prelu(placed, slope=slope), prelu_reference(x, slope=slope)[:, :, ::2].astype(dtype)),
        (flat(placed), x[:, :, ::2].reshape(2, -1)),
    ]:
        assert type(result) is type(placed)
        np.testing.assert_array_equal(get(result), expected, strict=True)


@pytest.mark.parametrize("kind", KINDS)
def test_a_reference_alone_runs_anywhere_and_results_are_new(kind):
    x = put(X.copy(), kind)
    result = camloom.layer(lambda x: x, name="same")(x)
    x += 1
    np.testing.assert_array_equal(get(result), X)


def test_several_inputs_and_results():
    @camloom.layer(outputs={"best": None, "where": "int32"}, shape=lambda a, b, axis: [a[:axis] + a[axis + 1 :]] * 2)
    def top(a, b, axis: int = 1):
        return (a + b).max(axis), (a + b).argmax(axis)

    result = top(X, X, 2)
    np.testing.assert_array_equal(result.best, 2 * X.max(2), strict=True)
    np.testing.assert_array_equal(result.where, X.argmax(2).astype(np.int32), strict=True)


def test_attributes_keep_their_types_and_defaults_through_onnx():
    seen = []

    @camloom.layer
    def typed(
        x,
        *,
        a: "float",
        b: bool,
        c: Literal["up", "down"],
        d: tuple[int, ...],
        e: list[float],
        f: int | None = None,
        g=3,
    ):
        seen.append((a, b, c, d, e, f, g))
        return x

    net = camloom.Network()
    net.output("y", typed(net.input("x", ("batch", 2)), a=np.float64(0.1), b=True, c="up", d=[], e=(1, 2.5)))
    camloom.Engine.build(net, device="cpu").run({"x": noise(1, 2)})
    assert repr(seen[-1]) == repr((0.1, True, "up", (), [1.0, 2.5], None, 3))


def reference(x, *, slope: float):
    return x


@pytest.mark.parametrize(
    ("function", "options", "message"),
    [
        (lambda x, *, k: x, {}, 'takes "k"; annotate it as int, float'),
        (lambda *xs: xs, {}, r"takes \*xs; name each argument"),
        (lambda x, out: x, {}, "none of them out or stream"),
        (lambda *, k=1: k, {}, "one or more arrays first"),
        (reference, {"name": "PRelu"}, "is a standard ONNX operator"),
        (reference, {"name": "a b"}, "letters, digits and underscores"),
        (reference, {"cude": LEAKY}, 'did you mean "cuda"'),
        (
            reference,
            {"cpu": lambda x, alpha: x},
            r"the cpu version of .* cannot be called: .*alpha.*\(x, \*, slope, out\)",
        ),
        (reference, {"shape": (1, 2)}, "the shape rule .* must be a function"),
        (reference, {"dtype": "text"}, "dtype is 'text'"),
        (reference, {"outputs": ["a", "b"]}, "outputs="),
        (reference, {"cuda": "int main() {}"}, "has no __global__ void function"),
        (reference, {"cuda": "missing.cu"}, "missing.cu.* cannot be read"),
        (reference, {"cuda": LEAKY + PRELU}, "has the kernels leaky, prelu; choose"),
        (reference, {"cuda": Kernel(LEAKY, "leeky")}, 'did you mean "leaky"'),
        (reference, {"cuda": PRELU}, r"takes 3 pointers, but the layer has 2 arrays \(x, out\)"),
        (reference, {"cuda": LEAKY.replace("float slope", "float alpha")}, "takes 'alpha'; call it one of slope, n,"),
        (reference, {"cuda": LEAKY.replace("float* y", "const float* y")}, "which is const"),
        (reference, {"cuda": "template <int N> " + LEAKY}, "is a template; give its arguments"),
    ],
)
def test_a_wrong_definition_is_explained_at_once(function, options, message):
    with pytest.raises(CamloomError, match=message):
        camloom.layer(**{"name": "wrong", **options})(function)


@pytest.mark.parametrize(
    ("options", "keywords", "message"),
    [
        ({}, {}, 'needs the attribute "slope", which is float'),
        ({}, {"slope": "steep"}, "slope is 'steep'; it must be float"),
        ({}, {"slope": 1, "slop": 1}, 'did you mean "slope"'),
        ({"cpu": lambda x: x[0]}, {"slope": 1}, r"gives float32\[3, 5, 7\], but with no shape= rule it must keep"),
        ({"shape": lambda x: x[:2]}, {"slope": 1}, r"its shape rule says \[2, 3\]"),
        ({"shape": lambda x: (x[0], -1)}, {"slope": 1}, "none of them negative"),
        ({"dtype": "int32"}, {"slope": 1}, "where int32 is needed"),
        ({"cpu": lambda x: None}, {"slope": 1}, "returns None; it must return one array"),
        ({"cpu": lambda x: 1 / 0}, {"slope": 1}, 'the cpu version of layer "reference" raised ZeroDivisionError'),
    ],
)
def test_a_wrong_call_is_explained(options, keywords, message):
    with pytest.raises(CamloomError, match=message):
        camloom.layer(reference, **options)(X, **keywords)


def test_sizes_compute_like_integers_and_refuse_to_branch():
    def rule(n):
        return (2 * n + 3) // 4 - n % 3 + (10 - n) * -n + 100 // n + 32 % n

    assert [evaluate(rule(Size("n")), lambda x, n=n: n if x == Size("n") else x) for n in range(1, 9)] == [
        rule(n) for n in range(1, 9)
    ]
    assert str(Size("n") * 1 + 0) == "n"
    for misuse in (int, bool, lambda n: n > 1, lambda n: n / 2, range):
        with pytest.raises(CamloomError, match="n is not known until the engine runs"):
            misuse(Size("n"))


CAFFE_STYLE = """
#include <cuda_runtime.h>
#include <stdint.h>
namespace plugin {
typedef int64_t index_t;
// __global__ void old_version(float* x);
template <typename Dtype, unsigned kThreads>
__launch_bounds__(kThreads) __global__ void Forward(const index_t total, const int c, const size_t dim,
    const Dtype* __restrict__ in, Dtype* const top, /* one each */ const Dtype slopes[],
    const double gain, int* unused) {
  extern __shared__ float spare[];
  spare[20000] = 0;
  for (index_t i = blockIdx.x * kThreads + threadIdx.x; i < total; i += kThreads * gridDim.x)
    top[i] = gain * (in[i] > 0 ? in[i] : in[i] * slopes[i / dim % c]);
}
}
"""


def test_a_declaration_is_read_as_people_write_them():
    symbol, generic, arguments = read_declaration(CAFFE_STYLE, "plugin::Forward<float, 64>")
    assert (symbol, generic) == ("plugin::Forward<float, 64>", None)
    assert [x.type for x in arguments] == ["int64_t", "int", "size_t", "float", "float", "float", "double", "int"]
    assert arguments[4:6] == [Argument("top", "float", True, False), Argument("slopes", "float", True, True)]


def existing(**changes):
    options = {"args": lambda x, slope, out: (x.size, x.shape[1], x[0, 0].size, x, out, slope, 1, None)}
    options |= {"grid": 2, "block": 64, "shared": lambda x: 90_000} | changes
    return camloom.layer(prelu_reference, cuda=Kernel(CAFFE_STYLE, "plugin::Forward<float, 64>", **options))


def test_kernels_compile_without_a_gpu():
    compile_kernel = needs.module("camloom.layers.launch").compile_kernel
    assert compile_kernel(existing().cuda, "float32", "90").symbol.startswith("_ZN6plugin7Forward")
    assert compile_kernel(prelu.cuda, "float16", "75").element == "float16"
    ambiguous = camloom.layer(reference, cuda="template <class T>" + LEAKY.replace("float*", "T*"))
    assert compile_kernel(ambiguous.cuda, "float16", "75").element == "float32"
    with pytest.raises(CamloomError, match=r'does not compile: kernel.cu\(4\): error: identifier "z" is undefined'):
        compile_kernel(camloom.layer(reference, cuda=LEAKY.replace("y[i]", "z[i]")).cuda, "float32", "90")


@gpu
def test_an_existing_kernel_runs_with_its_own_arguments_and_grid():
    slope = np.float32([0.5, 2, -1])
    np.testing.assert_array_equal(get(existing()(put(X, "cuda"), slope=slope)), prelu_reference(X, slope=slope))


@gpu
@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"args": lambda x: (x,)}, r"takes 8 arguments \(total, c, .*\), but args= gives 1"),
        ({"args": lambda x, out: (1, 1, 1, x, out, X, 1, None)}, '"slopes" .* a NumPy array, so a host pointer'),
        ({"args": lambda x, out: (1, 1, 1, x, out, X.ctypes.data, 1, None)}, '"slopes" .* is a host pointer'),
        ({"args": lambda x, out: (1, 1.5, 1, x, out, x, 1, None)}, '"c" .* is of type int, but is given 1.5'),
        ({"args": lambda x, out: (1, 2**31, 1, x, out, x, 1, None)}, "does not fit its type, int"),
        ({"args": lambda x, out: (1, 1, 1, x, out, x, 1, x)}, "points to int, but is given float32"),
        ({"grid": 0}, "grid= of .* is 0"),
        ({"block": 2048}, "cannot be launched on a grid of .* blocks of 2048 threads"),
    ],
)
def test_a_wrong_launch_is_refused_before_it_does_harm(changes, message):
    with pytest.raises(CamloomError, match=message):
        existing(**changes)(put(X, "cuda"), slope=np.ones(3, np.float32))


def test_a_cpu_version_may_fill_out():
    def copy(x, *, out):
        ctypes.memmove(out.ctypes.data, x.ctypes.data, x.nbytes)

    np.testing.assert_array_equal(camloom.layer(reference, cpu=copy)(X[..., ::-1], slope=0), X[..., ::-1])


def test_defining_a_cuda_layer_needs_no_gpu_library():
    script = "import sys, tests.layers.samples; assert not {'cupy', 'torch', 'numba'} & set(sys.modules)"
    assert subprocess.run([sys.executable, "-c", script], check=False).returncode == 0


def test_integers_are_never_narrowed_in_silence():
    with pytest.raises(CamloomError, match="where uint8 is needed; declare its type"):
        camloom.layer(lambda x: x.sum(1), name="total", shape=lambda x: x[:1])(np.full((2, 4), 200, np.uint8))
    with pytest.raises(CamloomError, match="where float16 is needed"):
        camloom.layer(lambda x: x.argmax(1), name="top", shape=lambda x: x[:1])(np.eye(1, 8400, 8397, np.float16))
    assert camloom.layer(lambda x, order: x[order], name="pick")(np.float32([5, 6]), [1, 0]).tolist() == [6, 5]


def test_pointers_with_the_usual_names_get_the_usual_arrays():
    source = "__global__ void k(float* d_output, float* input, int n) {}"
    getters = camloom.layer(reference, cuda=source).cuda._getters
    assert [getter(["x", "result"], {}) for getter in getters[:2]] == ["result", "x"]
    with pytest.raises(CamloomError, match="takes 'N'"):  # which is as often the batch
        camloom.layer(reference, cuda=source.replace("int n", "int N"))
