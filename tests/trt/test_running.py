"""camloom's side of execution, against the stand-in."""

from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

from camloom.errors import DeviceError, ModelError
from tests import needs
from tests.graph.models import parse
from tests.layers.samples import noise
from tests.trt.memory import delay
from tests.trt.networks import W, build, close, layered, layered_answer, plain


@pytest.mark.parametrize(("precision", "tolerance"), [("fp32", 1e-5), ("auto", 0.01)])
def test_every_batch_runs_and_results_stay_valid(trt, precision, tolerance):
    with build(plain(), precision=precision) as engine:
        assert str(engine) == f"tensorrt on cuda:0, {precision.replace('auto', 'fp16')}, batch 1 to 4"
        assert not engine._backend.notices
        inputs = [noise(batch, 6, seed=seed) for seed, batch in enumerate([4, 1, 3, 3, 2])]
        for x, result in zip(inputs, [engine.run({"x": x}) for x in inputs], strict=True):
            close(result["y"], x @ W + 1, tolerance)
    (graph,) = trt.built
    assert any(node.op_type == "Cast" for node in graph.graph.node) == (precision == "auto")


def test_inputs_and_outputs_go_by_name_and_keep_their_types(trt):
    text = """(float16[batch,3] a, uint8[batch,3] b, float[3] c) => (float16[batch,3] p, int64[batch,1] q) {
        h = Cast<to = 10>(b) k = Cast<to = 10>(c) s = Sub(a, h) p = Mul(s, k) q = ArgMax<axis = 1>(a) }"""
    a, b, c = np.float64([[1, 3], [5, 2], [0, 9]]).T, np.uint8([[1, 2, 3], [4, 5, 6]]), np.float32([1, 2, 3])
    result = build(parse(text)).run({"c": c, "b": b, "a": a})
    assert (result["p"].dtype, result["q"].dtype) == (np.float16, np.int64)
    close(result["p"], (a - b) * c)
    assert result["q"].tolist() == [[1], [2]]


def test_a_static_engine(host_trt):
    engine, x = build(parse("(float[2,6] x) => (float[2,5] y) { y = MatMul(x, w) }", w=W), (2, 2, 2)), noise(2, 6)
    close(engine.run({"x": x})["y"], x @ W)


def test_an_output_whose_size_depends_on_the_data(trt):
    model = parse("(float[2,3] x) => (int64[2,n] y) { r = Relu(x) y = NonZero(r) }")
    engine, inputs = build(model, (2, 2, 2)), [noise(2, 3), -np.ones((2, 3)), np.ones((2, 3))]
    for x, result in zip(inputs, [engine.run({"x": x}) for x in inputs], strict=True):
        close(result["y"], np.array(np.nonzero(x > 0)))


def test_threads_share_an_engine(trt):
    engine, inputs = build(layered()), [noise(1 + seed % 4, 3, 2, 1, seed=seed) for seed in range(40)]
    with ThreadPoolExecutor(4) as pool:
        for x, y in zip(inputs, pool.map(lambda x: engine.run({"x": x})["y"], inputs), strict=True):
            close(y, layered_answer(x))


@pytest.mark.parametrize(
    ("logged", "kind", "message"),
    [
        ("Error Code 1: Cask", ModelError, r"TensorRT 11.4.0 failed on inputs of \[2, 6\]: Error Code 1: Cask; use"),
        ("Error Code 2: OutOfMemory (no further information)", DeviceError, "out of memory; use a smaller batch"),
    ],
)
def test_a_failed_run_gives_its_reason_and_the_next_works(host_trt, logged, kind, message):
    engine, x = build(plain()), noise(2, 6)
    host_trt.failure = logged
    with pytest.raises(kind, match=message):
        engine.run({"x": x})
    host_trt.failure = None
    close(engine.run({"x": x})["y"], x @ W + 1)


@pytest.mark.gpu
def test_cupy_callers_on_their_own_streams(install):
    """Each input is written late, and the stand-in writes its output late. Only the streams' order makes it right."""
    import cupy

    install("cuda")
    engine, streams = build(plain()), [cupy.cuda.Stream(non_blocking=True) for _ in range(2)]
    source, results = cupy.asarray(noise(21, 6)), []
    cupy.cuda.Device().synchronize()
    for index in range(20):
        with streams[index % 2]:
            x = cupy.zeros((3, 6), "float32")
            delay()
            x[1:] = source[index : index + 2]
            results.append(engine.run({"x": x[1:]})["y"].copy())  # that slice is not aligned
    cupy.cuda.Device().synchronize()
    for index, y in enumerate(results):
        close(y, noise(21, 6)[index : index + 2] @ W + 1)


@pytest.mark.gpu
@pytest.mark.parametrize("is_default", [True, False])
def test_a_torch_caller_on_its_stream(install, is_default):
    torch = needs.module("torch")
    install("cuda", is_rtx=True)
    engine, x = build(layered()), noise(3, 3, 2, 1)
    source = torch.from_numpy(x).cuda()
    torch.cuda.synchronize()
    with torch.cuda.stream(torch.cuda.default_stream() if is_default else torch.cuda.Stream()):
        for scale in (1, 2, 3):
            torch.cuda._sleep(4_000_000)
            y = engine.run({"x": source * scale})["y"]
            assert isinstance(y, torch.Tensor) and y.is_cuda
            close(y.cpu().numpy(), layered_answer(x * scale), 1e-4)


@pytest.mark.gpu
def test_staged_input_and_a_steady_pool(install):
    import cupy

    install("cuda")
    engine, x, sizes = build(layered()), noise(4, 3, 2, 1), []
    for _ in range(6):
        for count in (1, 4, 2):
            with engine.staged() as stage:
                stage.input.native[...] = cupy.asarray(x)
                close(stage.run(count)[0], layered_answer(x[:count]))
        sizes.append(cupy.get_default_memory_pool().total_bytes())
    assert sizes[-1] <= sizes[1]
