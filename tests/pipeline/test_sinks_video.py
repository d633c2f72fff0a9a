"""Annotated video: one for each camera, or a mosaic."""

import itertools
from fractions import Fraction

import av
import numpy as np
import pytest
from PIL import Image

from camloom import CamloomError
from camloom.config import make_settings
from camloom.pipeline.sinks import Sinks
from camloom.pipeline.sinks.names import escaped
from camloom.pipeline.sinks.video import mosaic, recordings
from camloom.pipeline.sinks.video.growing_file import is_being_written
from tests.live import Running, TcpCamera
from tests.media import level, packets_of, picture, spot_pipeline, write_video
from tests.needs import DEVICES


@pytest.fixture
def clip(tmp_path):
    return write_video(tmp_path / "clip.mp4", 10)


@pytest.fixture
def folder(tmp_path):
    (tmp_path / "videos").mkdir()
    return tmp_path / "videos"


def names(folder):
    return sorted(path.name for path in folder.iterdir())


def read(path):
    with av.open(f"file:{path}") as video:
        frames = list(video.decode())
    # AVI stores only decoding times, from which FFmpeg would guess the others.
    times = [float((x.dts if path.suffix == ".avi" else x.pts) * x.time_base) for x in frames]
    return np.subtract(times, times[0]), [x.to_ndarray(format="rgb24") for x in frames]


def run(device="cpu", **settings):
    with spot_pipeline(device, **settings) as pipeline:
        pipeline.run()


@pytest.mark.parametrize("device", DEVICES)
def test_each_camera_gets_its_own_pictures(device, clip, folder, tmp_path):
    parts = [write_video(tmp_path / f"{x}.h264", 10, (x, 240)).read_bytes() for x in (320, 160)]
    (tmp_path / "zoom.h264").write_bytes(b"".join(parts))
    zoned = {"source": clip, "zones": {"corner": [[200, 150], [310, 150], [310, 230], [200, 230]]}}
    cameras = {"../a": clip, "..%2Fa": zoned, "门:1": tmp_path / "zoom.h264"}
    run(device, cameras=cameras, video=folder / "{camera}.mp4", track=True)
    assert names(folder) == ["%2E.%252Fa.mp4", "%2E.%2Fa.mp4", "门%3A1.mp4"]
    zoned, plain, zoomed = (read(folder / name)[1] for name in names(folder))
    np.testing.assert_allclose([x[120, 120].mean() for x in plain], [level(x) for x in range(10)], atol=4)
    assert np.ptp(plain[5][120, 76:85].astype(int), axis=1).max() > 40  # the box, in colour
    assert plain[5][190, 250].max() < 10 < zoned[5][190, 250].max()
    assert [x.shape for x in zoomed] == [(240, 320, 3)] * 20
    assert zoomed[15][120, 100].max() < 10 < zoomed[15][120, 140].min()  # narrower, and centred
    np.testing.assert_allclose(read(folder / "门%3A1.mp4")[0], np.arange(20) / 25, atol=0.001)


@pytest.mark.parametrize("suffix", ["mp4", "mkv", "mov", "ts", "avi"])
def test_gaps_between_frames_are_kept(suffix, folder, tmp_path):
    ticks = [0, 1, 2, 9, 10, 60, 61]
    with av.open(str(tmp_path / "gaps.mkv"), "w") as container:
        stream = container.add_stream("libx264", 25, width=320, height=240)
        for tick in ticks:
            frame = av.VideoFrame.from_ndarray(picture(tick), "rgb24")
            frame.pts, frame.time_base = tick, Fraction(1, 25)
            container.mux(stream.encode(frame))
        container.mux(stream.encode(None))
    run(cameras=[tmp_path / "gaps.mkv"], video=folder / f"cam-{{camera}}.{suffix}")
    np.testing.assert_allclose(read(folder / f"cam-gaps.{suffix}")[0], np.divide(ticks, 25), atol=0.002)


def test_cameras_come_and_go_within_the_bound(clip, folder, monkeypatch, caplog):
    monkeypatch.setattr(recordings, "MAX_OPEN", 2)
    cameras = {"a": clip, "b": clip}
    pipeline = spot_pipeline(cameras=cameras, loop=True, video=folder / "{camera}.mkv")
    with Running(pipeline) as live:
        live.more(3)
        pipeline.add_camera("c", clip)
        live.more(3)
        pipeline.remove_camera("c")
        live.more(10)
        pipeline.remove_camera("a")
        live.until(lambda: not is_being_written(folder / "a.mkv"))
        first = [frame.pts_s for frame in live.frames.pop("a")]
        pipeline.add_camera("a", clip)
        live.more(3)
    assert names(folder) == ["a.mkv", "a~2.mkv", "b.mkv"]
    np.testing.assert_allclose(read(folder / "a.mkv")[0], np.subtract(first, first[0]), atol=0.002)
    assert len(read(folder / "a~2.mkv")[0]) == len(live.frames["a"])
    assert len(read(folder / "b.mkv")[0]) == len(live.frames["b"])
    assert caplog.text.count("get a video at a time") == 1


