"""Each diagnosis, proved with a layer that has the fault."""

import ctypes
import itertools
import os
import sys
import time

import numpy as np
import pytest

import camloom
from camloom import CamloomError, Kernel, check, layers
from camloom.diagnose.layer import child, versions
from camloom.graph.runtime import CpuSession
from tests import needs
from tests.graph.models import parse
from tests.layers.samples import LEAKY, PRELU, flat, leaky, noise, prelu, prelu_reference

gpu = pytest.mark.gpu
X, SLOPE = noise(2, 4, 6, 5), np.float32([0.1, 0.2, 0.3, 0.4])
SMALL = {"batch": (1, 3, 5)}


def right(x, *, slope):
    return prelu_reference(x, slope=slope)


def assert_diagnosis(report, kind, where, *words):
    assert not report.ok and not report and report.status == 1
    assert [(finding.kind, finding.where) for finding in report.findings] == [(kind, where)], report
    assert all(word in str(report) for word in (*words, "FAILED")), report


SOUND = {
    "leaky": (leaky, X, {"slope": 0.1}),
    "user's prelu": (prelu, X, {"slope": SLOPE}),
    "flat": (flat, X, {}),
    "prelu": (layers.prelu, X, {"slope": noise(5), "axis": -1}),
    "reshape": (layers.reshape, X, {"shape": (-1, 1)}),
    "max_pool2d": (layers.max_pool2d, X, {"kernel_size": (3, 2), "stride": 2, "padding": 1, "ceil_mode": True}),
    "find_peaks": (layers.find_peaks, X, {"threshold": 0.5, "max_peaks": 7, "refine": True}),
    "decode_yolo": (layers.decode_yolo, abs(noise(1, 7, 40)) / 2, {"layout": "yolov8", "max_detections": 9}),
    "ctc_decode": (layers.ctc_decode, noise(2, 9, 5), {"blank": -1}),
}


@pytest.mark.parametrize("device", needs.DEVICES)
@pytest.mark.parametrize("name", SOUND)
def test_sound_layers_pass(name, device):
    layer, example, attributes = SOUND[name]
    report = check(layer, example, device=device, **SMALL, **attributes)
    assert (report.status, report.ok) == ((0, True) if device == "cuda" else (3, False)), report
    everything = "the example, batch 1, batch 3, batch 5, odd sizes, float16"
    assert f"{'cuda' if device == 'cuda' else 'cpu' if layer.cpu else 'reference'}: {everything}" in report.passed
    assert f"loaded engine ({'torch on cuda' if device == 'cuda' else 'onnxruntime on cpu'}" in str(report)
    assert ("the cuda version was NOT run" in str(report)) == (device == "cpu")
    assert str(report).splitlines()[0].endswith(": ok" if device == "cuda" else ": NOT CHECKED")
    assert any(line.startswith("cuda") for line in report.passed) == (device == "cuda")
    assert (f"expression: {everything}" in report.passed) == bool(layer.expression)


def beyond(array, count):
    return np.lib.stride_tricks.as_strided(array.reshape(-1), (array.size + count,))


def rounds_down(x, *, slope, out):
    count = x.size // 16 * 16
    out.reshape(-1)[:count] = right(x, slope=slope).reshape(-1)[:count]


def first_sample_only(x, *, slope, out):
    out[0] = right(x, slope=slope)[0]


def rounds_up(x, *, slope, out):
    beyond(out, 3)[:] = 0
    out[...] = right(x, slope=slope)


def accumulates(x, *, slope, out):
    out += right(x, slope=slope)


def in_place(x, *, slope):
    x[...] = right(x, slope=slope)
    return x


def reuses(x, *, slope, kept={}):  # noqa: B006
    result = kept.setdefault((x.shape, x.dtype), np.empty_like(x))
    result[...] = right(x, slope=slope)
    return result


def zero_border(x, *, slope):
    result = right(x, slope=slope)
    result[..., 0, :] = result[..., :, -1] = 0
    return result


def by_flat_index(x, *, slope):
    return np.where(x > 0, x, x * np.resize(slope, x.shape))


def by_height(x, *, slope):
    return np.where(x > 0, x, x * np.resize(slope, x.shape[2])[:, None])


def frozen_at(batch):
    return lambda x, slope: right(x[np.arange(len(x)) % batch], slope=slope)


