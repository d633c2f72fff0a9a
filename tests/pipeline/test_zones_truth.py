"""Counts from video, against those of the true tracks. With -s, it prints the figures of docs/accuracy.md."""

import subprocess
import sys
from collections import Counter, defaultdict
from itertools import pairwise
from xml.etree import ElementTree

import pytest

from camloom import Pipeline
from camloom.demo import LABELS, MODEL, Scene, write_clip
from camloom.errors import ArgumentError
from camloom.pipeline.zones.kernel import follow
from tests import needs
from tests.media import read_events

SCENE_FRAMES = 300


def scene_tracks(scene, frames, labels=LABELS):
    """Each true track's frames, with the bottom centre of its box."""
    tracks = defaultdict(list)
    for frame in range(frames):
        for each in scene.truth(frame):
            if LABELS[each.class_id] in labels:
                tracks[each.track_id].append((frame, (each.box[0] + each.box[2]) / 2, each.box[3]))
    return list(tracks.values())


def street_tracks():
    tracks = defaultdict(list)
    for frame in ElementTree.parse(needs.data("video/street_truth.xml")).iter("frame"):
        for person in frame.iter("object"):
            x, y, height = (float(person.find("box").attrib[key]) for key in ("xc", "yc", "h"))
            tracks[person.attrib["id"]].append((int(frame.attrib["number"]), x, y + height / 2))
    return list(tracks.values())


def true_crossings(tracks, axis, at):
    """The frame and direction of every change of sides, with no margin. To the right is in, and so is down."""
    axis = "-xy".index(axis)
    steps = (step for track in tracks for step in pairwise(track))
    return [(b[0], "in" if b[axis] > at else "out") for a, b in steps if (a[axis] > at) != (b[axis] > at)]


def true_visits(tracks, x1, y1, x2, y2):
    """How many entered a rectangle, and how many are inside it in each frame."""
    entered, inside = 0, Counter()
    for track in tracks:
        within = [x1 < x < x2 and y1 < y <= y2 for _, x, y in track]
        entered += sum(now and not before for before, now in pairwise([False, *within]))
        inside.update(frame for (frame, _, _), now in zip(track, within, strict=True) if now)
    return entered, inside


def regions(size, xs, ys, rectangles, **options):
    lines = {f"x{x}": [(x, size[1]), (x, 0)] for x in xs} | {f"y{y}": [(0, y), (size[0], y)] for y in ys}
    zones = {str(box): [box[:2], (box[2], box[1]), box[2:], (box[0], box[3])] for box in rectangles}
    given = {"lines": lines, "zones": zones}
    return {key: {name: {"points": x, **options} for name, x in each.items()} for key, each in given.items()}


def compare(frames, tracks, xs, ys, rectangles):
    """A counted crossing is right if a true one went the same way, from 3 s before it to 0.5 s after."""
    tally = Counter()
    for axis, at in [*(("x", x) for x in xs), *(("y", y) for y in ys)]:
        left = sorted(true_crossings(tracks, axis, at))
        tally["true"] += len(left)
        for frame in frames:
            for event in (each for each in frame.events if each.name == f"{axis}{at}"):
                matches = [x for x in left if x[1] == event.direction and -5 <= frame.frame - x[0] <= 30]
                tally.update(counted=1, right=bool(matches))
                if matches:
                    left.remove(matches[0])
    for box in rectangles:
        entered, inside = true_visits(tracks, *box)
        tally.update(true_entered=entered, entered=frames[-1].counts[str(box)]["entered"])
        for frame in frames:
            tally.update(samples=1, exact=frame.counts[str(box)]["inside"] == inside[frame.frame])
            tally.update(inside=frame.counts[str(box)]["inside"], true_inside=inside[frame.frame])
    return tally


