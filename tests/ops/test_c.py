"""The C interface and the C++ element: built with nvcc anywhere, and held against the references on a GPU."""

import ctypes
import os
import re
import shutil
import subprocess
import sys
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pytest

from camloom import ops
from camloom.ops.decode_yolo import reference as yolo_reference
from camloom.ops.decode_yolo.layouts import BUFFERS, LAYOUTS, RAW, TABLES
from camloom.ops.find_peaks import reference as peak_reference
from camloom.ops.max_pool2d import reference as pool_reference
from tests import needs
from tests.arrays import assert_same, get, put
from tests.manual.pages import blocks, commands
from tests.ops.test_decode_yolo import EXP_ROUNDING, counted, raw_output, records

EXAMPLES = Path(__file__).parents[2] / "examples"
ELEMENT = EXAMPLES / "gstreamer" / "cpp"
KINDS = {"p": ctypes.c_void_p, "i": ctypes.c_int, "f": ctypes.c_float}
INVALID_VALUE = 1
dtypes = pytest.mark.parametrize("dtype", ["f4", "f2"])


@pytest.fixture(scope="module")
def built(tmp_path_factory):
    nvcc, folder = shutil.which("nvcc") or needs.lacking("nvcc"), tmp_path_factory.mktemp("c")
    # Machine code for the oldest card, and PTX from which the driver makes it for any other.
    command = [nvcc, "-O2", "-std=c++17", "-arch=sm_75", f"-I{ops.get_include()}", "-Xcompiler=-fPIC,-Wall,-Werror"]
    command.append(f"-L{Path(nvcc).parents[1] / 'lib'}")  # where its wheel keeps the runtime
    subprocess.run([*command, "-c", f"{ops.get_include()}/camloom_ops.cu"], cwd=folder, check=True)
    # The manual's command, with what is compiled already.
    script = blocks("operators", "sh")[0].replace('"$OPS/camloom_ops.cu"', f"camloom_ops.o {' '.join(command[-2:])}")
    script = script.replace("python", sys.executable).replace("native", "sm_75").replace("examples", str(EXAMPLES))
    subprocess.run(["bash", "-ec", script], cwd=folder, check=True)
    subprocess.run([*command, "-shared", "camloom_ops.o", "-o", "ops.so"], cwd=folder, check=True)
    library = ctypes.CDLL(folder / "ops.so")
    library.camloom_last_error.restype = ctypes.c_char_p
    library.camloom_find_peaks_workspace.restype = library.camloom_decode_yolo_workspace.restype = ctypes.c_size_t
    return SimpleNamespace(example=folder / "postprocess", library=library, folder=folder, command=command)


def struct(kinds, *values):
    fields = [(f"field{index}", KINDS[kind]) for index, kind in enumerate(kinds)]
    return type("Struct", (ctypes.Structure,), {"_fields_": fields})(*values)


def address(array):
    return ctypes.c_void_p(array.data.ptr)


def run(built, name, given, options, expected):
    """Call a function that fills a struct of arrays, with exactly the working memory that it asks for."""
    size = getattr(built.library, f"camloom_{name}_workspace")(given, options)
    out = {key: put(np.full_like(value, 77), "cuda") for key, value in expected.items()}
    pointers, memory = struct("ppppp", *map(address, out.values())), put(np.full(size, 255, np.uint8), "cuda")
    call = getattr(built.library, f"camloom_{name}")
    assert call(given, options, pointers, address(memory), ctypes.c_size_t(size - 1), None) == INVALID_VALUE
    assert call(given, options, pointers, address(memory), ctypes.c_size_t(size), None) == 0
    return SimpleNamespace(**out)


def test_bad_arguments_are_refused_before_any_launch(built):
    maps, library = struct("piiiii", None, 0, 1, 1, 8, 8), built.library
    assert library.camloom_find_peaks_workspace(maps, struct("fiiiii", 0.5, 3, 100)) > 0
    assert library.camloom_find_peaks_workspace(maps, struct("fiiiii", 0.5, 4, 100)) == 0
    assert b"window must be odd" in library.camloom_last_error()
    window = struct("i" * 9, 3, 3, 1, 1, 1, 1, 1, 1)
    assert library.camloom_max_pool2d(maps, window, None, None, None) == INVALID_VALUE
    assert b"null" in library.camloom_last_error()
    output = struct("p" + "i" * 8, None, 0, LAYOUTS.index("end2end"), 1, 10, 7)
    assert library.camloom_decode_yolo_workspace(output, struct("ffii", 0.25, 0.45, 300)) == 0
    assert b"columns does not fit" in library.camloom_last_error()


