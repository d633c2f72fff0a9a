"""What `Engine.run` costs over its bare back end at batch 8, in turns. Times are milliseconds."""

import argparse
import statistics
import time
from collections.abc import Callable
from typing import Any

import numpy as np
import onnxruntime

from benchmarks.common import DATA, hardware
from camloom import Engine

BATCH, TURNS = 8, 21
Work = Callable[[], Any]


def on_cpu(engine: Engine, x: Any) -> tuple[Work, Work, Work]:
    """The same graph in a plain session."""
    session, feed = onnxruntime.InferenceSession(engine.graph.SerializeToString()), {engine.inputs[0].name: x}
    return lambda: engine.run(feed), lambda: session.run(None, feed), lambda: None


def on_gpu(engine: Engine, x: Any) -> tuple[Work, Work, Work]:
    """The same CUDA graph by hand: copy in, replay, and copy out, so that the result outlasts the next run."""
    import torch

    replayer, x = engine._backend._replayer, torch.from_numpy(x).cuda()

    def bare() -> Any:
        replayer.inputs[0][:BATCH].copy_(x)
        return [output.clone() for output in replayer.replay(BATCH)]

    return lambda: engine.run({engine.inputs[0].name: x}), bare, torch.cuda.synchronize


def milliseconds(work: Work, wait: Work, each_call: bool) -> float:
    """Calls for a tenth of a second, after as many in which the other side's threads stop spinning."""
    for _ in range(2):
        wait()
        start, calls = time.perf_counter(), 0
        while time.perf_counter() - start < 0.1:
            work()
            calls += 1
            if each_call or calls % 50 == 0:
                wait()
        wait()
    return 1000 * (time.perf_counter() - start) / calls


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--device", choices=["cpu", "cuda"], default="cpu")
    gpu = parser.parse_args().device == "cuda"
    print(hardware(gpu))
    for name in ("yolox_nano", "lprnet_batch4"):
        with Engine.build(DATA / "models" / f"{name}.onnx", BATCH, device="cuda" if gpu else "cpu") as engine:
            x = np.random.default_rng(0).random((BATCH, *engine.inputs[0].shape[1:]), np.float32)
            ours, bare, wait = (on_gpu if gpu else on_cpu)(engine, x)
            for each_call in (False, True)[: 1 + gpu]:
                turns = [
                    [milliseconds(work, wait, each_call) for work in (ours, bare)] for _ in range(7 if gpu else TURNS)
                ]
                mine, theirs = map(statistics.median, zip(*turns, strict=True))
                extra = statistics.median(a / b - 1 for a, b in turns)
                label = f"{name}{', waiting for each' * each_call}"
                print(f"{label:34} Engine.run {mine:.3f}  bare {theirs:.3f}  {extra:+.1%}", flush=True)


if __name__ == "__main__":
    main()
