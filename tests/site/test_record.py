"""Snapshots, clips and blur."""

import os
import time

import av
import numpy as np
import pytest

from camloom.config import make_settings
from camloom.errors import ArgumentError, OutputError
from camloom.pipeline.sinks.record.janitor import Janitor
from camloom.video.ipc.messages import Opened, Packet
from camloom.video.reader.clips import buffer
from tests.live import Running, TcpCamera
from tests.media import packets_of
from tests.site.scenes import (
    LEFT,
    MIDDLE,
    MODEL,
    colour_model,
    colour_pipeline,
    pictures_of,
    shows,
    stripes,
    walk,
    write_scene,
)
from tests.site.test_cameras import DEVICES

# Red crosses in about frames 62 and 82, and again at 222.
THERE, BACK = walk("red", 100, 180, 20), walk("red", 180, 100, 20)
SCENES = [{}] * 50 + THERE + BACK + [{}] * 120 + THERE + [{}] * 50
BESIDE = [each | {"green": (20, 180)} for each in SCENES[40:110]]


def recorded(folder, video, device="cpu", **settings):
    record = {"to": folder / "clips", "before": 1, "after": 1}
    with colour_pipeline(device, cameras={"a/b": video}, lines={"m": MIDDLE}, record=record, **settings) as pipeline:
        return [(frame.frame, event) for frame in pipeline for event in frame.events]


@pytest.mark.parametrize("device", DEVICES)
@pytest.mark.parametrize(
    ("name", "options"),
    [
        ("a.mp4", {}),
        ("b.mkv", {"params": "bframes=3"}),
        ("c.mp4", {"codec": "libx265", "params": "bframes=2:open-gop=0"}),
    ],
)
def test_a_clip_is_the_cameras_own_pictures_from_the_keyframe_before(tmp_path, device, name, options):
    video = write_scene(tmp_path / name, SCENES, **options)
    (first, one), (second, two), (third, three) = recorded(tmp_path, video, device)
    assert one.clip == two.clip != three.clip and len({one.snapshot, two.snapshot, three.snapshot}) == 3
    assert one.clip.startswith("a%2Fb/")
    originals = pictures_of(video)
    for event, start, end in ((one, first, second), (three, third, third)):
        pictures, begin = pictures_of(tmp_path / "clips" / event.clip), (start - 25) // 10 * 10
        assert 0 <= begin + len(pictures) - (end + 26) <= 20 * bool(options)
        assert all(map(np.array_equal, pictures[: end + 22 - begin], originals[begin:]))
        assert shows(*pictures_of(tmp_path / "clips" / event.snapshot), "red")
        with av.open(str(tmp_path / "clips" / event.clip)) as clip:
            times = [frame.time for frame in clip.decode(video=0)][:40]
        np.testing.assert_allclose(np.diff(times), 0.04, atol=1e-3)


@pytest.mark.parametrize(
    ("name", "options"),
    [("a.avi", {"codec": "mjpeg", "pix_fmt": "yuvj420p"}), ("b.avi", {"params": "bframes=2"}), ("c.h264", {})],
)
@pytest.mark.parametrize("blur", [None, "green"])
def test_other_kinds_of_video_give_clips_that_play_in_order(tmp_path, name, options, blur):
    (_, event), _ = recorded(tmp_path, write_scene(tmp_path / name, BESIDE, **options), blur=blur)
    pictures = [each for each in pictures_of(tmp_path / "clips" / event.clip) if shows(each, "red")]
    lefts = [(each[120, :, 0] > 90).argmax() for each in pictures]
    np.testing.assert_allclose(lefts, [each["red"][0] for each in THERE + BACK], atol=2)
    assert (max(stripes(each, 20, 180) for each in pictures) < 4) == bool(blur)


@pytest.mark.parametrize("device", DEVICES)
def test_what_is_blurred_is_in_no_picture_though_it_is_not_reported(tmp_path, device):
    scenes = [each | {"green": (20, 180, 0.9 * (index % 5 > 0))} for index, each in enumerate(BESIDE)]
    video, videos = write_scene(tmp_path / "v.mp4", scenes, params="bframes=2"), []

    def forget(frames):
        for frame in frames:
            frame.objects = []

    for name in ("mosaic.mp4", "{camera}.mp4"):
        record = {"to": tmp_path / "clips", "before": 1, "after": 1}
        settings = {"lines": {"m": MIDDLE}, "classes": "red", "blur": "green", "probe": forget, "record": record}
        with colour_pipeline(device, cameras={"a": video}, video=tmp_path / name, **settings) as pipeline:
            snapshot = pipeline.snapshot("a", 320)
            event = next(event for frame in list(pipeline) for event in frame.events)
        videos.append(tmp_path / name.format(camera="a"))
    files = [*videos, tmp_path / "clips" / event.clip, tmp_path / "clips" / event.snapshot]
    assert stripes(pictures_of(video)[1], 20, 180) > 15
    for pictures in [*map(pictures_of, files), [snapshot.result().rgb]]:
        assert max(stripes(each, 20, 180) for each in pictures) < 4
    clip = pictures_of(files[2])
    assert len(clip) > 60 and stripes(clip[10], 100, 100) > 15