@pytest.mark.gpu
def test_the_example(built):
    assert subprocess.check_output([built.example], text=True).splitlines() == [
        "pooled 0.9 beside the first spot",
        "peak 0.9 at 5, 3",
        "peak 0.7 at 9, 12",
        "class 0, 0.8, in 30, 20, 70, 80",
        "class 1, 0.5, in 190, 80, 210, 100",
    ]


@pytest.mark.gpu
@dtypes
@pytest.mark.parametrize("window", [(3, 1, 1, 1), (5, 1, 2, 1), (2, 2, 0, 1), (3, 2, 1, 1), (3, 4, 1, 2)])
@pytest.mark.parametrize("ceil_mode", [False, True])
def test_pooling(built, dtype, window, ceil_mode):
    x, pairs = np.random.default_rng(0).normal(size=(2, 3, 19, 32)).astype(dtype), [(each, each) for each in window]
    values, indices = pool_reference.max_pool2d(x, *pairs, ceil_mode)
    placed = put(x, "cuda")
    given = struct("piiiii", address(placed), dtype == "f2", *x.shape), struct("i" * 9, *np.ravel(pairs), ceil_mode)
    where = put(np.zeros_like(indices), "cuda")
    for wanted in (None, address(where)):
        out = put(np.zeros_like(values), "cuda")
        assert built.library.camloom_max_pool2d(*given, address(out), wanted, None) == 0
        np.testing.assert_array_equal(get(out), values)
    np.testing.assert_array_equal(get(where), indices)


@pytest.mark.gpu
@dtypes
@pytest.mark.parametrize("extras", [False, True])
def test_peaks(built, dtype, extras):
    maps = np.round(np.random.default_rng(0).normal(size=(2, 3, 40, 41)) * 4).astype(dtype)
    options = {"plateaus": "all" if extras else "first", "sigmoid": extras, "refine": extras}
    expected = peak_reference.find_peaks(maps, threshold=0.5, window=5, max_peaks=900, **options)
    placed = put(maps, "cuda")
    given = struct("piiiii", address(placed), dtype == "f2", *maps.shape)
    assert_same(run(built, "find_peaks", given, struct("fiiiii", 0.5, 5, 900, *[extras] * 3), expected), expected)


@pytest.mark.gpu
@dtypes
@pytest.mark.parametrize("layout", LAYOUTS)
def test_yolo(built, dtype, layout):
    columns, corners = TABLES.get(layout, (8, BUFFERS.get(layout)))
    output = raw_output(0, layout, 2, (64, 96), 3) if layout in RAW else records(0, 2, 1000, columns, corners)
    sizes = output.shape[:0:-1] if layout == "yolov8" else output.shape[1:]
    output = (counted(output, [1500, 40]) if layout in BUFFERS else output).astype(dtype)
    expected = yolo_reference.decode_yolo(output, layout, input_size=(64, 96))
    placed = put(output, "cuda")
    given = struct("p" + "i" * 8, address(placed), dtype == "f2", LAYOUTS.index(layout), 2, *sizes, 64, 96)
    result = run(built, "decode_yolo", given, struct("ffii", 0.25, 0.45, 300), expected)
    assert_same(result, expected, boxes=EXP_ROUNDING)


@pytest.fixture(scope="module")
def make(built):
    """The element's own Makefile, in the folder that has camloom_ops.o already."""
    shutil.copytree(ELEMENT, built.folder, dirs_exist_ok=True, ignore=shutil.ignore_patterns("*.o", "*.so"))
    command = [needs.program("make"), "-s", f"OPS={ops.get_include()}", f"LDFLAGS={built.command[-1]}"]
    return lambda *targets: subprocess.run([*command, *targets], cwd=built.folder, check=True)


