"""The tracker in a pipeline."""

import json
import time
from contextlib import nullcontext
from types import SimpleNamespace

import numpy as np
import pytest

from camloom import CamloomError, Pipeline, demo
from camloom.pipeline.tracking import Tracker
from camloom.video.decode.timestamps import Timeline
from tests.media import read_events, spot_pipeline, write_video
from tests.needs import DEVICES
from tests.tiles import colour_classifier

on_devices = pytest.mark.parametrize("device", DEVICES)


def scripted(script):
    """A head for batches of one, whose nth call after the warm-up gives `script(n)`: box, score and perhaps class."""
    state = SimpleNamespace(index=None)

    def head(outputs):
        box, score, *class_id = script(state.index) if state.index is not None else ([0, 0, 0, 0], 0)
        state.index = state.index if state.index is None else state.index + 1
        one = {"boxes": [[box]], "scores": [[score]], "class_ids": [class_id or [0]], "counts": [1]}
        return {name: np.array(value, "f4") for name, value in one.items()}

    return head, state


@on_devices
def test_tracking_changes_no_object_and_does_not_depend_on_batches(device, tmp_path):
    cameras = {name: tmp_path / f"{name}.mp4" for name in "ab"}
    for seed, path in enumerate(cameras.values()):
        demo.write_clip(demo.Scene(seed), path, 40)

    def run(**settings):
        with Pipeline(demo.MODEL, cameras=cameras, device=device, compile=False, precision="fp32", **settings) as each:
            return [frame.objects for frame in sorted(each, key=lambda frame: (frame.camera, frame.frame))]

    plain, tracked, singly = run(batch=8), run(batch=8, track=True), run(batch=1, track=True)
    assert [[x.class_id for x in each] for each in plain] == [[x.class_id for x in each] for each in tracked]
    boxes = ([x.box for each in frames for x in each] for frames in (plain, tracked))
    np.testing.assert_allclose(*boxes, atol=0.02)
    assert {x.track_id for each in plain for x in each} == {None}
    ids = [[x.track_id for x in each] for each in tracked]
    assert ids == [[x.track_id for x in each] for each in singly]
    assert np.mean([bool(x) for each in ids for x in each]) > 0.9


def test_scores_below_the_reporting_threshold_keep_a_track_alive(tmp_path, one_worker):
    head, state = scripted(lambda n: ([n / 2, 10, n / 2 + 12, 40], 0.15 if 10 <= n < 70 else 0.9))
    with spot_pipeline(head=head, batch=1, score=0.5, track_memory=0.5, out=tmp_path / "a.jsonl") as pipeline:
        state.index = 0
        pipeline.add_camera("a", write_video(tmp_path / "a.mp4", 80, (64, 64)))
        assert [[x.track_id for x in frame.objects] for frame in pipeline] == [[1]] * 10 + [[]] * 60 + [[1]] * 10
    assert json.loads((tmp_path / "a.jsonl").read_text().splitlines()[0])["objects"][0]["track_id"] == 1


@pytest.mark.parametrize("first_truck", [0, 1, 2])
def test_a_vehicle_whose_class_flickers_is_counted_once_by_its_vote(first_truck, tmp_path, one_worker):
    head, state = scripted(lambda n: ([n, 20, n + 20, 30], 0.9, n % 3 == first_truck))
    line, zone = [[30, 64], [30, 0]], [[0, 0], [40, 0], [40, 64], [0, 64]]
    lines = {name: {"points": line, "classes": [name]} for name in ("car", "truck")}
    zones = {f"{name}s": {"points": zone, "classes": [name]} for name in ("car", "truck")}
    with spot_pipeline(head=head, batch=1, labels=["car", "truck"], lines=lines, zones=zones) as pipeline:
        state.index = 0
        pipeline.add_camera("a", write_video(tmp_path / "a.mp4", 40, (64, 64)))
        frames = list(pipeline)
    events = [(event.name, event.type, event.label) for frame in frames for event in frame.events]
    assert events == [("cars", "enter", "car"), ("car", "cross", "car"), ("cars", "leave", "car")]
    assert {(x.track_id, x.class_id, x.label) for frame in frames[2:] for x in frame.objects} == {(1, 0, "car")}


def test_a_tracks_class_follows_the_vote_of_its_life(tmp_path, one_worker):
    head, state = scripted(lambda n: ([10, 20, 30, 30], 0.75, 1 if n < 10 else n - 8 if n < 16 else 0))
    with spot_pipeline(head=head, batch=1, track=True) as pipeline:
        state.index = 0
        pipeline.add_camera("a", write_video(tmp_path / "a.mp4", 40, (64, 64)))
        assert [frame.objects[0].class_id for frame in pipeline] == [1] * 27 + [0] * 13


