"""Probes, custom heads and remapped labels."""

import functools
import json
import logging
import re
import subprocess
import sys
import threading
import time
import zlib

import numpy as np
import onnx
import pytest

from camloom import CamloomError, Detection, ops
from camloom.pipeline import health
from camloom.pipeline.hooks import user_code as usercode
from tests import needs
from tests.arrays import get
from tests.live import TcpCamera, wait_for
from tests.media import assert_shows, packets_of, picture, read_events, spot_model, spot_pipeline, write_video

on_devices = pytest.mark.parametrize("device", needs.DEVICES)


@pytest.fixture(scope="module")
def clip(tmp_path_factory):
    return write_video(tmp_path_factory.mktemp("clips") / "clip.mp4")


def test_probes_run_in_order_and_their_changes_are_written(clip, tmp_path):
    def drop_odd(frames):
        for frame in frames:
            frame.objects = [] if frame.frame % 2 else frame.objects
        frames.clear()  # the list is the probe's own

    def add(frames, label):
        for frame in frames:
            frame.objects.append(Detection(np.int64(7), label, np.float32(0.5), np.arange(4.0)))

    probes = [drop_odd, functools.partial(add, label="a"), functools.partial(add, label="b")]
    with spot_pipeline(cameras=[clip], probe=probes, out=tmp_path / "events.jsonl") as pipeline:
        assert [len(frame.objects) for frame in pipeline] == [3, 2] * 15
    events = read_events(tmp_path / "events.jsonl")
    assert events[1]["objects"] == [{"class_id": 7, "label": x, "score": 0.5, "box": [0, 1, 2, 3]} for x in "ab"]
    stages = pipeline.health().stages
    assert [name for name in stages if ":" in name] == ["probe:drop_odd", "probe:add", "probe:add-2"]
    assert {timing.frames for timing in stages.values()} == {30}


@on_devices
def test_pixels_are_lent_and_never_kept(device, clip):
    seen = []

    def look(frames):
        seen.extend((frame, frame.pixels(), frame.pixels(80, on_host=False)) for frame in frames)

    with spot_pipeline(device, cameras=[clip], probe=look) as pipeline:
        in_the_loop = [frame.pixels() for frame in pipeline]
        with pytest.raises(CamloomError, match="pixels are gone"):
            seen[-1][0].pixels()
    assert len(seen) == 30
    for (frame, rgb, small), again in zip(seen, in_the_loop, strict=True):
        assert np.abs(rgb.astype(int) - picture(frame.frame)).mean() < 1
        assert (get(small).shape, type(small).__module__) == ((60, 80, 3), "cupy" if device == "cuda" else "numpy")
        np.testing.assert_array_equal(rgb, again)


def test_a_probe_that_raises_is_counted_and_logged_once(clip, caplog):
    def fussy(frames):
        raise ConnectionError("cannot reach rtsp://user:secret@example/")

    with spot_pipeline(cameras=[clip], probe=fussy, batch=1, on_probe_error="publish") as pipeline:
        assert len(list(pipeline)) == 30
    assert pipeline.health().stages["probe:fussy"].errors == 30
    (line,) = [record.message for record in caplog.records if "fussy" in record.message]
    assert f'probe "fussy" raised ConnectionError at "{__file__}", line' in line and "secret" not in line


def test_frames_that_a_probe_raised_at_reach_no_output(clip, tmp_path):
    def private(frames):
        frames[0].objects = [] if 1 / (frames[0].frame % 3) else None

    sunk, files = [], {"out": tmp_path / "a.jsonl", "video": tmp_path / "{camera}.mp4"}
    with spot_pipeline(cameras={"a": clip}, probe=private, batch=1, sink=sunk.extend, **files) as pipeline:
        snapshot = pipeline.snapshot("a")
        frames = list(pipeline)
    wanted = [number for number in range(30) if number % 3]
    assert [x.frame for x in frames] == [x.frame for x in sunk] == wanted
    assert [(event["frame"], event["objects"]) for event in read_events(files["out"])] == [(x, []) for x in wanted]
    assert (snapshot.result().frame.frame, len(packets_of(tmp_path / "a.mp4"))) == (1, 20)
    stats = pipeline.stats()["a"]
    assert (stats.processed, stats.skipped, stats.in_flight) == (20, 10, 0)


