"""Sixty files on one GPU, every frame inferred, tracked, counted and written, beside the decoders and network alone."""

import argparse
import resource
import sys
import tempfile
import threading
import time
import urllib.request
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing, contextmanager
from functools import partial
from pathlib import Path
from typing import Any

import cupy
import numpy as np

from benchmarks.common import (
    DETECTORS,
    REGIONS,
    TASKS,
    VIDEOS,
    encoded,
    gil_share,
    hardware,
    host_loop_ms,
    rate_of,
    repeated,
    steady_rate,
    wait_until,
)
from camloom import Engine, Pipeline
from camloom.diagnose.trial import Consumer
from camloom.video.batcher import Batcher
from camloom.video.camera_set import CameraSet
from camloom.video.reader.demux import demux
from camloom.video.sources import resolve

CAMERAS = 60
MIB = 1 << 20
REPEATS = 40  # of the clip, so that the first camera outlasts the opening of the last and the measurement


def camloom_decoders(clip: Path, seconds: float) -> float:
    """Its readers and decoders, with batches that no one looks at."""
    batcher = Batcher(64, 10)  # so that every batch is full

    def discard() -> None:
        while batcher.take():
            pass

    with (
        closing(CameraSet(batcher, 0, None, None, sys.exit)) as camera_set,
        ThreadPoolExecutor(1) as pool,
        closing(batcher),
    ):
        pool.submit(discard)
        cameras = [camera_set.add(str(number), resolve(clip)[0]) for number in range(CAMERAS)]
        wait_until(lambda: all(camera.connection.state == "running" for camera in cameras))
        time.sleep(0.3)
        return rate_of(lambda: batcher.taken, seconds) * batcher.state.batch


