"""The DeepStream probe on tensorrtx's YOLOv5 output, in turns with NumPy, and then over a million frames.

Times are this process's CPU time. Decoding runs from each frame's address to boxes in the muxer's pixels.
"""

import argparse
import gc
import os
import statistics
import sys
import tempfile
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any

import cv2
import numpy as np

from benchmarks.common import hardware, host_loop_ms
from benchmarks.probe_baselines import (
    BATCH,
    CANDIDATES,
    IOU,
    SCORE,
    by_matrix,
    by_rounds,
    cpu_us,
    frame_by_frame,
    outputs,
)
from camloom import memory
from camloom.config.deepstream import read_for_probe
from camloom.deepstream import Probe
from camloom.deepstream.binding import Inferred, Output, TensorLayout
from camloom.deepstream.decoding import TensorDecoder
from camloom.heads.labels import COCO
from tests.deepstream import fake_pyds
from tests.deepstream.scenes import write_config
from tests.deepstream.stand_in import Frame, address_of, infer


def by_opencv(boxes: Any, scores: Any, classes: Any) -> Any:
    sized = np.hstack([boxes[:, :2], boxes[:, 2:] - boxes[:, :2]])
    return cv2.dnn.NMSBoxesBatched(sized, scores, classes.astype(np.int32), SCORE, IOU)


def decoding(config: Path, pictures: list[Any]) -> Callable[[], Any]:
    layout = TensorLayout((Output("prob", (6001,), np.dtype("float32")),), None, (640, 640))
    inferred = Inferred(layout, [[address_of(x.layers["prob"])] for x in pictures], [(1920, 1080, 0, 0)] * BATCH)
    return partial(TensorDecoder(layout, read_for_probe(config, {}).settings).decode, inferred)


def pushing(probe: Any, pictures: list[Any]) -> Callable[[], Any]:
    return lambda: fake_pyds.push(probe, [Frame([picture]) for picture in pictures])


def compare(config: Path, objects: int, turns: int = 41) -> None:
    output = outputs(objects)
    pictures, split = infer({"prob": output}), infer({"prob": output}, 4)
    ours = {"probe's decoding": decoding(config, pictures), "the same, from 4 buffers": decoding(config, split)}
    peers = {nms.__name__: partial(frame_by_frame, list(output), nms) for nms in (by_matrix, by_rounds, by_opencv)}
    for decode in ours.values():
        (found,) = decode()
        for peer in peers.values():
            boxes, scores, classes = zip(*peer(), strict=True)
            np.testing.assert_array_equal(np.diff(found.ends), list(map(len, boxes)))
            np.testing.assert_allclose(found.boxes, np.concatenate(boxes), atol=0.006)  # the probe rounds to 0.01
            np.testing.assert_allclose(found.scores, np.concatenate(scores), atol=1e-6)
            np.testing.assert_array_equal(found.class_ids, np.concatenate(classes))
    works = ours | peers
    works["whole probe, with the stand-in"] = pushing(probe := Probe(config), pictures)
    works["the same, osd=False"] = pushing(Probe(config, osd=False), pictures)
    works["the stand-in's buffer alone"] = pushing(lambda pad, info: 1, pictures)
    times: dict[str, list[float]] = {name: [] for name in works}
    for _ in range(turns):
        for name, work in works.items():
            work()
            times[name].append(cpu_us(work, 100 if name in ours else 10))
    print(f"\n{BATCH} frames, {CANDIDATES} candidates and {len(found.scores) / BATCH:.1f} objects in each")
    for name, taken in times.items():
        ratio = statistics.median(np.divide(taken, times["probe's decoding"]))
        print(f"  {name:32}{statistics.median(taken):8.0f} us a batch{ratio:7.1f}x")
    print(f"  {probe.stats()}")


def endure(config: Path, frames: int, parts: int = 10) -> None:
    """The whole probe. A machine's speed wanders, so in each part a new probe takes every ninth turn."""
    old, scenes = Probe(config, osd=False), [infer({"prob": outputs(10, x)}, 16 >> x % 2) for x in range(8)]
    print(f"\n{'frames':>10}{'decode us':>11}{'if new':>8}{'probe us':>10}{'if new':>8}{'memory MB':>11}")
    for part in range(1, parts + 1):
        new = Probe(config, osd=False)
        pushing(new, scenes[0])()
        before = [probe.stats().stages for probe in (old, new)]
        while old.stats().buffers * BATCH < frames * part / parts:
            for probe in [old] * 8 + [new]:
                for pictures in scenes:
                    pushing(probe, pictures)()
        assert not old.stats().errors, old.stats()
        aged, fresh = (spent_us(probe, then) for probe, then in zip((old, new), before, strict=True))
        times = f"{aged['decode']:11.0f}{fresh['decode']:8.0f}{sum(aged.values()):10.0f}{sum(fresh.values()):8.0f}"
        print(f"{old.stats().frames:10,}{times}{memory.host_bytes(os.getpid()) / 1e6:11.2f}", flush=True)
        del new, probe
        gc.collect()  # or the new probes would pile up
    print(old.stats())


def spent_us(probe: Probe, before: dict[str, Any]) -> dict[str, float]:
    stages = probe.stats().stages.items()
    return {
        name: 1e6 * (x.cpu_seconds - before[name].cpu_seconds) / (x.calls - before[name].calls) for name, x in stages
    }


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--frames", type=int, default=1_000_000, help="of the long run; 0 leaves it out")
    frames, sys.modules["pyds"] = parser.parse_args().frames, fake_pyds
    print(f"{hardware(gpu=False)}, NumPy {np.__version__}, host loop {host_loop_ms():.1f} ms")
    with tempfile.TemporaryDirectory() as folder:
        config = write_config(Path(folder), labels=COCO.split(","))
        for objects in (10, 30):
            compare(config, objects)
        if frames:
            endure(config, max(frames, 20_000))


if __name__ == "__main__":
    main()
