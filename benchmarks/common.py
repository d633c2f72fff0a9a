"""What the benchmarks share: the data, the models, and how a rate is taken."""

import os
import platform
import subprocess
import threading
import time
import timeit
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from itertools import islice
from pathlib import Path
from typing import Any, NamedTuple

import av
import numpy as np

from camloom.devices import cpu_count
from camloom.runtime.cpu import kernel
from camloom.runtime.native import libc, monotonic

DATA = Path(os.environ.get("CAMLOOM_TEST_DATA", Path(__file__).resolve().parents[2] / "shared" / "data"))
CLIP = DATA / "video" / "street_720p.mp4"
VIDEOS = {  # an encoder, the height, and bits a second
    "360p-h264": ("libx264", 360, 600_000),
    "720p-h264": (None, 720, 2_000_000),
    "1080p-h264": ("libx264", 1080, 4_000_000),
    "720p-hevc": ("libx265", 720, 1_000_000),
    "1080p-hevc": ("libx265", 1080, 2_000_000),
}


REGIONS = {"zones": {"road": "0.2,0.3 0.8,0.3 0.8,0.8 0.2,0.8"}, "lines": {"middle": "0.5,0 0.5,1"}}
_GIL_WAS_FREE_S = 8e-6  # taking it back is far quicker than this, and being woken by its holder is slower


class Detector(NamedTuple):
    path: Path
    head: str
    side: int


DETECTORS = {
    "yolox-nano": Detector(DATA / "models" / "yolox_nano.onnx", "yolox", 416),
    "yolov5n": Detector(DATA / "models" / "yolov5n_fp16.onnx", "yolov5", 640),
    "yolov8n": Detector(DATA / "models" / "yolov8n.onnx", "yolov8", 640),
}
TASKS = {name: Detector(DATA / "models" / f"yolov8n_{name}.onnx", "yolov8", 640) for name in ("seg", "pose")}


def hardware(gpu: bool) -> str:
    info = Path("/proc/cpuinfo").read_text() if Path("/proc/cpuinfo").exists() else ""
    name = next((line.split(":")[1].strip() for line in info.splitlines() if "model name" in line), platform.machine())
    query = ["nvidia-smi", "--query-gpu=name", "--format=csv,noheader"]
    card = subprocess.check_output(query, text=True).splitlines()[0] + ", " if gpu else ""
    return f"{card}{cpu_count()} cores of {name}"


def host_loop_ms() -> float:
    """The median time of a fixed piece of Python. A shared host's speed wanders, and this tells that from the code."""
    return 1000 * float(np.median(timeit.repeat("[str(x) for x in range(10_000)]", number=5, repeat=21)))


def steady_rate(times: list[float]) -> float:
    """Frames a second over the middle three fifths of a run, from the time at which each frame was done."""
    ordered = np.sort(times)
    start, end = ordered[len(ordered) // 5], ordered[4 * len(ordered) // 5]
    return float(((ordered > start) & (ordered <= end)).sum() / (end - start))


@kernel
def _sample_gil(naps_us: Any, waits_s: Any, done: Any) -> int:
    for index in range(len(naps_us)):
        libc("usleep", (naps_us[index],))
        monotonic()  # so that the next one is quick
        start_s = monotonic()
        state = libc("PyGILState_Ensure", (0,))
        waits_s[index] = monotonic() - start_s
        libc("PyGILState_Release", (state,))
        if done[0]:
            return index
    return len(naps_us)


@contextmanager
def gil_share() -> Iterator[Callable[[], float]]:
    """The share of the time that other threads hold the GIL: that of random moments at which one has to wait."""
    naps_us = np.random.default_rng(0).exponential(2000, 200_000).astype(np.int64)
    waits_s, done = np.full(len(naps_us), np.nan), np.zeros(1)
    _sample_gil(naps_us[:0], waits_s, done)
    (thread := threading.Thread(target=_sample_gil, args=(naps_us, waits_s, done))).start()
    try:
        yield lambda: float(np.mean(waits_s[~np.isnan(waits_s)] > _GIL_WAS_FREE_S))
    finally:
        done[0] = 1
        thread.join()
        if os.environ.get("GIL_DEBUG"):
            print("  waits", np.nanpercentile(waits_s * 1e6, [10, 25, 50, 60, 70, 80, 90, 99]).round(1))


def rate_of(count: Callable[[], int], seconds: float) -> float:
    start_s, before = time.monotonic(), count()
    time.sleep(seconds)
    return (count() - before) / (time.monotonic() - start_s)


def wait_until(condition: Callable[[], bool], seconds: float = 60) -> float:
    start_s = time.monotonic()
    while not condition():
        if time.monotonic() > start_s + seconds:
            raise TimeoutError(f"not within {seconds} s")
        time.sleep(0.25)
    return time.monotonic() - start_s


def repeated(clip: Path, times: int, target: Path) -> Path:
    """The same packets several times over, since the clip alone is through in three seconds."""
    with av.open(str(target), "w") as output:
        stream = None
        for turn in range(times):
            with av.open(str(clip)) as source:
                video = source.streams.video[0]
                stream = stream or output.add_stream_from_template(video)
                for packet in source.demux(video):
                    if packet.size:
                        packet.pts, packet.dts = packet.pts + turn * video.duration, packet.dts + turn * video.duration
                        packet.stream = stream
                        output.mux(packet)
    return target


def encoded(video: str, folder: Path, fps: int = 30) -> Path:
    """The clip as one of `VIDEOS`, with its keyframe every second and no B-frames, as cameras send it."""
    codec, height, bits = VIDEOS[video]
    if codec is None:
        return CLIP
    if (target := folder / f"{video}-{fps}.mp4").exists():
        return target
    options = {"preset": "veryfast", "x264-params": f"keyint={fps}:scenecut=0:bframes=0"}
    options["x265-params"] = f"{options['x264-params']}:open-gop=0:log-level=error"
    with av.open(str(CLIP)) as source, av.open(str(target), "w") as output:
        stream = output.add_stream(
            codec, fps, options, width=height * 16 // 9, height=height, bit_rate=bits * fps // 30
        )
        for frame in islice(source.decode(video=0), 0, None, 30 // fps):
            frame.pict_type = av.video.frame.PictureType.NONE
            output.mux(stream.encode(frame))
        output.mux(stream.encode())
    return target