def test_blur_fails_closed(tmp_path):
    video = write_scene(tmp_path / "v.mp4", [{"red": (100, 100), "green": (20, 180), "blue": (240, 20, 0.16)}] * 3)

    def striped(**settings):
        with colour_pipeline(cameras={"a": {"source": video, **settings.pop("own", {})}}, **settings) as pipeline:
            snapshot = pipeline.snapshot("a", 320)
            pipeline.run()
        rgb = snapshot.result().rgb
        return [stripes(rgb, *place) > limit for place, limit in (((100, 100), 8), ((20, 180), 8), ((240, 20), 2))]

    faces = MODEL | {"model": colour_model(), "labels": ["x", "face", "y"]}
    assert striped() == [True, True, True]
    assert striped(blur="blue", score=0.9) == [True, True, False]
    assert striped(blur="blue", max_detections=2) == [False, False, False]
    assert striped(blur="face", models={"f": faces | {"every": 9}}, own={"models": []}) == [True, False, True]
    # A face in the green one's crop, which takes in the red one. The blue one has none, and goes whole.
    crops = {"f": faces | {"classes": ["red", "blue"], "margin": 2}}
    assert striped(blur="face", crop_models=crops) == [True, False, False]
    with pytest.raises(ArgumentError, match=r"blur names the class .face., which no model finds"):
        striped(blur="face")


@pytest.mark.parametrize("blur", [None, "green"])
def test_a_live_camera_without_timestamps_gives_clips(tmp_path, blur):
    packets = packets_of(write_scene(tmp_path / "v.h264", BESIDE))
    record = {"to": tmp_path, "before": 0.5, "after": 0.5}
    with (
        TcpCamera(packets, 25) as camera,
        Running(colour_pipeline(cameras={"a": camera.url}, lines={"m": MIDDLE}, record=record, blur=blur)) as running,
    ):
        running.until(lambda: any(frame.events for frame in running.frames["a"]))
        running.more(20)
    event = next(event for frame in running.frames["a"] for event in frame.events)
    pictures = pictures_of(tmp_path / event.clip)
    assert sum(shows(each, "red") for each in pictures) >= 10
    assert (max(stripes(each, 20, 180) for each in pictures) < 4) == bool(blur)


def test_the_buffer_keeps_its_seconds_from_a_keyframe_and_no_more_than_its_bytes(monkeypatch):
    kept = buffer.PacketBuffer(2)
    kept.add(Opened(0, "h264", 2, 2, None), 0)
    for index in range(100):
        kept.add(Packet(0, bytes(1000), None, index % 10 == 0, False, index / 10), index / 10)
    assert [group.packets[0][0] for group in kept.groups()] == [7, 8, 9]
    assert kept.start_for(9.5, 1).packets[0][0] == 8
    monkeypatch.setattr(buffer, "MAX_BYTES", 100_000)
    for _ in range(1000):  # a camera that sends no further keyframe
        kept.add(Packet(0, bytes(1000), None, False, False, 10), 10)
        assert sum(group.size for group in kept.groups()) <= 100_000


def test_keep_deletes_the_oldest_of_our_files_and_no_others(tmp_path):
    def file(camera, day, name=None):
        path = tmp_path / camera / f"2026-01-{day:02}" / (name or f"120000_{'0' * 16}_1.mp4")
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(bytes(100))
        os.utime(path, (time.time() - (10 - day) * 86400,) * 2)
        return path

    ours, theirs = [file("ab"[day % 2], day) for day in range(1, 9)], file("a", 2, "wedding.mp4")
    Janitor(tmp_path, 600).sweep([str(ours[0])])
    assert [path.exists() for path in ours] == [True, False, False, False, True, True, True, True]
    Janitor(tmp_path, 3.5 * 86400).sweep([])
    assert [path.exists() for path in ours] == [False] * 6 + [True] * 2
    assert theirs.exists() and not ours[2].parent.exists()


def test_a_run_stays_within_keep_and_a_failure_costs_only_the_evidence(tmp_path):
    video, zones = write_scene(tmp_path / "v.mp4", SCENES), {"left": LEFT}
    record = {"to": tmp_path / "clips", "when": "enter,leave", "before": 0, "after": 0, "keep": "20kB"}
    colour_pipeline(cameras={"a": video}, zones=zones, record=record).run()
    assert 0 < sum(path.stat().st_size for path in (tmp_path / "clips").rglob("*.*")) <= 20_000
    (tmp_path / "clips" / "b").touch()
    with colour_pipeline(cameras={"b": video}, zones=zones, record=record) as pipeline:
        events = [event for frame in pipeline for event in frame.events]
        with pytest.raises(OutputError, match=r"the recording lost \d+ frames: a snapshot or clip cannot be made"):
            pipeline.close()
    assert events and not any(event.snapshot or event.clip for event in events)


@pytest.mark.parametrize(
    ("record", "words"),
    [
        ({"when": ["cross"]}, "record names no folder"),
        ({"to": "x", "when": ["dwel"]}, "use a list of enter, leave, cross or dwell"),
        ({"to": "x", "keep": 30}, "use a size such as 50GB, or an age"),
        (["to=x", "befor=3"], 'did you mean "before"'),
    ],
)
def test_a_wrong_record_is_refused(record, words):
    with pytest.raises(ArgumentError, match=words):
        make_settings({"record": record})