@pytest.mark.parametrize(
    ("changes", "expected"),
    [
        ({"label": "lamp"}, (1, "lamp")),
        ({"class_id": 1}, (1, "lamp")),
        ({"label": "star"}, (1_000_000 + zlib.crc32(b"star") % 1_000_000, "star")),
        ({"class_id": 9, "label": "star"}, (9, "star")),
    ],
)
def test_a_label_and_its_class_id_change_together(changes, expected, clip):
    def relabel(frames):
        for name, value in changes.items():
            setattr(frames[0].objects[0], name, value)

    with spot_pipeline(cameras=[clip], head=spot_head, labels=["spot", "lamp"], probe=relabel, max_frames=1) as run:
        assert [(x.class_id, x.label) for frame in run for x in frame.objects] == [expected]


@pytest.mark.parametrize("kind", ["probe", "head"])
def test_a_function_that_hangs_is_reported_with_its_stack(kind, clip, caplog, monkeypatch):
    monkeypatch.setattr(usercode, "HANG_S", 0.2)
    monkeypatch.setattr(health, "INTERVAL_S", 0.05)
    running, release, faults = threading.Event(), threading.Event(), []

    def stuck(argument):
        if running.is_set():
            release.wait(60)  # the line to be found
        return spot_head(argument) if kind == "head" else None

    def rescue():
        while "It is at" not in caplog.text and not release.wait(0.05):
            pass
        faults.extend(pipeline.health().faults)
        release.set()

    with spot_pipeline(cameras=[clip], **{kind: stuck}) as pipeline:
        running.set()
        threading.Thread(target=rescue, daemon=True).start()
        assert len(list(pipeline)) == 30
        assert not pipeline.health().faults
    assert faults[0].startswith(f'{kind} "stuck" has not returned for')
    assert "the line to be found" in caplog.text and caplog.text.count("It is at") == 1


def test_a_head_that_hangs_in_the_warm_up_is_reported_but_not_counted(clip, caplog, monkeypatch):
    monkeypatch.setattr(usercode, "HANG_S", 0.2)

    def compiling(outputs):
        wait_for(lambda: "It is at" in caplog.text, "the report")  # the line to be found
        return spot_head(outputs)

    with spot_pipeline(cameras=[clip], head=compiling) as pipeline:
        monkeypatch.setattr(usercode, "HANG_S", 60)
        assert len(list(pipeline)) == 30
    assert 'head "compiling" has not returned for' in caplog.text and "the line to be found" in caplog.text
    assert caplog.text.count("the start waits") == 1 and pipeline.user_code[0].hangs == 0


def test_a_slow_probe_makes_files_wait_and_live_cameras_drop(clip, tmp_path):
    in_flight = []

    def slow(frames):
        in_flight.append(pipeline.stats()["live"].waiting)
        time.sleep(0.05)

    packets = packets_of(write_video(tmp_path / "loop.h264", 160))
    with (
        TcpCamera(packets, fps=100) as camera,
        spot_pipeline(cameras={"live": camera.url, "file": clip}, probe=slow) as pipeline,
    ):
        for frame in pipeline:
            assert_shows(frame, frame.frame)
            stats = pipeline.stats()
            if stats["file"].processed == 30 and stats["live"].dropped > 50:
                pipeline.stop()
    file, live = pipeline.stats()["file"], pipeline.stats()["live"]
    assert (file.received, file.processed, max(in_flight) <= 4) == (30, 30, True)
    assert live.received == live.processed + live.skipped + live.dropped


def spot_head(outputs):
    return ops.decode_yolo(outputs["rows"], "yolov5", score_threshold=0.1, max_detections=500)


