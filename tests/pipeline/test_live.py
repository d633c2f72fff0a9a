"""Live cameras on loopback."""

import functools
import http.server
import threading
import time

import av
import numpy as np
import pytest

from camloom import CamloomError
from tests.live import TcpCamera, refusing_port
from tests.media import assert_shows, packets_of, spot_pipeline, write_video
from tests.needs import DEVICES

on_devices = pytest.mark.parametrize("device", DEVICES)


@pytest.fixture(scope="module")
def packets(tmp_path_factory):
    return packets_of(write_video(tmp_path_factory.mktemp("live") / "loop.h264", 160))


@on_devices
@pytest.mark.parametrize("batch", [2, 64])
def test_overload_drops_frames_but_corrupts_none_and_builds_no_delay(device, batch, packets):
    with (
        TcpCamera(packets, fps=100) as camera,
        spot_pipeline(device, cameras={"fast": camera.url}, batch=batch, duration=60) as pipeline,
    ):
        numbers = []
        for frame in pipeline:
            assert_shows(frame, frame.frame)
            numbers.append(frame.frame)
            time.sleep(0.1)
            if frame.frame > 300:
                pipeline.stop()
    stats = pipeline.stats()["fast"]
    assert numbers == sorted(set(numbers))
    assert stats.processed == len(numbers) < 80  # the camera takes 30 of our pauses to reach frame 300
    assert stats.dropped > 100
    assert stats.received == stats.processed + stats.skipped + stats.dropped


@on_devices
def test_frame_numbers_keep_rising_across_reconnects(device, packets, caplog):
    with (
        TcpCamera(packets, frames=32) as camera,
        spot_pipeline(device, cameras={"gate": camera.url}, max_frames=80, duration=60) as pipeline,
    ):
        frames = list(pipeline)
    numbers = [frame.frame for frame in frames]
    assert len(numbers) == 80
    assert numbers == sorted(set(numbers))
    for frame in frames:
        assert_shows(frame, frame.frame)
    assert pipeline.stats()["gate"].reconnects >= 2
    assert 'camera "gate" is down: the stream ended' in caplog.text
    assert "software" not in caplog.text


def test_an_unreachable_camera_is_retried_and_stalls_no_other(tmp_path, caplog):
    with refusing_port() as port:
        cameras = [f"rtsp://admin:s3cr@t@127.0.0.1:{port}/live", write_video(tmp_path / "clip.mp4")]
        with spot_pipeline(cameras=cameras) as pipeline:
            threading.Thread(target=stop_when_settled, args=(pipeline,)).start()
            assert len(list(pipeline)) == 30
    down = pipeline.stats()[f"127.0.0.1:{port}/live"]
    assert (down.state, down.problem) == ("reconnecting", "Connection refused")
    assert caplog.text.count("is down") == 1
    assert "s3cr" not in caplog.text + repr(pipeline.stats())


def stop_when_settled(pipeline):
    for _ in range(600):
        down, file = pipeline.stats().values()
        if down.state == "reconnecting" and file.processed == 30:
            break
        time.sleep(0.1)
    time.sleep(1)  # for a few more attempts
    pipeline.stop()


@pytest.fixture
def served(tmp_path):
    """The URL of a server for `tmp_path`, which cannot seek."""
    handler = functools.partial(http.server.SimpleHTTPRequestHandler, directory=tmp_path)
    with http.server.ThreadingHTTPServer(("127.0.0.1", 0), handler) as server:
        threading.Thread(target=server.serve_forever).start()
        yield f"http://127.0.0.1:{server.server_port}"
        server.shutdown()


def test_a_recording_over_http_is_a_file(served, tmp_path):
    write_video(tmp_path / "clip.mp4", 100, muxer={"movflags": "faststart"})
    with spot_pipeline(cameras=[f"{served}/clip.mp4"]) as pipeline:
        assert [frame.frame for frame in pipeline] == list(range(100))


@pytest.mark.parametrize("name", ["cut.mp4", "cut.mkv"])
def test_a_cut_recording_over_http_fails(name, served, tmp_path):
    clip = write_video(tmp_path / name, 200, muxer={"movflags": "faststart"} if name == "cut.mp4" else None)
    clip.write_bytes(clip.read_bytes()[: clip.stat().st_size * 2 // 3])
    with (
        spot_pipeline(cameras=[f"{served}/{name}"], duration=60) as pipeline,
        pytest.raises(CamloomError, match=r"cut short|cannot be read"),
    ):
        pipeline.run()


def test_a_recording_that_needs_seeking_is_not_retried(served, tmp_path):
    noise = np.random.default_rng(0).integers(0, 255, (20, 240, 320, 3), np.uint8)
    write_video(tmp_path / "clip.mp4", [av.VideoFrame.from_ndarray(x, "rgb24") for x in noise])
    with (
        spot_pipeline(cameras=[f"{served}/clip.mp4"], duration=60) as pipeline,
        pytest.raises(CamloomError, match="download it first"),
    ):
        pipeline.run()
