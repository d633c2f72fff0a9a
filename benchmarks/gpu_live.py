"""Paced 720p30 cameras over TCP on one GPU: what is dropped, and the time from a packet's arrival to its event."""

import argparse
import os
import time
from contextlib import closing

from benchmarks.common import CLIP, DETECTORS, hardware, host_loop_ms
from camloom import Pipeline
from camloom.diagnose.simulation import Simulation, footage_of
from camloom.diagnose.trial import Consumer
from camloom.video.sources import resolve

_PATIENCE_S = 30


def catch_up(pipeline: Pipeline, offered_per_s: float) -> str:
    """Wait for a second in which nothing is dropped, and frames come out at the cameras' own rate."""
    start = time.monotonic()
    while (then := time.monotonic()) < start + _PATIENCE_S:
        before = pipeline.health().totals
        time.sleep(1)
        after = pipeline.health().totals
        rate = (after["processed"] - before["processed"]) / (time.monotonic() - then)
        if after["dropped"] == before["dropped"] and abs(rate / offered_per_s - 1) < 0.01:
            return f"caught up {then - start:.0f} s later"
    return f"not caught up {_PATIENCE_S} s later"


def measure(pipeline: Pipeline, url: str, fps: float, cameras: int, seconds: float) -> str:
    """Once every camera runs, and what piled up while their decoders opened is through."""
    start = time.monotonic()
    for number in range(len(pipeline.stats()), cameras):
        pipeline.add_camera(f"camera{number}", url)
    while not all(camera.processed for camera in pipeline.stats().values()) and time.monotonic() < start + 60:
        time.sleep(0.25)
    opened_s = time.monotonic() - start
    caught_up = catch_up(pipeline, cameras * fps)
    before = pipeline.health()
    time.sleep(seconds)
    after = pipeline.health()
    counts = {name: after.totals[name] - before.totals[name] for name in after.totals}
    p50, p99, most = (1000 * after.latency.quantile(share, before.latency) for share in (0.5, 0.99, 1))
    batches = after.stages["inference"].calls - before.stages["inference"].calls
    return (
        f"{cameras} cameras, all running after {opened_s:.0f} s, {caught_up}: "
        f"{counts['processed'] / seconds:,.0f} frames/s, "
        f"{counts['dropped']} dropped, {counts['skipped']} skipped; within {p50:.3g} ms at p50, {p99:.3g} at p99 and "
        f"{most:.3g} at most; batches of {counts['processed'] / max(batches, 1):.0f}"
    )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seconds", type=float, default=30)
    seconds, detector = parser.parse_args().seconds, DETECTORS["yolox-nano"]
    print(f"{hardware(gpu=True)}, whose loop takes {host_loop_ms():.1f} ms")
    footage = footage_of(resolve(CLIP), None)
    with (
        Pipeline(detector.path, detector.head, device="cuda", out=os.devnull, keep_open=True) as pipeline,
        closing(Simulation(footage)) as simulation,
    ):
        consumer = Consumer(pipeline)
        for cameras in (60, 240, 300):
            print(measure(pipeline, simulation.url, footage.fps, cameras, seconds), flush=True)
        consumer.finish()


if __name__ == "__main__":
    main()
