"""What RTSP cameras cost the readers, also beyond the machine's cores. Decoders and the network are stood in for."""

import argparse
import os
import tempfile
import time
from pathlib import Path
from unittest import mock

import psutil

from benchmarks import stand_in
from benchmarks.common import DETECTORS, REGIONS, encoded, hardware, wait_until
from benchmarks.host import recorded, replaying
from benchmarks.rtsp import cameras_of
from camloom import Pipeline
from camloom.diagnose.trial import Consumer
from camloom.video import camera_set


def measure(pipeline: Pipeline, seconds: float) -> None:
    main = psutil.Process()
    groups = [main], [child for child in main.children() if "camloom.video.reader" in child.cmdline()]

    def reading() -> list[float]:
        totals = pipeline.health().totals
        return [totals["received"], totals["processed"], *(sum(sum(x.cpu_times()[:2]) for x in g) for g in groups)]

    before = reading()
    time.sleep(seconds)
    received, processed, own, readers = ((now - then) / seconds for now, then in zip(reading(), before, strict=True))
    print(
        f"{len(pipeline.stats())} cameras: {received:,.0f} frames/s received, {processed:,.0f} processed; "
        f"CPU µs a frame: {1e6 * readers / received:.0f} in the readers, {1e6 * own / received:.0f} in the pipeline",
        flush=True,
    )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--cameras", type=int, nargs="+", default=[100, 200, 400], help="at 30 frames/s, rising")
    counts, detector = parser.parse_args().cameras, DETECTORS["yolox-nano"]
    settings = {"device": "cpu", "batch": 64, "decode_threads": 4, "keep_open": True, "out": os.devnull, **REGIONS}
    print(hardware(gpu=False))
    with tempfile.TemporaryDirectory() as name, replaying(recorded()):
        gpu = stand_in.StandInGpu(stand_in.build(Path(name)))
        with (
            cameras_of(encoded("360p-h264", Path(name)), 1) as (url,),
            mock.patch.object(camera_set, "decoding_gpu", lambda _: gpu),
            Pipeline(detector.path, detector.head, **settings) as pipeline,
        ):
            consumer = Consumer(pipeline)
            for count in counts:
                for number in range(len(pipeline.stats()), count):
                    pipeline.add_camera(str(number), url)
                wait_until(lambda: all(camera.processed for camera in pipeline.stats().values()))
                time.sleep(2)
                measure(pipeline, 5)
            consumer.finish()


if __name__ == "__main__":
    main()