turns = itertools.count()
CPU_FAULTS = {
    "flat index": (
        by_flat_index,
        "axis",
        "wrong axis: by index % 4, as if the channels were last",
        "takes it by axis 1",
    ),
    "height": (by_height, "axis", "it takes slope by the wrong axis: by axis 2"),
    "shared": (
        lambda x, slope: right(x, slope=slope[:1]),
        "axis",
        "always its first value",
        "only in channels 1-3 of 4",
    ),
    "one channel": (lambda x, slope: right(x, slope=slope * [1, 1, 2, 1]), "channels", "wrong only in channel 2 of 4"),
    "sample 0": (frozen_at(1), "batch", "right only for sample 0", "right at batch 1"),
    "frozen": (frozen_at(3), "batch", "right only for the first 3 samples", "Seen at batch 5"),
    "tail": (rounds_down, "unwritten", "never written", "the last 8 elements", "rounded down"),
    "unwritten samples": (first_sample_only, "unwritten", "120 of 240 elements", "right only for sample 0"),
    "forgets out": (lambda x, out: x + 0, "unwritten", "240 of 240 elements", "an array of its own"),
    "overrun": (rounds_up, "bounds", "writes out of bounds, up to 3 elements past the end of out"),
    "overread": (
        lambda x, slope: right(x, slope=slope) + 0 * beyond(x, 1)[1:].reshape(x.shape),
        "reads",
        "outside its",
    ),
    "accumulates": (accumulates, "zeros", "what its output held before"),
    "in place": (in_place, "input", "changes its input x"),
    "reuses": (reuses, "reuse", "the same memory each time"),
    "race": (lambda x, slope: right(x, slope=slope) + next(turns), "race", "differs from run to run"),
    "border": (zero_border, "border", "only on the border"),
    "sign": (lambda x: np.maximum(x, 0), "values", "only where the input is negative", "should be"),
    "slightly": (lambda x, slope: right(x, slope=slope) * 1.001, "values", "by up to 0.00"),
    "half": (
        lambda x, slope: right(x, slope=slope) * 400 * 400 / 16e4,
        "values",
        "Seen at float16",
        "batch 5, odd sizes",
    ),
    "baked size": (
        lambda x, slope: right(x, slope=slope).reshape(-1, 4, 6, 5),
        "error",
        "ValueError",
        "Seen at odd sizes",
    ),
}


@pytest.mark.parametrize("name", CPU_FAULTS)
def test_a_faulty_cpu_version_is_diagnosed(name):
    function, kind, *words = CPU_FAULTS[name]
    report = check(camloom.layer(prelu_reference, cpu=function), X, slope=SLOPE, **SMALL)
    assert_diagnosis(report, kind, "cpu", *words)


def test_a_tame_example_hides_nothing():
    report = check(camloom.layer(prelu_reference, cpu=by_height), np.ones((1, 4, 4, 4)), np.full(4, 0.25))
    assert_diagnosis(report, "axis", "cpu", "right at the example")


def test_weights_by_position_and_several_batched_inputs():
    by_position = camloom.layer(
        lambda x, slope: right(x, slope=slope), name="a", cpu=lambda x, s: by_height(x, slope=s)
    )
    assert_diagnosis(check(by_position, noise(4, 4, 3, 3), SLOPE), "axis", "cpu")
    assert check(camloom.layer(lambda a, b: a - b, name="b", cpu=np.subtract), X, X[:, :1], **SMALL).ok


def test_zero_weights_hide_nothing():
    assert not check(camloom.layer(prelu_reference, cpu=lambda x: np.maximum(x, 0)), X, slope=np.zeros(4), **SMALL).ok


def test_inputs_that_are_weights_are_not_batched():
    scaled = camloom.layer(lambda x, w: x * w, name="a", cpu=lambda x, w: x * w.reshape(1, -1, 1, 1))
    assert "w was taken to be the same for all samples" in str(report := check(scaled, X[:1], noise(1, 4, 1, 1)))
    assert report.ok
    assert check(camloom.layer(lambda x, y, w: x + y * w, name="b"), noise(3, 3), noise(3, 3), noise(3), **SMALL).ok
    assert check(camloom.layer(lambda x, each: x * each[:, None], name="c"), noise(3, 4), noise(3), **SMALL).ok


@pytest.mark.parametrize("compile", ["njit", "vectorize"])
def test_numba_versions_pass_though_they_lack_float16(compile):
    fast = getattr(needs.module("numba"), compile)(lambda x, slope: np.maximum(x, 0) + np.minimum(x, 0) * slope)
    report = check(camloom.layer(leaky.__wrapped__, name="fast", cpu=fast), X, slope=0.1, **SMALL)
    assert report.ok and report.passed[0].endswith("float16"), report


def test_numbers_outside_the_layers_domain_are_not_held_against_it():
    assert check(camloom.layer(lambda x: np.sqrt(x), name="root", cpu=lambda x: np.sqrt(abs(x))), abs(X), **SMALL).ok


def test_a_faulty_expression():
    layer = camloom.layer(prelu_reference, expression=lambda x, slope: x.prelu(slope, axis=-1))
    report = check(layer, noise(2, 4, 4, 4), slope=SLOPE, **SMALL)
    assert [(x.kind, x.where) for x in report.findings] == [("axis", "expression"), ("error", "expression")]
    assert "by axis 3, where the reference takes it by axis 1" in str(report)