@pytest.fixture(scope="module")
def plugins(built, make):
    """The real element, and one whose stage runs on the host."""
    asked = subprocess.run(
        [needs.program("pkg-config"), "--libs", "gstreamer-base-1.0"], capture_output=True, text=True
    )
    if asked.returncode:
        needs.lacking("GStreamer's headers (libgstreamer1.0-dev)")
    make()
    (on_host := built.folder / "host" / "libgstheatmappeaks.so").parent.mkdir()
    sources = Path(__file__).with_name("host_stage.cpp"), "gstheatmappeaks.o", *asked.stdout.split()
    subprocess.run(
        ["g++", "-std=c++17", "-shared", "-fPIC", "-I.", *sources, "-o", on_host], cwd=built.folder, check=True
    )
    return {"real": built.folder / on_host.name, "host": on_host}


@pytest.fixture
def heatmaps(tmp_path):
    """Five images, which make two batches of two and a shorter one. No two cells are close enough to tie."""
    maps = np.random.default_rng(0).permutation(np.linspace(-4, 2, 5 * 3 * 20 * 24, dtype="f4")).reshape(5, 3, 20, 24)
    maps.tofile(tmp_path / "in")
    return maps


def launch(plugin, folder, options="window=5 gain=0.5 threshold=0.7 batch-size=2", **environment):
    pipeline = "filesrc location=in blocksize=11520 ! application/x-heatmap,channels=3,height=20,width=24"
    # gst-launch can miss an error that comes before its main loop has started, and then waits for ever.
    pipeline = pipeline.replace(" ! ", " ! identity sleep-time=200000 ! ")
    pipeline += f" ! heatmappeaks {options} ! filesink location=out"
    command = [needs.program("gst-launch-1.0"), "-m", f"--gst-plugin-load={plugin}", *pipeline.split()]
    return subprocess.run(command, cwd=folder, env=os.environ | environment, capture_output=True, text=True, timeout=20)


def assert_staged(heatmaps, folder, printed):
    scores = 1 / (1 + np.exp(-0.5 * heatmaps))
    pooled, _ = pool_reference.max_pool2d(scores, (5, 5), (1, 1), (2, 2), (1, 1), False)
    np.testing.assert_allclose(np.fromfile(folder / "out", "f4").reshape(pooled.shape), pooled, atol=1e-6)
    peaks = peak_reference.find_peaks(scores, threshold=0.7, window=5, max_peaks=100)
    columns = [peaks[name] for name in ("channels", "x", "y", "scores")]
    wanted = [[i % 2, *(x[i, j] for x in columns)] for i, count in enumerate(peaks["counts"]) for j in range(count)]
    found = re.findall(r"\b(?:image|channel|x|y|score)=(?:\(\w+\))?([\d.]+)", printed.replace("\\", ""))
    assert len(wanted) > 100
    np.testing.assert_allclose(np.array(found, float).reshape(-1, 5), wanted, atol=1e-6)


def test_the_elements_gstreamer_half(plugins, heatmaps, tmp_path):
    done = launch(plugins["host"], tmp_path)
    assert done.returncode == 0, done.stderr
    assert_staged(heatmaps, tmp_path, done.stdout)


def test_the_manuals_launch(plugins):
    folder = plugins["host"].parent
    np.random.default_rng(0).normal(size=(17, 64, 48)).astype("f4").tofile(folder / "heatmaps.f32")
    line = commands("max-pooling-in-cpp")[1]  # `plugins` has run the first
    said = subprocess.check_output(["bash", "-c", line], cwd=folder, text=True, timeout=20)
    assert "heatmap-peaks" in said and (folder / "pooled.f32").stat().st_size == 4 * 17 * 64 * 48


@pytest.mark.parametrize(
    ("plugin", "options", "message"),
    [("host", "batch-size=1", "must hold 1 to 1"), ("real", "window=4", "window must be odd"), ("real", "", "CUDA: ")],
)
def test_the_element_names_what_is_wrong(plugins, heatmaps, tmp_path, plugin, options, message):
    done = launch(plugins[plugin], tmp_path, options, CUDA_VISIBLE_DEVICES="")
    assert done.returncode > 0 and message in done.stderr


@pytest.mark.gpu
def test_the_elements_cuda_half(built, heatmaps, tmp_path):
    sources = Path(__file__).with_name("run_stage.cpp"), ELEMENT / "heatmap_stage.cu", built.folder / "camloom_ops.o"
    subprocess.run([*built.command, f"-I{ELEMENT}", *sources, "-o", "run"], cwd=tmp_path, check=True)
    for place in ("host", "device"):
        printed = subprocess.check_output(["./run", "in", "out", place], cwd=tmp_path, text=True)
        assert_staged(heatmaps, tmp_path, printed)