@on_devices
def test_a_custom_head_gets_a_batchs_outputs_on_their_device(device, clip):
    seen = set()

    def head(outputs):
        seen.add((outputs["rows"].shape[0], str(getattr(outputs["rows"], "device", "cpu"))))
        return spot_head(outputs)

    with spot_pipeline(device, cameras=[clip] * 3, head=head, batch=5, labels=["spot"]) as pipeline:
        frames = list(pipeline)
    assert len(frames) == 90 and frames[0].objects[0].label == "spot"
    for frame in frames:
        assert_shows(frame, frame.frame)
    assert {place for _, place in seen} == {"cuda:0" if device == "cuda" else "cpu"}
    assert 1 < max(size for size, _ in seen) <= 5
    assert pipeline.health().stages["head:head"].frames >= 90


@on_devices
def test_a_head_may_give_a_dict_of_any_numbers_on_the_host(device, clip):
    def head(outputs):
        count = len(outputs["rows"])
        boxes, scores = np.tile([16, 20, 32, 44], (count, 3, 1)), np.tile([0.9, 0.8, 0.05], (count, 1))
        return {"boxes": boxes, "scores": scores, "class_ids": np.ones((count, 3)), "counts": np.full(count, 10**6)}

    with spot_pipeline(device, cameras=[clip], head=head, max_frames=2) as pipeline:
        assert [frame.objects for frame in pipeline] == [
            [Detection(1, "1", x, [80, 60, 160, 180]) for x in (0.9, 0.8)]
        ] * 2


@on_devices
@pytest.mark.parametrize(
    ("fault", "message"),
    [
        (lambda outputs: outputs["row"], "raised KeyError"),
        (lambda outputs: None, "it returned None; it must give counts, boxes"),
        (lambda outputs: {**vars(spot_head(outputs)), "boxes": outputs["rows"]}, r"they must be \[\d\], \[\d,K,4\]"),
    ],
)
def test_frames_that_a_head_fails_on_are_skipped_and_give_no_event(device, fault, message, clip, caplog):
    with spot_pipeline(device, cameras=[clip], head=fault) as pipeline:
        assert list(pipeline) == []
    stats = pipeline.stats()["clip"]
    assert (stats.received, stats.skipped, stats.in_flight) == (30, 30, 0)
    (record,) = [record for record in caplog.records if record.levelno == logging.WARNING]
    assert re.search(message, record.message)


@pytest.mark.parametrize(
    ("remap", "labels"),
    [({"spot": "lamp"}, ["lamp"]), ("0=lamp", ["lamp"]), ({"spot": None}, []), (["spot="], []), ({0: "a"}, ["a"])],
)
def test_labels_are_remapped_or_dropped(remap, labels, clip):
    with spot_pipeline(cameras=[clip], labels=["spot"], remap=remap, max_frames=1) as pipeline:
        assert [[found.label for found in frame.objects] for frame in pipeline] == [labels]


def test_a_class_that_is_remapped_to_another_takes_its_id_and_is_not_reported_twice(clip):
    def head(outputs):
        boxes = [[[16, 20, 32, 44], [16, 20, 32, 43], [40, 20, 50, 44]]]
        found = {"boxes": boxes, "scores": [[0.9, 0.8, 0.7]], "class_ids": [[1, 0, 1]], "counts": [3]}
        return {name: np.array(value) for name, value in found.items()}

    settings = {"labels": ["car", "truck"], "remap": "truck=car", "batch": 1, "max_frames": 1}
    with spot_pipeline(cameras=[clip], head=head, **settings) as pipeline:
        found = [(x.class_id, x.label, x.score) for frame in pipeline for x in frame.objects]
    assert found == [(0, "car", 0.9), (0, "car", 0.7)]