def test_a_wrong_shape_rule_and_a_layer_that_mixes_samples():
    frozen = camloom.layer(lambda x: x.reshape(len(x), -1), name="a", shape=lambda x: (2, 120))
    assert_diagnosis(check(frozen, X), "error", "reference", "float32[1, 120], but its shape rule says [2, 120]")
    report = check(camloom.layer(lambda x: x - x.mean(), name="centred"), X, **SMALL)
    assert [x.kind for x in report.findings] == ["engine"] and "influence each other" in str(report)


def test_a_kernel_that_does_not_compile_needs_no_gpu():
    needs.module("cupy")
    layer = camloom.layer(leaky.__wrapped__, name="typo", cuda=LEAKY.replace("y[i]", "z[i]"))
    assert_diagnosis(check(layer, X, slope=0.1, device="cpu", **SMALL), "error", "cuda", '"z" is undefined')


@pytest.mark.parametrize("host", ['#include "NvInfer.h"', "#include <vector>", "int enqueue() { return 0; }"])
def test_a_plugins_host_code_is_named_as_the_cause(host):
    needs.module("cupy")
    layer = camloom.layer(leaky.__wrapped__, name="whole", cuda=f"{host}\n{LEAKY}")
    assert_diagnosis(check(layer, X, slope=0.1, device="cpu", **SMALL), "error", "cuda", "keep only its device code")


