"""What a frame costs the host, without a GPU: the decoders are stood in for, and the network's results are recorded.

The figure for the GIL is too high unless there are spare cores for its sampler.
"""

import argparse
import os
import sys
import tempfile
import threading
import time
from collections import Counter
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from types import FrameType
from typing import Any
from unittest import mock

import numpy as np

from benchmarks import stand_in
from benchmarks.common import CLIP, DETECTORS, REGIONS, gil_share, hardware, rate_of, repeated, wait_until
from camloom import Pipeline
from camloom.diagnose.trial import Consumer
from camloom.ops.letterbox.batch import make_table
from camloom.ops.letterbox.job import Target
from camloom.pipeline.execution.stages import Stages
from camloom.pipeline.model.runner import Detector
from camloom.video import camera_set

_DETECTOR = DETECTORS["yolox-nano"]
_RECORDED = 120  # frames, which are replayed forwards and backwards, so that tracks go on


def recorded() -> list[Any]:
    """The head's arrays, with a row for each frame."""
    rows, detect = [], Detector.detect

    def recording(detector: Detector, pictures: Any, timed: bool = True) -> Any:
        placed, arrays = detect(detector, pictures, timed)
        rows.extend([[array[: len(pictures)].copy() for array in arrays or ()]] * timed)
        return placed, arrays

    settings = {"cameras": [CLIP], "max_frames": _RECORDED, "device": "cpu", "batch": 1, "track": True}
    with (
        mock.patch.object(Detector, "detect", recording),
        mock.patch("camloom.pipeline.execution.workers._count_for", lambda _: 1),
        Pipeline(_DETECTOR.path, _DETECTOR.head, **settings) as pipeline,
    ):
        pipeline.run()
    return [np.concatenate(column + column[::-1]) for column in map(list, zip(*rows, strict=True))]


@contextmanager
def replaying(arrays: list[Any]) -> Iterator[None]:
    run, target = Stages.run, Target(0, 0, 0, 0, 0, 3, _DETECTOR.side, _DETECTOR.side)

    def replay(stages: Stages, number: int, decoded: Any, detectors: Any) -> Any:
        def detect(pictures: Any) -> Any:
            placed = make_table(pictures, stages.model.preprocessing, target)[:, 18:26].copy()
            rows = decoded.rows["number"] % len(arrays[0])
            return placed, [array[rows, ...][:, :64].copy() if array.ndim > 1 else array[rows] for array in arrays]

        detectors[stages.model].detect = detect
        return run(stages, number, decoded, detectors)

    with mock.patch.object(Stages, "run", replay):
        yield


@contextmanager
def counted_lines() -> Iterator[Counter[str]]:
    """Lines of Python by function, in this thread and in those that start meanwhile."""
    lines: Counter[str] = Counter()

    def trace(frame: FrameType, event: str, _: Any) -> Callable[..., Any]:
        lines[f"{Path(frame.f_code.co_filename).stem}.{frame.f_code.co_name}"] += event == "line"
        return trace

    threading.settrace(trace)
    sys.settrace(trace)
    try:
        yield lines
    finally:
        sys.settrace(None)
        threading.settrace(None)


def lines_a_frame(pipeline: Pipeline, clip: Path, cameras: int) -> Counter[str]:
    """For a pipeline that has not yet run. Adding the cameras and starting their readers is left out."""
    with counted_lines() as lines:
        for number in range(cameras):
            pipeline.add_camera(str(number), clip)
        lines.clear()
        pipeline.run()
    frames = pipeline.health().totals["processed"]
    return Counter({name: count / frames for name, count in lines.copy().items()})


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seconds", type=float, default=5)
    seconds, settings = parser.parse_args().seconds, {"device": "cpu", "out": os.devnull, **REGIONS}
    print(hardware(gpu=False))
    with Pipeline(_DETECTOR.path, _DETECTOR.head, batch=32, max_frames=300, **settings) as pipeline:
        lines = lines_a_frame(pipeline, CLIP, 4)
    print(f"the CPU path at batch 32: {lines.total():.0f} lines of Python a frame, of which", end=" ")
    print(", ".join(f"{count:.0f} in {name}" for name, count in lines.most_common(5)))
    with tempfile.TemporaryDirectory() as name, replaying(recorded()):
        gpu, clip = stand_in.StandInGpu(stand_in.build(Path(name))), repeated(CLIP, 20, Path(name, "clip.mp4"))
        with (
            mock.patch.object(camera_set, "decoding_gpu", lambda _: gpu),
            Pipeline(
                _DETECTOR.path, _DETECTOR.head, batch=64, batch_wait_ms=100, keep_open=True, **settings
            ) as pipeline,
        ):
            consumer = Consumer(pipeline)
            for number in range(60):
                pipeline.add_camera(str(number), clip)
            wait_until(lambda: all(camera.processed for camera in pipeline.stats().values()))
            before, cpu_s = pipeline.health(), time.process_time()
            rate = rate_of(lambda: pipeline.health().totals["processed"], seconds)
            after, cpu_s = pipeline.health(), time.process_time() - cpu_s
            with gil_share() as gil:
                sampled = rate_of(lambda: pipeline.health().totals["processed"], 2)
            consumer.finish()
    frames = after.totals["processed"] - before.totals["processed"]
    spent = {name: stage.cpu_seconds - before.stages[name].cpu_seconds for name, stage in after.stages.items()}
    print(
        f"60 files on stand-in decoders: {rate:,.0f} frames/s; the GIL is held {1e6 * gil() / sampled:.1f} µs a frame"
    )
    print(f"CPU µs a frame in the main process: {1e6 * cpu_s / frames:.1f}, of which", end=" ")
    print(", ".join(f"{name} {1e6 * each / frames:.1f}" for name, each in spent.items() if each))


if __name__ == "__main__":
    main()