def pynvvideocodec(clip: Path, threads: int = 6) -> float:
    """NVIDIA's own library, on packets that are already in memory."""
    video, *packets = demux(0, resolve(clip)[0])
    with ThreadPoolExecutor(threads) as pool:
        runs = pool.map(partial(_decode, video, packets, threading.Barrier(threads)), [CAMERAS // threads] * threads)
        return steady_rate([moment for times in runs for moment in times])


def _decode(video: Any, packets: list[Any], ready: threading.Barrier, cameras: int) -> list[float]:
    import PyNvVideoCodec as nvc

    cupy.cuda.Device(0).use()
    stream, data, times = cupy.cuda.Stream(non_blocking=True), nvc.PacketData(), []
    where = {"cudacontext": cupy.cuda.driver.ctxGetCurrent(), "cudastream": stream.ptr, "usedevicememory": True}
    codec = getattr(nvc.cudaVideoCodec, video.codec.upper())
    decoders = [nvc.CreateDecoder(gpuid=0, codec=codec, **where) for _ in range(cameras)]
    for index, packet in enumerate(packets):
        data.bsl_data, data.bsl = np.frombuffer(packet.data, np.uint8).ctypes.data, len(packet.data)
        for decoder in decoders:
            times += [time.time()] * len(decoder.Decode(data))
        if index == 5:  # the decoders are made at the first packets
            ready.wait()
    stream.synchronize()
    return times


def network_rate(engine: Engine, seconds: float = 1.0) -> float:
    """The network alone: its CUDA graph replayed on the real frames that the pipeline left in its input."""
    with engine.staged() as stage:
        start, frames = time.perf_counter(), 0
        while time.perf_counter() - start < seconds:
            for _ in range(20):
                stage.run(engine.batch.max)
            cupy.cuda.Device().synchronize()
            frames += 20 * engine.batch.max
        return frames / (time.perf_counter() - start)


def gpu_used() -> int:
    free, total = cupy.cuda.runtime.memGetInfo()
    return total - free


@contextmanager
def scraped(address: str) -> Iterator[None]:
    """Once a second, which is fifteen times as often as Prometheus usually does."""
    done, opener = threading.Event(), urllib.request.build_opener(urllib.request.ProxyHandler({}))

    def scrape() -> None:
        while not done.wait(1):
            with opener.open(f"{address.rstrip('/')}/metrics") as reply:
                reply.read()

    with ThreadPoolExecutor(1) as pool:
        scraping = pool.submit(scrape)
        try:
            yield
        finally:
            done.set()
        scraping.result()


@contextmanager
def running(pipeline: Pipeline, clip: Path) -> Iterator[None]:
    for index in range(CAMERAS):
        pipeline.add_camera(f"camera{index}", clip)
    wait_until(lambda: all(camera.processed > 30 for camera in pipeline.stats().values()))
    yield
    assert all(camera.state == "running" for camera in pipeline.stats().values()), "the clip is too short"
    for name in pipeline.stats():
        pipeline.remove_camera(name)


def measure(pipeline: Pipeline, clip: Path, seconds: float) -> float:
    with running(pipeline, clip), scraped(pipeline.address or ""):
        before = pipeline.health()
        rate = rate_of(lambda: pipeline.health().totals["processed"], seconds)
        after = pipeline.health()
        with gil_share() as gil:
            sampled = rate_of(lambda: pipeline.health().totals["processed"], 1)
        used = gpu_used()
    frames = after.totals["processed"] - before.totals["processed"]
    spent = {name: x.cpu_seconds - before.stages[name].cpu_seconds for name, x in after.stages.items()}
    show("camloom, frames/s", rate)
    show("frames in a batch", frames / (after.stages["inference"].calls - before.stages["inference"].calls))
    show("GIL held, µs a frame", 1e6 * gil() / sampled)
    print("  CPU µs a frame:", ", ".join(f"{name} {1e6 * x / frames:.1f}" for name, x in spent.items() if x))
    time.sleep(2)  # for the decoders to be given back
    show("GPU memory a camera, MiB", (used - gpu_used()) / CAMERAS / MIB)
    return rate


def show(name: str, value: float) -> None:
    print(f"  {name:40}{value:10,.1f}", flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--model", default="yolox-nano", choices=DETECTORS | TASKS)
    parser.add_argument("--seconds", type=float, default=4)
    parser.add_argument("--videos", nargs="+", default=["720p-h264", "720p-hevc", "360p-h264"], choices=VIDEOS)
    parser.add_argument("--decode-threads", type=int)
    parser.add_argument("--alone", action=argparse.BooleanOptionalAction, default=True, help="measure the limits too")
    parser.add_argument("--clips", type=Path, help="a folder that keeps the encoded clips")
    arguments = parser.parse_args()
    detector = (DETECTORS | TASKS)[arguments.model]
    print(f"{arguments.model} on {hardware(gpu=True)}, whose loop takes {host_loop_ms():.1f} ms")
    with tempfile.TemporaryDirectory() as name:
        folder, start = Path(name), time.perf_counter()
        settings = {"device": "cuda", "serve": 0, "out": folder / "events.jsonl", "keep_open": True}
        settings["decode_threads"] = arguments.decode_threads
        with Pipeline(detector.path, detector.head, **settings, **REGIONS) as pipeline:
            pipeline.wait_compiled()
            show("start, s", time.perf_counter() - start)
            show("GPU memory without cameras, MiB", gpu_used() / MIB)
            consumer = Consumer(pipeline)
            for video in arguments.videos:
                print(video)
                clip = encoded(video, arguments.clips or folder)
                rate = measure(pipeline, long := repeated(clip, REPEATS, folder / "clip.mp4"), arguments.seconds)
                if not arguments.alone:
                    continue
                show("camloom's decoders alone, frames/s", own := camloom_decoders(long, arguments.seconds / 2))
                show("PyNvVideoCodec alone, frames/s", theirs := pynvvideocodec(clip))
                show("the network alone, frames/s", network := network_rate(pipeline.engine))
                show("share of the lower limit, %", 100 * rate / min(max(own, theirs), network))
            consumer.finish()
    show("peak host memory, MiB", resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1024)


if __name__ == "__main__":
    main()
