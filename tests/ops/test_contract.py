"""What every operator promises: any kind of array, `out=`, the caller's stream, CUDA graphs and no GIL."""

import ctypes
import dataclasses
import gc
import sys
import threading
import tracemalloc
from functools import partial

import numpy as np
import pytest

from camloom import CamloomError, ops
from tests import needs
from tests.arrays import KINDS, get, put


def noise(seed, *shape):
    return np.random.default_rng(seed).random(shape, np.float32)


def pixels(seed):
    return (noise(seed, 2, 20, 30, 3) * 255).astype(np.uint8)


def boxes(seed):
    return noise(seed, 2, 50, 4) * 10 + np.float32([0, 0, 10, 10])


# Each operator, and its arrays for a seed.
CALLS = {
    "max_pool2d": (partial(ops.max_pool2d, kernel_size=3, return_indices=True), lambda s: [noise(s, 2, 3, 9, 9)]),
    "prelu": (ops.prelu, lambda s: [noise(s, 2, 3, 8) - 0.5, noise(s, 3)]),
    "find_peaks": (partial(ops.find_peaks, threshold=0.5), lambda s: [noise(s, 2, 3, 32, 32)]),
    "nms": (partial(ops.nms, iou_threshold=0.5), lambda s: [boxes(s), noise(s, 2, 50)]),
    "rotated_nms": (partial(ops.rotated_nms, iou_threshold=0.3), lambda s: [noise(s, 2, 50, 5) * 9, noise(s, 2, 50)]),
    "decode_yolo": (partial(ops.decode_yolo, layout="yolov8", classes=[0, 2]), lambda s: [noise(s, 2, 7, 50)]),
    "ctc_decode": (partial(ops.ctc_decode, blank=0), lambda s: [noise(s, 2, 9, 4)]),
    "letterbox": (partial(ops.letterbox, size=16), lambda s: [pixels(s)]),
    "crop_and_resize": (partial(ops.crop_and_resize, size=8), lambda s: [pixels(s), boxes(s)]),
}
each_operator = pytest.mark.parametrize(("call", "inputs"), CALLS.values(), ids=CALLS)
gpu = pytest.mark.gpu


def arrays_of(result):
    if dataclasses.is_dataclass(result):
        return [getattr(result, field.name) for field in dataclasses.fields(result)]
    return list(result) if isinstance(result, tuple) else [result]


def assert_like_numpy(result, call, inputs):
    for actual, expected in zip(arrays_of(result), arrays_of(call(*inputs)), strict=True):
        assert (get(actual).dtype, get(actual).shape) == (expected.dtype, expected.shape)
        np.testing.assert_allclose(get(actual), expected, atol=2e-3)  # letterbox's float32 rounding


@each_operator
@pytest.mark.parametrize("kind", KINDS)
def test_gives_the_kind_it_got_and_reuses_out(call, inputs, kind):
    first, second = ([put(x, kind) for x in inputs(seed)] for seed in (0, 1))
    result = call(*first)
    held = arrays_of(result)
    assert all(type(array) is type(first[0]) for array in held)
    assert all(a is b for a, b in zip(arrays_of(call(*second, out=result)), held, strict=True))
    assert_like_numpy(result, call, inputs(1))


class OnlyDlpack:
    def __init__(self, array):
        self._array = array

    def __dlpack__(self, **options):
        return self._array.__dlpack__(**options)

    def __dlpack_device__(self):
        return self._array.__dlpack_device__()


class OnlyInterface:
    def __init__(self, array):
        name = "__array_interface__" if isinstance(array, np.ndarray) else "__cuda_array_interface__"
        self.__dict__.update({name: getattr(array, name), "owner": array})


def by_address(array):
    if isinstance(array, np.ndarray):
        return ops.from_address(ctypes.c_void_p(array.ctypes.data), array.shape, array.dtype)
    return ops.from_address(array.data.ptr, array.shape, array.dtype.name, device="cuda")


@each_operator
@pytest.mark.parametrize("wrap", [OnlyDlpack, OnlyInterface, by_address])
@pytest.mark.parametrize("device", needs.DEVICES)
def test_foreign_arrays(call, inputs, wrap, device):
    placed = [put(x, device) for x in inputs(0)]
    assert_like_numpy(call(*map(wrap, placed)), call, inputs(0))