def check(name, tally, crossings, entries, exact):
    print(f"\n{name}: {dict(tally)}")
    assert tally["true"] > 50
    assert tally["right"] >= crossings * max(tally["true"], tally["counted"])
    assert tally["entered"] == pytest.approx(tally["true_entered"], rel=entries)
    assert tally["exact"] >= exact * tally["samples"]


@pytest.fixture(scope="module")
def scenes(tmp_path_factory):
    folder = tmp_path_factory.mktemp("scenes")
    scenes = {folder / f"{seed}.mp4": Scene(seed, fps=10) for seed in (0, 1)}
    for path, scene in scenes.items():
        write_clip(scene, path, SCENE_FRAMES)
    return scenes


def test_the_demo_scene_is_counted(scenes):
    places = range(80, 640, 80), [], [(x, 0, x + 160, 360) for x in (40, 240, 440)]
    with Pipeline(MODEL, cameras=list(scenes), device="cpu", **regions((640, 360), *places)) as pipeline:
        frames, tally = list(pipeline), Counter()
        for path, scene in scenes.items():
            own = [frame for frame in frames if frame.camera == path.stem]
            tally += compare(own, scene_tracks(scene, SCENE_FRAMES), *places)
            assert pipeline.stats()[path.stem].counts == own[-1].counts
    assert len(follow.signatures) == 1  # the one that is compiled before the first frame
    check("demo", tally, crossings=0.9, entries=0.15, exact=0.6)


def test_the_people_in_a_real_street_are_counted():
    rectangles = [(x, y, x + 200, y + 150) for x in (50, 200, 350, 500) for y in (170, 270)]
    places = range(100, 701, 75), range(220, 421, 50), rectangles
    settings = {"max_fps": 5, "device": "cpu", **regions((768, 576), *places, classes="person")}
    with Pipeline(needs.data("models/yolox_nano.onnx"), cameras=needs.data("video/street.avi"), **settings) as pipeline:
        tally = compare(list(pipeline), street_tracks(), *places)
    check("street", tally, crossings=0.9, entries=0.15, exact=0.85)


def test_flags_yaml_and_python_give_the_same_events(scenes, tmp_path):
    clip, common = next(iter(scenes)), {"device": "cpu", "max_frames": 100}
    flags = ["--lines", "middle=0.5,1 0.5,0", "--zones", "left=0,0,200,0,200,360,0,360", "--max-frames", "100"]
    command = [sys.executable, "-m", "camloom", "run", clip, "--model", MODEL, "--device", "cpu", *flags]
    subprocess.run([*command, "--out", tmp_path / "flags.jsonl"], check=True, timeout=300)
    (tmp_path / "p.yaml").write_text(f"""
        model: {MODEL}
        lines: {{middle: [[0.5, 1], [0.5, 0]]}}
        cameras:
          street:
            source: {clip}
            zones: {{left: {{points: "0,0 200,0 200,360 0,360"}}}}
    """)
    with Pipeline.from_yaml(tmp_path / "p.yaml", out=tmp_path / "yaml.jsonl", **common) as pipeline:
        pipeline.run()

    def spoil(frames):
        for frame in frames:
            frame.objects.clear()

    with Pipeline(MODEL, track=True, probe=spoil, batch=3, out=tmp_path / "python.jsonl", **common) as pipeline:
        zones = {"left": [(0, 0), (200, 0), (200, 360), (0, 360)]}
        with pytest.raises(ArgumentError, match="names the class 'people', which the model lacks"):
            pipeline.add_camera("street", clip, zones={"left": {"points": zones["left"], "classes": "people"}})
        pipeline.add_camera("street", clip, lines={"middle": [(320, 360), (320, 0)]}, zones=zones)
        pipeline.run()
    first, *others = (
        [(line["counts"], line.get("events")) for line in read_events(tmp_path / f"{way}.jsonl")]
        for way in ("flags", "yaml", "python")
    )
    assert others == [first, first]
    assert {event["type"] for _, events in first for event in events or ()} == {"enter", "leave", "cross"}
