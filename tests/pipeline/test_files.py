"""Video files and pictures through the whole pipeline, on each device."""

import logging
import os
import signal
import threading
import time

import av
import numpy as np
import psutil
import pytest
from PIL import Image

from camloom import CamloomError
from camloom.video.decode import thread as decode_thread
from tests.media import assert_shows, packets_of, picture, read_events, spot_pipeline, write_video
from tests.needs import DEVICES

on_devices = pytest.mark.parametrize("device", DEVICES)
B_FRAMES, OPEN_GOP = "bframes=2", "bframes=3:open-gop=1"


def run(device, cameras, **settings):
    with spot_pipeline(device, cameras=cameras, **settings) as pipeline:
        frames = list(pipeline)
        assert all(camera.in_flight == 0 for camera in pipeline.stats().values())
        return frames, pipeline.stats()


def readers():
    return [child for child in psutil.Process().children() if "camloom.video.reader" in child.cmdline()]


@on_devices
def test_cameras_of_every_size_and_codec_lose_no_frame(device, tmp_path, caplog):
    kinds = {
        "plain.mp4": {},
        "reordered.mp4": {"params": B_FRAMES, "size": (640, 360)},
        "open.mkv": {"params": OPEN_GOP},
        "cropped.ts": {"size": (322, 182)},
        "bare.h264": {"params": B_FRAMES},
        "reordered.avi": {"params": B_FRAMES},
        "hevc.mp4": {"codec": "libx265", "params": OPEN_GOP},
        "deep.mp4": {"codec": "libx265", "pix_fmt": "yuv420p10le"},
        "full_chroma.mp4": {"pix_fmt": "yuv444p", "size": (321, 241)},
        "too_small.mp4": {"codec": "libx265", "size": (64, 64)},
        "old.avi": {"codec": "msmpeg4v2"},
        "motion.avi": {"codec": "mjpeg", "pix_fmt": "yuvj422p"},
        "raw.avi": {"codec": "rawvideo", "pix_fmt": "yuyv422"},
        "lossless.mov": {"codec": "png", "pix_fmt": "rgba"},
        "grey.mkv": {"codec": "ffv1", "pix_fmt": "gray"},
    }
    frames, stats = run(device, {name: write_video(tmp_path / name, **kind) for name, kind in kinds.items()})
    for name, kind in kinds.items():
        own = [frame for frame in frames if frame.camera == name]
        assert [frame.frame for frame in own] == list(range(30)), name
        assert (stats[name].received, stats[name].processed, stats[name].state) == (30, 30, "finished")
        for frame in own:
            assert_shows(frame, frame.frame, kind.get("size", (320, 240)))
            assert frame.pts_s == (None if name == "bare.h264" else pytest.approx(frame.frame / 25))
    in_software = {name for name in kinds if f'"{name}"' in caplog.text}
    assert in_software == (set(list(kinds)[8:]) if device == "cuda" else set()), caplog.text


@on_devices
def test_each_frame_keeps_its_own_pixels_while_the_consumer_stalls(device, tmp_path):
    clip = write_video(tmp_path / "clip.mp4", 96, params=B_FRAMES)
    with spot_pipeline(device, cameras=[clip] * 9) as pipeline:
        for count, frame in enumerate(pipeline):
            assert_shows(frame, frame.frame)
            if count % 200 == 0:
                time.sleep(0.3)
        assert count + 1 == 9 * 96
        assert list(pipeline.stats())[:3] == ["clip", "clip-2", "clip-3"]