def test_a_later_camera_takes_a_free_tile_of_the_mosaic(folder, tmp_path, caplog):
    for name, grey in (("dark", 80), ("light", 160)):
        Image.new("RGB", (160, 120), (grey,) * 3).save(tmp_path / f"{name}.png")
    cameras = dict.fromkeys("abc", tmp_path / "dark.png")
    with spot_pipeline(cameras=cameras, video=folder / "all.mp4", score=1, decode_threads=1) as pipeline:
        pipeline.run()
        for name in "de":
            pipeline.add_camera(name, tmp_path / "light.png")
            pipeline.run()
    greys = [x[90::120, 80::160, 1].ravel() for x in read(folder / "all.mp4")[1]]
    np.testing.assert_allclose(greys, [[80, 80, 80, 0], [80, 80, 80, 160], [160, 80, 80, 160]], atol=4)
    assert "no tile" not in caplog.text


def test_a_camera_that_finds_no_tile_is_named_once(clip, folder, monkeypatch, caplog):
    monkeypatch.setattr(mosaic, "MAX_TILES", 1)
    cameras = {"a": {"source": clip, "loop": True}, "b": clip}
    with Running(spot_pipeline(cameras=cameras, video=folder / "all.mp4", decode_threads=1)) as live:
        live.until(lambda: len(live.frames["b"]) == 10)
    assert caplog.text.count('no tile free for camera "b"') == 1


def test_pictures_are_shown_for_half_a_second_each(folder, tmp_path):
    for number in range(3):
        Image.fromarray(picture(number)).save(tmp_path / f"{number}.png")
    run(cameras={"a": tmp_path}, video=folder / "{camera}.mp4")
    np.testing.assert_allclose(read(folder / "a.mp4")[0], [0, 0.5, 1], atol=0.001)


def test_the_last_camera_s_video_needs_no_further_frame(clip, folder):
    with spot_pipeline(cameras=[clip], video=folder / "{camera}.mp4") as pipeline:
        pipeline.run()
        pipeline._runner._sinks.idle()
        assert len(read(folder / "clip.mp4")[0]) == 10


def test_a_reconnect_keeps_its_gap(folder, tmp_path):
    """The stream has no timestamps, so its frames are timed by their arrival."""
    packets = packets_of(write_video(tmp_path / "loop.h264"))
    with TcpCamera(packets, frames=20) as camera:
        pipeline = spot_pipeline(cameras={"a": camera.url}, video=folder / "{camera}.mp4")
        with Running(pipeline) as live:
            live.until(lambda: live.stats("a").reconnects)
            live.more(25)
    times, frames = read(folder / "a.mp4")[0], live.frames["a"]
    assert len(times) == len(frames)
    assert np.diff(times).max() > 0.1


@pytest.mark.parametrize("overwrite", [False, True])
def test_older_files_are_kept_unless_told_and_inputs_always(overwrite, clip, tmp_path):
    original, old = clip.read_bytes(), tmp_path / "old.mp4"
    old.write_bytes(b"old")
    run(cameras={"clip": clip, "old": clip}, video=tmp_path / "{camera}.mp4", overwrite=overwrite)
    assert names(tmp_path) == ["clip.mp4", "clip~2.mp4", "old.mp4", *["old~2.mp4"] * (not overwrite)]
    assert clip.read_bytes() == original
    assert (old.read_bytes() != b"old") == overwrite


def test_names_are_safe_and_distinct():
    short = {"".join(chars) for chars in itertools.product(["", *"a/%2F.~\n门\udcff"], repeat=3)} - {""}
    cameras = short | {"门" * 39 + name for name in short}
    safe = {escaped(name, "~") for name in cameras}
    assert len(safe) == len(cameras)
    assert all(x.isprintable() and not set(x) & set("/~") and x[0] != "." and len(x.encode()) <= 120 for x in safe)


@pytest.mark.parametrize(
    ("settings", "words"),
    [
        ({"video": "{camera}/v.mp4"}, "in the file's name"),
        ({"video": "{camera}.gif"}, "must end in"),
        ({"video": "gone/{camera}.mp4"}, "folder does not exist"),
        ({"video": "v.mp4", "out": "v.mp4"}, "its own file"),
        ({"video": "v.mp4", "font": "gone.ttf"}, "does not exist"),
        ({"video": "v.mp4", "font": __file__}, "cannot be read"),
    ],
)
def test_refusals(settings, words, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    with pytest.raises(CamloomError, match=words):
        Sinks(make_settings(settings))
