"""The DeepStream probe on tensorrtx's YOLOv5 output, in turns with NumPy, and then over a million frames.

Times are this process's CPU time. Decoding runs from each frame's address to boxes in the muxer's pixels.
"""

import argparse
import gc
import os
import statistics
import sys
import tempfile
import time
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any

import cv2
import numpy as np

from benchmarks.common import hardware, host_loop_ms
from camloom import memory
from camloom.config.deepstream import read_for_probe
from camloom.deepstream import Probe
from camloom.deepstream.binding import Inferred, TensorLayout
from camloom.deepstream.decoding import TensorDecoder
from camloom.deepstream.tensors import Output
from camloom.heads.labels import COCO
from tests.deepstream import fake_pyds
from tests.deepstream.scenes import write_config
from tests.deepstream.stand_in import Frame, address_of, infer

BATCH, CANDIDATES, SCORE, IOU = 16, 100, 0.25, 0.45
_OFFSET, _LIMIT = np.float32([0, 140] * 2), np.float32([1920, 1080] * 2)  # 1920 by 1080, centred in 640 by 640


def outputs(objects: int, seed: int = 0) -> Any:
    """Every candidate passes the threshold, and they cluster on `objects` objects."""
    rng, output = np.random.default_rng(seed), np.zeros((BATCH, 6001), np.float32)
    for row in output:
        truth = rng.uniform((60, 200, 20, 20, 0, 0), (580, 440, 100, 100, 1, 80), (objects, 6))
        records = truth[rng.permutation(CANDIDATES) % objects]
        records[:, :4] += rng.normal(0, 1, (CANDIDATES, 4))
        records[:, 4], records[:, 5] = rng.uniform(0.3, 1, CANDIDATES), records[:, 5] // 1
        row[0], row[1 : 1 + records.size] = CANDIDATES, records.ravel()
    return output


def by_matrix(boxes: Any, scores: Any, classes: Any) -> list[int]:
    """All overlaps at once, and then one step for each box that is kept."""
    x1, y1, x2, y2 = np.ascontiguousarray(boxes.T)
    width = np.minimum(x2[:, None], x2) - np.maximum(x1[:, None], x1)
    height = np.minimum(y2[:, None], y2) - np.maximum(y1[:, None], y1)
    shared, areas = np.maximum(width, 0) * np.maximum(height, 0), (x2 - x1) * (y2 - y1)
    covers = (shared > IOU * (areas[:, None] + areas - shared)) & (classes[:, None] == classes)
    gone, kept = np.zeros(len(boxes), bool), []
    for index in range(len(boxes)):
        if not gone[index]:
            kept.append(index)
            gone |= covers[index]
    return kept


def by_rounds(boxes: Any, scores: Any, classes: Any) -> list[int]:
    """The usual way: the best box against all that are left."""
    areas, left, kept = (boxes[:, 2:] - boxes[:, :2]).prod(1), np.arange(len(boxes)), []
    while len(left):
        kept.append(best := left[0])
        rest = boxes[left := left[1:]]
        sides = np.maximum(np.minimum(rest[:, 2:], boxes[best, 2:]) - np.maximum(rest[:, :2], boxes[best, :2]), 0)
        shared = sides[:, 0] * sides[:, 1]
        left = left[(shared <= IOU * (areas[left] + areas[best] - shared)) | (classes[left] != classes[best])]
    return kept


def by_opencv(boxes: Any, scores: Any, classes: Any) -> Any:
    sized = np.hstack([boxes[:, :2], boxes[:, 2:] - boxes[:, :2]])
    return cv2.dnn.NMSBoxesBatched(sized, scores, classes.astype(np.int32), SCORE, IOU)


def frame_by_frame(frames: list[Any], nms: Callable[..., Any]) -> list[tuple[Any, Any, Any]]:
    """It is handed arrays, so unlike the probe it pays nothing to view an address."""
    results = []
    for output in frames:
        rows = output[1:].reshape(-1, 6)[: min(int(output[0]), 1000)]
        rows = rows[rows[:, 4] >= SCORE]
        rows = rows[np.argsort(-rows[:, 4], kind="stable")]
        half = rows[:, 2:4] / 2
        boxes = np.concatenate([rows[:, :2] - half, rows[:, :2] + half], 1)
        kept = np.asarray(nms(boxes, rows[:, 4], rows[:, 5]), int)
        results.append((np.minimum(np.maximum((boxes[kept] - _OFFSET) * 3, 0), _LIMIT), rows[kept, 4], rows[kept, 5]))
    return results


def decoding(config: Path, pictures: list[Any]) -> Callable[[], Any]:
    layout = TensorLayout((Output("prob", (6001,), np.dtype("float32")),), None, (640, 640))
    inferred = Inferred(layout, [[address_of(x.layers["prob"])] for x in pictures], [(1920, 1080, 0, 0)] * BATCH)
    return partial(TensorDecoder(layout, read_for_probe(config, {}).settings).decode, inferred)


def pushing(probe: Any, pictures: list[Any]) -> Callable[[], Any]:
    return lambda: fake_pyds.push(probe, [Frame([picture]) for picture in pictures])


def cpu_us(work: Callable[[], Any], calls: int) -> float:
    start = time.process_time()
    for _ in range(calls):
        work()
    return 1e6 * (time.process_time() - start) / calls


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
