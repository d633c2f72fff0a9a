"""The C interface: built with nvcc anywhere, and held against the references on a GPU."""

import ctypes
import shutil
import subprocess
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
from tests.ops.test_decode_yolo import EXP_ROUNDING, counted, raw_output, records

EXAMPLE = Path(__file__).parents[2] / "examples" / "c" / "postprocess.c"
KINDS = {"p": ctypes.c_void_p, "i": ctypes.c_int, "f": ctypes.c_float}
INVALID_VALUE = 1
dtypes = pytest.mark.parametrize("dtype", ["f4", "f2"])


@pytest.fixture(scope="module")
def built(tmp_path_factory):
    nvcc, folder = shutil.which("nvcc") or needs.lacking("nvcc"), tmp_path_factory.mktemp("c")
    # Machine code for the oldest card, and PTX from which the driver makes it for any other.
    command = [nvcc, "-O2", "-std=c++17", "-arch=sm_75", f"-I{ops.get_include()}", "-Xcompiler=-fPIC,-Wall,-Werror"]
    command.append(f"-L{Path(nvcc).parents[1] / 'lib'}")  # where its wheel keeps the runtime
    for arguments in (["-c", f"{ops.get_include()}/camloom_ops.cu"], [EXAMPLE, "camloom_ops.o", "-o", "example"]):
        subprocess.run([*command, *arguments], cwd=folder, check=True)
    subprocess.run([*command, "-shared", "camloom_ops.o", "-o", "ops.so"], cwd=folder, check=True)
    library = ctypes.CDLL(folder / "ops.so")
    library.camloom_last_error.restype = ctypes.c_char_p
    library.camloom_find_peaks_workspace.restype = library.camloom_decode_yolo_workspace.restype = ctypes.c_size_t
    return SimpleNamespace(example=folder / "example", library=library)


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
