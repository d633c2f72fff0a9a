"""The networks alone at batch 64, with fused convolutions and on cuDNN, both compiled and in a CUDA graph."""

import argparse
from collections import Counter
from contextlib import nullcontext
from unittest import mock

import torch

from benchmarks.common import DETECTORS, hardware
from benchmarks.gpu_pipeline import network_rate
from camloom import Engine
from camloom.engine.backends.torch import cuda_graphs as replay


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
    parser.add_argument("--profile", action="store_true", help="add the longest kernels")
    arguments = parser.parse_args()
    print(hardware(gpu=True))
    unfused = mock.patch.object(replay, "_fused", lambda module, _: (module, None))
    for name in arguments.models:
        for kind, setting in (("fused", nullcontext()), ("cuDNN", unfused)):
            with setting, Engine.build(DETECTORS[name].path, (64, 64, 64), "torch", "cuda") as engine:
                (spec,) = engine.inputs
                noise = torch.rand(64, *spec.shape[1:], device="cuda", dtype=getattr(torch, spec.dtype.name))
                engine.run({spec.name: noise})  # it stays in the input; zeros would draw less power, and run faster
                print(f"{name}, {kind}: {network_rate(engine):,.0f} frames/s", flush=True)
                for kernel, time_us in kernel_times(engine).most_common(8) if arguments.profile else ():
                    print(f"  {time_us:7.0f} µs  {kernel}")


if __name__ == "__main__":
    main()
