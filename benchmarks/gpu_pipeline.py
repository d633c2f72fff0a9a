"""Sixty 720p cameras on one GPU, every frame inferred and written, beside the two limits and the usual way."""

import argparse
import json
import resource
import sys
import tempfile
import time
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from itertools import islice
from pathlib import Path
from typing import Any

import cupy
import numpy as np

from benchmarks import plain
from benchmarks.common import CLIP, DETECTORS, Detector, hardware, repeated, steady_rate
from camloom import Engine, Pipeline
from camloom.video import nvdec
from camloom.video.reader.demux import demux
from camloom.video.sources import resolve
from camloom.video.surfaces import Surfaces

CAMERAS = 60
MIB = 1 << 20


def nvdec_rate() -> float:
    """NVDEC alone: packets in memory, and no one looks at the frames. The best of three ways to drive it."""
    stream, *packets = demux(0, resolve(CLIP)[0])
    nvdec.prepare()
    rates = []
    for decode, threads in ((_with_pynvvideocodec, 6), (_with_camloom, 3), (_with_camloom, 6)):
        with ThreadPoolExecutor(threads) as pool:
            runs = pool.map(partial(decode, stream, packets), [CAMERAS // threads] * threads)
            rates.append(steady_rate([moment for times in runs for moment in times]))
        show(f"({decode.__name__[6:]}, {threads} threads)", rates[-1])
    return max(rates)


def _with_pynvvideocodec(_: Any, packets: list[Any], cameras: int) -> list[float]:
    import PyNvVideoCodec as nvc

    cupy.cuda.Device(0).use()
    stream, data, times = cupy.cuda.Stream(non_blocking=True), nvc.PacketData(), []
    where = {"cudacontext": cupy.cuda.driver.ctxGetCurrent(), "cudastream": stream.ptr, "usedevicememory": True}
    decoders = [nvc.CreateDecoder(gpuid=0, codec=nvc.cudaVideoCodec.H264, **where) for _ in range(cameras)]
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


def measure(detector: Detector, folder: Path, repeats: int, **settings: Any) -> dict[str, float]:
    clip, events = repeated(CLIP, repeats, folder / "clip.mp4"), folder / "events.jsonl"
    start = time.perf_counter()
    with Pipeline(detector.path, detector.head, device="cuda", out=events, overwrite=True, **settings) as pipeline:
        figures = {"start, s": time.perf_counter() - start}
        idle = gpu_used()
        for index in range(CAMERAS):
            pipeline.add_camera(f"camera{index}", clip)
        times = [frame.time for frame in islice(pipeline, 300 * repeats * CAMERAS)]
        figures["GPU memory without cameras, MiB"] = idle / MIB
        figures["GPU memory a camera, MiB"] = (gpu_used() - idle) / CAMERAS / MIB
        times += [frame.time for frame in pipeline]
        figures["peak host memory, MiB"] = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1024
        figures["camloom, frames/s"] = steady_rate(times)
        figures["network alone, frames/s"] = network_rate(pipeline.engine)
    with events.open("rb") as file:
        np.testing.assert_equal(sum(1 for _ in file), 600 * repeats * CAMERAS)
    return figures


def show(name: str, value: float) -> None:
    print(f"  {name:34}{value:10,.1f}", flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--model", default="yolox-nano", choices=DETECTORS)
    parser.add_argument("--repeats", type=int, default=3, help="how many times each camera plays the clip")
    arguments = parser.parse_args()
    detector = DETECTORS[arguments.model]
    print(f"{arguments.model} on {hardware(gpu=True)}")
    with tempfile.TemporaryDirectory() as folder:
        figures = measure(detector, Path(folder), arguments.repeats)
        for name, value in figures.items():
            show(name, value)
        show("NVDEC alone, frames/s", decoding := nvdec_rate())
        limit = min(decoding, figures["network alone, frames/s"])
        show("share of the lower limit, %", 100 * figures["camloom, frames/s"] / limit)
        show("the usual way, frames/s", usual_rate(detector, Path(folder) / "usual.jsonl"))


if __name__ == "__main__":
    main()