@pytest.mark.parametrize("is_poison", [False, True])
def test_the_zone_events_of_a_skipped_frame_come_later_or_fail_the_run(is_poison, tmp_path, one_worker):
    def fussy(frames):
        if frames[0].events if is_poison else 10 <= frames[0].frame < 30:
            raise ValueError

    head, state = scripted(lambda n: ([n, 20, n + 20, 30], 0.9))
    pipeline = spot_pipeline(head=head, batch=1, probe=fussy, lines={"door": [[30, 64], [30, 0]]})
    with (
        pytest.raises(CamloomError, match="1 zone and line events were lost") if is_poison else nullcontext(),
        pipeline,
    ):
        state.index = 0
        pipeline.add_camera("a", write_video(tmp_path / "a.mp4", 40, (64, 64)))
        frames = list(pipeline)
    assert [(x.frame, event.type) for x in frames for event in x.events] == ([] if is_poison else [(31, "cross")])
    assert len(frames) == (36 if is_poison else 20)


def test_run_camera_and_id_name_one_track_through_restarts_and_additions(tmp_path):
    clip, out = write_video(tmp_path / "a.mp4", 3), tmp_path / "events.jsonl"
    for _ in range(2):
        with spot_pipeline(track=True, track_score=0.2, out=out, append=True) as pipeline:
            for _ in range(2):
                pipeline.add_camera("a", clip)
                pipeline.run()
                pipeline.remove_camera("a")
    events = read_events(out)
    assert len({(x["run"], x["camera"], x["frame"]) for x in events}) == len(events) == 12
    assert len({(x["run"], x["camera"], x["objects"][0]["track_id"]) for x in events}) == 4


def test_a_slow_consumer_loses_frames_but_no_zone_event(tmp_path, one_worker):
    head, state = scripted(lambda n: ([(x := abs(n % 8 - 4) * 3 + 10), 10, x + 32, 20], 0.9))
    lines = {"middle": [[32, 0], [32, 64]]}
    with spot_pipeline(head=head, batch=1, lines=lines, loop=True) as pipeline:
        state.index = 0
        pipeline.add_camera("a", write_video(tmp_path / "a.mp4", 40, (64, 64)))
        crossings = 0
        for index, frame in zip(range(40), pipeline, strict=False):
            crossings += sum(event.type == "cross" for event in frame.events)
            assert crossings == sum(frame.counts["middle"].values())
            if index >= 5:
                time.sleep(0.55)
            if crossings >= 3 and pipeline._runner._camera_set.cameras[0].counters.superseded >= 6:
                break
    assert index < 39


def test_a_cameras_clock_rises_whatever_its_timestamps_do():
    def steps(*stamps, arrived_s=0):
        timeline = Timeline()
        return np.diff([timeline.advance(x, arrived_s * n, n / 5) for n, x in enumerate(stamps, 1)]).round(6).tolist()

    assert steps(5, 5.1, 5.4, 0, 0.2, 0.2, 60) == [0.1, 0.3, 0.3, 0.2, 0.2, 59.8]
    assert steps(5, 5.1, 0, 0.1, arrived_s=7) == [0.1, 7, 0.1]  # a reconnect
    assert steps(None, None, None) == [0.2, 0.2]
    assert steps(None, None, None, arrived_s=0.5) == [0.5, 0.5]


@pytest.mark.parametrize(
    ("stamps", "arrivals", "expected"),
    [
        ([5, 5.1, 5.2, 0], [900, 900.1, 0, 907.1], [0.1, 0.1, 7]),
        ([None] * 4, [900, 900.1, 0, 907.1], [0.1, 0, 7]),
        ([None] * 4, [900, 901, 901.00002, 901.00004], [1, 0, 0]),
    ],
    ids=["an outage after a flushed frame", "the same without timestamps", "a burst after a stall"],
)
def test_a_live_cameras_clock_keeps_to_the_time_that_passed(stamps, arrivals, expected):
    timeline = Timeline()
    steps = np.diff([timeline.advance(x, y, 0.1) for x, y in zip(stamps, arrivals, strict=True)])
    assert steps.min() > 0 and steps.tolist() == pytest.approx(expected, abs=0.001)


def test_a_fault_in_one_batch_ends_the_run_and_leaves_no_thread_waiting(tmp_path, monkeypatch):
    with spot_pipeline(track=True, cameras=[write_video(tmp_path / "a.mp4", 60)]) as pipeline:
        update = Tracker.update
        monkeypatch.setattr(Tracker, "update", lambda *x: 1 / 0 if any(abs(x[2] - 0.32) < 0.01) else update(*x))
        with pytest.raises(ZeroDivisionError):
            pipeline.run()


def test_what_cannot_be_tracked_is_refused(tmp_path):
    with pytest.raises(CamloomError, match="finds no objects, so there are none to track"):
        Pipeline(colour_classifier(), track=True)
    with Pipeline(colour_classifier()) as pipeline, pytest.raises(CamloomError, match="none to track"):
        pipeline.add_camera("a", write_video(tmp_path / "a.mp4", 1), lines={"gate": [[0, 0], [9, 9]]})


def test_a_capped_file_without_timestamps_keeps_its_ids(tmp_path):
    with spot_pipeline(
        track=True, max_fps=2, cameras=[write_video(tmp_path / "a.h264", 60)], track_score=0.2
    ) as pipeline:
        assert [(frame.pts_s, frame.objects[0].track_id) for frame in pipeline] == [(None, 1)] * 5
