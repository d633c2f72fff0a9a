"""The tracker beside ByteTrack of the `trackers` package: IDF1 and time, on the same detections.

The video is PETS 2009 S2L1 from the University of Reading, labelled by Anton Milan.
"""

import argparse
import tempfile
import time
from collections import Counter
from collections.abc import Callable, Iterable
from importlib.metadata import version
from itertools import pairwise
from pathlib import Path
from typing import Any, NamedTuple
from xml.etree import ElementTree

import numpy as np

from benchmarks.accuracy import iou
from benchmarks.common import DATA, DETECTORS, hardware
from camloom import Pipeline
from camloom.demo import MODEL, Scene, write_clip
from camloom.pipeline.results.table import Table
from camloom.pipeline.tracking import LOWEST_SCORE, Tracker

SEEDS = (4, 5, 6, 7)  # the defaults were chosen on 1 to 3
PERSON, REPORTED = 0, 0.25


class Clip(NamedTuple):
    size: tuple[int, int]
    times_s: list[float]
    rows: list[Any]  # for each frame: x1, y1, x2, y2, score, class id
    truth: list[dict[int, Any]]  # for each frame: corners by id

    def frames(self, kept: Iterable[int]) -> "Clip":
        return Clip(self.size, *zip(*((self.times_s[i], self.rows[i], self.truth[i]) for i in kept), strict=True))

    def persons(self) -> "Clip":
        return self._replace(rows=[rows[rows[:, 5] == PERSON] for rows in self.rows])


def detect(model: Path, video: Path) -> list[Any]:
    with Pipeline(model, cameras=[video], device="cpu", score=LOWEST_SCORE) as pipeline:
        return [np.reshape([[*x.box, x.score, x.class_id] for x in frame.objects], (-1, 6)) for frame in pipeline]


def street(detector: str) -> Clip:
    truth = []
    for frame in ElementTree.parse(DATA / "video" / "street_truth.xml").iter("frame"):
        truth.append({})
        for person in frame.iter("object"):
            x, y, width, height = (float(person[0].attrib[key]) for key in ("xc", "yc", "w", "h"))
            truth[-1][int(person.attrib["id"])] = (x - width / 2, y - height / 2, x + width / 2, y + height / 2)
    rows = detect(DETECTORS[detector].path, DATA / "video" / "street.avi")
    return Clip((768, 576), [frame / 10 for frame in range(len(rows))], rows, truth)


def demo(seed: int, frames: int = 900) -> Clip:
    """The truth includes the objects that are hidden."""
    scene = Scene(seed)
    with tempfile.TemporaryDirectory() as folder:
        write_clip(scene, Path(folder) / "scene.mp4", frames)
        rows = detect(MODEL, Path(folder) / "scene.mp4")
    truth = [{x.track_id: x.box for x in scene.truth(frame)} for frame in range(frames)]
    return Clip((scene.width, scene.height), [frame / scene.fps for frame in range(frames)], rows, truth)


def crowd(count: int, frames: int = 20, piled: bool = False) -> Clip:
    """Walkers on a grid that fills the picture, or all on one spot, at 30 frames/s."""
    random, across = np.random.default_rng(0), int(np.ceil(np.sqrt(count * 32 / 9)))
    size = 3600 / across * np.array([1, 2])
    grid = np.stack(np.divmod(np.arange(count), across)[::-1], 1)
    places, speeds = 100 + grid * size * (not piled), random.normal(0, 0.3, (count, 2)) * size
    rows, truth = [], []
    for frame in range(frames):
        corner = places + speeds * frame / 30 + random.normal(0, 0.02, (count, 2)) * size
        boxes = np.hstack([corner, corner + size * 0.8]).clip(0) + np.array([0, 0, 1, 1])
        order = random.permutation(count)
        rows.append(np.column_stack([boxes[order], np.linspace(0.95, 0.75, count), np.zeros(count)]))
        truth.append(dict(zip(order.tolist(), boxes[order], strict=True)))
    return Clip((3840, 2400), [frame / 30 for frame in range(frames)], rows, truth)


