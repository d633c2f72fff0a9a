"""The networks alone at batch 64, with fused convolutions and on cuDNN, both compiled and in a CUDA graph."""

import argparse
from collections import Counter
from contextlib import nullcontext
from pathlib import Path
from unittest import mock

import torch

from benchmarks.common import DETECTORS, hardware
from benchmarks.gpu_pipeline import network_rate
from camloom import Engine
from camloom.engine.backends.torch import compile as compiling
from camloom.engine.backends.torch.tape import format as tapes
from camloom.graph import load_model
from camloom.graph.exports.second_inputs import with_second_inputs


def kernel_times(engine: Engine) -> Counter[str]:
    """Microseconds for one batch, by the kernels' names."""
    with torch.profiler.profile(activities=[torch.profiler.ProfilerActivity.CUDA]) as profile, engine.staged() as stage:
        stage.run(engine.batch.max)
        torch.cuda.synchronize()
    times: Counter[str] = Counter()
    for event in profile.events():
        times[event.name[:70]] += event.device_time
    return +times


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--models", nargs="+", default=list(DETECTORS), choices=DETECTORS)
    parser.add_argument("--file", type=Path, help="another model, in place of those")
    parser.add_argument("--kinds", nargs="+", default=["fused", "cuDNN"], choices=["fused", "cuDNN"])
    parser.add_argument("--profile", action="store_true", help="add the longest kernels")
    arguments = parser.parse_args()
    print(hardware(gpu=True))
    mock.patch.object(tapes, "find", return_value=None).start()  # a tape is of one kind
    mock.patch.object(tapes, "keep").start()
    unfused = mock.patch.object(compiling, "_fused", lambda module, _: (module, None))
    for path in [arguments.file] if arguments.file else [DETECTORS[name].path for name in arguments.models]:
        for kind in arguments.kinds:
            setting, name = unfused if kind == "cuDNN" else nullcontext(), path.stem
            with setting, Engine.build(with_second_inputs(load_model(path)), (64, 64, 64), "torch", "cuda") as engine:
                (spec,) = engine.inputs
                noise = torch.rand(64, *spec.shape[1:], device="cuda", dtype=getattr(torch, spec.dtype.name))
                engine.run({spec.name: noise})  # it stays in the input; zeros would draw less power, and run faster
                print(f"{name}, {kind}: {network_rate(engine):,.0f} frames/s", flush=True)
                for kernel, time_us in kernel_times(engine).most_common(12) if arguments.profile else ():
                    print(f"  {time_us:7.0f} µs  {kernel}")


if __name__ == "__main__":
    main()
