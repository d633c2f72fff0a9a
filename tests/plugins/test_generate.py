"""`camloom plugin`: what it writes compiles, and passes `camloom check`."""

import math

import numpy as np
import pytest

import camloom
from camloom.diagnose.plugin import check_plugin
from camloom.errors import LayerError, OutputError
from camloom.layers import Kernel, Layer
from camloom.layers.plugin import write_plugin
from tests.plugins import cases

PRELU = """
template <class T>
__global__ void prelu(const T* x, const T* slope, T* out, int n, int channels, int plane, float gain) {
  int i = blockIdx.x * blockDim.x + threadIdx.x;
  if (i < n) out[i] = gain * (x[i] > 0 ? x[i] : x[i] * slope[i / plane % channels]);
}
"""
ROWS = """
__global__ void rows(const float* x, float* sums, int* signs, int count, int width, int step) {
  int i = blockIdx.x * blockDim.x + threadIdx.x;
  if (i >= count) return;
  float sum = 0;
  for (int k = 0; k < width; k += step) sum += x[i * width + k];
  sums[i] = sum;
  signs[i] = x[i * width] > 0;
}
"""
COPY = "__global__ void copy(const float* x, float* out, int n) { int i = blockIdx.x * blockDim.x + threadIdx.x; if (i < n) out[i] = x[i]; }"  # noqa: E501


def prelu(x: np.ndarray, *, slope: np.ndarray, gain: float = 1.0):
    return gain * np.where(x > 0, x, x * slope.reshape(-1, *[1] * (x.ndim - 2)))


def rows(x: np.ndarray, *, parts: int, steps: tuple[int, int], mode: str = "sum"):
    x = x.reshape(len(x), parts, -1)
    return x[..., :: steps[0]].sum(-1), (x[..., 0] > 0).astype(np.int32)


def same(x: np.ndarray):
    return x


def rows_arguments(x, parts, steps, out):
    return x, *out, out.sums.size, math.prod(x.shape[1:]) // parts, steps[0]


RANDOM = np.random.default_rng(0)
X = RANDOM.standard_normal((2, 6, 5, 4), np.float32)
# Each layer, what the generator is told, and what the check is told.
LAYERS = {
    "prelu": (Layer(prelu, cuda=PRELU), {}, {"slope": RANDOM.standard_normal(6, np.float32), "gain": 0.3}),
    "rows": (
        Layer(
            rows,
            outputs={"sums": None, "signs": "int32"},
            shape=lambda x, parts: [(x[0], parts)] * 2,
            cuda=Kernel(ROWS, args=rows_arguments, grid=lambda x, out: math.ceil(out.sums.size / 32), block=32),
        ),
        {"steps": (2, 1)},
        {"parts": 3, "steps": (2, 1)},
    ),
}


@pytest.fixture(scope="module")
def both(tmp_path_factory):
    """One source for both plugins, since nvcc is slow."""
    folder = tmp_path_factory.mktemp("both")
    for name, (layer, told, _) in LAYERS.items():
        write_plugin(layer, folder / name, [], told, "layers.py")
    (folder / "both.cu").write_text("".join(f'#include "{name}/plugin.cu"\n' for name in LAYERS))
    return folder / "both.cu"


def check(library, version, name, device, **changes):
    layer, _, keywords = LAYERS[name]
    return check_plugin(library, layer, [X], keywords | changes, [cases.headers(version)], device=device)


def test_generated_plugins_pass_what_needs_no_gpu(both):
    library = cases.with_nvcc(both, "10.16")
    for name in LAYERS:
        report = check(library, "10.16", name, "cpu")
        assert (len(report.passed), len(report.unchecked), report.findings) == (3, 1, []), report
    assert "written for another value of steps" in str(check(library, "10.16", "rows", "cpu", steps=(3, 1)))


@pytest.mark.gpu
def test_generated_plugins_pass_on_a_gpu(both):
    library = cases.with_nvcc(both, "11.1", architecture="native")
    for name in LAYERS:
        assert (report := check(library, "11.1", name, "cuda")).ok, report


def test_a_file_that_was_changed_is_kept(tmp_path):
    layer = LAYERS["prelu"][0]
    for _ in range(2):
        write_plugin(layer, tmp_path, [], {}, "a.py")
    (tmp_path / "plugin.cu").write_text("mine")
    with pytest.raises(OutputError, match=r"has another plugin\.cu; pass --overwrite"):
        write_plugin(layer, tmp_path, [], {}, "a.py")
    assert (tmp_path / "plugin.cu").read_text() == "mine"
    write_plugin(layer, tmp_path, [], {}, "a.py", overwrite=True)


def test_a_rule_that_branches_on_a_size_is_fixed_to_the_example(tmp_path):
    layer = Layer(same, cuda=COPY, shape=lambda x: x if x[1] == 6 else x[:1])
    with pytest.raises(LayerError, match="give --input SHAPE"):
        write_plugin(layer, tmp_path, [], {}, "a.py")
    write_plugin(layer, tmp_path, [X], {}, "a.py")
    assert "fits(inputs[0], {-1, 6, 5, 4})" in (tmp_path / "plugin.cu").read_text()


@pytest.mark.parametrize(
    ("layer", "words"),
    [
        (Layer(same), "it has no cuda version"),
        (camloom.layers.prelu, "is a Python function; give it CUDA source with cuda=, or export it as its expression"),
        (LAYERS["rows"][0], "give --set steps=VALUE"),
        (Layer(same, cuda=Kernel(COPY, grid=lambda x: len(x))), r"write shape\[0\]"),
        (Layer(same, cuda=COPY.replace("float", "double")), "float64, which TensorRT lacks"),
    ],
)
def test_what_cannot_be_translated_is_refused(layer, words, tmp_path):
    with pytest.raises(LayerError, match=words):
        write_plugin(layer, tmp_path / "out", [], {}, "a.py")
    assert not (tmp_path / "out").exists()