@pytest.mark.parametrize(
    ("change", "errors", "objects"),
    [
        (lambda frame: sys.exit(), 3, 1),
        (lambda frame: frame.objects.append({"frame": frame}), 3, 1),
        (lambda frame: setattr(frame, "objects", None), 3, 0),
        (lambda frame: setattr(frame, "objects", filter(None, frame.objects)), 0, 1),
        (lambda frame: frame.objects.append(Detection(0, 5, 0.5, [100, 100, 30, 40])), 0, 2),
        (lambda frame: frame.objects.append(Detection(0, "a", None, [np.nan, 1])), 0, 2),
    ],
)
def test_whatever_a_probe_does_the_outputs_stay_whole(change, errors, objects, clip, tmp_path):
    files = {"out": tmp_path / "a.jsonl", "video": tmp_path / "a.mp4"}
    with spot_pipeline(
        cameras=[clip], probe=lambda frames: change(frames[0]), batch=1, max_frames=3, on_probe_error="publish", **files
    ) as pipeline:
        pipeline.run()
    assert pipeline.health().stages["probe:lambda"].errors == errors
    assert [len(event["objects"]) for event in read_events(files["out"])] == [objects] * 3
    assert len(packets_of(files["video"])) == 3


async def later(frames):
    pass


class Later:
    async def __call__(self, frames):
        pass


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"remap": {"spott": "a"}, "labels": ["spot"]}, 'which the model lacks; did you mean "spot"'),
        ({"remap": {"1": "a"}}, "which the model lacks"),
        ({"remap": "spot"}, "use OLD=NEW pairs"),
        ({"probe": 3}, "probe is 3; use a function"),
        ({"probe": Later()}, "a plain function of one argument"),
        ({"probe": later}, "a plain function of one argument"),
        ({"probe": lambda pad, info, data: None}, "cannot be called; it must be a plain function of one argument"),
        ({"probe": "probes.py"}, "use FILE.py:FUNCTION"),
        ({"probe": "missing.py:f"}, 'the probe file "missing.py" does not exist'),
        ({"head": "json:lods"}, 'did you mean "loads"'),
    ],
)
def test_mistakes_are_found_at_the_start(settings, message):
    with pytest.raises(CamloomError, match=message):
        spot_pipeline(**settings)


@pytest.mark.parametrize(("kind", "colon"), [("probe", ""), ("sink", ":"), ("head", "")])
def test_a_file_without_a_function_lists_its_own(kind, colon, tmp_path):
    (file := tmp_path / "mine.py").write_text(
        "from json import loads\ndef count(x): ...\ndef _aid(): ...\nshout = count"
    )
    with pytest.raises(CamloomError, match=rf'the {kind} ".*mine.py" names no function; .* one of count, shout$'):
        spot_pipeline(**{kind: f"{file}{colon}"})


@pytest.mark.parametrize(("body", "hinted"), [("frame.objects", True), ("[].objects", False)])
def test_a_probe_for_one_frame_is_told_what_it_gets_and_where(body, hinted):
    function = eval(compile(f"lambda frame: {body}", "/srv/camloom/probes.py", "eval"))  # as in a clone's folder
    with pytest.raises(usercode.Failed, match=r'at "/srv/camloom/probes.py", line 1: .* no attribute') as raised:
        usercode.UserCode("probe", function)([], 0)
    assert str(raised.value).endswith("(it is given the list of a batch's frames)") == hinted


def test_flags_name_functions_in_files(clip, tmp_path):
    onnx.save(spot_model(), tmp_path / "spot.onnx")
    (tmp_path / "Mine.py").write_text(
        "from camloom import ops\n"
        "def Head(outputs): return ops.decode_yolo(outputs['rows'], 'yolov5')\n"
        "def shout(frames):\n    for frame in frames:\n        for x in frame.objects: x.label = x.label.upper()\n"
    )
    flags = "--model spot.onnx --head Mine.py:Head --probe Mine.py:shout --remap 0=lamp --pad 0 --device cpu --out -"
    command = [sys.executable, "-m", "camloom", "run", clip, *flags.split()]
    done = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True, check=True)
    assert [json.loads(line)["objects"][0]["label"] for line in done.stdout.splitlines()] == ["LAMP"] * 30
