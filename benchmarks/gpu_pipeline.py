"""Sixty cameras on one GPU, every frame inferred, tracked and written, beside the two limits and the usual way."""

import argparse
import json
import resource
import statistics
import sys
import tempfile
import threading
import time
import urllib.request
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from functools import partial
from itertools import islice
from pathlib import Path
from typing import Any

import cupy
import numpy as np

from benchmarks import plain
from benchmarks.common import CLIP, DETECTORS, VIDEOS, Detector, encoded, hardware, host_loop_ms, repeated, steady_rate
from camloom import Engine, Pipeline
from camloom.video import nvdec
from camloom.video.reader.demux import demux
from camloom.video.sources import resolve
from camloom.video.surfaces import Surfaces

CAMERAS = 60
MIB = 1 << 20


def nvdec_rate(clip: Path) -> float:
    """NVDEC alone: packets in memory, and no one looks at the frames. The best of three ways to drive it."""
    stream, *packets = demux(0, resolve(clip)[0])
    nvdec.prepare()
    rates = []
    for decode, threads in ((_with_pynvvideocodec, 6), (_with_camloom, 3), (_with_camloom, 6)):
        with ThreadPoolExecutor(threads) as pool:
            runs = pool.map(partial(decode, stream, packets), [CAMERAS // threads] * threads)
            rates.append(steady_rate([moment for times in runs for moment in times]))
        show(f"({decode.__name__[6:]}, {threads} threads)", rates[-1])
    return max(rates)


def _with_pynvvideocodec(video: Any, packets: list[Any], cameras: int) -> list[float]:
    import PyNvVideoCodec as nvc

    cupy.cuda.Device(0).use()
    stream, data, times = cupy.cuda.Stream(non_blocking=True), nvc.PacketData(), []
    where = {"cudacontext": cupy.cuda.driver.ctxGetCurrent(), "cudastream": stream.ptr, "usedevicememory": True}
    codec = getattr(nvc.cudaVideoCodec, video.codec.upper())
    decoders = [nvc.CreateDecoder(gpuid=0, codec=codec, **where) for _ in range(cameras)]
    for packet in packets:
        data.bsl_data, data.bsl = np.frombuffer(packet.data, np.uint8).ctypes.data, len(packet.data)
        for decoder in decoders:
            times += [time.time()] * len(decoder.Decode(data))
    stream.synchronize()
    return times


def _with_camloom(stream: Any, packets: list[Any], cameras: int) -> list[float]:
    surfaces, times = Surfaces(0, cupy.cuda.MemoryPool()), []
    decoders = [nvdec.open_decoder(stream, surfaces, sys.exit) for _ in range(cameras)]
    for packet in packets:
        for decoder in decoders:
            decoder.send(packet)
        nvdec.decode_round(surfaces)
        times += [time.time()] * sum(len(decoder.receive()) for decoder in decoders)
    return times


def network_rate(engine: Engine, seconds: float = 1.5) -> float:
    """The network alone: its CUDA graph replayed on the real frames that the pipeline left in its input."""
    with engine.staged() as stage:
        start, frames = time.perf_counter(), 0
        while time.perf_counter() - start < seconds:
            for _ in range(20):
                stage.run(engine.batch.max)
            cupy.cuda.Device().synchronize()
            frames += 20 * engine.batch.max
        return frames / (time.perf_counter() - start)


def usual_rate(detector: Detector, out: Path, frames: int = 300) -> float:
    import torch

    from camloom.engine.lowering import lower
    from camloom.graph import load_model

    module = lower(load_model(detector.path), torch.device("cuda"), half=True)

    def infer(image: Any) -> Any:
        x = torch.from_numpy(image).cuda().permute(2, 0, 1)[None].half()
        return module(x if detector.head == "yolox" else x / 255)[0][0].cpu().numpy()

    times = []
    with torch.inference_mode(), out.open("w") as file:
        for bgr in plain.frames_in_turn([CLIP] * 4, frames // 4):
            file.write(json.dumps({"objects": plain.detect(bgr, detector, infer)}) + "\n")
            times.append(time.time())
    return steady_rate(times)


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


def turn(pipeline: Pipeline, clip: Path, frames: int) -> tuple[float, float]:
    """Frames a second, and the GPU's memory in use halfway."""
    names = [f"camera{index}" for index in range(CAMERAS)]
    for name in names:
        pipeline.add_camera(name, clip)
    with scraped(pipeline.address):
        times = [frame.time for frame in islice(pipeline, frames * CAMERAS // 2)]
        used = gpu_used()
        times += [frame.time for frame in pipeline]
    np.testing.assert_equal(len(times), frames * CAMERAS)
    for name in names:
        pipeline.remove_camera(name)
    return steady_rate(times), used


def measure(detector: Detector, clips: dict[str, Path], folder: Path, repeats: int, turns: int) -> dict[str, float]:
    """The median rate for each kind of video. Memory is that of the first turn."""
    rates, start = {}, time.perf_counter()
    settings = {"device": "cuda", "track": True, "serve": 0, "out": folder / "events.jsonl"}
    with Pipeline(detector.path, detector.head, **settings) as pipeline:
        show("start, s", time.perf_counter() - start)
        show("GPU memory without cameras, MiB", (idle := gpu_used()) / MIB)
        for video, clip in clips.items():
            long = repeated(clip, repeats, folder / "clip.mp4")
            results = [turn(pipeline, long, 600 * repeats) for _ in range(turns)]
            if not rates:
                show("GPU memory a camera, MiB", (results[0][1] - idle) / CAMERAS / MIB)
                show("peak host memory, MiB", resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1024)
            rates[video] = statistics.median(rate for rate, _ in results)
            print(f"  {video}: turns of", *(round(rate) for rate, _ in results), f"(host loop {host_loop_ms():.1f} ms)")
        show("network alone, frames/s", network_rate(pipeline.engine))
    return rates


def show(name: str, value: float) -> None:
    print(f"  {name:34}{value:10,.1f}", flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--model", default="yolox-nano", choices=DETECTORS)
    parser.add_argument("--repeats", type=int, default=3, help="how many times each camera plays the clip")
    parser.add_argument("--turns", type=int, default=3)
    parser.add_argument("--videos", nargs="+", default=["720p-h264"], choices=VIDEOS)
    arguments = parser.parse_args()
    detector = DETECTORS[arguments.model]
    print(f"{arguments.model} on {hardware(gpu=True)}")
    with tempfile.TemporaryDirectory() as name:
        clips = {video: encoded(video, Path(name)) for video in arguments.videos}
        for video, rate in measure(detector, clips, Path(name), arguments.repeats, arguments.turns).items():
            show(f"{video}: camloom, frames/s", rate)
            show("NVDEC alone, frames/s", decoding := nvdec_rate(clips[video]))
            show("share of that, %", 100 * rate / decoding)
        show("the usual way, frames/s", usual_rate(detector, Path(name) / "usual.jsonl"))


if __name__ == "__main__":
    main()
