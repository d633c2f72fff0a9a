"""A thousand RTSP cameras on one GPU: how soon they run, what is dropped, the latency, and then an overload."""

import argparse
import tempfile
import time
from pathlib import Path

import cupy
import numpy as np

from benchmarks.common import DETECTORS, REGIONS, encoded, gil_share, hardware, host_loop_ms, wait_until
from benchmarks.rtsp import cameras_of
from camloom import Pipeline
from camloom.diagnose.trial import Consumer


def start(pipeline: Pipeline, urls: list[str], cameras: int) -> None:
    began_s, running = time.monotonic(), list(pipeline.stats())
    lost = sum(x.dropped + x.skipped for x in pipeline.stats().values())
    for number in range(len(running), cameras):
        pipeline.add_camera(f"camera{number}", urls[number % len(urls)])
    wait_until(lambda: all(camera.processed for camera in pipeline.stats().values()))
    stats = pipeline.stats()
    lost = sum(stats[name].dropped + stats[name].skipped for name in running) - lost
    print(f"{cameras} cameras run after {time.monotonic() - began_s:.1f} s;", end=" ")
    print(f"the {len(running)} that were running lost {lost} frames meanwhile", flush=True)


def measure(pipeline: Pipeline, seconds: float) -> None:
    before, stats = pipeline.health(), pipeline.stats()
    with gil_share() as gil:
        time.sleep(seconds)
    after, (free, total) = pipeline.health(), cupy.cuda.runtime.memGetInfo()
    seconds = after.uptime_s - before.uptime_s
    each = np.array([camera.processed - stats[name].processed for name, camera in pipeline.stats().items()]) / seconds
    counts = {name: after.totals[name] - before.totals[name] for name in after.totals}
    p50, p99, most = (1000 * after.latency.quantile(share, before.latency) for share in (0.5, 0.99, 1))
    host = [each.resources.get("host_bytes", 0) / 2**20 for each in (before, after)]
    batches = after.stages["inference"].calls - before.stages["inference"].calls
    print(
        f"  {seconds:.0f} s: {counts['received'] / seconds:,.0f} frames/s offered, "
        f"{counts['processed'] / seconds:,.0f} processed, {counts['dropped']} dropped, {counts['skipped']} skipped, "
        f"{counts['reconnects']} reconnects; "
        f"each camera {each.min():.1f} to {each.max():.1f} frames/s; within {p50:.3g} ms at p50, {p99:.3g} at p99 and "
        f"{most:.3g} at most; batches of {counts['processed'] / batches:.0f}; "
        f"GIL {1e6 * gil() * seconds / counts['processed']:.1f} µs a frame; GPU memory {(total - free) >> 20:,} MiB; "
        f"host memory from {host[0]:,.0f} to {host[1]:,.0f} MiB",
        flush=True,
    )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seconds", type=float, default=180)
    parser.add_argument("--cameras", type=int, default=1000)
    parser.add_argument("--overload", type=int, default=1250, help="cameras at 30 frames/s, afterwards; 0 for none")
    parser.add_argument("--clips", type=Path, help="a folder that keeps the encoded clips")
    arguments, detector = parser.parse_args(), DETECTORS["yolox-nano"]
    print(f"{hardware(gpu=True)}, whose loop takes {host_loop_ms():.1f} ms")
    with tempfile.TemporaryDirectory() as name:
        settings = {"device": "cuda", "out": Path(name, "events.jsonl"), "rotate_bytes": "200MB", "rotate_keep": 1}
        slow, fast = (encoded("360p-h264", arguments.clips or Path(name), fps) for fps in (15, 30))
        with (
            cameras_of(slow) as urls,
            cameras_of(fast, 3) as fast_urls,
            Pipeline(detector.path, detector.head, keep_open=True, **settings, **REGIONS) as pipeline,
        ):
            pipeline.wait_compiled()
            consumer = Consumer(pipeline)
            start(pipeline, urls, arguments.cameras)
            measure(pipeline, arguments.seconds)
            start(pipeline, urls, arguments.cameras * 6 // 5)
            measure(pipeline, 5)
            if arguments.overload:
                for camera in pipeline.stats():
                    pipeline.remove_camera(camera)
                start(pipeline, fast_urls, arguments.overload)
                measure(pipeline, 3)
                measure(pipeline, 10)
            consumer.finish()


if __name__ == "__main__":
    main()
