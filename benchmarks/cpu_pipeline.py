"""Four cameras on the CPU: camloom and a plain OpenCV + ONNX Runtime loop, in turns. Both write JSON Lines."""

import argparse
import json
import statistics
import tempfile
import time
from pathlib import Path

from benchmarks import plain
from benchmarks.common import CLIP, DETECTORS, Detector, hardware, steady_rate
from camloom import Pipeline

CAMERAS = 4


def plain_rate(detector: Detector, frames: int, out: Path) -> float:
    infer, times = plain.onnxruntime_infer(detector), []
    with out.open("w") as file:
        for bgr in plain.frames_in_turn([CLIP] * CAMERAS, frames):
            file.write(json.dumps({"objects": plain.detect(bgr, detector, infer)}) + "\n")
            times.append(time.time())
    return steady_rate(times)


def camloom_rate(detector: Detector, frames: int, out: Path) -> float:
    settings = {"device": "cpu", "max_frames": frames, "out": out, "overwrite": True}
    with Pipeline(detector.path, detector.head, cameras=[CLIP] * CAMERAS, **settings) as pipeline:
        return steady_rate([frame.time for frame in pipeline])


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--model", default="yolox-nano", choices=DETECTORS)
    parser.add_argument("--frames", type=int, default=120, help="for each camera, in each turn")
    parser.add_argument("--turns", type=int, default=5)
    arguments = parser.parse_args()
    print(hardware(gpu=False))
    turns = []
    with tempfile.TemporaryDirectory() as folder:
        job = DETECTORS[arguments.model], arguments.frames, Path(folder) / "events.jsonl"
        for _ in range(arguments.turns):
            usual, ours = plain_rate(*job), camloom_rate(*job)
            turns.append((usual, ours, ours / usual))
            print(f"plain {usual:.1f} frames/s, camloom {ours:.1f}: {ours / usual:.2f}x")
    usual, ours, ratio = map(statistics.median, zip(*turns, strict=True))
    print(f"medians: plain {usual:.1f} frames/s, camloom {ours:.1f}: {ratio:.2f}x")


if __name__ == "__main__":
    main()