@on_devices
@pytest.mark.parametrize("codec", ["h264", "hevc"])
def test_a_change_of_size_in_mid_stream(device, codec, tmp_path):
    sizes = [(320, 240), (640, 360), (160, 120)]
    encoder = {"h264": "libx264", "hevc": "libx265"}[codec]
    parts = [write_video(tmp_path / f"{size[0]}.{codec}", 10, size, encoder).read_bytes() for size in sizes]
    (joined := tmp_path / f"joined.{codec}").write_bytes(b"".join(parts))
    frames, _ = run(device, [joined])
    assert [frame.frame for frame in frames] == list(range(30))
    for frame in frames:
        assert_shows(frame, frame.frame % 10, sizes[frame.frame // 10])


@on_devices
def test_matrix_and_range_come_from_the_stream(device, tmp_path):
    def clip(name, yuv, pix_fmt="yuv420p", **tags):
        planes = np.repeat(np.array(yuv, np.uint8), [160 * 160, 80 * 80, 80 * 80]).reshape(240, 160)
        frames = [av.VideoFrame.from_ndarray(planes, pix_fmt) for _ in range(2)]
        for frame in frames:
            frame.colorspace, frame.color_range = tags.get("colorspace", 2), tags.get("color_range", 0)
        return write_video(tmp_path / f"{name}.mp4", frames, (160, 160), pix_fmt=pix_fmt, **tags)

    cameras = [
        clip("untagged", (81, 90, 240)),
        clip("bt601", (81, 90, 240), colorspace=6, color_range=1),
        clip("bt709", (81, 90, 240), colorspace=1, color_range=1),
        clip("limited", (200, 128, 128)),
        clip("full", (200, 128, 128), "yuvj420p", color_range=2),
    ]
    # Only green is left standing, raised by 65 so that it is never too dim to be found, and scaled to stay a score.
    frames, _ = run(device, cameras, mean=(9, -65 / 255, 9), std=(1, 320 / 255, 1))
    green = {frame.camera: frame.objects[0].score * 320 - 65 for frame in frames}
    assert green == pytest.approx({"untagged": 0, "bt601": 0, "bt709": 24, "limited": 214, "full": 200}, abs=1)


@on_devices
def test_a_bad_packet_spoils_only_its_own_gop(device, tmp_path):
    packets = packets_of(write_video(tmp_path / "clean.h264"))
    packets[14] = packets[14][: len(packets[14]) // 2]
    (tmp_path / "bad.h264").write_bytes(b"".join(packets))
    frames, stats = run(device, [tmp_path / "bad.h264"])
    for index, frame in enumerate(frames[-10:], 20):
        assert_shows(frame, index)
    if device == "cpu":  # NVDEC conceals damage without a word
        assert stats["bad"].errors >= 1
        assert frames[-1].frame == 29


@on_devices
@pytest.mark.parametrize("params", ["bframes=0", B_FRAMES])
@pytest.mark.parametrize("spoiled", [0, 10, 14])
def test_damage_shifts_no_frame_number(device, params, spoiled, tmp_path):
    clip = write_video(tmp_path / "clip.mp4", 40, params=params)
    with av.open(str(clip)) as container:
        start = [packet.pos for packet in container.demux()][spoiled]
    with clip.open("r+b") as file:
        file.seek(start)
        file.write(b"\xff" * 4)  # its length
    frames, stats = run(device, [clip])
    numbers, gop = [frame.frame for frame in frames], spoiled // 10 * 10
    assert numbers == sorted(set(numbers)) == [round(frame.pts_s * 25) for frame in frames]
    held_back = 2 if params == B_FRAMES else 0  # what the decoder still has of the GOP before
    assert {*range(40)} - {*numbers} <= {*range(gop - held_back, gop + 10)}
    for frame in frames:
        if not gop <= frame.frame < gop + 10:
            assert_shows(frame, frame.frame)
    assert stats["clip"].received == 40
    assert stats["clip"].errors >= 1


@on_devices
@pytest.mark.parametrize(("codec", "params"), [("libx264", "bframes=0"), ("libx264", OPEN_GOP), ("libx265", OPEN_GOP)])
def test_joining_in_mid_gop_with_headers_only_out_of_band(device, codec, params, tmp_path):
    whole = write_video(tmp_path / "whole.mkv", codec=codec, params=params)
    with av.open(str(whole)) as source, av.open(str(tmp_path / "late.mkv"), "w") as target:
        stream = target.add_stream_from_template(source.streams.video[0])
        for packet in [packet for packet in source.demux() if packet.size][4:]:
            packet.stream, packet.dts = stream, None
            target.mux(packet)
    frames, stats = run(device, [tmp_path / "late.mkv"])
    assert [frame.frame for frame in frames] == list(range(20))
    assert (stats["late"].received, stats["late"].skipped) == (26, 6)
    for index, frame in enumerate(frames, 10):
        assert_shows(frame, index)


@on_devices
def test_frames_that_an_edit_list_hides_stay_hidden(device, tmp_path):
    with av.open(str(write_video(tmp_path / "all.mp4"))) as source, av.open(str(tmp_path / "cut.mp4"), "w") as target:
        stream = target.add_stream_from_template(source.streams.video[0])
        for packet in [packet for packet in source.demux() if packet.size]:
            packet.pts = packet.dts = packet.pts - 3 * packet.duration
            packet.stream = stream
            target.mux(packet)
    frames, _ = run(device, [tmp_path / "cut.mp4"])
    assert [frame.frame for frame in frames] == list(range(27))
    assert_shows(frames[0], 3)


@on_devices
def test_a_folder_of_pictures_is_one_camera(device, tmp_path, caplog):
    Image.fromarray(picture(0, (101, 75))).save(tmp_path / "a 100%d.png")
    Image.fromarray(picture(1)[..., 0].astype(np.uint16) * 257).save(tmp_path / "b[16].PNG")
    turned = Image.fromarray(picture(2)).transpose(Image.Transpose.ROTATE_90)
    exif = Image.Exif()
    exif[0x0112] = 6
    turned.save(tmp_path / "c.jpg", exif=exif, quality=100)
    (tmp_path / "notes.txt").write_text("not a picture")
    frames, _ = run(device, {"stills": tmp_path})
    assert [(frame.frame, frame.file) for frame in frames] == [(0, "a 100%d.png"), (1, "b[16].PNG"), (2, "c.jpg")]
    for frame, size in zip(frames, [(101, 75), (320, 240), (320, 240)], strict=True):
        assert_shows(frame, frame.frame, size)
    assert caplog.text.count("decoded in software") == (device == "cuda")


@on_devices
@pytest.mark.parametrize("count", [1, 7, 50])
def test_max_frames_counts_for_each_camera(device, count, tmp_path):
    clip = write_video(tmp_path / "clip.mp4", params=B_FRAMES)
    frames, stats = run(device, [clip, clip], max_frames=count)
    assert sorted(frame.frame for frame in frames) == sorted([*range(min(count, 30))] * 2)
    assert stats["clip"].dropped == 0


@pytest.mark.parametrize("suffix", ["mp4", "mkv", "avi", "ts", "m2ts", "flv", "asf"])
def test_a_cut_file_gives_what_it_has_and_then_an_error(suffix, tmp_path):
    whole = write_video(tmp_path / f"whole.{suffix}", 200, muxer={"movflags": "faststart"} if suffix == "mp4" else None)
    (cut := tmp_path / f"cut.{suffix}").write_bytes(whole.read_bytes()[: whole.stat().st_size * 3 // 4 | 1])
    with spot_pipeline(cameras=[cut, whole]) as pipeline:
        with pytest.raises(CamloomError, match=rf'camera "cut" \(".*cut.{suffix}"\) failed: it is cut short'):
            pipeline.run()
        assert 50 < pipeline.stats()["cut"].processed < 200
        assert (pipeline.stats()["whole"].processed, pipeline.stats()["whole"].state) == (200, "finished")
        pipeline.run()  # a failure is raised once


def test_an_empty_video_in_a_folder_fails_alone(tmp_path):
    write_video(tmp_path / "a.mp4")
    (tmp_path / "b.mp4").touch()
    with spot_pipeline(cameras=[tmp_path]) as pipeline, pytest.raises(CamloomError, match=r'camera "b" .* not a video'):
        pipeline.run()
    assert pipeline.stats()["a"].processed == 30


def test_a_title_that_is_not_utf8(tmp_path):
    with av.open(str(write_video(tmp_path / "a.mkv"))) as source, av.open(str(tmp_path / "b.mkv"), "w") as target:
        target.metadata["title"] = "Entrxe"
        stream = target.add_stream_from_template(source.streams.video[0])
        for packet in [packet for packet in source.demux() if packet.size]:
            packet.stream = stream
            target.mux(packet)
    (tmp_path / "b.mkv").write_bytes((tmp_path / "b.mkv").read_bytes().replace(b"Entrxe", b"Entr\xe9e"))
    assert len(run("cpu", [tmp_path / "b.mkv"])[0]) == 30


def test_a_bad_picture_does_not_hide_the_rest(tmp_path):
    for index in range(3):
        Image.fromarray(picture(index)).save(tmp_path / f"{index}.jpg")
    (tmp_path / "1.jpg").write_bytes((tmp_path / "1.jpg").read_bytes()[:900])
    seen = []
    with spot_pipeline(cameras=[tmp_path]) as pipeline, pytest.raises(CamloomError, match=r'"1\.jpg" cannot be read'):
        seen.extend(frame.frame for frame in pipeline)
    assert seen == [0, 2]


def test_frames_over_the_limit_are_refused(tmp_path):
    Image.new("1", (16385, 8)).save(tmp_path / "wide.png")
    write_video(tmp_path / "wide.mkv", 1, (16386, 16), "ffv1")
    for name in ("wide.png", "wide.mkv"):
        with spot_pipeline(cameras=[tmp_path / name]) as pipeline, pytest.raises(CamloomError, match="limit of 16384"):
            pipeline.run()


@pytest.mark.parametrize("blow", [signal.SIGKILL, signal.SIGSTOP])
def test_a_file_resumes_exactly_after_its_reader_dies_or_hangs(blow, tmp_path, monkeypatch):
    monkeypatch.setattr(decode_thread, "SILENCE_S", 2.0)
    with spot_pipeline(cameras=[write_video(tmp_path / "clip.mp4", 700, (64, 64))]) as pipeline:
        for index, frame in enumerate(pipeline):
            assert frame.frame == index
            assert_shows(frame, index, (64, 64))
            if index == 10:
                (reader,) = readers()
                os.kill(reader.pid, blow)
        assert index == 699
        assert reader not in readers()
    assert not readers()


def test_a_slow_consumer_holds_a_file_back(tmp_path):
    with spot_pipeline(cameras=[write_video(tmp_path / "clip.mp4", 700, (64, 64))]) as pipeline:
        assert next(iter(pipeline)).frame == 0
        time.sleep(1)
        assert pipeline.stats()["clip"].received < 450
        assert [frame.frame for frame in pipeline] == list(range(1, 700))


@on_devices
def test_cameras_come_and_go_and_nothing_is_left(device, tmp_path, caplog):
    clip = write_video(tmp_path / "clip.mp4", 700)
    with spot_pipeline(device) as pipeline:
        pipeline.add_camera("first", clip)
        for frame in pipeline:
            if (frame.camera, frame.frame) == ("first", 5):
                pipeline.add_camera("second", clip)
                pipeline.remove_camera("first")
            if (frame.camera, frame.frame) == ("second", 5):
                pipeline.stop()
        with pytest.raises(CamloomError, match='"second" already exists'):
            pipeline.add_camera("second", clip)
    ((name, camera),) = pipeline.stats().items()
    assert (name, camera.in_flight, camera.dropped) == ("second", 0, 0)
    assert 6 <= camera.processed < 700
    assert not readers()
    assert not [record for record in caplog.records if record.levelno >= logging.WARNING]


def test_a_run_without_with_completes_its_outputs_and_lets_go_of_them(tmp_path):
    clip, out, video = write_video(tmp_path / "clip.mp4"), tmp_path / "events.jsonl", tmp_path / "mosaic.mp4"
    first = spot_pipeline(cameras=[clip], out=out)
    first.run()
    assert len(list(spot_pipeline(cameras=[clip], out=out, video=video, overwrite=True))) == 30
    assert len(read_events(out)) == len(packets_of(video)) == 30
    first.add_camera("later", clip)
    first.run()
    first.close()
    assert len(read_events(out)) == 60 and not readers()


def test_keep_open_waits_for_the_next_camera(tmp_path):
    clip = write_video(tmp_path / "clip.mp4")
    with spot_pipeline(keep_open=True) as pipeline:
        threading.Timer(0.5, pipeline.add_camera, ("late", clip)).start()
        for frame in pipeline:
            if frame.frame == 29:
                threading.Timer(0.5, pipeline.stop).start()
    assert pipeline.stats()["late"].processed == 30


def test_a_url_in_place_of_a_name_to_remove_keeps_its_password():
    with spot_pipeline() as pipeline, pytest.raises(CamloomError, match="does not exist") as raised:
        pipeline.remove_camera("rtsp://user:secret@gate.example/live")
    assert "secret" not in str(raised.value)
