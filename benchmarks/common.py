"""What the benchmarks share: the data, the models, and how a rate is taken."""

import os
import platform
import subprocess
import timeit
from pathlib import Path
from typing import NamedTuple

import av
import numpy as np

from camloom.devices import cpu_count

DATA = Path(os.environ.get("CAMLOOM_TEST_DATA", Path(__file__).resolve().parents[2] / "shared" / "data"))
CLIP = DATA / "video" / "street_720p.mp4"
VIDEOS = {  # an encoder, the height, and bits a second
    "720p-h264": (None, 720, 2_000_000),
    "1080p-h264": ("libx264", 1080, 4_000_000),
    "720p-hevc": ("libx265", 720, 1_000_000),
    "1080p-hevc": ("libx265", 1080, 2_000_000),
}


class Detector(NamedTuple):
    path: Path
    head: str
    side: int


DETECTORS = {
    "yolox-nano": Detector(DATA / "models" / "yolox_nano.onnx", "yolox", 416),
    "yolov5n": Detector(DATA / "models" / "yolov5n_fp16.onnx", "yolov5", 640),
    "yolov8n": Detector(DATA / "models" / "yolov8n.onnx", "yolov8", 640),
}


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


def encoded(video: str, folder: Path) -> Path:
    """The clip as one of `VIDEOS`, with its keyframe every second and no B-frames, as cameras send it."""
    codec, height, bits = VIDEOS[video]
    if codec is None:
        return CLIP
    options = {"preset": "veryfast", "x264-params": "keyint=30:scenecut=0:bframes=0"}
    options["x265-params"] = f"{options['x264-params']}:open-gop=0:log-level=error"
    with av.open(str(CLIP)) as source, av.open(str(target := folder / f"{video}.mp4"), "w") as output:
        stream = output.add_stream(codec, 30, options, width=height * 16 // 9, height=height, bit_rate=bits)
        for frame in source.decode(video=0):
            frame.pict_type = av.video.frame.PictureType.NONE
            output.mux(stream.encode(frame))
        output.mux(stream.encode())
    return target