def test_a_wrong_launch_needs_no_gpu():
    def checked(**settings):
        layer = camloom.layer(leaky.__wrapped__, name="launched", cuda=Kernel(LEAKY, **settings))
        return check(layer, X, slope=0.1, device="cpu", **SMALL)

    assert_diagnosis(checked(args=lambda x, out: (x, out)), "error", "cuda", "but args= gives 2")
    assert_diagnosis(checked(grid=lambda x: x.size // 256), "error", "cuda", "grid= of", "is 0")
    assert checked(args=lambda x, out, slope: (x.data.ptr, out.data.ptr, x.size, slope)).status == 3
    with pytest.raises(CamloomError, match="a compiled library; give the kernel's source"):
        camloom.layer(leaky.__wrapped__, cuda="libleaky.so")


COPY = "__global__ void copy(const float* x, float* out, int batch, int channels) { %s }"
COLUMN, ROW = "blockIdx.x * blockDim.x + threadIdx.x", "blockIdx.y * blockDim.y + threadIdx.y"
STORE = "if (r < batch && c < channels) out[r * channels + c] = x[r * channels + c];"
TWO_D = COPY % f"int c = {COLUMN}, r = {ROW}; {STORE}"
FLAT = f"int i = {COLUMN}, r = i / channels, c = i % channels; {STORE}"
LAUNCHES = {
    "default": (TWO_D, {}, False),
    "1-D grid": (TWO_D, {"grid": lambda x: x.size, "block": (32, 1, 1)}, False),
    "2-D block only": (TWO_D, {"block": (2, 2)}, False),
    "in a function": (f"__device__ int row() {{ return {ROW}; }}" + TWO_D.replace(ROW, "row()"), {}, False),
    "in a macro": (f"#define ROW ({ROW})\n" + TWO_D.replace(ROW, "ROW"), {}, False),
    "3-D kernel": (TWO_D.replace(ROW, "blockIdx.z"), {"grid": lambda x: (1, len(x))}, False),
    "2-D grid": (TWO_D, {"grid": lambda x: (1, len(x))}, True),
    "loop": (COPY % f"int c = {COLUMN}; for (int r = {ROW}; r < batch; r += gridDim.y * blockDim.y) {STORE}", {}, True),
    "folded": (COPY % FLAT.replace("blockIdx.x", "(blockIdx.x + blockIdx.y * gridDim.x)"), {}, True),
    "a neighbour": (TWO_D.replace("copy", "other") + COPY % f"{FLAT} /* blockIdx.y */", {"name": "copy"}, True),
}


@pytest.mark.parametrize("device", needs.DEVICES)
@pytest.mark.parametrize("name", LAUNCHES)
def test_a_kernel_needs_a_launch_with_each_of_its_axes(name, device):
    source, settings, is_right = LAUNCHES[name]
    layer = camloom.layer(lambda x: x.copy(), name="copy", cuda=Kernel(source, **settings))
    report = check(layer, noise(3, 7), device=device, **SMALL)
    if is_right:
        assert report.status == (0 if device == "cuda" else 3), report
    else:
        assert_diagnosis(report, "error", "cuda", "-D (it reads blockIdx.", "a size for each axis")


def test_a_kernel_that_could_not_even_be_compiled_is_not_ok(monkeypatch):
    monkeypatch.setitem(sys.modules, "camloom.layers.launch", None)  # as without CuPy
    layer = camloom.layer(leaky.__wrapped__, name="typo", cuda=LEAKY.replace("y[i]", "z[i]"))
    report = check(layer, X, slope=0.1, device="cpu", **SMALL)
    assert report.status == 3 and not report and "was not compiled either" in str(report)


def test_an_expression_that_the_runtime_cannot_run_is_not_ok(monkeypatch):
    def lacking(model):
        return CpuSession(parse("(double[1,1,2,2] x) => (double[1,1,2,2] y) { y = LRN<size = 1>(x) }"))

    monkeypatch.setattr(versions, "CpuSession", lacking)
    layer = camloom.layer(prelu_reference, expression=lambda x, slope: x.prelu(slope))
    assert check(layer, X, slope=SLOPE, **SMALL).status == 3


@pytest.mark.parametrize(
    ("examples", "options", "message"),
    [
        ((), {"slope": 1}, 'needs the array "x"'),
        ((X.shape,), {"slope": 1}, "looks like a shape; give an array"),
        ((X[:0],), {"slope": 1}, "no array may be empty"),
        ((X,), {"slope": 1, "device": "cuda:99"}, "not available"),
        ((X,), {"slope": 1, "tolerence": 1}, "has no attribute 'tolerence'"),
    ],
)
def test_bad_arguments(examples, options, message):
    with pytest.raises(CamloomError, match=message):
        check(leaky, *examples, **options)


def test_a_layer_reaches_a_child_by_value_or_by_name():
    import pickle

    local = camloom.layer(lambda x: x * SLOPE[0], name="local", cuda=LEAKY.replace(", float slope", ""))
    np.testing.assert_array_equal(pickle.loads(child._packed(local))(X), X * SLOPE[0])
    assert pickle.loads(child._packed(holds_a_library)) is holds_a_library


LIBC = ctypes.CDLL(None)


@camloom.layer(cuda=lambda x: LIBC.rand())
def holds_a_library(x):
    return x


FLOATS = PRELU.replace("template <typename T>", "").replace("T(0)", "0").replace("T*", "float*")


def on_the_default_stream(x, *, slope, out):
    import cupy

    with cupy.cuda.Stream.null:
        out[...] = cupy.where(x > 0, x, x * slope[:, None, None])


def waits(x, *, slope, out):
    import cupy

    out[...] = cupy.where(x > 0, x, x * slope[:, None, None]) + 0 * float(x.sum() > 0)


def arguments(slopes):
    return lambda x, out: (x, slopes, out, x.size, x.shape[1], x[0, 0].size)


GPU_FAULTS = {
    "axis": (FLOATS.replace("i / plane % channels", "i % channels"), "axis", "as if the channels were last"),
    "channels": (FLOATS.replace("* slope[", "* (i / plane % channels < 2) * slope["), "channels", "channels 2, 3 of 4"),
    "sample 0": (FLOATS.replace("i < n", "i < channels * plane"), "unwritten", "right only for sample 0"),
    "grid": (Kernel(FLOATS, grid=lambda x: x.size // 32, block=32), "unwritten", "never written", "rounded down"),
    "no bounds test": (FLOATS.replace("if (i < n)", ""), "bounds", "past the end of out"),
    "stream": (on_the_default_stream, "stream", "ignores its stream"),
    "waits": (waits, "graph", "a CUDA graph cannot hold it"),
    "host pointer": (Kernel(FLOATS, args=arguments(SLOPE)), "host pointer", '"slope"', "host pointer"),
    "null": (Kernel(FLOATS, args=arguments(None)), "address", "illegal address", "Seen at the example"),
    "segfault": (lambda x: ctypes.string_at(8, 4), "crash", "SIGSEGV", "Seen at the example"),
    "exit": (lambda x: os._exit(3), "crash", "status 3"),
}


@gpu
@pytest.mark.parametrize("name", GPU_FAULTS)
def test_a_faulty_cuda_version_is_diagnosed_and_the_caller_lives(name):
    cuda, kind, *words = GPU_FAULTS[name]
    assert_diagnosis(check(camloom.layer(prelu_reference, cuda=cuda), X, slope=SLOPE, **SMALL), kind, "cuda", *words)
    assert int(needs.module("cupy").arange(4).sum()) == 6


@gpu
def test_a_version_that_hangs(monkeypatch):
    monkeypatch.setattr(child, "STEP_S", 15)
    layer = camloom.layer(prelu_reference, cuda=lambda x: time.sleep(600))
    assert_diagnosis(check(layer, X, slope=SLOPE, **SMALL), "hang", "cuda", "had not ended after 15 s")
