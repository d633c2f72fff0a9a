"""Execution inside a real TensorRT. These skip wherever none can run, CI included."""

import gc
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest

from camloom import Engine
from tests.graph.test_precision import MODELS
from tests.layers.samples import noise
from tests.needs import data
from tests.trt.networks import W, build, close, layered, layered_answer, plain

pytestmark = pytest.mark.usefixtures("really_running")
RELOAD = """
import sys
from camloom import Engine
from tests.trt.networks import close, layered_answer, noise
x = noise(3, 3, 2, 1)
close(Engine.load(sys.argv[1], trust=True).run({"x": x})["y"], layered_answer(x))
print("same")
"""


@pytest.mark.timeout(1800)
@pytest.mark.parametrize("name", MODELS)
def test_real_models_pass_their_comparison_and_run_at_the_largest_batch(name):
    size = (48, 64) if name == "mtcnn_pnet" else None
    with build(data(f"models/{name}.onnx"), precision="fp16", input_size=size) as engine:
        (spec,) = engine.inputs
        assert not engine._backend.notices
        assert all(len(y) == 4 for y in engine.run({spec.name: noise(4, *spec.shape[1:])}).values())


def test_kernel_layers_from_several_threads():
    engine, inputs = build(layered()), [noise(1 + seed % 4, 3, 2, 1, seed=seed) for seed in range(200)]
    with ThreadPoolExecutor(4) as pool:
        for x, y in zip(inputs, pool.map(lambda x: engine.run({"x": x})["y"], inputs), strict=True):
            close(y, layered_answer(x))


def test_a_saved_engine_loads_in_a_fresh_process(tmp_path):
    build(layered()).save(tmp_path / "model.loom")
    command = [sys.executable, "-c", RELOAD, tmp_path / "model.loom"]
    done = subprocess.run(command, cwd=Path(__file__).parents[2], capture_output=True, text=True)
    assert (done.returncode, done.stdout) == (0, "same\n"), done.stderr


def test_engines_come_and_go(tmp_path):
    build(plain()).export_plan(tmp_path / "plain.plan")
    build(layered()).save(tmp_path / "layered.loom")
    x = noise(2, 6)
    for _ in range(50):
        close(Engine.load(tmp_path / "plain.plan", trust=True).run({"x": x})["y"], x @ W + 1)
        gc.collect()
        images = x.reshape(2, 3, 2, 1)
        close(Engine.load(tmp_path / "layered.loom", trust=True).run({"x": images})["y"], layered_answer(images))