def found_of(frames: list[Any], sizes: list[tuple[int, int]]) -> Table:
    rows, ends = np.concatenate([np.empty((0, 6)), *frames]), np.cumsum([0, *map(len, frames)])
    table = np.array(sizes, np.int64).reshape(-1, 2)
    return Table(ends, table, rows[:, :4].copy(), rows[:, 4].copy(), rows[:, 5].astype(np.int32))


def ours(clip: Clip) -> list[Any]:
    tracker, found = Tracker(max(map(len, clip.rows))), found_of(clip.rows, [clip.size] * len(clip.rows))
    ids = tracker.update([tracker.new_camera()] * len(clip.rows), clip.times_s, found)
    return [ids[start:end] for start, end in pairwise(found.ends)]


def _peer_inputs(clip: Clip, **settings: float) -> tuple[Callable[[], Any], list[Any]]:
    import supervision
    import trackers

    frames = [
        supervision.Detections(x[:, :4], None, x[:, 4], x[:, 5].astype(int), data={"row": np.arange(len(x))})
        for x in clip.rows
    ]
    rate = 1 / np.diff(clip.times_s).mean()  # with dropped frames, this serves it better than the camera's rate
    return lambda: trackers.ByteTrackTracker(frame_rate=round(rate), **settings), frames


def peer(clip: Clip, **settings: float) -> list[Any]:
    new, frames = _peer_inputs(clip, **settings)
    tracker, results = new(), []
    for frame, time_s in zip(frames, clip.times_s, strict=True):
        tracked = tracker.update(frame, timestamp=time_s)
        results.append(np.zeros(len(frame), np.int64))
        if len(tracked):
            results[-1][tracked.data["row"]] = tracked.tracker_id + 1
    return results


def peer_matched(clip: Clip) -> list[Any]:
    """With our start score and memory in place of its own."""
    same = Tracker(1)
    scores = dict.fromkeys(("track_activation_threshold", "high_conf_det_threshold"), same.start_score)
    return peer(clip, lost_track_buffer=round(30 * same.memory_s), **scores)


def best_total(gains: Any) -> float:
    """The most that a one-to-one pairing of rows and columns gains. Each round takes the best alternating path."""
    owners = np.full(gains.shape[1], -1)
    while gains.size:
        held = np.flatnonzero(owners >= 0)
        at_row, at_column = np.zeros(len(gains)), np.full(len(owners), -np.inf)
        at_row[owners[held]], before = -np.inf, np.zeros(len(owners), int)
        while (better := (offers := at_row[:, None] + gains).max(0) > at_column + 1e-9).any():
            at_column[better], before[better] = offers.max(0)[better], offers.argmax(0)[better]
            at_row[owners[held]] = at_column[held] - gains[owners[held], held]
        at_column[held] = 0
        if at_column.max() <= 0:
            return float(gains[owners[held], held].sum())
        path = [at_column.argmax()]
        while len(left := np.flatnonzero(owners == before[path[-1]])):
            path.append(left[0])
        owners[path] = before[path]
    return 0.0


def idf1(clip: Clip, ids: list[Any], lowest: float = 0, only: int | None = None) -> float:
    """At IoU 0.5, over the boxes that have an id, a score of `lowest` or more and, if it is given, the class `only`."""
    shared, boxes = Counter(), sum(map(len, clip.truth))
    for rows, frame_ids, truth in zip(clip.rows, ids, clip.truth, strict=True):
        for row, track_id in zip(rows.tolist(), frame_ids.tolist(), strict=True):
            if track_id and row[4] >= lowest and only in (None, row[5]):
                boxes += 1
                shared.update((true_id, track_id) for true_id, box in truth.items() if iou(row, box) >= 0.5)
    places = [np.unique([pair[side] for pair in shared], return_inverse=True) for side in (0, 1)]
    table = np.zeros([len(names) for names, _ in places])
    table[places[0][1], places[1][1]] = list(shared.values())
    return 2 * best_total(table) / boxes


def compare(name: str, clips: list[Clip], **counted: Any) -> None:
    scores = [np.mean([idf1(clip, run(clip), **counted) for clip in clips]) for run in (ours, peer, peer_matched)]
    print(f"{name:56}", *(f"{score:8.3f}" for score in scores), flush=True)