def test_an_address_is_viewed_without_a_copy_or_a_leak():
    memory = np.zeros((5000, 8), np.float32)
    ops.from_address(memory.ctypes.data, (2, 6), "float32", strides=(32, 4))[1, 5] = 7
    assert memory[1, 5] == 7
    gc.collect()
    tracemalloc.start()
    for rows in range(1, 5001):
        ops.from_address(memory.ctypes.data, (rows, 6), "float32")
    gc.collect()  # also empties Python's free lists
    sys._clear_type_cache()  # and this, the names that C code has looked up
    kept, _ = tracemalloc.get_traced_memory()
    tracemalloc.stop()
    assert kept < 50_000  # ctypes would keep 27 MB


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"address": None}, "address is 0"),
        ({"address": 4098}, "float32 needs multiples of 4"),
        ({"shape": (2, -1)}, "an entry of shape is -1"),
        ({"shape": 6}, "shape is 6"),
        ({"strides": (4,)}, "one entry for each axis"),
        ({"dtype": object}, "dtype is <class 'object'>"),
        ({"address": np.zeros((9, 9))}, r"^address is [^\n]{60}; it must be an integer"),
        ({"shape": (2**62, 2**62)}, "no memory is that large"),
        ({"device": "cpu:0"}, "use cpu, cuda or cuda:N"),
        ({"device": "gpu"}, "use cpu, cuda or cuda:N"),
        pytest.param({"device": "cuda"}, "not memory that a GPU can read", marks=gpu),
    ],
)
def test_bad_addresses_are_named(change, message):
    with pytest.raises(CamloomError, match=message):
        ops.from_address(**{"address": 4096, "shape": (2, 3), "dtype": "float32"} | change)


@gpu
@pytest.mark.parametrize("name", ["prelu", "nms", "crop_and_resize"])
def test_a_mix_of_devices_is_named(name):
    call, inputs = CALLS[name]
    with pytest.raises(CamloomError, match="is on cpu; it must be on cuda:0"):
        call(put(inputs(0)[0], "cuda"), inputs(0)[1])


@gpu
@each_operator
@pytest.mark.parametrize("named", [False, True])
def test_work_waits_in_the_callers_stream_and_the_host_does_not(call, inputs, named):
    torch = needs.module("torch")
    placed, later = ([put(x, "torch-cuda") for x in inputs(seed)] for seed in (0, 1))
    result, stream = call(*placed), torch.cuda.Stream()
    torch.cuda.synchronize()
    with torch.cuda.stream(stream):
        torch.cuda._sleep(1 << 29)  # cycles
        for array, values in zip(placed, later, strict=True):
            array.copy_(values)
    with torch.cuda.stream(None if named else stream):
        call(*placed, out=result, stream=stream.cuda_stream if named else None)
    assert not stream.query()
    stream.synchronize()
    assert_like_numpy(result, call, inputs(1))


@gpu
def test_two_busy_streams_keep_their_own_results():
    torch = needs.module("torch")
    streams, counts = (torch.cuda.Stream(), torch.cuda.Stream()), ([], [])
    apart = torch.tensor([[[20.0 * i, 0, 20 * i + 9, 9, 0.9, 0] for i in range(3)]], device="cuda")
    torch.cuda.synchronize()
    for _ in range(1000):
        for stream, objects, seen in zip(streams, (1, 3), counts, strict=True):
            with torch.cuda.stream(stream):
                output = torch.zeros_like(apart)
                torch.cuda._sleep(20_000)
                output[:, :objects] = apart[:, :objects]
                seen.append(ops.decode_yolo(output, "deepstream-yolo").counts)
    torch.cuda.synchronize()
    assert [torch.cat(seen).unique().tolist() for seen in counts] == [[1], [3]]


@gpu
@each_operator
def test_a_pytorch_graph_captures_it(call, inputs):
    torch = needs.module("torch")
    placed, graph = [put(x, "torch-cuda") for x in inputs(0)], torch.cuda.CUDAGraph()
    call(*placed)
    with torch.cuda.graph(graph):
        result = call(*placed)
    for seed in (1, 2):
        for array, values in zip(placed, inputs(seed), strict=True):
            array.copy_(torch.from_numpy(values))
        graph.replay()
        assert_like_numpy(result, call, inputs(seed))


@gpu
@each_operator
def test_with_out_it_allocates_nothing_and_a_cupy_graph_captures_it(call, inputs):
    cupy = needs.module("cupy")
    with cupy.cuda.Stream(non_blocking=True) as stream:
        placed = [put(x, "cupy") for x in inputs(0)]
        result = call(*placed)
        with cupy.cuda.using_allocator(lambda size: pytest.fail(f"{size} bytes were allocated")):
            stream.begin_capture()
            try:
                call(*placed, out=result)
            finally:
                graph = stream.end_capture()
        for array, values in zip(placed, inputs(1), strict=True):
            array.set(values)
        graph.launch(stream)
        assert_like_numpy(result, call, inputs(1))


def test_cpu_kernels_release_the_gil():
    x = noise(0, 1, 1, 1000, 1000)
    call = partial(ops.max_pool2d, x, 9, 1, return_indices=True, out=ops.max_pool2d(x, 9, 1, return_indices=True))
    indices = call.keywords["out"][1].ravel()
    indices[:] = -1
    thread, saw_it_half_done = threading.Thread(target=call), False
    thread.start()
    while thread.is_alive() and not saw_it_half_done:
        saw_it_half_done = indices[0] >= 0 and indices[-1] < 0
    thread.join()
    assert saw_it_half_done