def accuracy(streets: dict[str, Clip]) -> None:
    print(f"{'IDF1':56}  camloom     peer  matched")
    for name, clip in streets.items():
        compare(f"street, {name}, persons fed", [clip.persons()])
        compare(f"street, {name}, persons fed, counted from {REPORTED}", [clip.persons()], lowest=REPORTED)
        compare(f"street, {name}, all fed", [clip], only=PERSON)
        compare(f"street, {name}, all fed, counted from {REPORTED}", [clip], only=PERSON, lowest=REPORTED)
    scenes, random = [demo(seed) for seed in SEEDS], np.random.default_rng(0)
    for fps in (30, 10, 5, 2):
        compare(f"demo, {fps} frames/s", [x.frames(range(0, len(x.rows), 30 // fps)) for x in scenes])
    for lost in (0.5, 0.8):
        thinned = [x.frames(np.flatnonzero(random.random(len(x.rows)) >= lost)) for x in scenes]
        compare(f"demo, {lost:.0%} dropped at random", thinned)


def appearance(clip: Clip) -> None:
    """Whole pipelines, whose ids are counted as they are reported."""
    look = {"model": DATA / "models" / "osnet_x025.onnx", "head": "embedding", "classes": ["person"]}
    for name, crop_models in (("alone", None), ("with OSNet", {"look": look})):
        cameras, model = [DATA / "video" / "street.avi"], DETECTORS["yolov8n"].path
        with Pipeline(model, cameras=cameras, track=True, crop_models=crop_models) as pipeline:
            rows = [
                np.reshape([[*x.box, x.score, x.class_id, x.track_id or 0] for x in y.objects], (-1, 7))
                for y in pipeline
            ]
        score = idf1(clip._replace(rows=rows), [x[:, 6].astype(int) for x in rows], only=PERSON)
        print(f"IDF1 of street, yolov8n {name}: {score:.3f}", flush=True)


def _best_us(run: Callable[[], None], frames: int, turns: int) -> float:
    times = []
    for _ in range(turns):
        start = time.thread_time()
        run()
        times.append(time.thread_time() - start)
    return min(times) / frames * 1e6


def our_us(clip: Clip, cameras: int = 1) -> float:
    """Each call has one frame of each camera. The cameras play the clip from different places."""
    tracker, count = Tracker(max(300, *map(len, clip.rows))), len(clip.rows)
    sizes, starts = [clip.size] * cameras, [camera * count // cameras for camera in range(cameras)]
    batches = [found_of([clip.rows[(start + frame) % count] for start in starts], sizes) for frame in range(count)]

    def run() -> None:
        states = [tracker.new_camera() for _ in range(cameras)]
        for time_s, found in zip(clip.times_s, batches, strict=True):
            tracker.update(states, [time_s] * cameras, found)

    return _best_us(run, count * cameras, 5)


def peer_us(clip: Clip) -> float:
    new, frames = _peer_inputs(clip)

    def run() -> None:
        tracker = new()
        for frame in frames:
            tracker.update(frame)

    return _best_us(run, len(frames), 5)


def speed(clip: Clip) -> None:
    cases = {"street, persons": clip.persons(), "street, all classes": clip, "crowd": crowd(300)}
    for name, case in cases.items():
        theirs = peer_us(case)
        line = f"{name}, {np.mean([len(x) for x in case.rows]):.0f} boxes: peer {theirs:.0f} µs a frame"
        for cameras in (1,) if name == "crowd" else (1, 60):
            line += f"; {cameras} in a call {(each := our_us(case, cameras)):.1f} µs, {theirs / each:.0f}x"
        print(line, flush=True)
    for count, piled in ((1000, False), (10_000, False), (10_000, True)):
        print(f"{'pile' if piled else 'crowd'} of {count}: {our_us(crowd(count, 10, piled)):.0f} µs a frame")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--models", nargs="+", default=list(DETECTORS), choices=DETECTORS)
    arguments = parser.parse_args()
    print(f"{hardware(gpu=False)}; trackers {version('trackers')}")
    streets = {name: street(name) for name in arguments.models}
    accuracy(streets)
    appearance(streets[arguments.models[0]])
    speed(streets[arguments.models[0]])


if __name__ == "__main__":
    main()
